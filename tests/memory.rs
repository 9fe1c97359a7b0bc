//! `record --memory` on programs whose allocations are known.

use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Signal;

use crate::python::{SYSTEM, cpythons};
use crate::support::*;

/// At this interval the least figure below has a sampling error of 3%, and the tolerance is five times that.
const FINE: [&str; 3] = ["--memory", "--memory-interval", "32KiB"];
const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";
const TCMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4";

/// Each phase of the `heap` programs: its MiB allocated, live and at the peak, and the size of its blocks.
const PHASES: [(&str, [f64; 3], f64); 5] = [
    ("churn", [256.0, 0.0, 0.0], 256.0),
    ("leak", [64.0, 64.0, 64.0], 1024.0),
    ("hand_over", [64.0, 0.0, 0.0], 2048.0),
    ("leak_in_child", [64.0, 64.0, 0.0], 1024.0),
    ("spike", [128.0, 0.0, 128.0], 4096.0),
];

fn source(name: &str) -> String {
    format!("{SOURCES}/programs/memory/{name}")
}

/// Checks a function's MiB to 15%, or that it has next to none.
#[track_caller]
fn assert_mib(what: &str, profile: &Profile, function: &str, expected: f64) {
    let (found, what) = (profile.ms_under(&[function]) / MIB, format!("{what}: {function}"));
    match expected {
        0.0 => assert!(found < 2.0, "{what} has {found:.1} MiB"),
        _ => assert_near(&what, found, expected, 15.0),
    }
}

/// Records a `heap` program. All its blocks have one size if that is given.
#[track_caller]
fn check_phases(folder: &Folder, setup: Setup, command: &[&str], size: Option<f64>) {
    let run = folder.start_recording(setup, &FINE, command).wait();
    assert_eq!(run.status.success(), !command.contains(&"kill"), "{run:?}");
    let [allocated, live, peak, counts] =
        ["allocated", "live", "peak", "allocations"].map(|name| folder.measure(name));
    allocated.assert_stacks_are_whole();
    for (phase, mib, own_size) in PHASES {
        let profiles = [("allocated", &allocated), ("live", &live), ("peak", &peak)];
        for ((name, profile), expected) in profiles.into_iter().zip(mib) {
            assert_mib(&format!("{command:?}, {name}"), profile, phase, expected);
        }
        let expected = mib[0] * MIB / size.unwrap_or(own_size);
        assert_near(&format!("{command:?}: {phase}"), counts.ms_under(&[phase]), expected, 15.0);
    }
}

/// Once as it is, and once killed, as an ordinary user who has no perf events.
#[track_caller]
fn check_both_endings(folder: &Folder, command: &[&str], size: Option<f64>) {
    check_phases(folder, Setup::Plain, command, size);
    std::fs::remove_file(folder.path("out.softstep")).unwrap();
    let killed = [command, &["kill"]].concat();
    check_phases(folder, Setup::OrdinaryRefused(Errno::PERM.raw_os_error()), &killed, size);
}

#[test]
fn c() {
    check_both_endings(&Folder::new(), &[&program("memory/heap")], None);
}

#[test]
fn a_fixed_program_over_a_library_whose_symbols_lie_among_its_code() {
    let library = program_with("memory/forwarder", "gcc -shared -fPIC -Wl,-z,noseparate-code");
    let command = [
        "env",
        &format!("LD_PRELOAD={library}"),
        &program_with("memory/heap", "gcc -no-pie -fno-pie"),
    ];
    check_phases(&Folder::new(), Setup::Plain, &command, None);
}

#[test]
fn cpp_over_jemalloc_and_tcmalloc() {
    need!(installed(JEMALLOC), installed(TCMALLOC));
    let folder = Folder::new();
    let linked = program_with("memory/heap", &format!("g++ -Wl,--no-as-needed {JEMALLOC} -x c++"));
    let (plain, preload) =
        (program_with("memory/heap", "g++ -x c++"), format!("LD_PRELOAD={TCMALLOC}"));
    check_phases(&folder, Setup::Plain, &["env", &preload, &plain], None);
    check_both_endings(&folder, &[&linked], None);
}

#[test]
fn rust() {
    let folder = Folder::new();
    folder.run(&["rustc", "-O", "--edition=2024", &source("heap.rs")]).success();
    check_both_endings(&folder, &["./heap"], None);
}

#[test]
fn python() {
    need!(installed(SYSTEM));
    let folder = Folder::new();
    folder.write("heap.py", std::fs::read(source("heap.py")).unwrap());
    check_both_endings(&folder, &[SYSTEM, "heap.py"], Some(256.0));
}

