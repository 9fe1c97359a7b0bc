//! The measures of the heap, on simulated programs whose true figures are known.

use std::ops::Range;

use fastrand::Rng;
use softstep_profile::Profile;
use softstep_profile::file::event::*;
use softstep_profile::file::{Catalog, StoredRecording};
use softstep_profile::filter::Filter;
use softstep_profile::frames::Frames;
use softstep_profile::model::HeapMeasure::{self, Allocated, Allocations, Live, Peak};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const MS: u64 = 1_000_000;
const END_NS: u64 = 10_000 * MS;

/// One process, sampled as the agent samples it.
struct Simulation {
    random: Rng,
    interval: u64,
    samples: Vec<Sample>,
    lifetimes: Vec<Lifetime>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let (samples, lifetimes) = Default::default();
        Self { random: Rng::with_seed(seed), interval: 512 * KIB, samples, lifetimes }
    }

    /// Allocates so many bytes in blocks of one size, evenly over a span. `freed` gives the time of
    /// a block's free from that of its allocation.
    fn allocate(
        &mut self,
        (bytes, size): (u64, u64),
        span_ns: Range<u64>,
        freed: impl Fn(u64) -> Option<u64>,
    ) {
        let (blocks, rate) = ((bytes / size) as f64, size as f64 / self.interval as f64);
        let value = (size as f64 / -(-rate).exp_m1()).round() as u64;
        let mut block = 0.0;
        loop {
            block += (-(1.0 - self.random.f64()).ln() / rate).floor() + 1.0;
            if block > blocks {
                return;
            }
            let length_ns = (span_ns.end - span_ns.start) as f64;
            let time_ns = span_ns.start + (length_ns * block / blocks) as u64;
            let id = self.samples.len() as u64 + 1;
            let (measure, thread, stack) = (Measure::ALLOCATED_ID, 1, 1);
            let sample = Sample { measure, time_ns, thread, stack, ..Sample::default() };
            self.samples.push(Sample { value, size, id, ..sample });
            let freed_ns = freed(time_ns).filter(|&ns| ns < END_NS);
            self.lifetimes.extend(freed_ns.map(|_| Lifetime { allocation: id, freed_ns }));
        }
    }

    /// Holds so many bytes of small blocks throughout, and replaces all of them so many times.
    fn churn(&mut self, bytes: u64, turns: u64) {
        self.allocate((bytes * turns, 64), 0..END_NS, |ns| Some(ns + END_NS / turns));
    }

    /// The rows are in order but for up to 50 ms, as a recorder's are.
    fn profile(mut self, measure: HeapMeasure) -> Profile {
        let mut jitter = || self.random.u64(..50 * MS);
        self.samples.sort_by_cached_key(|sample| sample.time_ns + jitter());
        self.lifetimes.sort_by_cached_key(|lifetime| lifetime.freed_ns.unwrap() + jitter());
        let mut recording = StoredRecording::new(1);
        recording.extend(opening());
        recording.extend([process(Some(END_NS)), Event::End { time_ns: END_NS }]);
        recording.samples.extend(self.samples);
        recording.lifetimes.extend(self.lifetimes);
        let profile = Profile::with_measure(recording.into(), measure.measure());
        assert_eq!(profile.warnings, [""; 0]);
        profile
    }
}

/// A running process with the ids 1 for its image, its thread and a stack.
fn opening() -> [Event; 8] {
    [
        Event::Begin(Begin::default()),
        Event::Measure(Measure::default()),
        Event::Measure(Measure::allocated(512 * KIB)),
        process(None),
        image(1, 0),
        Event::Thread(Thread { id: 1, image: 1, tid: 1 }),
        Event::Location { id: 1, place: Place::Generated { image: 1, address: 1 } },
        Event::Stack(Stack { id: 1, caller: None, location: 1 }),
    ]
}

fn process(end_ns: Option<u64>) -> Event {
    Event::Process(Process {
        id: 1,
        pid: 1,
        namespace: 0,
        parent: None,
        parent_pid: 0,
        start_ns: 0,
        end_ns,
        ending: end_ns.map(|_| Ending::Killed(9)),
        cpu_ns: None,
        peak_resident_bytes: None,
    })
}

