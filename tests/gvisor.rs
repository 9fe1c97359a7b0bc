//! Under gVisor, whose vDSO, limits and clocks differ from Linux's.

use crate::support::*;

/// `runsc do` gives the command the machine's files, and keeps what it writes to itself.
const RUNSC: [&str; 4] = ["runsc", "--network=none", "--ignore-cgroups", "do"];

/// The cases that meet each of gVisor's differences.
const CASES: &str =
    "altstack,exec_empty_env,masked_waits,no_eintr,sigurg_actions,sigwait_all,spawn,vfork_signals";

/// Runs a script that writes a profile to `p`, and returns that profile's stacks.
#[track_caller]
fn stacks_from(script: &str) -> Profile {
    stacks_of("time", script)
}

#[track_caller]
fn stacks_of(measure: &str, script: &str) -> Profile {
    // A pipe, since gVisor writes to a file at offsets of its own.
    let export = format!("{SOFTSTEP} export p --measure {measure} --format folded");
    let script = format!("({script}) >&2 && cat {OVERRUNS_FILE} && echo end && {export}");
    let words = [
        &["bash", "-o", "pipefail", "-c", "\"$@\" | cat", "-"],
        &RUNSC[..],
        &["sh", "-c", &script],
    ];
    let folder = Folder::new();
    let printed = folder.run(&words.concat()).success().stdout;
    let (overruns, folded) = printed.split_once("end\n").unwrap();
    folder.write(OVERRUNS_FILE, overruns);
    Profile::of_folded(&folder, folded)
}

#[test]
fn known_time_reads_right_and_the_vdso_has_names() {
    need!(installed("runsc"), is_root());
    let work = program("work");
    let profile = stacks_from(&format!(
        "{SOFTSTEP} record -o p -- {work} alpha:600 fork thread:600 clock:600"
    ));
    for function in ["alpha", "in_named_thread", "read_clock"] {
        profile.assert_ms(&[function], 600.0);
    }
    profile.assert_stacks_are_whole();
    assert!(
        profile.ms_under(&["read_clock", "__vdso_clock_gettime"]) > 0.0,
        "{:?}",
        profile.stacks
    );
}

#[test]
fn a_thread_is_still_sampled_after_it_has_waited_in_vfork() {
    need!(installed("runsc"), is_root());
    for way in ["vfork", "clone"] {
        let profile =
            stacks_from(&format!("{SOFTSTEP} record -o p -- {} {way}", program("vfork_waits")));
        profile.assert_ms(&["afterwards"], 600.0);
    }
}

#[test]
fn a_leak_reads_right_in_a_parent_and_in_its_child() {
    need!(installed("runsc"), is_root());
    let (flags, heap) = ("--memory --memory-interval 32KiB", program("memory/heap"));
    let live = stacks_of("live", &format!("{SOFTSTEP} record {flags} -o p -- {heap}"));
    for function in ["leak", "leak_in_child"] {
        assert_near(function, live.ms_under(&[function]), f64::from(64 << 20), 15.0);
    }
    assert_eq!(live.ms_under(&["spike"]), 0.0);
}

#[test]
fn a_drop_in_works() {
    need!(installed("runsc"), is_root());
    let library = format!("$({SOFTSTEP} library gperftools)");
    let profile =
        stacks_from(&format!("LD_PRELOAD={library} CPUPROFILE=p {} alpha:1000", program("work")));
    profile.with_period_ms(10.0).assert_ms(&["main", "alpha"], 1000.0);
}

#[test]
fn waits_run_to_their_end_where_libc_makes_them_all_from_one_place() {
    need!(installed("runsc"), is_root(), installed("musl-gcc"));
    let work = program_with("work", "musl-gcc");
    let profile = stacks_from(&format!("{SOFTSTEP} record -o p -- {work} naps:200"));
    assert!(profile.ms_under(&["nap"]) > 0.0, "{:?}", profile.stacks);
}

#[test]
fn the_gauntlet_passes() {
    need!(installed("runsc"), is_root(), installed("python3"));
    let (folder, runner) = (Folder::new(), format!("{SOURCES}/gauntlet/run"));
    let run = |cases: &[&str], wrapper: &[&str]| {
        let words = [&["python3", &runner, "--timeout", "100"], cases, &["--"], &RUNSC, wrapper];
        folder.run(&words.concat())
    };
    let cases = match full_size() {
        false => CASES.to_owned(),
        true => {
            let unprofiled = run(&[], &[]).stdout;
            let passed =
                unprofiled.lines().filter_map(|line| line.strip_prefix("PASS ")?.split(' ').next());
            // gVisor loses a stop in one unprofiled run of seven.
            Vec::from_iter(passed.filter(|case| *case != "stop_anywhere")).join(",")
        }
    };
    for case in cases.split(',') {
        run(&["--only", case], &[SOFTSTEP, "record", "--quiet", "--"]).success();
    }
}
