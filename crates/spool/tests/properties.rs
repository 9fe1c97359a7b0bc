//! What is written is read once, whoever is killed when, and no scribbling hurts either side.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{iter, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use softstep_spool::{
    Author, Batch, Block, End, Frame, Free, MAX_FRAMES, MAX_MODULES, MAX_TEXT_BYTES, MIN_BYTES,
    Malformed, Measure, Reader, Record, SampleHeader, Spool, StackBuffer, State, Wake,
};

fn memory(bytes: usize) -> Vec<AtomicU64> {
    iter::repeat_with(AtomicU64::default).take(bytes / 8).collect()
}

fn buffer(frames: impl IntoIterator<Item = Frame>) -> StackBuffer {
    let mut stack = StackBuffer::default();
    frames.into_iter().for_each(|frame| stack.push(frame));
    stack
}

fn header(thread: u64, weight_ns: u64) -> SampleHeader {
    SampleHeader {
        thread,
        measure: Measure::Time,
        value: weight_ns,
        state: State::Running,
        labels: 0,
        object: 0,
        refused: false,
        end: End::Root,
    }
}

fn read(reader: &mut Reader, spool: Spool) -> Batch {
    let mut batch = Batch::default();
    reader.read(spool, &mut batch);
    batch
}

/// The stack that goes with a serial number, so that a torn entry shows.
fn stack_for(serial: u64) -> impl Iterator<Item = Frame> {
    (0..serial % 40).map(move |depth| Frame::Native { module: serial + depth % 3, address: depth })
}

/// Writes a record or a sample whose time is `serial`, and says whether it found room.
fn write(spool: Spool, image: u64, serial: u64) -> bool {
    let author = Author { image, time_ns: serial };
    if serial.is_multiple_of(4) {
        let record = Record::Thread { thread: serial, tid: 1 };
        spool.write_record(author, record, iter::once(serial.to_string().as_bytes()))
    } else {
        spool.write_sample(author, header(image, 10), &buffer(stack_for(serial)))
    }
}

/// The serial numbers in a batch of entries from `write`, each checked to be whole.
fn serials(batch: &Batch) -> Vec<u64> {
    assert_eq!(batch.malformed, 0);
    let records = batch.records.iter().map(|entry| {
        assert_eq!(entry.text, entry.author.time_ns.to_string().as_bytes());
        entry.author.time_ns
    });
    let samples = batch.samples.iter().map(|entry| {
        assert!(stack_for(entry.author.time_ns).eq(batch.stack(entry).iter().copied()));
        entry.author.time_ns
    });
    records.chain(samples).collect()
}

fn dropped(spool: Spool) -> u64 {
    spool.control().dropped_records.load(Relaxed) + spool.control().dropped_samples.load(Relaxed)
}

fn frame() -> impl Strategy<Value = Frame> {
    prop_oneof![
        (0..20u64, -(1i64 << 55)..1 << 55)
            .prop_map(|(key, address)| Frame::Native { module: !key, address: address as u64 }),
        (0..1u64 << 56).prop_map(Frame::Generated),
        Just(Frame::Gap),
        (0..1u64 << 36, 0..1u32 << 20, 0..8u8).prop_map(|(function, line, tier)| Frame::Runtime {
            function,
            line,
            tier: softstep_spool::Tier::from_index(tier)
        }),
    ]
}

/// A reader's life is a cycle of these.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Read,
    Stage,
    Store,
    Release,
}

#[derive(Clone, Debug)]
enum Event {
    Write { image: u64, count: u64 },
    ReaderAdvances,
    ReaderIsReplaced,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => (1..6u64, 1..12u64).prop_map(|(image, count)| Event::Write { image, count }),
        5 => Just(Event::ReaderAdvances),
        1 => Just(Event::ReaderIsReplaced),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn samples_come_back_as_written(
        samples in vec((any::<[u64; 5]>(), 0..6u8, vec(frame(), 0..60)), 0..30),
    ) {
        let memory = memory(16 << 10);
        let spool = Spool::over(&memory).unwrap();
        let mut reader = Reader::new(spool, 0);
        for ([image, time_ns, thread, weight_ns, labels], end, frames) in samples {
            let author = Author { image: image.max(1), time_ns };
            let states = [State::Running, State::InKernel, State::Queued, State::InterpreterLock, State::Blocked(None), State::Blocked(Some(thread as u16))];
            let state = states[time_ns as usize % states.len()];
            let wake = Measure::Wake(Wake { key: labels, address: weight_ns });
            let (measure, object) = [(Measure::Time, 0), (Measure::Time, image), (wake, 0)][thread as usize % 3];
            let header = SampleHeader { thread, measure, value: weight_ns, state, labels, object, refused: labels % 2 == 1, end: End::from_index(end).unwrap() };
            prop_assert!(spool.write_sample(author, header, &buffer(frames.clone())));
            let batch = read(&mut reader, spool);
            reader.release(spool);
            let [sample] = &(if measure == wake { &batch.wakes } else { &batch.samples })[..] else { panic!("{batch:?}") };
            prop_assert_eq!((sample.author, sample.header, batch.stack(sample)), (author, header, &frames[..]));
        }
    }

