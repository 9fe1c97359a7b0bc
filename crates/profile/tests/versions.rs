//! Files of earlier and later versions of softstep, and files too large to hold.
//!
//! The blocks here are built by hand from `docs/file-format.md`, not by the encoder.

use std::io::Write;

use softstep_profile::Profile;
use softstep_profile::analysis::FlatProfile;
use softstep_profile::file::event::*;
use softstep_profile::file::{self, Damage, Encoder, Stored, StoredRecording, Unreadable};
use softstep_profile::load::choose_measure;
use softstep_profile::merge::{Merger, why_irreplaceable};

/// Recorded by softstep 0.1.0, which reports 64 ms in 61 samples for it, 59 ms of them in `burn`.
const VERSION_1: &[u8] = include_bytes!("version-1.softstep");
/// [`one_of_everything`], as it was first written.
const VERSION_2: &[u8] = include_bytes!("version-2.softstep");

const MAGIC: &[u8] = b"\x89softstep\x1a";
const ID: u128 = 2;

fn one_of_everything() -> Vec<Event> {
    let command = vec!["app".to_owned(), "--serve".into()];
    let sample = Sample { time_ns: 900, thread: 3, value: 700, stack: 2, ..Sample::default() };
    let line = Line {
        discriminator: 2,
        file: Some("body.inc".into()),
        tier: Some(Tier::Optimised),
        ..Line::new(5, 12)
    };
    vec![
        Event::Begin(Begin {
            command: command.clone(),
            host: "host".into(),
            unix_time_ns: 1_700_000_000_000_000_000,
            clock: Some(Clock::Timer),
            spool: Some("/spool".into()),
            architecture: Some(Word::new("aarch64")),
            is_of_task: None,
            kept_from_ns: None,
        }),
        Event::Measure(Measure::time(Mode::Wall, 500)),
        Event::Measure(Measure { id: 1, ..Measure::new("allocated", Unit::Bytes) }),
        Event::Process(Process {
            id: 1,
            pid: 40,
            namespace: 7,
            parent: None,
            parent_pid: 39,
            start_ns: 10,
            end_ns: Some(2000),
            ending: Some(Ending::Killed(9)),
            cpu_ns: Some(800),
            peak_resident_bytes: None,
        }),
        Event::Unsampled { process: 1, cause: Unsampled::KernelTime, cpu_ns: 50 },
        Event::Image(Image {
            id: 2,
            process: 1,
            start_ns: 20,
            forked: true,
            command,
            unfollowed: Some(Unfollowed::Sandboxed),
        }),
        Event::Outside { image: 2, reason: Some(Unfollowed::Static) },
        Event::Thread(Thread { id: 3, image: 2, tid: 40 }),
        Event::Thread(Thread { id: 4, image: 2, tid: 41 }),
        Event::ThreadName { thread: 3, time_ns: 30, name: "main".into() },
        Event::Task(Task { id: 8, image: 2, name: "serve".into(), awaited_by: None }),
        Event::Task(Task { id: 9, image: 2, name: "fetch".into(), awaited_by: Some(8) }),
        Event::Module(Module {
            id: 4,
            path: "/app".into(),
            build_id: vec![1, 2],
            seen_ns: 40,
            advice: Some("build with -g".into()),
        }),
        Event::Function(Function {
            id: 5,
            linkage_name: Some("_Z4worki".into()),
            file: Some("app.cc".into()),
            first_line: 10,
            ..Function::named("work", Language::NATIVE)
        }),
        Event::Function(Function { id: 6, ..Function::named("run", Language::PYTHON) }),
        Event::Location { id: 1, place: Place::Marker(Marker::Guessed) },
        Event::Location { id: 2, place: Place::Native { module: 4, address: 0x1234 } },
        Event::Location { id: 3, place: Place::Generated { image: 2, address: 0x5678 } },
        Event::Location { id: 4, place: Place::Symbolic },
        Event::Name { location: 2, lines: vec![line] },
        Event::Name { location: 4, lines: vec![Line::new(6, 0)] },
        Event::Labels { id: 6, pairs: vec![("route".into(), "/cart".into())] },
        Event::Totals(Totals {
            cpu_ns: Some(800),
            dropped_samples: 1,
            dropped_ns: 2,
            dropped_records: 3,
            dropped_bytes: None,
        }),
        Event::Notice(Notice { warning: true, text: "a notice".into() }),
        Event::Stack(Stack { id: 1, caller: None, location: 1 }),
        Event::Stack(Stack { id: 2, caller: Some(1), location: 2 }),
        Event::Stack(Stack { id: 3, caller: Some(2), location: 4 }),
        Event::Sample(Sample { labels: 6, task: 9, ..sample }),
        Event::Sample(Sample { time_ns: 1900, state: State::blocked_in("futex"), ..sample }),
        Event::Sample(Sample { measure: 1, value: 4096, stack: 3, id: 11, ..sample }),
        Event::Sample(Sample { measure: 1, value: 64, stack: 3, id: 12, ..sample }),
        Event::Lifetime(Lifetime { allocation: 11, freed_ns: Some(1500) }),
        Event::Lifetime(Lifetime { allocation: 12, freed_ns: None }),
        Event::Wait(Wait {
            thread: 3,
            start_ns: 1200,
            end_ns: 1900,
            state: State::blocked_in("futex"),
            stack: 0,
            object: 0x7000,
            is_brief: false,
            waker: Some(Waker { thread: 4, stack: 3, is_guess: false }),
        }),
        Event::End { time_ns: 2000 },
    ]
}

