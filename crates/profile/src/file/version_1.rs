//! Reads the payload of format version 1, which softstep 0.1 wrote.
//!
//! It is in postcard's encoding, which has no tags: the order of the fields and variants below is
//! the format, and must never change. One block holds definitions, stacks and samples together.

use serde::Deserialize;

use super::block::Unreadable;
use super::definitions::Definitions;
use super::event::{
    self, Clock, Ending, Event, Language, Marker, Mode, State, Tier, Unfollowed, Unit, Unsampled,
    Word,
};
use crate::arch;

/// Everything in one block.
#[derive(Deserialize)]
pub struct Payload<'a> {
    #[serde(borrow)]
    events: Vec<&'a [u8]>,
    stack_ids: Deltas,
    /// The stack's own id minus its caller's.
    stack_callers: Vec<Option<i64>>,
    stack_locations: Deltas,
    times: Deltas,
    threads: Deltas,
    values: Deltas,
    states: Vec<OldState>,
    labels: Deltas,
    stacks: Deltas,
}

/// A column in which each value is stored as its difference from the last, modulo 2^64.
#[derive(Deserialize)]
struct Deltas(Vec<i64>);

impl Deltas {
    fn values(self) -> impl Iterator<Item = u64> {
        self.0.into_iter().scan(0u64, |last, step| {
            *last = last.wrapping_add_signed(step);
            Some(*last)
        })
    }
}

#[derive(Clone, Copy, Deserialize)]
enum OldState {
    Running,
    Queued,
    /// Version 1 was written only on x86-64, and holds its numbers for system calls.
    Blocked(Option<u16>),
    InterpreterLock,
}

impl From<OldState> for State {
    fn from(state: OldState) -> Self {
        match state {
            OldState::Running => Self::Running,
            OldState::Queued => Self::Queued,
            OldState::Blocked(None) => Self::Blocked(None),
            OldState::Blocked(Some(number)) => match arch::system_call_in_version_1(number) {
                Some(call) => Self::blocked_in(call),
                None => Self::blocked_in(&number.to_string()),
            },
            OldState::InterpreterLock => Self::InterpreterLock,
        }
    }
}

impl<'a> Payload<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        let (it, rest) = postcard::take_from_bytes::<Self>(bytes).or(Err(Unreadable::Malformed))?;
        let all_have =
            |len, columns: &[&Deltas]| columns.iter().all(|column| column.0.len() == len);
        let is_sound = rest.is_empty()
            && all_have(it.stack_callers.len(), &[&it.stack_ids, &it.stack_locations])
            && all_have(it.states.len(), &[&it.times, &it.threads, &it.values])
            && all_have(it.states.len(), &[&it.labels, &it.stacks]);
        if is_sound { Ok(it) } else { Err(Unreadable::Malformed) }
    }

    pub fn definitions(&self) -> Definitions {
        let mut found = Definitions::default();
        for bytes in &self.events {
            let converted = match postcard::take_from_bytes::<OldEvent>(bytes) {
                Ok((event, [])) => event.convert(),
                _ => None,
            };
            found.unknown_events += u64::from(converted.is_none());
            found.events.extend(converted.into_iter().flatten());
        }
        found
    }

    pub fn stack_count(&self) -> usize {
        self.stack_callers.len()
    }

    pub fn stacks(self) -> impl Iterator<Item = event::Stack> + use<> {
        let rows = self.stack_ids.values().zip(self.stack_callers);
        rows.zip(self.stack_locations.values()).map(|((id, to_caller), location)| event::Stack {
            id,
            caller: to_caller.map(|distance| id.wrapping_sub(distance.cast_unsigned())),
            location,
        })
    }

    pub fn sample_times(self) -> impl Iterator<Item = u64> + use<> {
        self.times.values()
    }

    pub fn samples(self) -> impl Iterator<Item = event::Sample> + use<> {
        let when = self.times.values().zip(self.values.values());
        let who = self.threads.values().zip(self.labels.values());
        let what = self.states.into_iter().zip(self.stacks.values());
        when.zip(who).zip(what).map(|(((time_ns, value), (thread, labels)), (state, stack))| {
            let state = state.into();
            event::Sample { time_ns, thread, value, state, labels, stack, ..Default::default() }
        })
    }
}

