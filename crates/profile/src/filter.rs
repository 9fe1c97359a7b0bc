//! Narrows a profile to the samples that the user asks about.

use std::convert::Infallible;
use std::str::FromStr;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use wildmatch::WildMatch;

use crate::frames::{Frames, ShownStacks};
use crate::model::{
    FunctionId, HeapMeasure, Image, LabelSetId, Profile, Sample, Scope, StackId, State, StateId,
    Step, Table, ThreadId, Unit,
};
use crate::names::FunctionNames;

/// A pattern for a whole name, in which `*` is any text and `?` is any one character.
/// Brackets are literal, since function names are full of them. `…` is like `*`, so that a name
/// which a report has shortened still matches.
#[derive(Clone, Debug)]
pub struct Glob(WildMatch);

impl Glob {
    /// Whether the whole of `name` matches.
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }
}

impl std::fmt::Display for Glob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Glob {
    type Err = Infallible;

    fn from_str(pattern: &str) -> Result<Self, Infallible> {
        Ok(Self(WildMatch::new(&pattern.replace('…', "*"))))
    }
}

/// Picks processes or threads, by number or by name.
#[derive(Clone, Debug)]
pub struct Selector {
    number: Option<u32>,
    name: Glob,
    has_several_words: bool,
}

impl Selector {
    fn matches(&self, number: u32, name: &str) -> bool {
        self.number == Some(number) || self.name.matches(name)
    }

    /// Whether it matches one argument, with or without its folder, or the command as a whole.
    /// `programs` has the names of all that ran: `timeout 5 python3` is not a run of `python3`.
    fn matches_arguments(&self, image: &Image, programs: &FxHashSet<&str>) -> bool {
        let matches = |argument: &String| {
            let name = Image::program_of(std::slice::from_ref(argument));
            !programs.contains(name) && (self.name.matches(argument) || self.name.matches(name))
        };
        let arguments = image.command.get(1..).unwrap_or_default();
        let matches_whole = || {
            let whole = format!("{} {}", image.program(), arguments.join(" "));
            [whole, image.command.join(" "), image.brief_command()]
                .iter()
                .any(|command| self.name.matches(command))
        };
        self.number.is_none()
            && (arguments.iter().any(matches) || self.has_several_words && matches_whole())
    }
}

impl FromStr for Selector {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let has_several_words = text.contains(' ') || text.trim_matches('*').contains('*');
        Ok(Self { number: text.parse().ok(), name: text.parse()?, has_several_words })
    }
}

/// A sample must meet every criterion that is given, and any one value of each.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// By process id, or by the name or the arguments of the program that was running.
    pub processes: Vec<Selector>,
    /// By thread id, or by the name that the thread had at the time.
    pub threads: Vec<Selector>,
    /// Stacks that pass through such a function.
    pub functions: Vec<Glob>,
    /// The start of the time range.
    pub from_ns: Option<u64>,
    /// The end of the time range.
    pub to_ns: Option<u64>,
    /// `Blocked(None)` stands for every system call.
    pub states: Vec<State>,
    /// Each key is a criterion of its own.
    pub labels: Vec<(String, String)>,
}

/// Why a filter left no samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoMatch {
    /// This option matches nothing even by itself.
    #[error("no sample matches {0}")]
    Criterion(&'static str),
    /// Each matches something, but never the same sample.
    #[error("no sample matches all the filters at once")]
    Combination,
    /// Imported profiles do not say when their samples were taken.
    #[error("no sample matches --from or --to, because this profile has no times")]
    NoTimes,
}

