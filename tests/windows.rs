//! Recording only some of the time: `--delay`, `--paused`, `pause`, `resume` and `--keep-last`.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::attach::{attach, await_attached};
use crate::support::java::{DEBIAN, java};
use crate::support::*;

const NO_PERF: Setup = Setup::PerfRefused(1);

/// Burns in `beta` while it is meant to be paused, and in `alpha` in between.
const STEPS: &str = "pid await:1 beta:200 say:1 await:2 alpha:600 say:2 await:3 beta:200 say:3 await:4 thread:600 say:4 await:5";

fn take_steps(folder: &Folder, program: &Running) {
    await_attached(folder);
    for (step, command) in [("1", "pause"), ("2", "resume"), ("3", "pause"), ("4", "resume")] {
        folder.softstep(&[command]).success();
        folder.write(step, "");
        program.await_line(step);
    }
    folder.write("5", "");
}

fn steps(work: &str) -> Vec<&str> {
    [work].into_iter().chain(STEPS.split(' ')).collect()
}

#[test]
fn only_the_time_between_pauses_is_recorded() {
    let (work, fixed) = (program("work"), program_with("work", "gcc -static"));
    let outside = satisfied(perf_events()).then_some((Setup::Plain, &fixed));
    for (setup, work) in [(Setup::Plain, &work), (NO_PERF, &work)].into_iter().chain(outside) {
        let folder = Folder::new();
        let recording = folder.start_recording(setup, &["--paused"], &steps(work));
        take_steps(&folder, &recording);
        recording.wait().success();
        let profile = folder.profile();
        assert_eq!(profile.ms_under(&["beta"]), 0.0);
        profile.assert_ms(&["alpha"], 600.0);
        profile.assert_ms(&["in_named_thread"], 600.0);
        assert!(profile.gap("paused").0 > 350.0, "{}", profile.overview());
    }
}

#[test]
fn a_running_process_can_be_paused_too() {
    let work = program("work");
    for setup in satisfied(perf_events()).then_some(Setup::Plain).into_iter().chain([NO_PERF]) {
        let folder = Folder::new();
        let target = folder.start(&steps(&work));
        let recording = attach(&folder, setup, target.program_pid(), &["--paused"]);
        take_steps(&folder, &target);
        recording.wait().success();
        let profile = folder.profile();
        assert_eq!(profile.ms_under(&["beta"]), 0.0);
        profile.overrun.assert_ms(&profile.overview(), profile.ms_under(&[]), 1200.0, 15.0);
    }
}

#[test]
fn an_agent_in_a_running_jvm_follows_a_pause() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let target = folder.start(&java(DEBIAN, &[], &["say", "thread:99000"]));
    target.await_line("ready");
    let flags = ["--delay", "1s", "--duration", "1s"];
    attach(&folder, NO_PERF, target.pid(), &flags).wait().success();
    let early = Profile::filtered(&folder, "out.softstep", &["--until", "1"]);
    assert!(early.stacks.is_empty() && folder.profile().ms_under(&["Work.burn"]) > 0.0);
}

#[test]
fn a_paused_program_takes_no_ticks() {
    need!(perf_events());
    let (folder, work) = (Folder::new(), program("work"));
    let steps = "ticks:300 say:1 await:1 alpha:50 ticks:100 say:2 await:2 alpha:50 ticks:300";
    let command = Vec::from_iter([&*work].into_iter().chain(steps.split(' ')));
    let recording = folder.start_recording(Setup::Plain, &["--paused"], &command);
    for (step, command) in [("1", "resume"), ("2", "pause")] {
        recording.await_line(step);
        folder.softstep(&[command]).success();
        folder.write(step, "");
    }
    assert_eq!(recording.wait().success().stdout, "no ticks\n1\nticks\n2\nno ticks\n");
}