/// Version 1 kept the tier of a Java frame in the discriminator of its line. Which functions are
/// Java's is known only once all of a recording's definitions have been read.
pub fn separate_tiers(events: &mut [Event]) {
    use Tier::{Baseline, Inlined, Interpreted, Native, Optimised};
    let java = events.iter().filter_map(|event| match event {
        Event::Function(function) if function.language == Language::JAVA => Some(function.id),
        _ => None,
    });
    let java = rustc_hash::FxHashSet::from_iter(java);
    for event in events {
        let Event::Name { lines, .. } = event else { continue };
        for line in lines.iter_mut().filter(|line| java.contains(&line.function)) {
            let index = std::mem::take(&mut line.discriminator).wrapping_sub(1);
            let tier = pick(&[Interpreted, Baseline, Optimised, Inlined, Native], index);
            line.tier = line.tier.or(tier);
        }
    }
}

/// postcard stores a variant without fields as its index.
type Variant = u32;

fn pick<T: Copy>(variants: &[T], index: Variant) -> Option<T> {
    variants.get(index as usize).copied()
}

/// `None` if there is an index and it is unknown.
fn pick_optional<T: Copy>(variants: &[T], index: Option<Variant>) -> Option<Option<T>> {
    index.map_or(Some(None), |index| pick(variants, index).map(Some))
}

const UNFOLLOWED: [Unfollowed; 11] = {
    use Unfollowed::*;
    [
        Static,
        OtherArchitecture,
        Privileged,
        Sanitizer,
        AgentUnreachable,
        Sandboxed,
        RawClone,
        NotAsked,
        OtherRecorder,
        EnvironmentFull,
        Silent,
    ]
};

const MARKERS: [Marker; 13] = {
    use Marker::*;
    [
        Gap,
        NoUnwindInfo,
        BadUnwindInfo,
        UnreadableStack,
        TooDeep,
        Guessed,
        ProcDenied,
        Unobserved,
        Damaged,
        PastCopy,
        Incomplete,
        Late,
        InKernel,
    ]
};

/// The fields are in the order in which [`OldEvent::convert`] names them.
#[derive(Deserialize)]
enum OldEvent {
    Begin(Vec<String>, String, u64, u64, Variant, Option<Variant>, Option<String>),
    Process(u64, u32, u64, Option<u64>, u32, u64, Option<u64>, Option<(Variant, u8)>, Option<u64>),
    Image(u64, u64, u64, bool, Vec<String>, Option<Variant>),
    Thread(u64, u64, u32),
    ThreadName(u64, u64, String),
    Module(u64, String, Vec<u8>, u64, Option<String>),
    Location(u64, OldPlace),
    Function(u64, String, Option<String>, Option<String>, u32, Variant),
    Name(u64, Vec<(u64, u32, u32)>),
    /// Stacks were only ever written in columns.
    Stack,
    Labels(u64, Vec<(String, String)>),
    /// So were samples.
    Sample,
    Totals(Option<u64>, u64, u64, u64),
    Notice(bool, String),
    End(u64),
    Outside(u64, Option<Variant>),
    Measure(String, Variant),
    Unsampled(u64, Variant, u64),
}

#[derive(Deserialize)]
enum OldPlace {
    Native(u64, u64),
    Generated(u64, u64),
    Symbolic,
    Marker(Variant),
}