fn image(id: u64, start_ns: u64) -> Event {
    let command = vec!["app".into()];
    Event::Image(Image { id, process: 1, start_ns, forked: false, command, unfollowed: None })
}

/// The peak over the true one for each seed.
fn peak_ratios(seeds: u64, truth: u64, program: impl Fn(&mut Simulation)) -> Vec<f64> {
    Vec::from_iter((0..seeds).map(|seed| {
        let mut simulation = Simulation::new(seed);
        program(&mut simulation);
        simulation.profile(Peak).total() as f64 / truth as f64
    }))
}

#[track_caller]
fn assert_within(ratios: &[f64], range: Range<f64>) {
    assert!(ratios.iter().all(|ratio| range.contains(ratio)), "{ratios:.2?}");
}

#[test]
fn a_steady_heap_under_churn_does_not_read_high() {
    assert_within(&peak_ratios(40, MIB, |it| it.churn(MIB, 100)), 0.8..1.6);
    assert_within(&peak_ratios(4, MIB, |it| it.churn(MIB, 3000)), 0.9..1.15);
    assert_within(&peak_ratios(5, 10 * MIB, |it| it.churn(10 * MIB, 100)), 0.9..1.2);
    assert_within(&peak_ratios(2, 100 * MIB, |it| it.churn(100 * MIB, 30)), 0.95..1.1);
}

#[test]
fn a_brief_spike_of_small_blocks_keeps_its_height() {
    let ratios = peak_ratios(10, 405 * MIB, |it| {
        it.churn(5 * MIB, 100);
        it.allocate((400 * MIB, 100), 4000 * MS..4020 * MS, |ns| Some(ns + 20 * MS));
    });
    assert_within(&ratios, 0.88..1.12);
}

#[test]
fn one_large_block_that_lives_for_a_microsecond_is_the_peak() {
    let ratios = peak_ratios(10, 65 * MIB, |it| {
        it.churn(MIB, 100);
        it.allocate((64 * MIB, 64 * MIB), 4000 * MS..4001 * MS, |ns| Some(ns + 1000));
    });
    assert_within(&ratios, 0.98..1.05);
}

#[test]
fn the_thinned_samples_of_a_flood_add_only_their_own_size_to_the_peak() {
    let ratios = peak_ratios(10, 64 * MIB + 100 * KIB, |it| {
        it.allocate((64 * MIB, 64 * MIB), 0..MS, |_| None);
        it.interval = 200 * MIB;
        it.allocate((10_000 * MIB, 100 * KIB), MS..END_NS - 1, Some);
    });
    assert_within(&ratios, 0.999..1.001);
}

#[test]
fn a_heap_that_grows_until_it_is_killed_peaks_at_its_end() {
    for seed in 0..20 {
        // What is certain or finely sampled comes first, and then a few coarse samples.
        let mut simulation = Simulation::new(seed);
        simulation.allocate((8 * MIB, 8 * MIB), 0..MS, |_| None);
        simulation.interval = 16 * KIB;
        simulation.allocate((4 * MIB, 64), MS..100 * MS, |_| None);
        simulation.interval = 512 * KIB;
        simulation.allocate((6 * MIB, 64), 100 * MS..END_NS - 1, |_| None);
        let mut profile = simulation.profile(Peak);
        let peak = profile.total();
        profile.show_heap(Some(Live));
        assert_eq!(peak, profile.total());
    }
}

#[test]
fn a_leak_under_churn_peaks_near_what_it_left() {
    let ratios = Vec::from_iter((0..10).map(|seed| {
        let mut simulation = Simulation::new(seed);
        simulation.churn(2 * MIB, 100);
        simulation.allocate((100 * MIB, 64), 0..END_NS, |_| None);
        let mut profile = simulation.profile(Peak);
        let peak = profile.total();
        profile.show_heap(Some(Live));
        peak as f64 / profile.total() as f64
    }));
    assert_within(&ratios, 0.97..1.04);
}

