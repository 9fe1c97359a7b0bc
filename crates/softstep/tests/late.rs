//! The agent is loaded into a program whose threads are running already.

use std::sync::Barrier;
use std::time::Duration;
use std::{hint, thread};

use rustix::time::{ClockId, clock_gettime};
use softstep::{Profile, Profiler};

#[inline(always)]
fn burn(ms: u64) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let end = cpu_time() + Duration::from_millis(ms);
    while cpu_time() < end {
        (0..5_000).for_each(|round| _ = hint::black_box(round));
    }
}

#[inline(never)]
fn in_old_thread() {
    burn(500);
}

#[inline(never)]
fn in_new_thread() {
    burn(600);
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
        threads.spawn(in_new_thread).join().unwrap();
        old.join().unwrap();
        let elapsed_ms = start.elapsed().as_secs_f64() * 1e3;
        let (wall, cpu) = (wall.stop(), cpu.stop());
        done.wait();
        let (wall, cpu) = (wall.unwrap(), cpu.unwrap());
        for (profile, name, expected) in [
            (&cpu, "in_old_thread", 500.0),
            (&cpu, "in_new_thread", 600.0),
            (&wall, "sleeper", elapsed_ms),
        ] {
            let found = ms_under(profile, name);
            assert!((found - expected).abs() < expected / 10.0, "{name}: {found} for {expected}");
        }
        assert_eq!(ms_under(&cpu, "outside_the_scope") + ms_under(&cpu, "sleeper"), 0.0);
    });
}

#[test]
fn an_inner_label_gives_way_to_the_outer_again() {
    let scope = Profiler::new().start_on_this_thread().unwrap();
    let outer = softstep::label("phase", "outer").unwrap();
    {
        let _inner = softstep::label("phase", "inner").unwrap();
        burn(300);
    }
    burn(400);
    drop(outer);
    burn(100);
    assert!(
        softstep::label("phase", &"x".repeat(512)).is_err() && softstep::label("", "x").is_err()
    );
    let profile = scope.stop().unwrap();
    for (value, expected) in [("inner", 300.0), ("outer", 400.0)] {
        let found = profile.with_label("phase", value).total().as_secs_f64() * 1e3;
        assert!((found - expected).abs() < expected / 10.0, "{value}: {found}");
    }
}
