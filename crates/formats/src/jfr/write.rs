//! The model to one chunk of sample events. Those have no weights, so there is one for each period.

use std::io::{self, Write};

use softstep_profile::Profile;
use softstep_profile::model::{Mode, State};
use softstep_profile::names::FunctionNames;

use super::locks;
use super::pools::{Code, Pools, fixed_key, fixed_pool};
use super::schema::{self, Bytes, Type};
use super::{CHECKPOINT_EVENT, HEADER_BYTES, MAGIC, allocations, state};
use crate::periods::PeriodCounter;

/// Major and minor: 2.0.
const VERSION: &[u8] = &[0, 2, 0, 0];
/// A long wall recording of many threads would make a file that nothing can open.
const MAX_EVENTS: u64 = 100_000_000;
const STATES: [&str; 3] = [state::ON_CPU, state::RUNNABLE, state::SLEEPING];

/// Which time a file has samples of.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Time {
    /// What the profile measures.
    #[default]
    Own,
    /// Running time, even if the profile has more.
    Cpu,
    /// That as CPU samples, and all time again as wall-clock samples, as when async-profiler is given both events.
    CpuAndWall,
}

/// Which events a file has.
#[derive(Clone, Copy, Default)]
pub struct Contents {
    pub time: Time,
    /// Each sample that is not running and has an object, as a wait for that lock.
    pub locks: bool,
    /// The allocations of the heap. The other two are of no effect without this.
    pub allocations: bool,
    /// The Java objects that were live at the end.
    pub live_objects: bool,
    /// The frees of native blocks.
    pub frees: bool,
}

/// What the samples measure, in async-profiler's words. Pyroscope needs this before the samples.
fn settings(profile: &Profile, series: &[(Mode, Type)]) -> Bytes {
    let period_ns = profile.measure.period.to_string();
    let wall = series.iter().any(|&(mode, _)| mode == Mode::Wall).then_some(("wall", &*period_ns));
    let mut events = Bytes::default();
    for (name, value) in
        [("event", series[0].0.word()), ("interval", &period_ns)].into_iter().chain(wall)
    {
        // The event's type and time, and the type that the setting is for.
        let head = [Type::Setting as u64, 0, Type::Sample as u64];
        events.event(&Bytes::default().numbers(&head).text(name).text(value).0);
    }
    events
}

/// Writes every sample, whatever its language.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    write_contents(profile, Contents::default(), out)
}

/// Adds an event of this type for each period of this kind of time.
fn add_samples<'a>(
    code @ (profile, _): Code<'a>,
    (mode, kind): (Mode, Type),
    pools: &mut Pools<'a>,
    events: &mut Bytes,
) {
    let period_ns = profile.measure.period;
    let mut counter = PeriodCounter::new(period_ns);
    // Like samples are neighbours, so rounding keeps each thread's stacks within one event.
    for sample in profile.samples_sorted_by(|sample| (sample.thread, sample.stack)) {
        let state = match (mode, profile.states[sample.state]) {
            (Mode::Wall, State::Running | State::Queued) => state::RUNNABLE,
            (Mode::Wall, _) => state::SLEEPING,
            _ if sample.is_running() || !profile.is_wall() => state::ON_CPU,
            _ => continue,
        };
        let count @ 1.. = counter.count(sample.value) else { continue };
        let thread = &profile.threads[sample.thread];
        let thread = pools.thread(thread.tid.into(), thread.name_at(u64::MAX));
        let (stack, state) = (pools.stack(code, sample.stack), fixed_key(&STATES, state));
        // The number of samples that a wall-clock event stands for.
        let batch: &[u64] = if kind == Type::WallSample { &[1] } else { &[] };
        for earlier in (0..count).rev() {
            let time_ns = sample.time_ns.saturating_sub(earlier * period_ns);
            let fields = [kind as u64, time_ns, thread, stack, state];
            events.event(&Bytes::default().numbers(&fields).numbers(batch).0);
        }
    }
}

pub fn write_contents(
    profile: &Profile,
    contents: Contents,
    out: &mut dyn Write,
) -> io::Result<()> {
    // The first series is the file's `event`.
    let series: &[_] = match contents.time {
        Time::Own => &[(profile.mode(), Type::Sample)],
        Time::Cpu => &[(Mode::Cpu, Type::Sample)],
        Time::CpuAndWall => &[(Mode::Cpu, Type::Sample), (Mode::Wall, Type::WallSample)],
    };
    if profile.total() / profile.measure.period > MAX_EVENTS {
        let why = format!(
            "JFR would need over {MAX_EVENTS} events; narrow the profile with --state, --thread or --from"
        );
        return Err(io::Error::other(why));
    }
    let names = FunctionNames::of(profile);
    let (mut pools, mut events) = (Pools::default(), settings(profile, series));
    series.iter().for_each(|&one| add_samples((profile, &names), one, &mut pools, &mut events));
    if contents.locks {
        locks::add((profile, &names), &mut pools, &mut events);
    }
    if contents.allocations {
        let wanted = (contents.live_objects, contents.frees);
        allocations::add((profile, &names), wanted, &mut pools, &mut events);
    }

    let mut pools = pools.finish();
    pools.push(fixed_pool(Type::ThreadState, &STATES));
    let pool_offset = (HEADER_BYTES + events.0.len()) as u64;
    // The event's type, start and duration, the way back to an earlier one, and its kind.
    events.event(
        &[
            &Bytes::default().numbers(&[CHECKPOINT_EVENT, 0, 0, 0, 1, pools.len() as u64]).0[..],
            &pools.concat(),
        ]
        .concat(),
    );
    let metadata_offset = (HEADER_BYTES + events.0.len()) as u64;
    events.event(&schema::metadata());

    let (size, ticks_per_second) = ((HEADER_BYTES + events.0.len()) as u64, 1_000_000_000);
    let fields = [
        size,
        pool_offset,
        metadata_offset,
        profile.unix_time_ns,
        profile.duration_ns(),
        0,
        ticks_per_second,
    ];
    out.write_all(
        &[MAGIC, VERSION, fields.map(u64::to_be_bytes).as_flattened(), &1u32.to_be_bytes()]
            .concat(),
    )?;
    out.write_all(&events.0)
}