    #[test]
    fn records_come_back_as_written(
        status: u8,
        cpu_ns in proptest::option::of(0..u64::MAX),
        parts in vec(vec(any::<u8>(), 0..3000), 0..5),
    ) {
        let memory = memory(1 << 20);
        let spool = Spool::over(&memory).unwrap();
        let record = Record::Exiting { status, cpu_ns, children_cpu_ns: None, max_rss: cpu_ns, peak_resident_bytes: None };
        let author = Author { image: 3, time_ns: 4 };
        prop_assert!(spool.write_record(author, record, parts.iter().map(Vec::as_slice)));
        let batch = read(&mut Reader::new(spool, 0), spool);
        let mut text = parts.concat();
        text.truncate(MAX_TEXT_BYTES);
        let [entry] = &batch.records[..] else { panic!("{batch:?}") };
        prop_assert_eq!((entry.author, entry.body, &entry.text), (author, record, &text));
    }

    #[test]
    fn a_deep_stack_keeps_both_ends(extra in prop_oneof![0..3usize, 0..5000usize]) {
        let frames: Vec<_> = (0..(MAX_FRAMES + extra) as u64).map(Frame::Generated).collect();
        let half = MAX_FRAMES / 2;
        let gap = &[Frame::Gap][..extra.min(1)];
        let expected = [&frames[..half], gap, &frames[frames.len() - half..]].concat();
        let memory = memory(256 << 10);
        let spool = Spool::over(&memory).unwrap();
        let author = Author { image: 1, time_ns: 0 };
        prop_assert!(spool.write_sample(author, header(1, 1), &buffer(frames)));
        let batch = read(&mut Reader::new(spool, 0), spool);
        prop_assert_eq!(batch.stack(&batch.samples[0]), &expected[..]);
    }

    #[test]
    fn a_new_reader_neither_loses_nor_repeats(events in vec(event(), 0..150)) {
        let memory = memory(MIN_BYTES);
        let spool = Spool::over(&memory).unwrap();
        let (mut accepted, mut next_serial) = (Vec::new(), 0);
        let mut file: Vec<Vec<u64>> = Vec::new();
        let (mut reader, mut phase, mut held) = (Reader::new(spool, 0), Phase::Read, Vec::new());
        let to_the_end = iter::repeat_n(Event::ReaderAdvances, 8);
        for event in events.into_iter().chain(to_the_end) {
            match event {
                Event::Write { image, count } => {
                    let serials = next_serial..next_serial + count;
                    accepted.extend(serials.filter(|&serial| write(spool, image, serial)));
                    next_serial += count;
                }
                Event::ReaderIsReplaced => {
                    (reader, phase) = (Reader::new(spool, file.len() as u64), Phase::Read);
                }
                Event::ReaderAdvances => phase = match phase {
                    Phase::Read => {
                        held = serials(&read(&mut reader, spool));
                        Phase::Stage
                    }
                    Phase::Stage => {
                        reader.stage(spool, file.len() as u64);
                        Phase::Store
                    }
                    Phase::Store => {
                        file.push(held.clone());
                        Phase::Release
                    }
                    Phase::Release => {
                        reader.release(spool);
                        Phase::Read
                    }
                },
            }
        }
        let mut stored = file.concat();
        stored.sort_unstable();
        prop_assert_eq!(dropped(spool), next_serial - accepted.len() as u64);
        prop_assert_eq!(stored, accepted);
    }

