//! Each case of the gauntlet, on each clock and in each mode. It must be passed by sampling, not by giving up.

use std::fs;

use crate::support::*;

/// Cases in which over a tenth of the CPU time cannot be sampled from inside, and why.
const UNSAMPLED: &[(&str, &str)] = &[
    ("chroot_exec", "no agent in its root"),
    ("clone_vm", "tasks that libc does not know"),
    ("descriptor_race", "threads that are shorter than the kernel's tick"),
    ("exec_fails", "a real SIGURG waits behind a block"),
    ("exec_scripts", "process start-up"),
    ("exec_static", "static code"),
    ("fork_big", "mostly process exit"),
    ("fork_raw", "tasks that libc does not know"),
    ("fork_storm", "process start-up"),
    ("huge_arguments", "mostly exec"),
    ("io_uring_wait", "kernel time beside io_uring"),
    ("old_kernel_clone", "process start-up"),
    ("old_kernel_fork", "process start-up"),
    ("pivot_root", "no agent in its root"),
    ("ptrace_debugger", "mostly stopping and resuming"),
    ("rlimit_as", "too little address space for a stack each"),
    ("rlimit_nproc", "threads that last only a few of the kernel's ticks"),
    ("rlimit_sigpending", "too few signals for a timer each"),
    ("seccomp_exec_allow", "clocks are forbidden"),
    ("seccomp_no_sigreturn", "handlers are forbidden"),
    ("seccomp_spawns", "new clocks are forbidden"),
    ("seccomp_strict", "reading the time is forbidden"),
    ("seccomp_tsync", "handlers are forbidden"),
    ("sigev_thread", "libc's own threads"),
    ("sigurg_routing", "a real SIGURG was passed on to another thread"),
    ("spawn", "process start-up"),
    ("stop_anywhere", "mostly exec"),
    ("thread_churn", "thread start-up"),
    ("tsc_disabled", "reading the time is forbidden"),
];

/// Cases that end differently under softstep. `docs/guarantees.md` explains each.
const EXCEPTIONS: &[&str] = &["sigurg_ignored"];

#[derive(Clone, Copy, Debug)]
enum Wrapper {
    Record { clock: &'static str, mode: &'static str },
    Gperftools { realtime: bool },
    Outside,
}

/// Every wrapper at full size. Otherwise the cases take turns.
fn wrappers(case: &str) -> Vec<Wrapper> {
    let record = |clock, mode| Wrapper::Record { clock, mode };
    let turn = CASES.iter().position(|name| *name == case).unwrap();
    let all = [
        (record("perf", "cpu"), turn % 4 == 0),
        (record("timer", "cpu"), turn % 4 == 1),
        (record("perf", "wall"), turn % 4 == 2),
        (record("timer", "wall"), turn % 4 == 3),
        (Wrapper::Gperftools { realtime: false }, turn % 15 == 0),
        (Wrapper::Gperftools { realtime: true }, turn % 15 == 5),
        (Wrapper::Outside, turn % 15 == 10),
    ];
    all.into_iter()
        .filter(|(_, is_due)| *is_due || full_size())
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
        Wrapper::Record { clock, mode } => format!(
            "{SOFTSTEP} record --append --wait-all --clock {clock} --mode {mode} -o {output} --"
        ),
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
    if matches!(wrapper, Wrapper::Record { .. }) && UNSAMPLED.iter().all(|(name, _)| *name != case)
    {
        let profile = Profile::filtered(&folder, &output, &["--state", "running"]);
        let (sampled, used) = (profile.ms_where(|_| true), profile.figure_ms("cpu_ns"));
        assert!(
            sampled >= 0.9 * used,
            "{wrapper:?}: only {sampled:.0} of {used:.0} ms were sampled"
        );
    }
}

fn check(case: &str) {
    need!(installed("python3"), perf_events());
    if EXCEPTIONS.contains(&case) {
        return check_under(case, Wrapper::Record { clock: "perf", mode: "cpu" });
    }
    for _ in 0..sized(1, 10) {
        wrappers(case).into_iter().for_each(|wrapper| check_under(case, wrapper));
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
    main_thread_exits malloc_threads masked_waits mlockall no_eintr old_kernel_clone old_kernel_fork
    onstack_without_stack own_handlers own_timers pid_namespace pivot_root private_tmp
    ptrace_debugger registers reset_signals rlimit_as rlimit_memlock rlimit_nproc rlimit_sigpending
    rlimit_stack seccomp_exec_allow seccomp_exec_deny seccomp_no_sigreturn seccomp_prctl seccomp_raw
    seccomp_raw_stacked seccomp_spawns seccomp_strict seccomp_trap seccomp_tsync sigev_thread
    sigurg_actions sigurg_blocked sigurg_ignored sigurg_never_lost sigurg_restart sigurg_routing
    sigurg_socket sigurg_timer sigwait_all small_stack spawn spawn_attributes stop_anywhere
    stop_continue thread_churn tsc_disabled unmap_race unshare_user vfork_signals wait_status
    whole_transfers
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
fn every_exception_is_in_the_guarantees() {
    let guarantees = fs::read_to_string(format!("{SOURCES}/../docs/guarantees.md")).unwrap();
    for case in EXCEPTIONS {
        assert!(guarantees.contains(&format!("`{case}`")), "{case}");
    }
}
