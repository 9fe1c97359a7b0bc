//! Each case of the gauntlet, on each clock, in each mode, and with and without `--memory`.
//! It must be passed by sampling, not by giving up.

use std::fs;

use crate::support::*;

/// The share of a case's CPU time that its profile must hold, unless it is listed below.
const USUAL_SHARE: f64 = 0.9;

/// Cases in which more than that cannot be sampled from inside: the least share that is, and the cause
/// that the profile must then give for the rest. Where it gives none, a comment does.
const PARTIAL: &[(&str, f64, Option<&str>)] = &[
    ("chroot_exec", 0.5, None), // no agent in its root, and the outside engine may come too late
    ("clone_vm", 0.4, Some("raw-clone")),
    ("descriptor_race", 0.5, None), // threads that are shorter than the kernel's tick
    ("exec_fails", 0.7, None),      // a real SIGURG waits behind a block
    ("exec_scripts", 0.6, None),    // process start-up
    ("exec_static", 0.4, Some("static")),
    ("fork_big", 0.5, Some("start-and-exit")),
    ("fork_raw", 0.7, None),   // tasks that libc does not know
    ("fork_storm", 0.6, None), // process start-up
    ("huge_arguments", 0.4, Some("start-and-exit")),
    ("old_kernel_clone", 0.5, None), // process start-up
    ("old_kernel_fork", 0.6, None),  // process start-up
    ("pivot_root", 0.5, None),       // as `chroot_exec`
    ("ptrace_debugger", 0.5, Some("traced")),
    ("rlimit_as", 0.0, Some("no-clock")),
    ("rlimit_nproc", 0.35, None), // threads that last only a few of the kernel's ticks
    ("rlimit_sigpending", 0.2, None), // too few signals for a timer each
    ("seccomp_exec_allow", 0.25, Some("sandboxed")),
    ("seccomp_no_sigreturn", 0.1, Some("sandboxed")),
    ("seccomp_spawns", 0.1, Some("no-clock")),
    ("seccomp_strict", 0.6, None), // reading the time is forbidden
    ("seccomp_tsync", 0.2, None),  // handlers are forbidden, in many brief processes
    ("seccomp_tsync_crowded", 0.25, None), // threads that start under the filter
    ("sigev_thread", 0.3, None),   // libc's own threads
    ("sigurg_routing", 0.0, Some("silent-thread")),
    ("spawn", 0.6, None),         // process start-up
    ("stop_anywhere", 0.2, None), // thread start-up
    ("thread_churn", 0.4, None),  // thread start-up
    ("tsc_disabled", 0.7, None),  // reading the time is forbidden
];

/// The outside engine needs nothing of the program, and so misses only the starts and ends of tasks.
const USUAL_SHARE_OUTSIDE: f64 = 0.8;
const PARTIAL_OUTSIDE: &[(&str, f64)] =
    &[("fork_big", 0.5), ("fork_storm", 0.6), ("stop_anywhere", 0.3), ("thread_churn", 0.25)];

/// A gperftools file counts whole periods, which are long, so its share may fall short by this factor.
const GPERFTOOLS_ROUNDING: f64 = 0.8;
const GPERFTOOLS_PERIOD_MS: f64 = 10.0;