/// Each object of `objects.py` also takes a place in a list, which grows by `realloc`.
#[track_caller]
fn check_objects(what: &str, folder: &Folder, file: &str, percent: f64) {
    let [allocated, live] =
        ["allocated", "live"].map(|name| Profile::of_measure(folder, file, name));
    for function in ["kept", "dropped"] {
        assert_near(what, allocated.ms_under(&[function]) / MIB, 38.0, percent);
    }
    assert_near(what, live.ms_under(&["kept"]) / MIB, 32.7, percent);
    assert_mib(what, &live, "dropped", 0.0);
}

#[test]
fn python_objects_are_counted_once_under_any_allocator() {
    let (folder, script) = (Folder::new(), source("objects.py"));
    let check = |variable: &str, command: &[&str]| {
        folder.record(&FINE, &[&["env", variable], command].concat()).success();
        check_objects(&format!("{variable} {command:?}"), &folder, "out.softstep", 15.0);
    };
    for python in cpythons() {
        for variable in ["PYTHONMALLOC=default", "PYTHONDEVMODE=1"] {
            check(variable, &[&python, &script, "plain"]);
        }
    }
    check("PYTHONMALLOC=malloc", &[SYSTEM, &script, "plain"]);
    check("A=1", &[SYSTEM, &script, "tracemalloc"]);
    let code = format!("import sys; sys.argv = ['', 'plain']; exec(open('{script}').read())");
    check("A=1", &[&program("python_host"), "libpython3.11.so.1.0", &code]);
}

#[test]
fn a_python_scope_can_ask_for_memory() {
    need!(installed(SYSTEM));
    let (folder, path) = (Folder::new(), format!("PYTHONPATH={}", library("python")));
    folder.run(&["env", &path, SYSTEM, &source("objects.py"), "scope"]).success();
    // A scope has the default interval.
    check_objects("a scope", &folder, "scope.softstep", 45.0);

    folder.record(&[], &["env", &path, SYSTEM, &source("objects.py"), "scope"]).success();
    check_objects("a scope under record", &folder, "scope.softstep", 45.0);
    assert!(folder.softstep(&["report", "--measure", "live"]).stderr.contains("--memory"));
}

#[test]
fn every_way_to_allocate_and_to_free_is_seen() {
    let (folder, blocks) = (Folder::new(), program("memory/blocks"));
    let plugin = program_with("memory/blocks", "gcc -shared -fPIC -DPLUGIN");
    let preloads = ["", JEMALLOC, TCMALLOC].map(|library| format!("LD_PRELOAD={library}"));
    for preload in preloads.iter().take(if satisfied(installed(JEMALLOC)) { 3 } else { 1 }) {
        let flags = ["--memory", "--memory-interval", "12KiB"];
        folder.record(&flags, &["env", preload, &blocks, "ways", &plugin]).success();
        let [allocated, live] = ["allocated", "live"].map(|name| folder.measure(name));
        let ways = "by_calloc by_realloc by_posix_memalign by_aligned_alloc by_memalign by_valloc \
                    by_strdup through_a_pointer in_a_plugin";
        for way in ways.split_whitespace() {
            assert_mib(preload, &allocated, way, 32.0);
            assert_near(&format!("{preload} {way}"), live.ms_under(&[way]) / MIB, 8.0, 25.0);
        }
        assert_mib(preload, &live, "outlives_a_failure", 8.0);
    }
}

#[test]
fn a_small_heap_does_not_read_several_times_too_high() {
    let (folder, blocks) = (Folder::new(), program("memory/blocks"));
    folder.record(&["--memory"], &[&blocks, "small"]).success();
    for name in ["live", "peak"] {
        assert_near(name, folder.measure(name).ms_under(&["keep"]), 400.0 * 1024.0, 50.0);
    }
    folder.record(&["--memory"], &[&blocks, "turnover"]).success();
    assert_near("peak", folder.measure("peak").ms_where(|_| true), MIB, 50.0);
    assert_mib("allocated", &folder.measure("allocated"), "turn_over", 2048.0);
}

#[test]
fn a_flood_of_large_buffers_is_thinned_and_hides_no_leak() {
    let folder = Folder::new();
    folder.record(&["--memory"], &[&program("memory/blocks"), "flood"]).success();
    let allocated = folder.measure("allocated");
    assert_near("flood", allocated.ms_under(&["flood"]) / MIB, 102_400.0 + 512.0, 10.0);
    assert_eq!(allocated.info["dropped_samples"], 0);
    for name in ["live", "peak"] {
        assert_near(name, folder.measure(name).ms_where(|_| true) / MIB, 512.0, 20.0);
    }

    // It holds 100 KiB at a time. The samples from before the thinning stand for up to 0.55 MiB each.
    folder.record(&["--memory"], &[&program("memory/blocks"), "flood-alone"]).success();
    let peak = folder.measure("peak").ms_where(|_| true);
    assert!(peak < MIB, "the peak reads {peak} bytes");
}

#[test]
fn exec_frees_the_heap() {
    let folder = Folder::new();
    folder.record(&["--memory"], &[&program("memory/blocks"), "exec"]).success();
    assert_mib("live", &folder.measure("live"), "keep", 0.0);
    assert_mib("peak", &folder.measure("peak"), "keep", 256.0);
}

