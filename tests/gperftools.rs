//! The stand-in for gperftools, beside the real library and read by its real readers.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const REAL: &str = "/usr/lib/x86_64-linux-gnu/libprofiler.so.0";

fn preloaded(variables: &[&str], command: &[&str]) -> Vec<String> {
    let preload = format!("LD_PRELOAD={}", library("gperftools"));
    [&["env", &preload], variables, command].concat().into_iter().map(str::to_owned).collect()
}

fn linked() -> String {
    program_linked_to("gperftools_user", "gperftools", "profiler")
}

fn linked_to_the_real_one() -> String {
    program_with("gperftools_user", "gcc -Wl,--no-as-needed -lprofiler")
}

/// The count under a function, by the Perl reader.
fn perl_count(folder: &Folder, binary: &str, file: &str, function: &str) -> f64 {
    let text = folder.run(&["google-pprof", "--text", binary, file]).success().stdout;
    let rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| row.get(5) == Some(&function)).map(|row| row[3].parse::<f64>().unwrap()).sum()
}

/// The milliseconds under a function, by the Go reader.
fn go_ms(folder: &Folder, binary: &str, file: &str, function: &str) -> f64 {
    let text =
        folder.run(&["go", "tool", "pprof", "-top", "-unit=ms", binary, file]).success().stdout;
    let rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| row.get(5) == Some(&function))
        .map(|row| row[3].trim_end_matches("ms").parse::<f64>().unwrap())
        .sum()
}

/// Reads a profile of the default frequency, in milliseconds.
fn at_100_hz(folder: &Folder, file: &str) -> Profile {
    Profile::read(folder, file).with_period_ms(10.0)
}

#[test]
fn each_process_of_a_tree_gets_a_file_that_both_readers_read() {
    need!(installed("google-pprof"), installed("go"));
    let (folder, tree) = (Folder::new(), program("tree"));
    let words = preloaded(&["CPUPROFILE=cpu.prof"], &[&tree, "400"]);
    let run = folder
        .run(&Folder::as_ordinary_user(&Vec::from_iter(words.iter().map(String::as_str))))
        .success();
    assert_eq!(run.stderr, "");
    let files = folder.files("");
    assert_eq!((files.len(), &*files[0]), (4, "cpu.prof"));
    for place in ["in_main", "in_thread", "in_child", "in_grandchild", "in_spawned"] {
        let holders = Vec::from_iter(
            files.iter().filter(|file| Profile::read(&folder, file).ms_under(&[place]) > 0.0),
        );
        assert_eq!(holders.len(), 1, "{place} is in {holders:?}");
        assert_eq!(holders[0] == "cpu.prof", ["in_main", "in_thread"].contains(&place));
        folder.overrun().assert_ms(
            place,
            perl_count(&folder, &tree, holders[0], place) * 10.0,
            400.0,
            15.0,
        );
        folder.overrun().assert_ms(place, go_ms(&folder, &tree, holders[0], place), 400.0, 15.0);
    }
}

#[test]
fn the_state_leads_to_a_live_count_of_samples() {
    let program = program_linked_to("gperftools_counter", "gperftools", "profiler");
    let folder = Folder::new();
    let run = folder.run(&[&program]).success();
    folder.overrun().assert_ms("20 samples", run.stdout.parse().unwrap(), 200.0, 25.0);
}

#[test]
fn reported_time_is_true_at_any_frequency_and_on_either_clock() {
    need!(installed("go"));
    for (frequency, compiler) in [("4000", "gcc"), ("333", "gcc"), ("junk", "gcc -fuse-ld=gold")] {
        let (folder, work) = (Folder::new(), program_with("work", compiler));
        let words = preloaded(
            &["CPUPROFILE=p", &format!("CPUPROFILE_FREQUENCY={frequency}")],
            &[&work, "alpha:800"],
        );
        let refusing = [vec![program("refuse_perf"), "1".to_owned()], words.clone()].concat();
        folder.run(if frequency == "4000" { &refusing } else { &words }).success();
        folder.overrun().assert_ms(frequency, go_ms(&folder, &work, "p", "alpha"), 800.0, 10.0);
        let period_us = u64::from_le_bytes(folder.read("p").as_chunks().0[3]);
        assert_eq!(period_us, 1_000_000 / frequency.parse().unwrap_or(100));
    }
}

