//! The two trees that the viewer sums over: *calls*, which merges frames by function, and *sites*,
//! which keeps their lines apart. In both, a node follows its parent.

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::Profile;
use softstep_profile::model::{FunctionKind, Interner, Line, Sample, StackId};

use crate::index::Index;

/// Under programs, stacks that several programs share are repeated. When that adds more than this
/// many and more than doubles them, the flame graph does without programs.
const REPEATS_ALLOWED: usize = 50_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Call {
    pub parent: Option<Index>,
    pub function: Index,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub parent: Option<Index>,
    pub call: Index,
    pub line: Index,
}

/// A function, and a line in it.
type Frame = (Index, Index);

#[derive(Default)]
pub struct Trees<'a> {
    /// Names, each with the word for its kind.
    pub functions: Interner<Index, (&'a str, &'static str)>,
    pub files: Interner<Index, &'a str>,
    /// Files and line numbers.
    pub lines: Interner<Index, (Index, u32)>,
    pub calls: Interner<Index, Call>,
    pub sites: Interner<Index, Site>,
}

impl<'a> Trees<'a> {
    /// The trees, each program at a root of its own, and the site of each sample.
    pub fn of(profile: &'a Profile, samples: &[Sample]) -> (Self, Vec<Index>) {
        let mut trees = Self::default();
        let programs = profile.images.map(|image| {
            (!image.command.is_empty()).then(|| trees.frame(image.program(), "program", "", 0))
        });
        let program_of = |sample: &Sample| programs[profile.threads[sample.thread].image];
        let pairs: FxHashSet<_> = samples.iter().map(|s| (program_of(s), s.stack)).collect();
        let stacks = FxHashSet::from_iter(pairs.iter().map(|&(_, stack)| stack)).len();
        let by_program = pairs.len() - stacks <= stacks.max(REPEATS_ALLOWED);

        let mut frames = profile.locations.map(|_| Vec::new());
        let mut known: FxHashMap<(Option<Frame>, StackId), Option<Index>> = FxHashMap::default();
        let mut new = Vec::new();
        let mut sites = Vec::with_capacity(samples.len());
        for sample in samples {
            let program = program_of(sample).filter(|_| by_program);
            let shared = profile.callers_from(sample.stack).find_map(|stack| {
                let site = known.get(&(program, stack)).copied();
                new.extend(site.is_none().then_some(stack));
                site
            });
            let mut site = shared.unwrap_or_else(|| program.map(|root| trees.site(None, root)));
            while let Some(stack) = new.pop() {
                let location = profile.stacks[stack].location;
                if frames[location].is_empty() {
                    let lines = profile.locations[location].lines.iter().rev();
                    frames[location] = lines.map(|line| trees.frame_of(profile, line)).collect();
                }
                for &frame in &frames[location] {
                    site = Some(trees.site(site, frame));
                }
                known.insert((program, stack), site);
            }
            sites.push(site.expect("every location has a line"));
        }
        (trees, sites)
    }

    fn frame_of(&mut self, profile: &'a Profile, line: &Line) -> Frame {
        let function = &profile.functions[line.function];
        let kind = function.kind.map_or("marker", FunctionKind::word);
        self.frame(&function.name, kind, function.file.as_deref().unwrap_or(""), line.line)
    }

    fn frame(&mut self, name: &'a str, kind: &'static str, file: &'a str, line: u32) -> Frame {
        (self.functions.intern((name, kind)), self.lines.intern((self.files.intern(file), line)))
    }

    fn site(&mut self, parent: Option<Index>, (function, line): Frame) -> Index {
        let caller = parent.map(|parent| self.sites.table()[parent].call);
        let call = self.calls.intern(Call { parent: caller, function });
        self.sites.intern(Site { parent, call, line })
    }
}
