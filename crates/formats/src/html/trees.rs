//! The call tree at the two levels of detail that the viewer sums over: *sites*, which keeps the
//! lines of a function apart, and *calls*, which merges them. In both, a node follows its parent.

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::Profile;
use softstep_profile::analysis::{Node, NodeId, TreeBuilder};
use softstep_profile::model::{FileId, Interner, Sample, StackId, Table, ThreadId};
use softstep_profile::names::{FunctionNames, NameId};

/// Under programs, stacks that several programs share are repeated. When that adds more than this
/// many and more than doubles them, the flame graph does without programs.
const REPEATS_ALLOWED: usize = 50_000;

/// What the trees start from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Roots {
    /// Each program has a root of its own.
    Programs,
    /// The outermost function of each stack.
    Functions,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Frame<'a> {
    Program(&'a str),
    Line(NameId, Option<FileId>, u32),
}

pub struct Site {
    pub parent: Option<NodeId>,
    pub call: NodeId,
    pub line: u32,
}

#[derive(Default)]
pub struct Trees<'a> {
    /// Names, each with its category.
    pub functions: Interner<u32, (&'a str, &'a str)>,
    pub files: Interner<u32, &'a str>,
    /// Files and line numbers.
    pub lines: Interner<u32, (u32, u32)>,
    /// A node's frame is an index into `functions`.
    pub calls: Interner<NodeId, Node<u32>>,
    pub sites: Table<NodeId, Site>,
    /// The root of each thread's stacks, if they have one.
    programs: Table<ThreadId, Option<&'a str>>,
    leaves: FxHashMap<(Option<&'a str>, StackId), NodeId>,
}

impl<'a> Trees<'a> {
    /// The trees of these samples of a profile.
    pub fn of(
        profile: &'a Profile,
        samples: impl Iterator<Item = Sample>,
        names: &'a FunctionNames,
        roots: Roots,
    ) -> Self {
        let mut programs = profile.threads.map(|thread| {
            let image = &profile.images[thread.image];
            (roots == Roots::Programs && !image.command.is_empty()).then(|| image.program())
        });
        let mut pairs = FxHashSet::from_iter(samples.map(|s| (programs[s.thread], s.stack)));
        let stacks = FxHashSet::from_iter(pairs.iter().map(|&(_, stack)| (None, stack)));
        if pairs.len() - stacks.len() > stacks.len().max(REPEATS_ALLOWED) {
            (programs, pairs) = (programs.map(|_| None), stacks);
        }
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_unstable();

        let frames = profile.locations.map(|location| {
            let lines = location.lines.iter().rev();
            lines
                .map(|line| Frame::Line(names.id_of(line.function), line.file, line.line))
                .collect()
        });
        let mut builder = TreeBuilder::new(profile, frames);
        let mut trees = Self { programs, ..Self::default() };
        for own in pairs.chunk_by(|a, b| a.0 == b.0) {
            own[0].0.inspect(|program| builder.start_root(Frame::Program(program)));
            trees.leaves.extend(own.iter().map(|&pair| (pair, builder.add(pair.1))));
        }
        let mut known = FxHashMap::default();
        for Node { parent, frame } in builder.finish() {
            let (function, line) =
                *known.entry(frame).or_insert_with(|| trees.describe(frame, profile, names));
            let caller = parent.map(|parent| trees.sites[parent].call);
            let call = trees.calls.intern(Node { parent: caller, frame: function });
            trees.sites.push(Site { parent, call, line });
        }
        trees
    }

    /// The site that a sample's stack ends at. There is none only if the file has changed.
    pub fn site_of(&self, sample: &Sample) -> Option<NodeId> {
        self.leaves.get(&(self.programs[sample.thread], sample.stack)).copied()
    }

    /// A function's index in `functions`.
    pub fn function_index(
        &mut self,
        name: NameId,
        profile: &'a Profile,
        names: &'a FunctionNames,
    ) -> u32 {
        self.functions.intern((&names[name], profile.functions[names.example(name)].category()))
    }

    /// The indices of a frame's function and line.
    fn describe(
        &mut self,
        frame: Frame<'a>,
        profile: &'a Profile,
        names: &'a FunctionNames,
    ) -> (u32, u32) {
        let (function, file, line) = match frame {
            Frame::Program(program) => (self.functions.intern((program, "program")), None, 0),
            Frame::Line(name, file, line) => {
                (self.function_index(name, profile, names), file, line)
            }
        };
        let file = self.files.intern(profile.path_of(file).unwrap_or(""));
        (function, self.lines.intern((file, line)))
    }
}