    #[test]
    fn scribbling_hurts_neither_side(
        rounds in vec(vec((
            prop_oneof![0..112usize, 0..MIN_BYTES / 8],
            prop_oneof![0..300u64, u64::MAX - 300.., any::<u64>()],
        ), 0..12), 1..12),
    ) {
        let memory = memory(MIN_BYTES);
        let spool = Spool::over(&memory).unwrap();
        let mut reader = Reader::new(spool, 0);
        for (round, scribbles) in (0..).zip(rounds) {
            for serial in 0..12 {
                write(spool, serial + 1, serial + round);
            }
            for (index, value) in scribbles {
                memory[index].store(value, Relaxed);
            }
            if round % 3 == 2 {
                reader = Reader::new(spool, round);
            }
            let batch = read(&mut reader, spool);
            let frames = batch.samples.iter().map(|sample| batch.stack(sample).len() * 8);
            let texts = batch.records.iter().map(|entry| entry.text.len());
            prop_assert!(frames.chain(texts).sum::<usize>() <= MIN_BYTES);
            reader.holds_much(spool);
            reader.stage(spool, round);
            reader.release(spool);
            reader.free_room_of_the_dead(spool, |_| true);
        }
        // Once the scribbling stops, the spool works again.
        prop_assert!(write(spool, 1, 4) && write(spool, 1, 5));
        prop_assert_eq!(serials(&read(&mut reader, spool)), [4, 5]);
    }
}