fn encode(id: u128, first_block: u64, events: &[Event]) -> Vec<u8> {
    let mut encoder = Encoder::new(id, first_block);
    events.iter().for_each(|event| encoder.push(event));
    encoder.take_blocks().1
}

fn block(version: u32, sequence: u64, description: &[u8], payload: &[u8]) -> Vec<u8> {
    let stored = [description, &zstd::bulk::compress(payload, 1).unwrap()].concat();
    let sizes = [stored.len() as u32, payload.len() as u32, crc32fast::hash(&stored)];
    let sizes = sizes.map(u32::to_le_bytes);
    let ids = [&ID.to_le_bytes()[..], &sequence.to_le_bytes()].concat();
    let header = [&version.to_le_bytes()[..], &ids, sizes.as_flattened()].concat();
    [MAGIC, &header, &crc32fast::hash(&header).to_le_bytes(), &stored].concat()
}

fn profile_of(stored: &Stored, measure: &str) -> Profile {
    Profile::with_measure(
        stored.clone(),
        choose_measure(&stored.recordings, Some(measure)).unwrap(),
    )
}

fn self_values(profile: &Profile) -> Vec<String> {
    let flat = FlatProfile::of(profile);
    let costs = flat.costs().into_iter().filter(|cost| cost.self_value > 0);
    costs.map(|cost| format!("{} {}", cost.name, cost.self_value)).collect()
}

#[test]
fn a_file_of_version_2_still_holds_what_was_written() {
    let mut wanted = StoredRecording { next_sequence: 7, ..StoredRecording::new(ID) };
    wanted.extend(one_of_everything());
    for bytes in [VERSION_2, &encode(ID, 0, &one_of_everything())] {
        assert_eq!(file::read(bytes).unwrap(), wanted.clone().into());
    }
}

#[test]
fn the_model_has_each_measure_with_its_tasks_lifetimes_and_waits() {
    let stored = file::read(VERSION_2).unwrap();
    let (time, memory) = (profile_of(&stored, "time"), profile_of(&stored, "allocated"));
    assert_eq!(time.warnings, [""; 0]);
    assert_eq!([self_values(&time), self_values(&memory)], [["work 1400"], ["run 4160"]]);
    assert_eq!(memory.amount(), "4.1 KiB allocated");

    let task = &time.tasks[time.samples().next().unwrap().task.unwrap()];
    assert_eq!((&*task.name, &*time.tasks[task.awaited_by.unwrap()].name), ("fetch", "serve"));

    let is_live = |id| memory.lifetimes().any(|it| it.allocation == id && it.freed_ns.is_none());
    assert_eq!(
        Vec::from_iter(memory.samples().filter(|it| is_live(it.id)).map(|it| it.value)),
        [64]
    );

    let [wait] = Vec::from_iter(time.waits())[..] else { panic!("there is one wait") };
    let waker = wait.waker.unwrap();
    let function = &time.functions[time.lines_of(waker.stack.unwrap()).next().unwrap().function];
    assert_eq!((wait.start_ns, wait.end_ns), (1200, 1900));
    assert_eq!(time.states[wait.state].to_string(), "blocked in futex");
    assert_eq!((time.threads[waker.thread].tid, &*function.name), (41, "run"));
}