impl Filter {
    /// Whether it lets everything through.
    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
            && self.threads.is_empty()
            && self.functions.is_empty()
            && self.states.is_empty()
            && self.labels.is_empty()
            && !self.has_range()
    }

    fn has_range(&self) -> bool {
        self.from_ns.is_some() || self.to_ns.is_some()
    }

    /// Leaves out the samples that do not match, and trims those that straddle the time range.
    /// If that leaves none, says why. It also hides frames, and a function may be a hidden one, or
    /// one that stands in for those.
    pub fn apply(&self, profile: &mut Profile, frames: Frames) -> Option<NoMatch> {
        let shown = frames.shown_stacks(profile).map(Arc::new);
        let no_match = self.keep_matches(profile, shown.clone());
        shown.inspect(|shown| shown.move_samples(profile));
        no_match
    }

    fn keep_matches(
        &self,
        profile: &mut Profile,
        shown: Option<Arc<ShownStacks>>,
    ) -> Option<NoMatch> {
        if self.is_empty() {
            return None;
        }
        let was_empty = profile.is_empty();
        let predicate = Predicate::new(self, profile, shown);
        // A block has two times, so the heap applies the range itself.
        let of_blocks = Predicate { range_ns: None, ..predicate.clone() };
        let (from_ns, to_ns) = predicate.range_ns.unwrap_or((0, u64::MAX));
        let threads = Some(predicate.threads.map(|thread| thread.process_matches));
        profile.heap.set_scope(Scope { range_ns: from_ns..=to_ns, threads });
        let (stored, heap) = (profile.stream.clone(), profile.heap.clone());
        profile.stream.add_step(predicate.clone().into_step());
        profile.heap.add_step(of_blocks.clone().into_step());
        profile.sum_again();
        match profile.heap_measure() {
            _ if !profile.is_empty() => None,
            // That nothing was live is an answer, so the filters are at fault only if they leave
            // no block at all.
            Some(HeapMeasure::Live | HeapMeasure::Peak) => (heap.blocks().next().is_some()
                && profile.blocks().next().is_none())
            .then(|| of_blocks.explain(heap.blocks().map(|block| block.sample))),
            _ if was_empty => None,
            Some(_) => {
                let predicate = Predicate { are_values_lengths: false, ..predicate };
                Some(predicate.explain(heap.blocks().map(|block| block.sample)))
            }
            None => Some(predicate.explain(stored.samples())),
        }
    }
}

/// The options, in the order of [`Predicate::test`].
const OPTIONS: [&str; 6] =
    ["--process", "--thread", "--function", "--state", "--label", "--from and --to"];

/// A filter, worked out for everything that one profile's samples can refer to.
#[derive(Clone)]
struct Predicate {
    threads: Table<ThreadId, ThreadVerdict>,
    stacks: Table<StackId, bool>,
    shown: Option<Arc<ShownStacks>>,
    states: Table<StateId, bool>,
    label_sets: Table<LabelSetId, bool>,
    range_ns: Option<(u64, u64)>,
    /// Whether a value is a length of time, which the range can cut.
    are_values_lengths: bool,
}

#[derive(Clone)]
struct ThreadVerdict {
    process_matches: bool,
    /// Whether each of its names matches, with the time from which that held; never empty.
    names: Vec<(u64, bool)>,
    recording_start_ns: u64,
}

impl Predicate {
    fn new(filter: &Filter, profile: &Profile, shown: Option<Arc<ShownStacks>>) -> Self {
        let programs = FxHashSet::from_iter(profile.images.values().map(Image::program));
        let images = profile.images.map(|image| {
            let pid = profile.processes[image.process].pid;
            any_or_none(&filter.processes, |it| {
                it.matches(pid, image.program()) || it.matches_arguments(image, &programs)
            })
        });
        let threads = profile.threads.map(|thread| {
            let image = &profile.images[thread.image];
            let process = &profile.processes[image.process];
            let matches = |name| any_or_none(&filter.threads, |s| s.matches(thread.tid, name));
            ThreadVerdict {
                process_matches: images[thread.image],
                names: match thread.names.as_slice() {
                    [] => vec![(0, matches(""))],
                    names => {
                        names.iter().map(|(from_ns, name)| (*from_ns, matches(name))).collect()
                    }
                },
                recording_start_ns: profile.recordings[process.recording].start_ns,
            }
        });
        let label_sets = profile.label_sets.map(|set| {
            filter.labels.iter().all(|(key, _)| {
                (filter.labels.iter()).any(|wanted| wanted.0 == *key && set.contains(wanted))
            })
        });
        let range_ns = (filter.from_ns.unwrap_or(0), filter.to_ns.unwrap_or(u64::MAX));
        Self {
            threads,
            stacks: matching_stacks(&filter.functions, profile),
            shown,
            states: profile
                .states
                .map(|&state| any_or_none(&filter.states, |&it| covers(it, state))),
            label_sets,
            range_ns: filter.has_range().then_some(range_ns),
            are_values_lengths: profile.set_aside.as_ref().unwrap_or(&profile.measure).unit
                == Unit::Nanoseconds,
        }
    }