impl OldEvent {
    /// `None` if it holds a variant that version 1 does not have.
    fn convert(self) -> Option<Vec<Event>> {
        Some(vec![match self {
            Self::Begin(command, host, unix_time_ns, period_ns, mode, clock, spool) => {
                let clock = pick_optional(&[Clock::Perf, Clock::Timer], clock)?;
                // Only an import has no host.
                let architecture = (!host.is_empty()).then_some(Word::new(arch::OF_VERSION_1));
                let spool = spool.map(Into::into);
                let begin = event::Begin {
                    command,
                    host,
                    unix_time_ns,
                    clock,
                    spool,
                    architecture,
                    is_of_task: None,
                    kept_from_ns: None,
                };
                let time = event::Measure::time(pick(&[Mode::Cpu, Mode::Wall], mode)?, period_ns);
                return Some(vec![Event::Begin(begin), Event::Measure(time)]);
            }
            // It has the id of the measure of time that `Begin` implies, and so replaces that.
            Self::Measure(name, unit) => {
                let units = [Unit::Nanoseconds, Unit::Samples, Unit::Bytes, Unit::Count];
                Event::Measure(event::Measure::new(name, pick(&units, unit)?))
            }
            Self::Process(
                id,
                pid,
                namespace,
                parent,
                parent_pid,
                start_ns,
                end_ns,
                end,
                cpu_ns,
            ) => {
                let ending = end.and_then(|(how, number)| {
                    pick(&[Ending::Exited(number), Ending::Killed(number)], how)
                });
                Event::Process(event::Process {
                    id,
                    pid,
                    namespace,
                    parent,
                    parent_pid,
                    start_ns,
                    end_ns,
                    ending,
                    cpu_ns,
                    peak_resident_bytes: None,
                })
            }
            Self::Image(id, process, start_ns, forked, command, unfollowed) => {
                let unfollowed = pick_optional(&UNFOLLOWED, unfollowed)?;
                Event::Image(event::Image { id, process, start_ns, forked, command, unfollowed })
            }
            Self::Thread(id, image, tid) => Event::Thread(event::Thread { id, image, tid }),
            Self::ThreadName(thread, time_ns, name) => Event::ThreadName { thread, time_ns, name },
            Self::Module(id, path, build_id, seen_ns, advice) => {
                Event::Module(event::Module { id, path, build_id, seen_ns, advice })
            }
            Self::Location(id, place) => {
                let place = match place {
                    OldPlace::Native(module, address) => event::Place::Native { module, address },
                    OldPlace::Generated(image, address) => {
                        event::Place::Generated { image, address }
                    }
                    OldPlace::Symbolic => event::Place::Symbolic,
                    OldPlace::Marker(marker) => event::Place::Marker(pick(&MARKERS, marker)?),
                };
                Event::Location { id, place }
            }
            Self::Function(id, name, linkage_name, file, first_line, kind) => {
                const UNNAMED: Variant = 1;
                let languages = ["native", "native", "jit", "python", "ruby", "java"];
                Event::Function(event::Function {
                    id,
                    name,
                    linkage_name,
                    file,
                    first_line,
                    language: Language::new(pick(&languages, kind)?),
                    is_unnamed: kind == UNNAMED,
                })
            }
            Self::Name(location, lines) => {
                let lines = lines.into_iter().map(|(function, line, discriminator)| event::Line {
                    discriminator,
                    ..event::Line::new(function, line)
                });
                Event::Name { location, lines: lines.collect() }
            }
            Self::Labels(id, pairs) => Event::Labels { id, pairs },
            Self::Totals(cpu_ns, dropped_samples, dropped_ns, dropped_records) => {
                Event::Totals(event::Totals {
                    cpu_ns,
                    dropped_samples,
                    dropped_ns,
                    dropped_records,
                    dropped_bytes: None,
                })
            }
            Self::Notice(warning, text) => Event::Notice(event::Notice { warning, text }),
            Self::End(time_ns) => Event::End { time_ns },
            Self::Outside(image, reason) => {
                Event::Outside { image, reason: pick_optional(&UNFOLLOWED, reason)? }
            }
            Self::Unsampled(process, cause, cpu_ns) => {
                use Unsampled::*;
                let cause =
                    pick(&[StartAndExit, KernelTime, NoClock, Traced, SilentThread], cause)?;
                Event::Unsampled { process, cause, cpu_ns }
            }
            Self::Stack | Self::Sample => return None,
        }])
    }
}
