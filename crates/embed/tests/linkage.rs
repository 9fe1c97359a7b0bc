//! What the agent offers to the loader and asks of it. An export takes a name from every program
//! that is profiled, and an import that a program's libc lacks keeps that program from starting.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use softstep_embed::Library;

const INTERPOSED: &str = "
    _Exit _exit __cxa_atexit _Fork clone vfork wait wait3 wait4 waitid waitpid
    execl execle execlp execv execve execveat execvp execvpe fexecve
    pidfd_spawn pidfd_spawnp popen posix_spawn posix_spawnp system dlopen dlmopen
    pthread_create pthread_setname_np thrd_create
    __sigaction __sysv_signal bsd_signal sigaction sigaltstack sigignore siginterrupt signal sigset
    ssignal sysv_signal pthread_sigmask sighold sigprocmask sigrelse sigsuspend
    signalfd sigpending sigtimedwait sigwait sigwaitinfo
    __ppoll_chk epoll_pwait epoll_pwait2 ppoll pselect
    capset chroot initgroups setgid setgroups setregid setresgid setresuid setreuid setuid
    getenv mlockall prctl ptrace syscall ruby_options";
const HOOKS: &str = "Agent_OnAttach Init_libsoftstep __asan_default_options";
const OWN: &str = "
    softstep_flush softstep_set_label softstep_start softstep_stop
    softstep_own_table softstep_table softstep_pypy_directory softstep_ruby_snapshots \
    softstep_new_tasks";
const ASYNC_PROFILER: &str = "
    Agent_OnLoad Agent_OnUnload JNI_OnLoad
    Java_one_profiler_AsyncProfiler_execute0 Java_one_profiler_AsyncProfiler_execute1
    Java_one_profiler_AsyncProfiler_filterThread0 Java_one_profiler_AsyncProfiler_getSamples
    Java_one_profiler_AsyncProfiler_start0 Java_one_profiler_AsyncProfiler_stop0";
const GPERFTOOLS: &str = "
    ProfilerDisable ProfilerEnable ProfilerFlush ProfilerGetCurrentState ProfilerGetStackTrace
    ProfilerRegisterThread ProfilerStart ProfilerStartWithOptions ProfilerStop
    ProfilingIsEnabledForAllThreads
    GetHeapProfile HeapProfilerDump HeapProfilerStart HeapProfilerStop IsHeapProfilerRunning";
/// The last two are weak: musl has one, and glibc the other.
const IMPORTS: &str = "__errno_location environ getauxval _dl_debug_addr _r_debug";
const OLDEST_GLIBC: [u32; 2] = [2, 17];

/// What one of binutils' programs prints about a library.
fn describe(library: Library, program: &str, options: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let file = library.install(Path::new("/dev/null"), Some(folder.path())).unwrap();
    let output = Command::new(program).args(options).arg(file).env("LC_ALL", "C").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_symbols(library: Library, which: &str, lists: &[&str]) {
    let listing = describe(library, "nm", &["--dynamic", "--portability", which]);
    let found = BTreeSet::from_iter(listing.lines().filter_map(|it| it.split(['@', ' ']).next()));
    let expected = BTreeSet::from_iter(lists.iter().flat_map(|list| list.split_whitespace()));
    let (extra, missing) = (&found - &expected, &expected - &found);
    assert!(found == expected, "{library:?} has gained {extra:?} and lost {missing:?}");
}

#[test]
fn it_exports_only_the_known_names() {
    assert_symbols(Library::C, "--defined-only", &[INTERPOSED, HOOKS, OWN]);
    assert_symbols(Library::Gperftools, "--defined-only", &[INTERPOSED, HOOKS, OWN, GPERFTOOLS]);
    assert_symbols(
        Library::AsyncProfiler,
        "--defined-only",
        &[INTERPOSED, HOOKS, OWN, ASYNC_PROFILER],
    );
}

#[test]
fn it_imports_only_the_known_names() {
    for library in [Library::C, Library::Gperftools, Library::AsyncProfiler] {
        assert_symbols(library, "--undefined-only", &[IMPORTS]);
    }
}

#[test]
fn it_needs_only_libc_and_no_recent_one() {
    for library in [Library::C, Library::Gperftools, Library::AsyncProfiler] {
        let headers = describe(library, "objdump", &["--private-headers"]);
        let needed = headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED"));
        assert_eq!(Vec::from_iter(needed.map(str::trim)), ["libc.so.6"]);

        let versions = headers.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
        // One with no number, such as ABI_DT_RELR, is newer than any.
        let numbers = |version: &str| {
            Vec::from_iter(version.split('.').map(|part| part.parse().unwrap_or(u32::MAX)))
        };
        let newest = versions.max_by_key(|version| numbers(version)).unwrap();
        assert!(numbers(newest)[..] <= OLDEST_GLIBC[..], "{library:?} asks for glibc {newest}");
    }
}
