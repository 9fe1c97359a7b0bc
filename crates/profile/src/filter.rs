//! Narrows a profile to the samples that the user asks about.

use std::convert::Infallible;
use std::str::FromStr;

use wildmatch::WildMatch;

use crate::model::{Profile, Sample, StackId, State, Table};

/// A pattern for a whole name, in which `*` is any text and `?` is any one character.
/// Brackets are literal, since function names are full of them.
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
        Ok(Self(WildMatch::new(pattern)))
    }
}

/// Picks processes or threads, by number or by name.
#[derive(Clone, Debug)]
pub struct Selector {
    number: Option<u32>,
    name: Glob,
}

impl Selector {
    fn matches(&self, number: u32, name: &str) -> bool {
        self.number == Some(number) || self.name.matches(name)
    }
}

impl FromStr for Selector {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self { number: text.parse().ok(), name: text.parse()? })
    }
}

/// A sample must meet every criterion that is given, and any one value of each.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// By process id, or by the name of the program that was running.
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

    /// Removes the samples that do not match, and trims those that straddle the time range.
    /// If that removes them all, says why.
    pub fn apply(&self, profile: &mut Profile) -> Option<NoMatch> {
        if self.is_empty() || profile.samples.is_empty() {
            return None;
        }
        let images = profile.images.map(|image| {
            let pid = profile.processes[image.process].pid;
            any_or_none(&self.processes, |s| s.matches(pid, image.program()))
        });
        let thread_names = profile.threads.map(|thread| {
            let matches = |name| any_or_none(&self.threads, |s| s.matches(thread.tid, name));
            match thread.names.as_slice() {
                [] => vec![matches("")],
                names => names.iter().map(|(_, name)| matches(name)).collect(),
            }
        });
        let label_sets = profile.label_sets.map(|set| {
            self.labels.iter().all(|(key, _)| {
                (self.labels.iter()).any(|wanted| wanted.0 == *key && set.contains(wanted))
            })
        });
        let stacks = self.matching_stacks(profile);
        let starts = profile.recordings.map(|recording| recording.start_ns);
        let mut any_timed = false;

        const OPTIONS: [&str; 6] =
            ["--process", "--thread", "--function", "--state", "--label", "--from and --to"];
        let mut ever_met = [false; OPTIONS.len()];
        profile.samples.retain_mut(|sample| {
            let thread = &profile.threads[sample.thread];
            let process = &profile.processes[profile.images[thread.image].process];
            // An imported sample sits at the very start of its recording, where no real one can end.
            let has_time = sample.time_ns > starts[process.recording];
            any_timed |= has_time;
            let met = [
                images[thread.image],
                thread_names[sample.thread][thread.name_index_at(sample.time_ns)],
                stacks[sample.stack],
                any_or_none(&self.states, |&state| covers(state, sample.state)),
                label_sets[sample.labels],
                !self.has_range() || (has_time && self.trim(sample)),
            ];
            for (ever, now) in ever_met.iter_mut().zip(met) {
                *ever |= now;
            }
            !met.contains(&false)
        });

        if !profile.samples.is_empty() {
            None
        } else if self.has_range() && !any_timed {
            Some(NoMatch::NoTimes)
        } else {
            let unmet = ever_met.iter().position(|&met| !met);
            Some(unmet.map_or(NoMatch::Combination, |at| NoMatch::Criterion(OPTIONS[at])))
        }
    }

    fn matching_stacks(&self, profile: &Profile) -> Table<StackId, bool> {
        let functions = (profile.functions)
            .map(|function| any_or_none(&self.functions, |glob| glob.matches(&function.name)));
        let locations = (profile.locations)
            .map(|location| location.lines.iter().any(|line| functions[line.function]));
        let mut stacks: Table<StackId, bool> = Table::default();
        for stack in profile.stacks.values() {
            stacks.push(locations[stack.location] || stack.caller.is_some_and(|id| stacks[id]));
        }
        stacks
    }

    /// Cuts a sample down to its part in the time range, and says whether it has one.
    fn trim(&self, sample: &mut Sample) -> bool {
        let end_ns = sample.time_ns.min(self.to_ns.unwrap_or(u64::MAX));
        let before_end_ns = sample.weight_ns.saturating_sub(sample.time_ns - end_ns);
        let room_ns = match self.from_ns {
            None | Some(0) => u64::MAX,
            Some(from_ns) => end_ns.saturating_sub(from_ns),
        };
        sample.time_ns = end_ns;
        sample.weight_ns = before_end_ns.min(room_ns);
        sample.weight_ns > 0
    }
}

fn any_or_none<T>(values: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}

fn covers(wanted: State, state: State) -> bool {
    wanted == state || (wanted == State::Blocked(None) && matches!(state, State::Blocked(_)))
}
