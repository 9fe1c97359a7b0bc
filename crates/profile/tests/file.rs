//! The file under damage and under many writers, and the model under any events at all.

use std::fs::File;
use std::sync::Barrier;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use softstep_profile::Profile;
use softstep_profile::analysis::{
    CallTree, Comparison, Coverage, Difference, FlatProfile, WallTime, by_process, thread_groups,
};
use softstep_profile::file::event::*;
use softstep_profile::file::{self, Catalog, Encoder, StoredRecording};
use softstep_profile::frames::Frames;
use softstep_profile::merge::Merger;
use softstep_profile::model::HeapMeasure;
use softstep_profile::names::FunctionNames;

const MAGIC: &[u8] = b"\x89softstep\x1a";

/// Mostly small, so that ids meet, and sometimes extreme.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![8 => 0..5u64, 1 => any::<u64>(), 1 => Just(u64::MAX)]
}

fn event() -> impl Strategy<Value = Event> {
    let numbers = (number(), number(), number(), option::of(number()));
    (0..20, numbers, ".{0,8}").prop_map(|(kind, (id, a, b, other), text)| match kind {
        0 => Event::Process(Process {
            id,
            pid: a as u32,
            namespace: 0,
            parent: other,
            parent_pid: 0,
            start_ns: a,
            end_ns: Some(b),
            ending: Some(Ending::Killed(b as u8)),
            cpu_ns: other,
            peak_resident_bytes: other,
        }),
        1 => Event::Image(Image {
            id,
            process: a,
            start_ns: b,
            forked: false,
            command: vec![text],
            unfollowed: other.map(|_| Unfollowed::Static),
        }),
        2 => Event::Thread(Thread { id, image: a, tid: b as u32 }),
        3 => Event::ThreadName { thread: id, time_ns: a, name: text },
        // The magic, as the contents of a block.
        4 => Event::Module(Module {
            id,
            path: text,
            build_id: b"\x89softstep\x1a\x89softstep\0".into(),
            seen_ns: a,
            advice: None,
        }),
        5 => Event::Location { id, place: Place::Native { module: a, address: b } },
        6 => Event::Function(Function {
            id,
            linkage_name: other.map(|other| format!("_Z1f{other}")),
            file: (b % 2 == 0).then_some(text.clone()),
            ..Function::named(
                ["f", "g"][b as usize % 2],
                Language::new(if a % 2 == 0 { "native" } else { &text }),
            )
        }),
        7 => {
            let line = |function| Line {
                file: other.map(|_| text.clone()),
                tier: other.map(|_| Tier::Inlined),
                ..Line::new(function, b as u32)
            };
            Event::Name { location: id, lines: other.into_iter().chain([a]).map(line).collect() }
        }
        8 => Event::Labels { id, pairs: vec![(text.clone(), text)] },
        9 => Event::Stack(Stack { id, caller: other, location: a }),
        10 => Event::Object(Object {
            id,
            kind: ObjectKind::Mutex,
            name: Some(text),
            variable: other,
            address: Some(b),
        }),
        11 => Event::Resident(Resident { process: id, time_ns: a, bytes: b }),
        12 => Event::Task(Task { id, image: a, name: text, awaited_by: other }),
        13 => Event::Lifetime(Lifetime { allocation: a, freed_ns: other }),
        14 => Event::Wait(Wait {
            thread: id,
            start_ns: a,
            end_ns: b,
            state: State::blocked_in(&text),
            stack: id,
            object: b,
            is_brief: a % 2 == 0,
            waker: other.map(|thread| Waker { thread, stack: a, is_guess: b % 2 == 0 }),
        }),
        _ => Event::Sample(Sample {
            time_ns: other.unwrap_or(0),
            thread: id,
            value: a,
            state: if b % 2 == 0 { State::Running } else { State::blocked_in(&text) },
            labels: b,
            stack: b,
            task_stack: a,
            task: a,
            id: b,
            size: a,
            object: b,
            measure: 0,
        }),
    })
}

fn blocks(id: u128, batches: &[Vec<Event>]) -> Vec<Vec<u8>> {
    let mut encoder = Encoder::new(id, 0);
    let mut block = |batch: &Vec<Event>| {
        batch.iter().for_each(|event| encoder.push(event));
        encoder.take_blocks().1
    };
    batches.iter().map(&mut block).collect()
}