#[test]
fn version_1_merges_with_version_2_and_can_be_added_to() {
    let appended = file::read(&[VERSION_1, VERSION_2].concat()).unwrap();
    let (mut merger, mut merged) = (Merger::default(), Vec::new());
    [VERSION_1, VERSION_2].iter().for_each(|bytes| _ = merger.add(file::read(bytes).unwrap()));
    merger.write(&mut merged).unwrap();
    for stored in [appended, file::read(&merged).unwrap()] {
        let profile = Profile::from_stored(stored);
        assert_eq!(profile.warnings, [""; 0]);
        assert_eq!((profile.sums().all.samples, profile.total()), (61 + 2, 64_000_000 + 1400));
        assert_eq!(self_values(&profile)[0], "burn 59000000");
    }
}

#[test]
fn an_interrupted_recording_of_version_1_can_be_finished_in_version_2() {
    let last_block = memchr::memmem::rfind(VERSION_1, MAGIC).unwrap();
    let interrupted = file::read(&VERSION_1[..last_block]).unwrap().recordings.remove(0);
    assert!(!interrupted.is_finished());
    let whole = file::read(VERSION_1).unwrap().recordings.remove(0);
    let rest = &whole.events[interrupted.events.len()..];
    let rest = encode(interrupted.id, interrupted.next_sequence, rest);
    let profile =
        Profile::from_stored(file::read(&[&VERSION_1[..last_block], &rest].concat()).unwrap());
    assert_eq!((profile.warnings.len(), profile.total()), (0, 64_000_000));
    assert_eq!(self_values(&profile)[0], "burn 59000000");
}

#[test]
fn the_numbers_of_version_1_become_names() {
    let (java, optimised, futex) = (5u32, 3u32, 202u16);
    let events = [
        postcard::to_stdvec(&(7u32, 1u64, "A.f", None::<&str>, None::<&str>, 0u32, java)).unwrap(),
        postcard::to_stdvec(&(8u32, 1u64, vec![(1u64, 42u32, optimised)])).unwrap(),
    ];
    let (none, one) = (&[0i64; 0][..], &[1i64][..]);
    let states = &[(2u32, Some(futex))][..];
    let payload = (&events[..], none, none, none, one, one, one, states, one, one);
    let stored = file::read(&block(1, 0, &[], &postcard::to_stdvec(&payload).unwrap())).unwrap();
    let function = Function { id: 1, ..Function::named("A.f", Language::JAVA) };
    let lines = vec![Line { tier: Some(Tier::Optimised), ..Line::new(1, 42) }];
    let recording = &stored.recordings[0];
    assert_eq!(recording.events, [Event::Function(function), Event::Name { location: 1, lines }]);
    assert_eq!(recording.samples.iter().next().unwrap().state, State::blocked_in("futex"));
}

type Cbor = minicbor::Encoder<Vec<u8>>;
type Written<'a> = Result<&'a mut Cbor, minicbor::encode::Error<std::convert::Infallible>>;

fn cbor(write: impl FnOnce(&mut Cbor) -> Written<'_>) -> Vec<u8> {
    let mut encoder = Cbor::new(Vec::new());
    write(&mut encoder).unwrap();
    encoder.into_writer()
}

/// [`VERSION_2`] with a measure, a state, a language, a marker and a field and column of later days.
fn from_the_future() -> Vec<u8> {
    let records = [
        // Measure 7, in an unknown unit.
        cbor(|e| {
            e.array(2)?.u8(14)?.map(1)?.u8(0)?.map(4)?.u8(0)?.u8(7)?.u8(1)?.str("energy")?;
            e.u8(2)?.str("joules")?.u8(3)?.u8(1)
        }),
        // Function 20, in an unknown language and with the unknown field 99.
        cbor(|e| {
            e.array(2)?.u8(7)?.map(1)?.u8(0)?.map(6)?.u8(0)?.u8(20)?.u8(1)?.str("render")?;
            e.u8(4)?.u8(0)?.u8(5)?.str("lua")?.u8(6)?.bool(false)?.u8(99)?.array(1)?.str("new")
        }),
    ];
    let definitions = records.map(|record| cbor(|e| e.bytes(&record))).concat();
    let about_definitions =
        cbor(|e| e.map(3)?.u8(0)?.str("definitions")?.u8(1)?.u8(2)?.u8(50)?.null());
    let known = [
        Event::Location { id: 20, place: Place::Symbolic },
        Event::Location { id: 21, place: Place::Marker(Marker::from_word("awaited-by")) },
        Event::Name { location: 20, lines: vec![Line::new(20, 1)] },
        Event::Stack(Stack { id: 20, caller: None, location: 21 }),
        Event::Stack(Stack { id: 21, caller: Some(20), location: 20 }),
    ];
    // Thread 3 and stack 21, with the value 9, in the state `parked`, and with the unknown column 40.
    let samples = cbor(|e| {
        e.array(1)?
            .str("parked")?
            .bytes(&[2])?
            .bytes(&[6])?
            .bytes(b"anything")?
            .bytes(&[18])?
            .bytes(&[42])
    });
    let about_samples = |measure| {
        cbor(|e| {
            e.map(4)?
                .u8(0)?
                .str("samples")?
                .u8(1)?
                .u8(1)?
                .u8(2)?
                .u8(measure)?
                .u8(4)?
                .encode([0, 1, 40, 2, 5])
        })
    };
    [
        VERSION_2,
        &block(2, 7, &about_definitions, &definitions),
        &block(2, 8, &about_samples(0), &samples),
        &block(2, 9, &about_samples(7), &samples),
        &encode(ID, 10, &known),
    ]
    .concat()
}