#[test]
fn wall_time_begins_after_the_delay_and_lasts_for_the_duration() {
    let folder = Folder::new();
    let flags = ["--mode", "wall", "--delay", "1s", "--duration", "1s"];
    let recording = folder.start_recording(Setup::Plain, &flags, &["sleep", "99"]);
    wait_until("the summary", || recording.output().contains("softstep:").then_some(()));
    let profile = folder.profile();
    assert_between(
        "the sleep",
        profile.ms_under(&[]),
        1000.0..=profile.figure_ms("duration_ns") - 1000.0,
        15.0,
    );
    assert!(
        profile.ms_under(&["clock_nanosleep"]) > profile.ms_under(&[]) * 0.9,
        "{}",
        profile.overview()
    );
}

#[test]
fn what_cannot_be_done_is_refused_with_the_remedy() {
    let folder = Folder::new();
    let never = folder.record(&["--paused"], &[&program("work"), "alpha:100"]).success();
    assert!(never.stderr.contains("softstep resume"), "{never:?}");
    for (words, remedy) in [
        (&["pause"][..], "name the file"),
        (&["record", "--keep-last", "5m", "--append", "true"], "--append"),
        (&["record", "--keep-last", "5m", "-o", "/dev/null", "true"], "a regular file"),
        (&["record", "--keep-last", "1ms", "true"], "500ms"),
    ] {
        let run = folder.softstep(words);
        assert!(!run.status.success() && run.stderr.contains(remedy), "{run:?}");
    }
}

/// The program keeps starting others, each of which has functions of its own.
#[test]
fn the_newest_time_has_a_flat_size_and_survives_a_kill_of_everything() {
    need!(installed("/usr/bin/python3"));
    let (window_s, run_s) = sized((2, 16), (10, 600));
    let (folder, work) = (Folder::new(), program("work"));
    let script = format!(
        "echo pid $$; {work} beta:300
        while :; do {work} alpha:100; /usr/bin/python3 -c 'def brief(): sum(range(3000000))\nbrief()'; done"
    );
    let flags = ["--keep-last", &format!("{window_s}s")];
    let recording = folder.start_recording(Setup::Plain, &flags, &["sh", "-c", &script]);
    recording.program_pid();
    let (start, mut sizes) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_secs(run_s) {
        std::thread::sleep(Duration::from_millis(100));
        sizes.push(fs::metadata(folder.path("out.softstep")).unwrap().len());
    }
    // A process is remembered for a moment after its end.
    let settled = &sizes[sizes.len() * (4 + window_s as usize) / run_s as usize..];
    let [first, last] = [&settled[..settled.len() / 2], &settled[settled.len() / 2..]]
        .map(|it| *it.iter().max().unwrap());
    eprintln!("at most {first} and then {last} bytes");
    assert!(last < first * 3 / 2, "{sizes:?}");

    let is_standby = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it == folder.path(""))
            && fs::read_link(format!("/proc/{pid}/exe"))
                .is_ok_and(|it| it == std::path::Path::new(SOFTSTEP))
            && *pid != recording.pid()
    };
    let pids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|it| it.file_name().to_str()?.parse().ok());
    pids.filter(is_standby).for_each(|pid| send(pid, Signal::KILL));
    let killed_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as f64;
    drop(recording);

    let profile = folder.profile();
    let (start_ms, length_ms) =
        (profile.figure_ms("unix_time_ns"), profile.figure_ms("duration_ns"));
    let window_ms = window_s as f64 * 1000.0;
    eprintln!(
        "from {:.0} to {:.0} ms before the kill",
        killed_ms - start_ms,
        killed_ms - start_ms - length_ms
    );
    assert!((window_ms..3.0 * window_ms).contains(&(killed_ms - start_ms)), "{}", profile.info);
    assert!(start_ms + length_ms > killed_ms - 1000.0, "{}", profile.info);
    assert!(
        !profile.info.to_string().contains("\"beta:300\"") && profile.ms_under(&["beta"]) == 0.0
    );
    let (native, python) =
        (profile.ms_under(&["main", "alpha"]), profile.ms_under(&["<module>", "brief"]));
    assert!(
        native > 0.0 && python > 0.0 && native + python > profile.ms_under(&[]) / 2.0,
        "{}",
        profile.overview()
    );
    assert!(profile.info["warnings"].as_array().unwrap().is_empty(), "{}", profile.info);
}
