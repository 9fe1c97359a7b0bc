//! Writes a synthetic profile for the benchmarks: `large_profile FILE SAMPLES STACKS`. It has a
//! process for every 500 samples, and a function for every 10 distinct stacks.

use std::collections::HashSet;
use std::error::Error;
use std::fs::File;
use std::io::Write;

use softstep_profile::file::event::*;
use softstep_profile::file::{Encoder, FLUSH_BYTES};

const MS: u64 = 1_000_000;
const SAMPLES_PER_PROCESS: u64 = 500;
const PROGRAMS: u64 = 20;
/// How many processes run at once.
const JOBS: u64 = 8;
const LINES_PER_FUNCTION: u64 = 4;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, samples, stacks] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: large_profile FILE SAMPLES STACKS".into());
    };
    let samples = samples.parse::<u64>()?.max(PROGRAMS * SAMPLES_PER_PROCESS);
    let stacks = stacks.parse::<u64>()?.max(50 * PROGRAMS);
    let mut random = fastrand::Rng::with_seed(1);
    let mut events = vec![
        Event::Begin(Begin {
            command: vec!["make".into()],
            clock: Some(Clock::Perf),
            ..Begin::default()
        }),
        Event::Measure(Measure::time(Mode::Cpu, MS)),
    ];
    let locations = add_code(stacks / 10, &mut events);
    let stacks = Vec::from_iter(
        (0..PROGRAMS).map(|_| add_stacks(stacks / PROGRAMS, locations, &mut random, &mut events)),
    );

    let (mut file, mut encoder) = (File::create(path)?, Encoder::new(1, 0));
    let mut store = |events: &mut Vec<Event>| {
        events.drain(..).try_for_each(|event| {
            encoder.push(&event);
            let is_due =
                encoder.pending_bytes() > FLUSH_BYTES || matches!(event, Event::End { .. });
            if is_due { file.write_all(&encoder.take_blocks().1) } else { Ok(()) }
        })
    };
    let processes = samples / SAMPLES_PER_PROCESS;
    let life_ns = SAMPLES_PER_PROCESS * MS;
    let end_ns = processes.div_ceil(JOBS) * life_ns;
    let mut turns = [0; PROGRAMS as usize];
    for id in 0..processes {
        let (program, start_ns) = ((id % PROGRAMS) as usize, id / JOBS * life_ns);
        let own_end_ns = if id == 0 { end_ns } else { start_ns + life_ns };
        add_process(id, format!("tool{program}"), start_ns, own_end_ns, &mut events);
        for tick in 1..=SAMPLES_PER_PROCESS {
            // Every stack comes once, and then a few are hot.
            let own = &stacks[program];
            let hot = (random.f64().powi(4) * own.len() as f64) as usize;
            events.push(Event::Sample(Sample {
                time_ns: start_ns + tick * MS,
                thread: id,
                value: random.u64(MS * 99 / 100..MS * 101 / 100),
                stack: *own.get(turns[program]).unwrap_or(&own[hot]),
                ..Sample::default()
            }));
            turns[program] += 1;
        }
        store(&mut events)?;
    }
    Ok(store(&mut vec![Event::End { time_ns: end_ns }])?)
}

/// Returns how many locations there are.
fn add_code(functions: u64, events: &mut Vec<Event>) -> u64 {
    for function in 0..functions {
        events.push(Event::Function(Function {
            id: function,
            file: Some(format!("src/module{}.cc", function / 50)),
            ..Function::named(
                format!("module{}::function{function}", function / 50),
                Language::NATIVE,
            )
        }));
        for id in function * LINES_PER_FUNCTION..(function + 1) * LINES_PER_FUNCTION {
            let lines = vec![Line::new(function, (id % 200) as u32 + 1)];
            events.push(Event::Location { id, place: Place::Symbolic });
            events.push(Event::Name { location: id, lines });
        }
    }
    functions * LINES_PER_FUNCTION
}

/// Grows a tree by branches of one to nine frames, and returns their ends.
fn add_stacks(
    count: u64,
    locations: u64,
    random: &mut fastrand::Rng,
    events: &mut Vec<Event>,
) -> Vec<u64> {
    let first = events.len() as u64;
    let mut taken = HashSet::new();
    let mut branch = |_| {
        let next = events.len() as u64;
        let mut caller = (next > first).then(|| random.u64(first..next));
        for _ in 0..random.u32(1..10) {
            let mut choices = std::iter::repeat_with(|| random.u64(..locations));
            let is_new = |location: &u64| taken.insert((caller, location / LINES_PER_FUNCTION));
            let (id, location) =
                (events.len() as u64, choices.find(is_new).expect("it has no end"));
            events.push(Event::Stack(Stack { id, caller, location }));
            caller = Some(id);
        }
        events.len() as u64 - 1
    };
    (0..count).map(&mut branch).collect()
}

fn add_process(id: u64, program: String, start_ns: u64, end_ns: u64, events: &mut Vec<Event>) {
    let pid = 1000 + id as u32;
    events.push(Event::Process(Process {
        id,
        pid,
        namespace: 0,
        parent: (id > 0).then_some(0),
        parent_pid: 0,
        start_ns,
        end_ns: Some(end_ns),
        ending: Some(Ending::Exited(0)),
        cpu_ns: None,
        peak_resident_bytes: None,
    }));
    let command = vec![program];
    events.push(Event::Image(Image {
        id,
        process: id,
        start_ns,
        forked: false,
        command,
        unfollowed: None,
    }));
    events.push(Event::Thread(Thread { id, image: id, tid: pid }));
}