#[test]
fn every_function_answers_as_the_real_one_does() {
    need!(installed(REAL));
    let (folder, user) = (Folder::new(), linked_to_the_real_one());
    let real = folder.run(&[&user, "every"]).success();
    let ours = folder.run(&preloaded(&[], &[&user, "every"])).success();
    assert!(real.stderr.contains("PROFILE:") && ours.stderr.is_empty());
    assert_eq!(ours.stdout, real.stdout);
    let filtered = at_100_hz(&folder, "filtered");
    filtered.assert_ms(&["main", "wanted"], 400.0);
    assert_eq!(filtered.ms_under(&["unwanted"]), 0.0);
}

#[test]
fn the_work_is_there_after_any_death() {
    need!(installed("google-pprof"));
    let work = program_with("work", "gcc -no-pie");
    for signal in [Some(Signal::TERM), Some(Signal::KILL), None] {
        let folder = Folder::new();
        let ending = if signal.is_some() { "await:never" } else { "_exit:0" };
        let running =
            folder.start(&preloaded(&["CPUPROFILE=p"], &[&work, "alpha:400", "say:ready", ending]));
        running.await_line("ready");
        signal.inspect(|&signal| send(running.pid(), signal));
        running.wait();
        assert!(signal.is_some() || folder.path("p").exists());
        folder.await_file("p");
        let found_ms = perl_count(&folder, &work, "p", "alpha") * 10.0;
        folder.overrun().assert_ms("alpha", found_ms, 400.0, 15.0);
    }
}

#[test]
fn a_large_program_forks_at_4000_hz_and_its_children_are_profiled() {
    let folder = Folder::new();
    folder.run(&["env", "CPUPROFILE=p", "CPUPROFILE_FREQUENCY=4000", &linked(), "forks"]).success();
    let children = folder.files("p_");
    assert_eq!(children.len(), 50);
    let periods =
        children.iter().map(|file| Profile::read(&folder, file).ms_under(&["heavy_forks"]));
    // They are too brief for stolen time to be taken off.
    let ms = periods.sum::<f64>() / 4.0;
    assert!(
        (850.0..1350.0 + folder.overrun().ms).contains(&ms),
        "the children have {ms} ms, not 1000"
    );
}

#[test]
fn and_so_on_an_old_kernel() {
    need!(installed("python3"));
    let folder = Folder::new();
    let variables =
        [&format!("CPUPROFILE={}", folder.path("p").display()), "CPUPROFILE_FREQUENCY=4000"];
    let runner =
        [&format!("{SOURCES}/gauntlet/run"), "--only", "old_kernel_fork,old_kernel_clone", "--"]
            .map(str::to_owned);
    folder.run(&[&runner[..], &preloaded(&variables, &[])].concat()).success();
    assert!(folder.files("p_").len() > 2);
}

#[test]
fn a_forked_child_goes_on_without_its_parent_s_samples() {
    let folder = Folder::new();
    let child = folder.run(&[&linked(), "child"]).success().stdout;
    let [parent, child] =
        ["parent", &format!("parent_{child}")].map(|file| at_100_hz(&folder, file));
    child.assert_ms(&["wanted"], 400.0);
    parent.overrun.assert_ms("the parent", parent.ms_under(&["unwanted"]), 200.0, 15.0);
    assert_eq!(parent.ms_under(&["wanted"]) + child.ms_under(&["unwanted"]), 0.0);
}

#[test]
fn programs_that_a_linked_one_runs_are_followed_with_an_emptied_environment() {
    let (folder, work) = (Folder::new(), program("work"));
    let first = program_linked_to("work", "gperftools", "profiler");
    folder.run(&["env", "CPUPROFILE=p", &first, "clearenv", "spawn", &work, "beta:400"]).success();
    at_100_hz(&folder, &folder.files("p_")[0]).assert_ms(&["main", "beta"], 400.0);
}

#[test]
fn the_switch_numbers_its_files() {
    let folder = Folder::new();
    let run =
        folder.run(&["env", "CPUPROFILE=p", "CPUPROFILESIGNAL=12", &linked(), "switch"]).success();
    assert_eq!((folder.files(""), &*run.stderr), (vec!["p.0".to_owned(), "p.1".to_owned()], ""));
    let profile = at_100_hz(&folder, "p.1");
    profile.assert_ms(&["wanted"], 400.0);
    assert_eq!(profile.ms_under(&["unwanted"]), 0.0);
}

