//! The outside engine within `record -- CMD`: what the agent cannot enter, and `--engine`.

use rustix::io::Errno;
use rustix::process::Signal;

use crate::support::*;

const OUTSIDE: [&str; 2] = ["--engine", "outside"];

/// The machine's Go, and in a full run the newest too.
pub fn go_compilers() -> Vec<String> {
    let newest = format!("{SOURCES}/../target/peers/go/bin/go");
    let all = ["go".to_owned(), newest].into_iter().take(sized(1, 2));
    all.filter(|go| satisfied(installed(go))).collect()
}

fn build_go(folder: &Folder, go: &str, flags: &[&str]) {
    let (source, build) = (format!("{SOURCES}/programs/burn.go"), [go, "build", "-o", "gopher"]);
    folder.run(&[&["env", "CGO_ENABLED=0"][..], &build, flags, &[&source]].concat()).success();
}

fn check_go(profile: &Profile) {
    profile.assert_ms(&["runtime.goexit", "main.main", "main.burn", "main.spin"], 400.0);
    profile.assert_ms(&["runtime.goexit", "main.inGoroutine", "main.burn"], 300.0);
    profile.assert_ms(&["runtime.goexit", "main.main", "main.readClock"], 300.0);
    assert!(profile.ms_under(&["main.spin", "main.inlinedStep"]) > 300.0);
}

fn images(profile: &Profile) -> impl Iterator<Item = &serde_json::Value> {
    profile.processes().iter().flat_map(|process| process["images"].as_array().unwrap())
}

#[test]
fn a_shell_runs_static_c_stripped_go_and_a_dynamic_program() {
    need!(perf_events(), installed("go"));
    let (fixed, dynamic) = (program_with("work", "gcc -static"), program("work"));
    for setup in [Setup::Plain, Setup::Ordinary] {
        let folder = Folder::new();
        build_go(&folder, "go", &["-ldflags=-s -w"]);
        let script = format!("{fixed} alpha:800 thread:300; ./gopher; {dynamic} beta:400");
        let profile = folder.profile_of(setup, &["sh", "-c", &script]);
        profile.assert_ms(&["_start", "main", "alpha"], 800.0);
        profile.assert_ms(&["start_thread", "in_named_thread"], 300.0);
        profile.assert_ms(&["_start", "main", "beta"], 400.0);
        check_go(&profile);
        profile.assert_stacks_are_whole();
        profile.assert_covers_cpu_time();
        assert_eq!((profile.processes().len(), profile.unfollowed().len()), (4, 0));
        let reasons = images(&profile).filter_map(|it| it["outside_because"]["reason"].as_str());
        assert_eq!(Vec::from_iter(reasons), ["static"; 2]);
        let helper = Profile::filtered(&folder, "out.softstep", &["--thread", "helper"]);
        profile.overrun.assert_ms("the named thread", helper.ms_under(&[]), 300.0, 10.0);
    }
}

#[test]
fn a_proc_that_shows_only_processes_is_enough_beside_sys() {
    need!(perf_events(), mount_namespaces());
    let (folder, work) = (Folder::new(), program("work"));
    let record = |mounts: &str| {
        let script = format!(
            "mount -t proc -o subset=pid proc /proc; {mounts}
             exec {SOFTSTEP} record --engine outside -- {work} alpha:400"
        );
        folder.run(&[
            "unshare",
            "--map-root-user",
            "--mount",
            "--pid",
            "--fork",
            "sh",
            "-ec",
            &script,
        ])
    };
    record("").success();
    folder.profile().assert_ms(&["main", "alpha"], 400.0);
    let complaint = record("mount -t tmpfs none /sys").stderr;
    assert!(complaint.contains("mount /sys, or /proc without subset=pid"), "{complaint}");
}

#[test]
fn go_has_lines_however_it_is_linked() {
    need!(perf_events());
    let source = std::fs::read_to_string(format!("{SOURCES}/programs/burn.go")).unwrap();
    let hot = source.lines().position(|line| line.contains("the hot line")).unwrap() + 1;
    for go in go_compilers() {
        // This one has a loader, which loads the agent, but no libc to be followed through.
        let folder = Folder::new();
        build_go(&folder, &go, &["-buildmode=pie", "-ldflags=-s"]);
        check_go(&folder.profile_of(Setup::Plain, &["./gopher"]));
        let lines = folder.softstep(&["report", "--by", "line", "--limit", "1"]).success().stdout;
        assert!(lines.contains(&format!("burn.go:{hot}")), "{lines}");
    }
}

#[test]
fn a_go_program_that_has_the_agent_and_its_static_child() {
    need!(perf_events(), installed("go"));
    let (folder, source) = (Folder::new(), format!("{SOURCES}/programs/burn.go"));
    folder.run(&["go", "build", "-o", "gopher", "-ldflags=-linkmode=external", &source]).success();
    let command = ["./gopher", &program_with("work", "gcc -static"), "alpha:300"];
    let profile = folder.profile_of(Setup::Plain, &command);
    profile.assert_ms(&["_start", "main", "alpha"], 300.0);
    check_go(&profile);
    profile.assert_stacks_are_whole();
}