fn recording(id: u128, batches: &[Vec<Event>]) -> StoredRecording {
    let mut recording = StoredRecording::new(id);
    batches.iter().flatten().for_each(|event| recording.push(event.clone()));
    let count = |bytes: &Vec<u8>| memchr::memmem::find_iter(bytes, MAGIC).count() as u64;
    StoredRecording { next_sequence: blocks(id, batches).iter().map(count).sum(), ..recording }
}

fn batches() -> impl Strategy<Value = Vec<Vec<Event>>> {
    vec(vec(event(), 0..30), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn events_come_back_as_they_were_written(batches in batches()) {
        let stored = file::read(&blocks(7, &batches).concat()).unwrap();
        prop_assert_eq!(stored, recording(7, &batches).into());
    }

    #[test]
    fn a_torn_block_harms_no_other(own in batches(), other in batches(), cut: prop::sample::Index) {
        let torn = blocks(2, &other).remove(0);
        let first_len = memchr::memmem::find(&torn[1..], MAGIC).map_or(torn.len(), |at| at + 1);
        let torn = &torn[..1 + cut.index(first_len - 1)];
        let stored = file::read(&[torn, &blocks(1, &own).join(torn), torn].concat()).unwrap();
        prop_assert_eq!(stored.recordings, [recording(1, &own)]);
        prop_assert!(!stored.damage.is_empty());
    }

    #[test]
    fn any_events_make_a_heap_that_holds_no_more_than_was_allocated(batches in batches()) {
        let mut stored = recording(1, &batches);
        stored.push(Event::Measure(Measure::allocated(0)));
        let samples = stored.samples.iter().zip([0, 1, 3, u64::MAX].into_iter().cycle());
        let samples = samples.map(|(it, size)| Sample { measure: Measure::ALLOCATED_ID, size, ..it });
        stored.samples = samples.collect();
        let mut profile = Profile::from_stored(stored.into());
        let [allocated, others @ ..] = HeapMeasure::ALL.map(|measure| {
            profile.show_heap(Some(measure));
            profile.total()
        });
        prop_assert!(others.iter().all(|&total| total <= allocated));
    }

    #[test]
    fn any_events_make_a_model_whose_sums_agree(batches in batches()) {
        let stored = recording(1, &batches);
        let written = stored.samples.iter().map(|s| s.value).fold(0, u64::saturating_add);
        let waits = stored.waits.len();
        let profile = Profile::from_stored(stored.into());
        let total_ns = profile.total();
        prop_assert_eq!(total_ns, written.min(i64::MAX as u64));
        prop_assert_eq!(Coverage::of(&profile).sampled, total_ns);
        prop_assert_eq!(by_process(&profile).iter().map(|row| row.1).sum::<u64>(), total_ns);
        prop_assert_eq!(profile.waits().count() as u64, waits);
        let names = FunctionNames::of(&profile);
        prop_assert_eq!(thread_groups(&profile, &names, &WallTime::of(&profile)).iter().map(|g| g.total_ns).sum::<u64>(), total_ns);
        let difference = Difference::of(&profile, &profile, Comparison::Amounts);
        prop_assert!(difference.changes.iter().all(|c| !c.total.is_significant()));
        for frames in [Frames::All, Frames::Program, Frames::Runtime, Frames::Native] {
            let mut profile = profile.clone();
            frames.apply(&mut profile);
            let calls = CallTree::of(&profile);
            prop_assert_eq!(calls.nodes.ids().map(|id| calls.self_value(id)).sum::<u64>(), total_ns);
            let tree = FlatProfile::of(&profile);
            prop_assert_eq!(tree.costs().iter().map(|cost| cost.self_value).sum::<u64>(), total_ns);
            prop_assert!(tree.costs().iter().all(|cost| cost.total <= total_ns));
        }
    }

    #[test]
    fn merging_changes_no_answer(first in batches(), second in batches()) {
        let both = file::read(&[blocks(1, &first), blocks(2, &second)].concat().concat()).unwrap();
        let (mut merger, mut merged) = (Merger::default(), Vec::new());
        prop_assert_eq!([merger.add(both.clone()), merger.add(both.clone())], [0, 2]);
        merger.write(&mut merged).unwrap();
        let described = |stored| format!("{:?}", Profile::from_stored(stored));
        prop_assert_eq!(described(file::read(&merged).unwrap()), described(both));
    }
}

/// Recorded by softstep 0.1.0 from a shell that ran a forking C program and a static one.
const VERSION_1: &[u8] = include_bytes!("version-1.softstep");

fn self_times(profile: &Profile) -> Vec<(String, u64)> {
    FlatProfile::of(profile)
        .costs()
        .iter()
        .map(|cost| (cost.name.into(), cost.self_value))
        .collect()
}

#[test]
fn a_file_of_version_1_still_reads() {
    let profile = Profile::from_stored(file::read(VERSION_1).unwrap());
    assert_eq!(profile.warnings, [""; 0]);
    assert_eq!((profile.samples().count(), profile.total()), (61, 64_000_000));
    assert_eq!(self_times(&profile)[0], ("burn".into(), 59_000_000));
    let last = |(id, _)| profile.last_image(id).map(|image| (image.program(), image.unfollowed));
    assert_eq!(
        Vec::from_iter(profile.processes.iter().filter_map(last)),
        [("sh", None), ("burn", None), ("burn", None), ("ldconfig", Some(Unfollowed::Static))]
    );
    assert_eq!(profile.processes.values().next().unwrap().ending, Some(Ending::Exited(3)));
}

#[test]
fn every_truncation_and_every_change_of_a_byte_is_noticed_within_2_gb() {
    setrlimit(Resource::As, Rlimit { current: Some(2_000_000_000), ..getrlimit(Resource::As) })
        .unwrap();
    let is_noticed = |bytes: &[u8]| {
        file::read(bytes).map_or(true, |stored| !Profile::from_stored(stored).warnings.is_empty())
    };
    let is_full = std::env::var_os("SOFTSTEP_TEST_FULL").is_some_and(|value| value != "0");
    let flips = if is_full { Vec::from_iter(1..=255) } else { vec![0x01, 0x10, 0x80, 0xff] };
    let mut bytes = VERSION_1.to_vec();
    for at in 0..bytes.len() {
        assert!(is_noticed(&VERSION_1[..at]), "cut at {at}");
        for flip in &flips {
            bytes[at] ^= flip;
            assert!(is_noticed(&bytes), "byte {at} changed by {flip:#x}");
            bytes[at] ^= flip;
        }
    }
}

#[test]
fn six_appenders_lose_only_the_block_that_was_torn() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let sample = |value| Event::Sample(Sample { time_ns: 1, value, ..Sample::default() });
    let batches = Vec::from_iter((0..50).map(|block| vec![sample(block); 20]));
    let start = Barrier::new(6);
    std::thread::scope(|scope| {
        for id in 0..6 {
            let (file, start) = (File::options().append(true).open(&path).unwrap(), &start);
            let mut blocks = blocks(id, &batches);
            if id == 0 {
                blocks.truncate(26);
                blocks[25].pop();
            }
            scope.spawn(move || {
                start.wait();
                blocks.iter().for_each(|block| file::append_block(&file, block).unwrap());
            });
        }
    });
    let mut stored = file::read(&std::fs::read(&path).unwrap()).unwrap();
    stored.recordings.sort_by_key(|recording| recording.id);
    let wanted = (0..6).map(|id| recording(id, &batches[..if id == 0 { 25 } else { 50 }]));
    assert_eq!(stored.recordings, Vec::from_iter(wanted));
    assert_eq!(stored.damage.len(), 1);
}

#[test]
fn a_catalog_makes_samples_stand_alone_and_forgets_what_has_ended() {
    let original = file::read(VERSION_1).unwrap().recordings.remove(0);
    let mut catalog = Catalog::default();
    original.events.iter().cloned().chain(original.rows()).for_each(|event| catalog.add(event));
    let last = original.samples.iter().last().unwrap();

    let taken = Profile::from_stored(catalog.take_samples(0).into());
    assert_eq!(taken.warnings, [""; 0]);
    assert_eq!(self_times(&taken), self_times(&Profile::from_stored(original.into())));

    catalog.forget(u64::MAX, |thread| thread == last.thread, |_| false, |_| true);
    catalog.add(Event::Sample(last));
    let sleeper = Profile::from_stored(catalog.take_samples(0).into());
    assert_eq!((sleeper.warnings.len(), sleeper.samples().count()), (0, 1));
    let left = catalog.forget(u64::MAX, |_| false, |_| false, |_| true);
    assert!(
        left.iter()
            .all(|event| matches!(event, Event::Begin(_) | Event::Measure(_) | Event::Module(_)))
    );
}
