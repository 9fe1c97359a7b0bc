//! The memory of a reading command follows the number of distinct things, not that of samples.

use std::process::Command;

use softstep_profile::file::event::{Ending, Event, Lifetime, Measure, Mode, Sample};

use crate::script::Script;
use crate::support::*;

const PEAK_KIB: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";

/// The peak resident size of a command, which must print this row.
fn peak_mb(scratch: &Scratch, command: &str, wanted: &str) -> f64 {
    let mut measured = Command::new("python3");
    let rows =
        scratch.run(measured.args(["-c", PEAK_KIB, SOFTSTEP]).args(command.split(' '))).rows();
    assert_has_rows(&rows, &[wanted]);
    rows.last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

#[test]
fn the_peak_of_many_freed_blocks_takes_no_more_than_that_of_few() {
    if lacks(&["python3"]) {
        return;
    }
    let scratch = Scratch::new();
    let [few_mb, many_mb] = [2_000, 200_000].map(|blocks| {
        let mut script = Script::new("app", Mode::Cpu);
        script.process(1, 0, "app", (0, blocks + 10), Ending::Exited(0));
        script.push(Event::Measure(Measure::allocated(1)));
        let (measure, stack) = (Measure::ALLOCATED_ID, script.stack(&["main"]));
        let sample = Sample { measure, stack, thread: 1, value: 1, size: 1, ..Sample::default() };
        for id in 1..=blocks {
            script.push(Event::Sample(Sample { id, time_ns: id * 1_000_000, ..sample }));
            let freed_ns = Some((id + 10) * 1_000_000);
            script.push(Event::Lifetime(Lifetime { allocation: id, freed_ns }));
        }
        scratch.write("in", script.finish());
        peak_mb(&scratch, "report in --measure peak", "Total: 10 B live at the peak")
    });
    assert!(many_mb < few_mb + 8.0, "{few_mb:.0} MB, and then {many_mb:.0} MB");
}

#[test]
fn four_million_samples_of_few_stacks_take_under_60_mb() {
    if lacks(&["python3"]) {
        return;
    }
    let mut script = Script::new("app", Mode::Cpu);
    script.process(1, 0, "app", (0, 4_000_000), Ending::Exited(0));
    let stacks = ["a", "b", "c"].map(|leaf| script.stack(&["main", leaf]));
    let mut random = fastrand::Rng::with_seed(1);
    for ms in 1..=4_000_000 {
        let (time_ns, stack) = (ms * 1_000_000 + random.u64(..20_000), stacks[random.usize(..3)]);
        script.push(Event::Sample(Sample {
            time_ns,
            thread: 1,
            value: 1_000_000,
            stack,
            ..Sample::default()
        }));
    }
    let scratch = Scratch::new();
    scratch.write("in", script.finish());
    for (command, wanted) in [
        ("report in", "Total: 4000000.0 ms of CPU time"),
        ("report in --function main --by thread", "4000000.0 ms 100.0% 1 1 app app"),
    ] {
        let peak_mb = peak_mb(&scratch, command, wanted);
        assert!(peak_mb < 60.0, "{command} took {peak_mb:.0} MB");
    }
}