/// Cases that end differently under softstep. `docs/guarantees.md` explains each.
const EXCEPTIONS: &[&str] = &["sigurg_ignored"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wrapper {
    Record { clock: &'static str, mode: &'static str, memory: bool },
    Gperftools { realtime: bool },
    Outside,
}

/// Every wrapper at full size. Otherwise a hash of the case's name chooses, so that adding a case
/// changes nothing for the others.
fn wrappers(case: &str, is_full_size: bool) -> Vec<Wrapper> {
    // FNV-1a, since the standard library's hash may change. Its low bits are poorly mixed.
    let hash = case
        .bytes()
        .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let turn = hash >> 16;
    // Cases that allocate, and those that notice what the agent maps, always get `--memory`.
    let needs_memory = ["malloc", "mlockall", "rlimit_as"].iter().any(|it| case.starts_with(it));
    let has_memory = needs_memory || (turn / 4).is_multiple_of(2);
    let kinds = [("perf", "cpu"), ("timer", "cpu"), ("perf", "wall"), ("timer", "wall")];
    let recordings = (0..).zip(kinds).flat_map(|(index, (clock, mode))| {
        [false, true].map(|memory| {
            (Wrapper::Record { clock, mode, memory }, turn % 4 == index && memory == has_memory)
        })
    });
    let others = [
        (Wrapper::Gperftools { realtime: false }, turn % 15 == 0),
        (Wrapper::Gperftools { realtime: true }, turn % 15 == 5),
        (Wrapper::Outside, turn % 15 == 10),
    ];
    recordings
        .chain(others)
        .filter(|(_, is_due)| *is_due || is_full_size)
        .map(|(wrapper, _)| wrapper)
        .collect()
}

fn run_case(folder: &Folder, case: &str, wrapper: &str) -> Finished {
    let runner = format!("{SOURCES}/gauntlet/run");
    let words = ["python3", &runner, "--only", case, "--timeout", "60", "--"];
    folder.run(&[&words[..], &Vec::from_iter(wrapper.split_whitespace())].concat())
}

fn check_under(case: &str, wrapper: Wrapper) {
    let folder = Folder::new();
    let output = folder.path("out.softstep").display().to_string();
    let words = match wrapper {
        // Some cases are run more than once.
        Wrapper::Record { clock, mode, memory } => {
            let memory = if memory { "--memory" } else { "" };
            format!(
                "{SOFTSTEP} record --append --wait-all --clock {clock} --mode {mode} {memory} -o {output} --"
            )
        }
        Wrapper::Outside => format!("{SOFTSTEP} record --append --engine outside -o {output} --"),
        Wrapper::Gperftools { realtime } => {
            let realtime = if realtime { "CPUPROFILE_REALTIME=1" } else { "" };
            format!("env LD_PRELOAD={} CPUPROFILE={output} {realtime}", library("gperftools"))
        }
    };
    let run = run_case(&folder, case, &words);
    if EXCEPTIONS.contains(&case) {
        run_case(&folder, case, "").success();
        return assert!(!run.status.success(), "{case} is no exception any more");
    }
    let unprofiled = || run_case(&folder, case, "").stdout;
    assert!(
        run.status.success(),
        "{wrapper:?}: {}{}unprofiled: {}",
        run.stdout,
        run.stderr,
        unprofiled()
    );
    if let Some((_, why)) = run.stdout.split_once("skipped: ") {
        need!(Err(format!("what the case lacks: {why}")));
    }
    match wrapper {
        Wrapper::Record { memory, .. } => {
            check_from_inside(case, wrapper, &running_time(&folder));
            if memory && case.starts_with("malloc") {
                check_allocations(&folder);
            }
        }
        Wrapper::Outside => check_from_outside(case, &running_time(&folder)),
        Wrapper::Gperftools { .. } => check_gperftools(case, wrapper, &folder, &run),
    }
}

fn running_time(folder: &Folder) -> Profile {
    Profile::filtered(folder, "out.softstep", &["--state", "running"])
}

fn expected_inside(case: &str) -> (f64, Option<&'static str>) {
    let listed = PARTIAL.iter().find(|(name, ..)| *name == case);
    listed.map_or((USUAL_SHARE, None), |&(_, share, cause)| (share, cause))
}

fn check_from_inside(case: &str, wrapper: Wrapper, profile: &Profile) {
    let (share, cause) = expected_inside(case);
    let (sampled, used) = (profile.ms_where(|_| true), profile.figure_ms("cpu_ns"));
    let found = format!("{wrapper:?}: {sampled:.0} of {used:.0} ms were sampled");
    assert!(used > 0.0 && sampled >= share * used, "{found}: {}", profile.info["gaps"]);
    if let Some(cause) = cause.filter(|_| sampled < USUAL_SHARE * used) {
        let is_stated = profile.gap(cause).0 > 0.0 || profile.unfollowed().contains(&cause);
        assert!(is_stated, "{found}, and {cause} is not among {}", profile.info["gaps"]);
    }
}

/// These cases allocate megabytes, and free nearly all of that.
fn check_allocations(folder: &Folder) {
    let [allocated, live] = ["allocated", "live"].map(|name| folder.measure(name));
    let [all, left] = [&allocated, &live].map(|profile| profile.ms_where(|_| true));
    assert!(all > 4e6 && left < all / 20.0, "{left} of {all} bytes are live");
    allocated.assert_stacks_are_whole();
}

fn check_from_outside(case: &str, profile: &Profile) {
    let listed = PARTIAL_OUTSIDE.iter().find(|(name, _)| *name == case);
    let share = listed.map_or(USUAL_SHARE_OUTSIDE, |&(_, share)| share);
    // An ordinary user may not sample the kernel.
    let used = profile.figure_ms("cpu_ns") - profile.gap("kernel-time").0;
    let sampled = profile.ms_where(|_| true);
    assert!(sampled > 0.0 && sampled >= share * used, "{sampled:.0} of {used:.0} ms were sampled");
}

/// The format holds neither CPU time nor causes, so the time is the one that the runner has printed.
fn check_gperftools(case: &str, wrapper: Wrapper, folder: &Folder, run: &Finished) {
    let (before, _) = run.stdout.split_once(" ms CPU").unwrap();
    let used: f64 = before.rsplit(' ').next().unwrap().parse().unwrap();
    let wanted = expected_inside(case).0 * GPERFTOOLS_ROUNDING * used;
    // A process that is killed, or is in a sandbox, does not wait for its file.
    wait_until(&format!("{wanted:.0} of {used:.0} ms in the files of {wrapper:?}"), || {
        let files = folder.files("out.softstep");
        let periods: u64 = files.iter().map(|file| count_gperftools(&folder.read(file))).sum();
        (!files.is_empty() && periods as f64 * GPERFTOOLS_PERIOD_MS >= wanted).then_some(())
    });
}

/// After five words of header, each record is a count, a depth and a stack. A count of 0 ends them.
fn count_gperftools(file: &[u8]) -> u64 {
    let words = Vec::from_iter(file.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
    let (mut rest, mut total) = (&words[5..], 0);
    while let [count @ (1..), depth, stacks @ ..] = rest {
        (rest, total) = (&stacks[*depth as usize..], total + count);
    }
    total
}

fn check(case: &str) {
    need!(installed("python3"));
    if EXCEPTIONS.contains(&case) {
        return check_under(case, Wrapper::Record { clock: "timer", mode: "cpu", memory: false });
    }
    for _ in 0..sized(1, 10) {
        for wrapper in wrappers(case, full_size()) {
            let needs_perf =
                matches!(wrapper, Wrapper::Record { clock: "perf", .. } | Wrapper::Outside);
            if !needs_perf || satisfied(perf_events()) {
                check_under(case, wrapper);
            }
        }
    }
}

macro_rules! cases {
    ($($case:ident)+) => {
        const CASES: &[&str] = &[$(stringify!($case)),+];

        $(#[test]
        fn $case() {
            check(stringify!($case));
        })+
    };
}

cases! {
    alignment_check altstack altstack_autodisarm altstack_disabled altstack_freed altstack_jumps
    c11_threads cancel_unwind cancel_waits chroot_exec clearenv_system clone_vm close_fds coroutines
    daemonize deepbind descriptor_race dlmopen dlopen_origin dlopen_storm drop_uid exec_empty_env
    exec_fails exec_family exec_scripts exec_static fault_actions fork_big fork_raw fork_storm
    fork_without_hooks handler_jumps handler_masks huge_arguments io_uring_wait jit low_limits
    main_thread_exits malloc_around_fork malloc_at_thread_exit malloc_in_dlopen malloc_in_handlers
    malloc_threads masked_waits mlockall no_eintr old_kernel_clone old_kernel_fork
    onstack_without_stack own_handlers own_timers pid_namespace pivot_root private_tmp
    ptrace_debugger registers reset_signals rlimit_as rlimit_memlock rlimit_nproc rlimit_sigpending
    rlimit_stack seccomp_exec_allow seccomp_exec_deny seccomp_no_sigreturn seccomp_prctl seccomp_raw
    seccomp_raw_stacked seccomp_spawns seccomp_strict seccomp_trap seccomp_tsync
    seccomp_tsync_alone seccomp_tsync_crowded sigev_thread
    sigurg_actions sigurg_blocked sigurg_ignored sigurg_never_lost sigurg_restart sigurg_routing
    sigurg_socket sigurg_timer sigwait_all small_stack spawn spawn_attributes stop_anywhere
    stop_continue thread_churn tsc_disabled unmap_race unshare_user vfork_signals wait_status
    waking_calls whole_transfers
}

/// Its debugger waits for threads, which the kernel reports with their whole process's CPU time.
/// Two threads of its job fail to `exec` at once.
#[test]
fn neither_a_traced_thread_nor_a_failed_exec_is_listed_as_a_program() {
    need!(installed("python3"));
    let folder = Folder::new();
    let output = folder.path("out.softstep").display().to_string();
    run_case(&folder, "stop_anywhere", &format!("{SOFTSTEP} record -o {output} --")).success();
    let profile = folder.profile();
    let [_debugger, job] = profile.processes() else { panic!("{}", profile.info) };
    // The kill may come in the middle of one `exec`.
    assert!(job["images"].as_array().unwrap().len() <= 2, "{job}");
    assert_eq!(job["signal"], 9);
}

#[test]
fn every_case_is_listed_here_and_in_the_readme() {
    let readme = fs::read_to_string(format!("{SOURCES}/gauntlet/README.md")).unwrap();
    let files = fs::read_dir(format!("{SOURCES}/gauntlet/cases")).unwrap();
    for file in files.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        if let Some(case) = file.strip_suffix(".c") {
            assert!(CASES.contains(&case) && readme.contains(&format!("`{case}`")), "{case}");
        }
    }
}

#[test]
fn a_short_run_gives_every_wrapper_several_cases() {
    for wrapper in wrappers("", true) {
        let count = CASES.iter().filter(|case| wrappers(case, false).contains(&wrapper)).count();
        assert!(count >= 3, "{wrapper:?} has {count}");
    }
}

#[test]
fn every_partial_case_exists_and_has_a_floor_or_a_cause() {
    for (case, share, cause) in PARTIAL {
        assert!(CASES.contains(case) && (*share > 0.0 || cause.is_some()), "{case}");
    }
}

#[test]
fn every_exception_is_in_the_guarantees() {
    let guarantees = fs::read_to_string(format!("{SOURCES}/../docs/guarantees.md")).unwrap();
    for case in EXCEPTIONS {
        assert!(guarantees.contains(&format!("`{case}`")), "{case}");
    }
}
