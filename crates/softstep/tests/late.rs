//! The agent is loaded into a program whose threads are running already.

use std::ops::RangeInclusive;
use std::sync::Barrier;
use std::time::Duration;
use std::{hint, thread};

use rustix::time::{ClockId, clock_gettime};
use softstep::{Profile, Profiler};

/// From the time that was asked for to the time that was used, which a stall of the machine makes longer.
type Milliseconds = RangeInclusive<f64>;

#[inline(always)]
fn burn(ms: u64) -> Milliseconds {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let start = cpu_time();
    while cpu_time() < start + Duration::from_millis(ms) {
        (0..5_000).for_each(|round| _ = hint::black_box(round));
    }
    ms as f64..=(cpu_time() - start).as_secs_f64() * 1e3
}

#[inline(never)]
fn in_old_thread() -> Milliseconds {
    burn(500)
}

#[inline(never)]
fn in_new_thread() -> Milliseconds {
    burn(600)
}

#[inline(never)]
fn outside_the_scope() {
    burn(50);
}

#[inline(never)]
fn sleeper(barrier: &Barrier) {
    hint::black_box(barrier.wait());
}

fn ms_under(profile: &Profile, name: &str) -> f64 {
    let found = profile.functions().into_iter().find(|function| function.name.ends_with(name));
    found.map_or(0.0, |function| function.total_time.as_secs_f64() * 1e3)
}

#[track_caller]
fn assert_near(what: &str, found: f64, truth: Milliseconds) {
    let is_near = (truth.start() * 0.9..truth.end() * 1.1).contains(&found);
    assert!(is_near, "{what}: {found} is not within 10% of {truth:?}");
}

#[test]
fn threads_from_before_and_after_the_start_are_found_awake_or_asleep() {
    let (started, done) = (Barrier::new(2), Barrier::new(2));
    thread::scope(|threads| {
        let old = threads.spawn(|| (started.wait(), in_old_thread()));
        threads.spawn(|| sleeper(&done));
        outside_the_scope();
        let (cpu, wall) =
            (Profiler::new().start().unwrap(), Profiler::new().wall_time().start().unwrap());
        let start = std::time::Instant::now();
        started.wait();
        let new_ms = threads.spawn(in_new_thread).join().unwrap();
        let (_, old_ms) = old.join().unwrap();
        let elapsed_ms = start.elapsed().as_secs_f64() * 1e3;
        let (wall, cpu) = (wall.stop(), cpu.stop());
        done.wait();
        let (wall, cpu) = (wall.unwrap(), cpu.unwrap());
        for (profile, name, truth) in [
            (&cpu, "in_old_thread", old_ms),
            (&cpu, "in_new_thread", new_ms),
            (&wall, "sleeper", elapsed_ms..=elapsed_ms),
        ] {
            assert_near(name, ms_under(profile, name), truth);
        }
        assert_eq!(ms_under(&cpu, "outside_the_scope") + ms_under(&cpu, "sleeper"), 0.0);
    });
}

#[test]
fn an_inner_label_gives_way_to_the_outer_again() {
    let scope = Profiler::new().start_on_this_thread().unwrap();
    let outer = softstep::label("phase", "outer").unwrap();
    let inner_ms = {
        let _inner = softstep::label("phase", "inner").unwrap();
        burn(300)
    };
    let outer_ms = burn(400);
    drop(outer);
    burn(100);
    assert!(
        softstep::label("phase", &"x".repeat(512)).is_err() && softstep::label("", "x").is_err()
    );
    let profile = scope.stop().unwrap();
    for (value, truth) in [("inner", inner_ms), ("outer", outer_ms)] {
        let found = profile.with_label("phase", value).total().as_secs_f64() * 1e3;
        assert_near(value, found, truth);
    }
}