#[test]
fn nothing_is_counted_twice_where_static_and_dynamic_programs_alternate() {
    need!(perf_events());
    let (fixed, dynamic) = (program_with("work", "gcc -static"), program("work"));
    for step in ["exec", "spawn", "vfork"] {
        let pair = [&fixed, "alpha:150", step, &dynamic, "beta:150", step];
        let command = [&pair[..], &pair, &[&fixed, "fork", "alpha:150"]].concat();
        let profile = Folder::new().profile_of(Setup::Plain, &command);
        profile.assert_ms(&["main", "alpha"], 450.0);
        profile.assert_ms(&["main", "beta"], 300.0);
        assert_eq!(
            profile.processes().len(),
            if step == "exec" { 2 } else { 6 },
            "{}",
            profile.info
        );
        assert!(profile.unfollowed().is_empty(), "{}", profile.info);
    }
}

#[test]
fn brief_static_programs_are_each_listed_once_and_seen_from_their_start() {
    need!(perf_events());
    let script =
        format!("for i in $(seq 20); do {} alpha:40; done", program_with("work", "gcc -static"));
    let profile = Folder::new().profile_of(Setup::Plain, &["sh", "-c", &script]);
    // How soon the recorder gets a CPU is up to the scheduler.
    assert!(profile.ms_under(&["main", "alpha"]) > 400.0, "{:?}", profile.stacks);
    let is_work = |image: &&serde_json::Value| image["command"][1] == "alpha:40";
    assert_eq!((profile.processes().len(), images(&profile).filter(is_work).count()), (22, 20));
}

#[test]
fn static_musl_and_a_sanitizer_build_are_covered() {
    need!(perf_events(), installed("musl-gcc"));
    for compiler in ["musl-gcc -static", "gcc -static-pie", "gcc -fsanitize=address"] {
        let command = [&program_with("work", compiler), "alpha:600", "thread:300"];
        let profile = Folder::new().profile_of(Setup::Plain, &command);
        let whole = |name: &str| {
            profile.ms_where(|stack| !stack[0].starts_with('[') && stack.contains(&name.into()))
        };
        profile.overrun.assert_ms(compiler, whole("alpha"), 600.0, 10.0);
        profile.overrun.assert_ms(compiler, whole("in_named_thread"), 300.0, 10.0);
    }
}

#[test]
fn valgrind_is_covered_and_finds_no_fault_and_what_its_guest_runs_is_followed() {
    need!(perf_events(), installed("valgrind"));
    let (folder, work) = (Folder::new(), program("work"));
    let command = ["valgrind", "--quiet", &work, "thread:600", "exec", &work, "beta:400"];
    let run = folder.record(&[], &command).success();
    assert!(!run.stderr.contains("=="), "{}", run.stderr);
    let profile = folder.profile();
    profile.assert_ms(&["main", "beta"], 400.0);
    assert!(profile.ms_where(|_| true) > 900.0, "{}", run.stderr);
}

#[test]
fn a_setuid_program_is_covered_by_root_and_listed_by_others() {
    need!(perf_events(), is_root());
    let (folder, work) = (Folder::new(), program("work"));
    // It runs what it is told to, so it belongs to a user that owns nothing else.
    folder.run(&["install", "-o1999999999", "-g65534", "-m4750", &work, "privileged"]).success();
    let command = [&work, "exec", "./privileged", "alpha:400"];
    let profile = folder.profile_of(Setup::Plain, &Folder::as_ordinary_user(&command));
    profile.assert_ms(&["main", "alpha"], 400.0);
    std::fs::remove_file(folder.path("out.softstep")).unwrap();
    folder.start_recording(Setup::Ordinary, &OUTSIDE, &command).wait().success();
    assert_eq!(folder.profile().unfollowed(), ["setuid"]);
}

#[test]
fn a_whole_tree_from_outside_with_its_environment_untouched() {
    need!(perf_events());
    for setup in [Setup::Plain, Setup::Ordinary] {
        let folder = Folder::new();
        folder.start_recording(setup, &OUTSIDE, &[&program("tree"), "250"]).wait().success();
        let profile = folder.profile();
        for place in
            ["in_main", "in_child", "in_grandchild", "in_spawned", "in_callback", "in_depths"]
        {
            profile.assert_ms(&["_start", "main", place], 250.0);
        }
        profile.assert_ms(&["start_thread", "in_thread"], 250.0);
        profile.assert_stacks_are_whole();
        assert_eq!(profile.processes().len(), 4);
    }
    let folder = Folder::new();
    assert_eq!(folder.record(&OUTSIDE, &["env"]).success().stdout, folder.run(&["env"]).stdout);
    assert_eq!(folder.record(&OUTSIDE, &["sh", "-c", "exit 7"]).status.code(), Some(7));
    assert_eq!(folder.record(&OUTSIDE, &["./missing"]).status.code(), Some(127));
}