#[test]
fn concurrent_writers_are_each_read_once_or_counted_as_dropped() {
    const EACH: u64 = 5000;
    let memory = memory(32 << 10);
    let spool = Spool::over(&memory).unwrap();
    let mut reader = Reader::new(spool, 0);
    let mut seen = Vec::new();
    let accepted: Vec<u64> = thread::scope(|scope| {
        let writer = move |image: u64| {
            let is_stored = move |&serial: &u64| {
                write(spool, image, serial) || {
                    thread::yield_now();
                    false
                }
            };
            scope
                .spawn(move || Vec::from_iter((image * EACH..(image + 1) * EACH).filter(is_stored)))
        };
        let writers: Vec<_> = (1..=6).map(writer).collect();
        let mut were_writing = true;
        while were_writing {
            were_writing = !writers.iter().all(|writer| writer.is_finished());
            seen.extend(serials(&read(&mut reader, spool)));
            reader.release(spool);
        }
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    seen.sort_unstable();
    assert!(!seen.is_empty());
    assert_eq!(dropped(spool), 6 * EACH - accepted.len() as u64);
    assert_eq!(seen, accepted);
}

#[test]
fn a_record_is_never_read_after_an_entry_that_followed_it() {
    let memory = memory(4 << 20);
    let spool = Spool::over(&memory).unwrap();
    let mut reader = Reader::new(spool, 0);
    let mut batch_of = BTreeMap::new();
    thread::scope(|scope| {
        let writer = scope.spawn(|| (0..6000).all(|serial| write(spool, serial % 11 + 1, serial)));
        for number in 0.. {
            let is_last = writer.is_finished();
            batch_of.extend(serials(&read(&mut reader, spool)).iter().map(|&at| (at, number)));
            if is_last {
                break;
            }
        }
    });
    assert_eq!(batch_of.len(), 6000);
    let mut latest_record = 0;
    for (serial, number) in batch_of {
        assert!(number >= latest_record, "entry {serial} overtook a record");
        if serial.is_multiple_of(4) {
            latest_record = number;
        }
    }
}

#[test]
fn a_flood_of_samples_is_counted_and_costs_no_record() {
    let memory = memory(MIN_BYTES);
    let spool = Spool::over(&memory).unwrap();
    let refused = (0..1000).filter(|_| !write(spool, 1, 1)).count() as u64;
    assert!(refused > 800);
    assert_eq!(spool.control().dropped_ns.load(Relaxed), refused * 10);
    assert!(write(spool, 1, 4));
}

#[test]
fn a_writer_that_dies_in_an_entry_leaves_none_of_it_and_its_lane_is_freed() {
    let memory = memory(MIN_BYTES);
    let spool = Spool::over(&memory).unwrap();
    let mut reader = Reader::new(spool, 0);
    // The text is gone through twice: to measure it, and then to copy it while the lane is held.
    let passes = AtomicU64::new(0);
    let text = iter::once(&b"lost"[..]).inspect(|_| assert_eq!(passes.fetch_add(1, Relaxed), 0));
    let (author, record) =
        (Author { image: 7, time_ns: 0 }, Record::LaunchFailed { pid: 1, launched_ns: 0 });
    thread::scope(|scope| scope.spawn(|| spool.write_record(author, record, text)).join())
        .unwrap_err();

    reader.free_room_of_the_dead(spool, |image| image != 7);
    assert!(!write(spool, 1, 4), "the smallest spool has one lane for records");
    reader.free_room_of_the_dead(spool, |image| image == 7);
    assert!(write(spool, 1, 8));
    assert_eq!(serials(&read(&mut reader, spool)), [8]);
}

#[test]
fn frames_in_modules_beyond_the_limit_become_gaps() {
    let frames = (0..=MAX_MODULES as u64).map(|module| Frame::Native { module, address: 1 });
    let expected = frames.clone().take(MAX_MODULES).chain([Frame::Gap]);
    assert!(buffer(frames).frames().eq(expected));
}

#[test]
fn a_damaged_entry_is_skipped_with_its_reason() {
    // A record is its length, its time, its image, its kind, its fields, and its text's length.
    const TIME_NS: u64 = 0x7157_7157;
    for (word, value, reason) in
        [(0, 999, Malformed::Length), (3, 999, Malformed::Field), (6, 999, Malformed::Length)]
    {
        let memory = memory(MIN_BYTES);
        let spool = Spool::over(&memory).unwrap();
        let author = Author { image: 1, time_ns: TIME_NS };
        assert!(spool.write_record(
            author,
            Record::LaunchFailed { pid: 1, launched_ns: 0 },
            iter::empty()
        ));
        let start = memory.iter().position(|word| word.load(Relaxed) == TIME_NS).unwrap() - 1;
        memory[start + word].store(value, Relaxed);
        let batch = read(&mut Reader::new(spool, 0), spool);
        assert_eq!(
            (batch.records.len(), batch.malformed, batch.last_malformed),
            (0, 1, Some(reason))
        );
    }
}

/// Writes a sample of a block, and gives its id if there was room.
fn allocate(spool: Spool, image: u64) -> Option<u64> {
    let id = spool.claim_block(image)?;
    let header =
        SampleHeader { measure: Measure::Allocated(Block { id, size: 7 }), ..header(image, 100) };
    let is_stored = spool.write_sample(Author { image, time_ns: 1 }, header, &buffer(stack_for(5)));
    if !is_stored {
        spool.abandon_block(image, id);
    }
    is_stored.then_some(id)
}

#[test]
fn a_free_needs_no_room_and_outlives_the_reader_that_saw_it() {
    let memory = memory(64 << 10);
    let spool = Spool::over(&memory).unwrap();
    let mut reader = Reader::new(spool, 0);
    let ids = Vec::from_iter(iter::from_fn(|| allocate(spool, 9)));
    assert!(spool.allocation_back_off() > 0);
    assert!(write(spool, 9, 1), "allocations have left no room for time");

    // This is past the time at which the stored bits wrap.
    let time_ns = (1 << 53) + 65;
    ids.iter().for_each(|&id| spool.free_block(Author { image: 8, time_ns }, id));
    assert_eq!(read(&mut reader, spool).frees, [], "another image has freed them");
    ids.iter().for_each(|&id| spool.free_block(Author { image: 9, time_ns }, id));
    let frees = Vec::from_iter(ids.iter().map(|&id| Free { id, time_ns: time_ns + 31 }));
    assert_eq!(read(&mut reader, spool).frees, frees);
    assert_eq!(read(&mut reader, spool).frees, []);

    let mut successor = Reader::new(spool, 0);
    let batch = read(&mut successor, spool);
    assert_eq!((batch.allocations.len(), batch.frees), (ids.len(), frees));
    successor.release(spool);
    assert_eq!((read(&mut successor, spool).frees, spool.allocation_back_off()), (Vec::new(), 0));
}

#[test]
fn the_slots_of_an_ended_image_are_used_again_under_new_ids() {
    let memory = memory(MIN_BYTES);
    let spool = Spool::over(&memory).unwrap();
    let claim_all = |image| Vec::from_iter(iter::from_fn(|| spool.claim_block(image)));
    let (first, reader) = (claim_all(7), Reader::new(spool, 0));
    reader.free_room_of_the_dead(spool, |image| image != 7);
    assert_eq!(claim_all(8), []);
    reader.free_room_of_the_dead(spool, |image| image == 7);
    let second = claim_all(8);
    assert!(second.len() == first.len() && second.iter().all(|id| !first.contains(id)));
}