/// Waits until `blocks pause` has its blocks, and the file has their samples.
fn await_held(folder: &Folder, recording: &Running) {
    recording.await_line("held ");
    wait_until("the samples in the file", || {
        (folder.measure("live").ms_under(&["keep"]) > 200.0 * MIB).then_some(())
    });
}

#[test]
fn a_full_spool_turns_no_freed_block_into_a_leak() {
    let folder = Folder::new();
    let (flags, blocks) = (["--memory", "--spool-size", "524288"], program("memory/blocks"));
    let recording = folder.start_recording(Setup::Plain, &flags, &[&blocks, "pause", "65536"]);
    await_held(&folder, &recording);
    send(recording.pid(), Signal::STOP);
    folder.write("held", "");
    // It is killed before the recorder has made any room.
    send(recording.await_line("freed ").parse().unwrap(), Signal::KILL);
    send(recording.pid(), Signal::CONT);
    assert!(recording.wait().warned());

    let live = folder.measure("live");
    assert!(live.info["dropped_samples"].as_u64() > Some(0), "the spool was never full");
    assert_mib("allocated", &folder.measure("allocated"), "freed_later", 2048.0);
    assert_eq!(live.ms_under(&["freed_later"]), 0.0);
    assert_mib("live", &live, "keep", 256.0);
}

#[test]
fn blocks_are_followed_across_a_kill_of_the_recorder() {
    let folder = Folder::new();
    let command = [&*program("memory/blocks"), "pause", "1024"];
    let recording = folder.start_recording(Setup::Plain, &["--memory"], &command);
    await_held(&folder, &recording);
    send(recording.pid(), Signal::KILL);
    folder.write("held", "");
    recording.await_line("freed ");
    folder.write("freed", "");
    let live = wait_until("the end of the recording", || {
        Some(folder.measure("live")).filter(|it| it.info["recordings"][0]["finished"] == true)
    });
    assert_eq!(live.ms_under(&["freed_later"]), 0.0);
    assert_mib("live", &live, "keep", 256.0);
    assert_mib("allocated", &folder.measure("allocated"), "freed_later", 2048.0);
}

#[test]
fn the_recorder_s_memory_does_not_grow_with_the_length_of_the_run() {
    let folder = Folder::new();
    let flags = ["--memory", "--memory-interval", "16KiB", "--spool-size", "4194304"];
    let recording =
        folder.start_recording(Setup::Plain, &flags, &[&program("memory/blocks"), "steady"]);
    let [early, late] = ["early", "late"].map(|name| {
        recording.await_line(name);
        thread::sleep(Duration::from_millis(100));
        let kib = status_kib(recording.pid(), "RssAnon");
        folder.write(name, "");
        kib
    });
    recording.wait().success();
    assert!(late <= early + 2048.0, "it grew from {early} to {late} KiB");
}

#[test]
fn without_the_option_malloc_is_not_wrapped() {
    let (folder, blocks) = (Folder::new(), program("memory/blocks"));
    let plain = folder.run(&[&blocks, "where"]).success().stdout;
    assert!(plain.starts_with("libc.so"), "{plain}");
    assert_eq!(folder.record(&[], &[&blocks, "where"]).success().stdout, plain);
    assert!(
        folder.record(&["--memory"], &[&blocks, "where"]).success().stdout.starts_with("softstep")
    );
}

#[test]
fn a_heap_that_cannot_be_seen_is_named() {
    let folder = Folder::new();
    let summary = |command: &[&str]| folder.record(&["--memory"], command).success().stderr;
    for flags in ["-rdynamic", "-DNAMED(name)=je_##name"] {
        let own =
            program_with("memory/own_allocator", &format!("gcc -Wno-unused-parameter {flags}"));
        assert!(summary(&[&own]).contains("allocator is linked"), "{flags}");
    }
    assert!(!summary(&[SOFTSTEP, "report"]).contains("not seen"));
    need!(installed("pypy3"), installed("node"), installed("php8.2"));
    assert!(summary(&["php8.2", "-r", ""]).contains("PHP's values"));
    assert!(summary(&["node", "-e", "0"]).contains("JavaScript's objects"));
    assert!(summary(&["pypy3", "-c", "pass"]).contains("PyPy"));
}

#[test]
fn the_option_needs_the_agent_and_a_real_interval() {
    let folder = Folder::new();
    for (flags, remedy) in [
        (&["--memory", "--engine", "outside"][..], "leave out --engine outside"),
        (&["--memory", "--memory-interval", "0"], "64KiB"),
        (&["--memory-interval", "4096"], "--memory"),
    ] {
        let run = folder.record(flags, &["true"]);
        assert!(!run.status.success() && run.stderr.contains(remedy), "{run:?}");
    }
}