#[test]
fn no_children_lists_them_and_samples_the_first_process() {
    need!(perf_events());
    let (folder, fixed) = (Folder::new(), program_with("work", "gcc -static"));
    let command = [&fixed, "alpha:200", "thread:200", "spawn", &fixed, "beta:200"];
    for engine in ["auto", "outside"] {
        folder.record(&["--engine", engine, "--no-children"], &command).success();
        let profile = folder.profile();
        profile.overrun.assert_ms(engine, profile.ms_under(&[]), 400.0, 10.0);
        assert_eq!(profile.unfollowed(), ["not-asked"]);
    }
}

#[test]
fn kernel_frames_are_for_those_who_may_see_them() {
    need!(perf_events(), is_root());
    let command = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=5000"];
    let is_in_kernel = |stack: &[String]| stack.iter().any(|frame| frame.ends_with("sys_read"));
    let folder = Folder::new();
    folder.record(&OUTSIDE, &command).success();
    let profile = folder.profile();
    let under_read =
        profile.ms_where(|stack| is_in_kernel(stack) && stack.contains(&"read".into()));
    assert!(under_read > profile.figure_ms("cpu_ns") * 0.8, "{:?}", profile.stacks);

    let folder = Folder::new();
    let run = folder.start_recording(Setup::Ordinary, &OUTSIDE, &command).wait().success();
    let may_see = std::fs::read("/proc/sys/kernel/perf_event_paranoid").unwrap() != b"2\n";
    assert_eq!(run.stderr.contains("not their time in the kernel"), !may_see, "{}", run.stderr);
}

#[test]
fn a_stack_beyond_the_copy_is_completed_or_cut_and_always_marked() {
    need!(perf_events());
    for turn in ["0.3", "400"] {
        let folder = Folder::new();
        folder.record(&OUTSIDE, &[&program("wide"), "700", turn]).success();
        let profile = folder.profile();
        let in_leaf = |stack: &[String]| stack.iter().any(|frame| frame.starts_with("leaf_"));
        let marked = |marker| profile.ms_where(|stack| in_leaf(stack) && stack[0] == marker);
        let (guessed, cut) = (marked("[guessed stack]"), marked("[cut: past the copied stack]"));
        assert!(guessed + cut > 600.0 && guessed + cut == profile.ms_where(in_leaf));
        if turn == "400" {
            let completed = profile.ms_under(&["_start", "main", "root_a", "leaf_a"]);
            assert!(completed > 200.0, "{completed}");
        }
    }
}

#[test]
fn records_that_the_kernel_loses_are_counted() {
    need!(perf_events());
    let (folder, work) = (Folder::new(), program("work"));
    let command = [&work, "pid", "await:go", "alpha:900", "touch:done"];
    let recording = folder.start_recording(Setup::Plain, &OUTSIDE, &command);
    recording.program_pid();
    send(recording.pid(), Signal::STOP);
    folder.write("go", "");
    folder.await_file("done");
    send(recording.pid(), Signal::CONT);
    assert!(recording.wait().success().warned());
    let profile = folder.profile();
    let (kept, lost) = (profile.figure_ms("sampled_ns"), profile.figure_ms("dropped_ns"));
    assert!(lost > 500.0, "{lost}");
    // The kernel's count includes the samples of any time that a hypervisor has stolen.
    assert!((810.0..1200.0).contains(&(kept + lost)), "{kept} kept and {lost} lost, of 900");
}

#[test]
fn without_perf_events_one_message_has_the_remedy_and_doctor_agrees() {
    let (folder, setup) = (Folder::new(), Setup::PerfRefused(Errno::PERM.raw_os_error()));
    let run = |words: &str| {
        folder.run(&[folder.launcher(setup), words.split(' ').map(String::from).collect()].concat())
    };
    let remedy = "a seccomp filter refuses perf_event_open; allow it";
    folder.write("out.softstep", "kept");
    let target = folder.start(&["sleep", "99"]);
    for words in [
        "record --engine outside -- touch ran",
        &format!("record --clock perf --pid {}", target.pid()),
    ] {
        let run = run(words);
        assert!(!run.status.success() && run.stderr.lines().count() == 1, "{run:?}");
        assert!(run.stderr.contains(remedy), "{run:?}");
    }
    assert!(!folder.path("ran").exists() && folder.read("out.softstep") == b"kept");
    std::fs::remove_file(folder.path("out.softstep")).unwrap();
    let doctor = run("doctor").stdout;
    assert!(doctor.lines().any(|line| line.contains("--pid") && line.contains(remedy)), "{doctor}");

    let fixed = program_with("work", "gcc -static");
    let summary = run(&format!("record --rate 100 -- {fixed} exec {fixed}")).success().stderr;
    assert_eq!(summary.matches(remedy).count(), 1, "{summary}");
    assert_eq!(folder.profile().unfollowed(), ["static"]);
}