#[test]
fn an_unknown_measure_state_language_and_field_cost_nothing() {
    let stored = file::read(&from_the_future()).unwrap();
    let time = Profile::from_stored(stored.clone());
    assert_eq!(time.warnings, [""; 0]);
    assert_eq!(self_values(&time), ["work 1400", "render 9"]);
    let last = time.samples().last().unwrap();
    let categories = time.lines_of(last.stack).map(|line| time.functions[line.function].category());
    assert_eq!(Vec::from_iter(categories), ["lua", "marker"]);
    assert_eq!(time.states[last.state].to_string(), "parked");

    let energy = profile_of(&stored, "energy");
    assert_eq!(energy.measure.amount(energy.total()), "9 joules of energy");
    assert!(why_irreplaceable(&stored).is_some_and(|why| why.contains("newer softstep")));
}

#[test]
fn an_unknown_event_or_kind_of_block_is_skipped_with_a_warning() {
    let event = cbor(|e| e.bytes(&cbor(|e| e.array(2)?.u8(77)?.map(0))));
    let about = |kind, count| cbor(|e| e.map(2)?.u8(0)?.str(kind)?.u8(1)?.u8(count));
    let later =
        [block(2, 7, &about("definitions", 1), &event), block(2, 8, &about("counters", 5), b"?")];
    let stored = file::read(&[VERSION_2, &later.concat()].concat()).unwrap();
    assert_eq!(stored.damage, [Damage::UnknownEvents(6)]);
    assert_eq!(self_values(&Profile::from_stored(stored)), ["work 1400"]);
}

#[test]
fn a_block_that_claims_more_rows_than_it_holds_is_skipped_with_a_warning() {
    for kind in ["samples", "stacks"] {
        for (count, words) in [(2, "1 block(s) could not be unpacked"), (u64::MAX, "were skipped")]
        {
            let about = cbor(|e| e.map(3)?.u8(0)?.str(kind)?.u8(1)?.u64(count)?.u8(4)?.encode([0]));
            let lie = block(2, 7, &about, &cbor(|e| e.array(0)?.bytes(&[2])));
            let profile = Profile::from_stored(file::read(&[VERSION_2, &lie].concat()).unwrap());
            assert_eq!(profile.total(), 1400);
            assert!(profile.warnings[0].contains(words), "{:?}", profile.warnings);
        }
    }
}

#[test]
fn a_large_file_is_read_again_in_place_and_a_change_to_it_is_noticed() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut file = tempfile::tempfile().unwrap();
    // Incompressible blocks, which take up all of the reader's room for what it holds.
    for id in 10..28 {
        let mut build_id = vec![0; 1 << 20];
        random.fill(&mut build_id);
        let module = Module { id: 1, path: "/a".into(), build_id, seen_ns: 0, advice: None };
        file.write_all(&encode(id, 0, &[Event::Module(module)])).unwrap();
    }
    let noise = std::iter::repeat_with(|| Sample {
        time_ns: random.u64(..),
        value: 1,
        ..Sample::default()
    });
    let samples = Vec::from_iter(noise.take(150_000).map(Event::Sample));
    file.write_all(&encode(ID, 0, &samples)).unwrap();

    let profile = Profile::from_stored(file::read_file(&file).unwrap());
    assert_eq!((profile.samples().count(), profile.check_unchanged()), (150_000, Ok(())));
    file.set_len(0).unwrap();
    assert_eq!(
        (profile.samples().count(), profile.check_unchanged()),
        (0, Err(Unreadable::Changed))
    );
}
