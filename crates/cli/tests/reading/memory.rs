//! The memory of a reading command follows the number of distinct things, not that of samples.

use std::process::Command;

use softstep_profile::file::event::{Ending, Event, Mode, Sample};

use crate::script::Script;
use crate::support::*;

const PEAK_KIB: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";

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
        let mut measured = Command::new("python3");
        let rows =
            scratch.run(measured.args(["-c", PEAK_KIB, SOFTSTEP]).args(command.split(' '))).rows();
        assert_has_rows(&rows, &[wanted]);
        let peak_mb = rows.last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6;
        assert!(peak_mb < 60.0, "{command} took {peak_mb:.0} MB");
    }
}