    fn into_step(self) -> Step {
        Arc::new(move |mut sample| (!self.test(&mut sample).contains(&false)).then_some(sample))
    }

    /// Whether the sample passes each of the [`OPTIONS`]. It is trimmed to the range.
    fn test(&self, sample: &mut Sample) -> [bool; OPTIONS.len()] {
        let thread = &self.threads[sample.thread];
        let names_so_far = thread.names.partition_point(|&(from_ns, _)| from_ns <= sample.time_ns);
        [
            thread.process_matches,
            thread.names[names_so_far.saturating_sub(1)].1,
            self.stacks[sample.stack]
                || self.shown.as_ref().is_some_and(|shown| self.stacks[shown.stack_of(sample)]),
            self.states[sample.state],
            self.label_sets[sample.labels],
            self.range_ns
                .is_none_or(|range_ns| self.has_time(sample) && self.trim(sample, range_ns)),
        ]
    }

    /// As [`Profile::has_time`].
    fn has_time(&self, sample: &Sample) -> bool {
        sample.time_ns > self.threads[sample.thread].recording_start_ns
    }

    /// Cuts a sample down to its part in the time range, and says whether it has one.
    fn trim(&self, sample: &mut Sample, (from_ns, to_ns): (u64, u64)) -> bool {
        if !self.are_values_lengths {
            return from_ns < sample.time_ns && sample.time_ns <= to_ns;
        }
        let end_ns = sample.time_ns.min(to_ns);
        let before_end_ns = sample.value.saturating_sub(sample.time_ns - end_ns);
        let room_ns = if from_ns == 0 { u64::MAX } else { end_ns.saturating_sub(from_ns) };
        (sample.time_ns, sample.value) = (end_ns, before_end_ns.min(room_ns));
        sample.value > 0
    }

    /// Why none of these samples passes.
    fn explain(&self, samples: impl Iterator<Item = Sample>) -> NoMatch {
        let (mut ever_met, mut is_any_timed) = ([false; OPTIONS.len()], false);
        for mut sample in samples {
            is_any_timed |= self.has_time(&sample);
            ever_met.iter_mut().zip(self.test(&mut sample)).for_each(|(ever, now)| *ever |= now);
        }
        if self.range_ns.is_some() && !is_any_timed {
            return NoMatch::NoTimes;
        }
        let unmet = ever_met.iter().position(|&met| !met);
        unmet.map_or(NoMatch::Combination, |at| NoMatch::Criterion(OPTIONS[at]))
    }
}

/// A glob may match a function's plain name, or the name that tells it from its namesakes.
fn matching_stacks(globs: &[Glob], profile: &Profile) -> Table<StackId, bool> {
    if globs.is_empty() {
        return profile.stacks.map(|_| true);
    }
    let names = FunctionNames::of(profile);
    let functions: Table<FunctionId, bool> = (profile.functions.iter())
        .map(|(id, it)| {
            globs.iter().any(|glob| glob.matches(&it.name) || glob.matches(names.text_of(id)))
        })
        .collect();
    let locations = (profile.locations)
        .map(|location| location.lines.iter().any(|line| functions[line.function]));
    let mut stacks: Table<StackId, bool> = Table::default();
    for stack in profile.stacks.values() {
        stacks.push(locations[stack.location] || stack.caller.is_some_and(|id| stacks[id]));
    }
    stacks
}

fn any_or_none<T>(values: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}

fn covers(wanted: State, state: State) -> bool {
    wanted == state || (wanted == State::Blocked(None) && matches!(state, State::Blocked(_)))
}