#[test]
fn counts_have_no_bias_where_a_sample_stands_for_a_fraction_of_a_block() {
    // Each sample stands for 1.25 blocks, which plain rounding would make one.
    let (blocks, size) = (5000, 824 * KIB);
    let mut simulation = Simulation::new(1);
    simulation.allocate((blocks * size, size), 0..END_NS, |ns| Some(ns + 1));
    let mut profile = simulation.profile(Allocations);
    assert_within(&[profile.total() as f64 / blocks as f64], 0.97..1.03);
    profile.show_heap(Some(Allocated));
    assert_within(&[profile.total() as f64 / (blocks * size) as f64], 0.97..1.03);
}

#[test]
fn the_standard_error_is_the_spread_between_runs() {
    let errors = (0..400).map(|seed| {
        let mut simulation = Simulation::new(seed);
        simulation.allocate((20 * MIB, 64), 0..END_NS, |_| None);
        simulation.allocate((100 * MIB, MIB), 0..END_NS, |_| None);
        let profile = simulation.profile(Live);
        (profile.total() as f64 - (120 * MIB) as f64) / profile.standard_error().unwrap()
    });
    assert_within(&[(errors.map(|error| error * error).sum::<f64>() / 400.0).sqrt()], 0.85..1.15);
}

#[test]
fn live_agrees_with_a_plain_count_for_any_range_though_frees_are_repeated() {
    let mut random = Rng::with_seed(1);
    for seed in 0..10 {
        let mut simulation = Simulation::new(seed);
        simulation.churn(MIB, 200);
        simulation.churn(20 * MIB, 3);
        simulation.lifetimes.extend_from_within(..50);
        let (from_ns, to_ns) = (random.u64(1..END_NS / 2), random.u64(END_NS / 2..END_NS));
        let is_freed = |id| {
            let mut lifetimes = simulation.lifetimes.iter();
            lifetimes.any(|it| it.allocation == id && it.freed_ns <= Some(to_ns))
        };
        let live = (simulation.samples.iter())
            .filter(|it| from_ns < it.time_ns && it.time_ns <= to_ns && !is_freed(it.id));
        let wanted: u64 = live.map(|sample| sample.value).sum();
        let mut profile = simulation.profile(Live);
        let filter = Filter { from_ns: Some(from_ns), to_ns: Some(to_ns), ..Filter::default() };
        assert_eq!(filter.apply(&mut profile, Frames::All), None);
        assert_eq!(profile.total(), wanted);
    }
}

#[test]
fn a_catalog_carries_a_block_until_its_free_an_exec_or_the_end_of_its_process() {
    let block = |id, thread, value| {
        let sample = Sample { measure: Measure::ALLOCATED_ID, stack: 1, ..Sample::default() };
        Event::Sample(Sample { id, time_ns: id * 10, thread, value, size: value, ..sample })
    };
    let free = Event::Lifetime(Lifetime { allocation: 2, freed_ns: Some(25) });
    let thread = Event::Thread(Thread { id: 2, image: 2, tid: 1 });
    let unseen = Event::UnseenHeap { image: 1, heap: UnseenHeap::Go };
    let mut catalog = Catalog::default();
    opening().into_iter().chain([unseen]).for_each(|event| catalog.add(event));
    // Each interval's events, what it allocated and left live, and how many blocks it hands on.
    for (events, wanted, carried) in [
        (vec![block(1, 1, 100), block(2, 1, 20), block(0, 1, 3)], [123, 120], 2),
        (vec![free], [0, 100], 1),
        (vec![image(2, 30), thread, block(4, 2, 7)], [7, 7], 1),
        (vec![process(Some(50))], [0, 7], 0),
    ] {
        events.into_iter().for_each(|event| catalog.add(event));
        let mut profile = Profile::from_stored(catalog.take_samples(100).into());
        assert!(profile.is_empty() && profile.warnings.is_empty(), "{profile:?}");
        let has_first = profile.images.values().any(|image| image.start_ns == 0);
        let unseen = profile.images.values().flat_map(|image| &image.unseen_heaps);
        assert_eq!(unseen.count(), usize::from(has_first));
        let totals = [Allocated, Live].map(|measure| {
            profile.show_heap(Some(measure));
            profile.total()
        });
        let kept = catalog.forget(0, |_| true, |_| false, |_| true);
        let blocks = kept.iter().filter(|event| matches!(event, Event::Sample(_)));
        assert_eq!((totals, blocks.count()), (wanted, carried));
    }
}