#[test]
fn ranks_and_process_ids_go_into_the_name() {
    for (variables, name) in [
        (&["PMIX_RANK=3", "PMI_RANK=4"][..], "p.rank-3"),
        (&["SLURM_JOB_ID=1", "SLURM_PROCID=7", "CPUPROFILE_USE_PID=1"], "p.slurmid-7_PID"),
        (
            &["OMPI_HOME=/x", "CPUPROFILE_PER_THREAD_TIMERS=1", "CPUPROFILE_TIMER_SIGNAL=40"],
            "p_PID",
        ),
    ] {
        let folder = Folder::new();
        let running = folder.start(&preloaded(
            &[&["CPUPROFILE=p"], variables].concat(),
            &[&program("work"), "alpha:30"],
        ));
        running.wait().success();
        assert_eq!(folder.files(""), [name.replace("PID", &running.pid().to_string())]);
    }
}

#[test]
fn realtime_counts_sleep_and_does_not_break_it() {
    let folder = Folder::new();
    folder
        .run(&preloaded(&["CPUPROFILE=p", "CPUPROFILE_REALTIME=1"], &[&program("waits"), "poll"]))
        .success();
    at_100_hz(&folder, "p").assert_ms(&["main", "in_poll"], 600.0);
}

#[test]
fn under_record_either_library_gives_both_profiles() {
    need!(installed(REAL));
    for user in [linked(), linked_to_the_real_one()] {
        let folder = Folder::new();
        let whole = folder.profile_of(Setup::Plain, &[&user, "part"]);
        whole.assert_ms(&["wanted"], 400.0);
        whole.assert_ms(&["unwanted"], 400.0);
        let part = at_100_hz(&folder, "part");
        // The real one counts whole kernel ticks, which a busy machine skews.
        let percent = if user == linked() { 10.0 } else { 50.0 };
        part.overrun.assert_ms(&user, part.ms_under(&["wanted"]), 400.0, percent);
        assert_eq!(part.ms_under(&["unwanted"]), 0.0);
    }
}

#[test]
fn export_writes_the_format_for_one_process() {
    need!(installed("google-pprof"));
    let (folder, work) = (Folder::new(), program("work"));
    let child =
        folder.record(&[], &[&work, "alpha:100", "fork", "pid", "beta:400"]).success().stdout;
    let export = ["export", "--format", "gperftools", "-o", "p"];
    assert!(folder.softstep(&export).stderr.contains("--process"));
    folder.softstep(&[&export[..], &["--process", child[4..].trim()]].concat()).success();
    folder.overrun().assert_ms("beta", perl_count(&folder, &work, "p", "beta"), 400.0, 10.0);

    let whole = folder.read("p");
    folder.write("cut", &whole[..60]);
    assert!(folder.softstep(&["report", "cut"]).warned());
}

#[test]
fn starting_and_stopping_beside_busy_threads_grows_nothing() {
    let folder = Folder::new();
    let running = folder.start(&[&*linked(), "pairs", sized("150", "10000")]);
    let [early, late] = ["early ", "late "].map(|when| {
        let line = running.await_line(when);
        let (pid, own_kib) = line.split_once(' ').unwrap();
        let recorder_kib = status_kib(recorder_of(pid), "RssAnon");
        let timers = fs::read_to_string(format!("/proc/{pid}/timers")).unwrap_or_default();
        assert!(timers.matches("ClockID:").count() <= 2 * 17);
        folder.write("go", "");
        (own_kib.parse::<f64>().unwrap(), recorder_kib)
    });
    running.wait().success();
    // The program's figure includes the few lanes of the spool that it writes to.
    assert!(late.0 <= early.0 + 2048.0 && late.1 <= early.1 + 1024.0, "{early:?} grew to {late:?}");
}

/// The process that holds the lock beside the spool which this one has mapped.
fn recorder_of(pid: &str) -> u32 {
    use std::os::unix::fs::MetadataExt;
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let spool = maps.split_whitespace().find(|word| word.contains("softstep-spool-")).unwrap();
    let inode = format!(
        ":{} ",
        std::path::Path::new(spool).with_file_name("owner").metadata().unwrap().ino()
    );
    let locks = fs::read_to_string("/proc/locks").unwrap();
    locks
        .lines()
        .find(|line| line.contains(&inode))
        .unwrap()
        .split_whitespace()
        .nth(4)
        .unwrap()
        .parse()
        .unwrap()
}
