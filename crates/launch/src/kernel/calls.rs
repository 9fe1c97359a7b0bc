//! Every system call that the agent makes for itself, so that a sandbox's verdict on each can be
//! known before it is made.
//!
//! A *set of refusals* is a word with a bit for each call, or group of calls, that must not be made.

use softstep_arch::system_call::READ_LINK;

macro_rules! calls {
    ($($name:ident = $number:path $([$($index:literal: $value:expr),*])?,)*) => {
        /// A system call, with those arguments that are the same every time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Call { $($name,)* }

        impl Call {
            /// Every call.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The kernel's number for it.
            #[inline]
            pub const fn number(self) -> u32 {
                match self { $(Self::$name => $number as u32,)* }
            }

            /// The argument at `index`, if it never varies.
            pub fn argument(self, index: usize) -> Option<u64> {
                match (self, index) {
                    $($($((Self::$name, $index) => Some($value as u64),)*)?)*
                    _ => None,
                }
            }
        }
    };
}

/// How the agent opens a file to read it. A FIFO or a terminal in its place does no harm.
pub const OPEN_READ: i32 = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
/// How the agent opens the spool.
pub const OPEN_WRITE: i32 = OPEN_READ | libc::O_RDWR | libc::O_NOFOLLOW;
/// The protection of all that the agent maps for itself.
pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
/// How the agent maps private memory.
pub const MAP_OWN: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
/// A brief thread that its creator waits for and a debugger does not see.
///
/// The creator waits on a futex. A task that waits in `CLONE_VFORK` cannot be stopped, so a `SIGSTOP`
/// that caught the helper would never stop the whole process.
pub const CLONE_HELPER: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_CHILD_CLEARTID
    | libc::CLONE_UNTRACED;
/// The same, with a copy of the program's descriptors.
pub const CLONE_COPYING_HELPER: i32 = CLONE_HELPER & !libc::CLONE_FILES;
/// A helper that is a process of its own, so that no filter can be put on it while it works.
pub const CLONE_HELPER_PROCESS: i32 = CLONE_HELPER & !(libc::CLONE_THREAD | libc::CLONE_SIGHAND);
/// A process that shares only memory, and whose end sends no signal.
pub const CLONE_KEEPER: i32 = libc::CLONE_VM | libc::CLONE_UNTRACED;
/// A brief process that sends no `SIGCHLD` and that plain `wait` does not see.
pub const CLONE_STARTER: i32 = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_UNTRACED;
/// The `fcntl` command that directs a descriptor's signal at one thread.
pub const F_SETOWN_EX: i32 = 15;
/// The `fcntl` command that chooses that signal.
pub const F_SETSIG: i32 = 10;

calls! {
    SignalReturn = libc::SYS_rt_sigreturn,
    SetMask = libc::SYS_rt_sigprocmask [0: libc::SIG_SETMASK, 3: 8],
    ProbePage = libc::SYS_rt_sigprocmask [0: u64::MAX, 3: 8],
    SetAction = libc::SYS_rt_sigaction [0: libc::SIGURG, 3: 8],
    SignalStack = libc::SYS_sigaltstack,
    Pending = libc::SYS_rt_sigpending,
    TakeSignal = libc::SYS_rt_sigtimedwait,
    QueueToThread = libc::SYS_rt_tgsigqueueinfo,
    QueueToProcess = libc::SYS_rt_sigqueueinfo,
    Kill = libc::SYS_kill,
    KillThread = libc::SYS_tgkill,
    Pid = libc::SYS_getpid,
    ParentPid = libc::SYS_getppid,
    Tid = libc::SYS_gettid,
    Users = libc::SYS_getresuid,
    Groups = libc::SYS_getresgid,
    MapOwn = libc::SYS_mmap [2: READ_WRITE, 3: MAP_OWN],
    MapOver = libc::SYS_mmap [2: READ_WRITE, 3: MAP_OWN | libc::MAP_FIXED],
    MapShared = libc::SYS_mmap [2: READ_WRITE, 3: libc::MAP_SHARED],
    MapSharedOver = libc::SYS_mmap [2: READ_WRITE, 3: libc::MAP_SHARED | libc::MAP_FIXED],
    Unmap = libc::SYS_munmap,
    Guard = libc::SYS_mprotect [2: libc::PROT_NONE],
    Discard = libc::SYS_madvise [2: libc::MADV_DONTNEED],
    Remap = libc::SYS_mremap,
    Unlock = libc::SYS_munlock,
    OpenRead = libc::SYS_openat [2: OPEN_READ],
    OpenWrite = libc::SYS_openat [2: OPEN_WRITE],
    Close = libc::SYS_close,
    Status = libc::SYS_newfstatat,
    Access = libc::SYS_faccessat,
    ReadAt = libc::SYS_pread64,
    ReadLink = READ_LINK,
    ReadFolder = libc::SYS_getdents64,
    CurrentFolder = libc::SYS_getcwd,
    Attribute = libc::SYS_fgetxattr,
    Lock = libc::SYS_flock,
    Limit = libc::SYS_prlimit64 [0: 0, 2: 0],
    Usage = libc::SYS_getrusage,
    Clock = libc::SYS_clock_gettime,
    Resolution = libc::SYS_clock_getres,
    TimerCreate = libc::SYS_timer_create,
    TimerSet = libc::SYS_timer_settime,
    TimerDelete = libc::SYS_timer_delete,
    PerfOpen = libc::SYS_perf_event_open,
    Duplicate = libc::SYS_fcntl [1: libc::F_DUPFD_CLOEXEC],
    SetOwner = libc::SYS_fcntl [1: F_SETOWN_EX],
    SetSignal = libc::SYS_fcntl [1: F_SETSIG],
    SetFlags = libc::SYS_fcntl [1: libc::F_SETFL],
    Helper = libc::SYS_clone [0: CLONE_HELPER],
    CopyingHelper = libc::SYS_clone [0: CLONE_COPYING_HELPER],
    HelperProcess = libc::SYS_clone [0: CLONE_HELPER_PROCESS],
    Keeper = libc::SYS_clone [0: CLONE_KEEPER],
    FindLock = libc::SYS_fcntl [1: libc::F_GETLK],
    WipeOnFork = libc::SYS_madvise [2: libc::MADV_WIPEONFORK],
    HelperExit = libc::SYS_exit,
    CloseRange = libc::SYS_close_range,
    Unshare = libc::SYS_unshare,
    ThreadName = libc::SYS_prctl [0: libc::PR_GET_NAME],
    SeccompMode = libc::SYS_prctl [0: libc::PR_GET_SECCOMP],
    AllowObserver = libc::SYS_prctl [0: libc::PR_SET_PTRACER],
    Futex = libc::SYS_futex,
    MakeFile = libc::SYS_mknodat,
    Starter = libc::SYS_clone [0: CLONE_STARTER],
    NewSession = libc::SYS_setsid,
    Pipe = libc::SYS_pipe2,
    Read = libc::SYS_read,
    Exec = libc::SYS_execve,
    Wait = libc::SYS_wait4,
    MakeWritable = libc::SYS_mprotect [2: READ_WRITE],
    MakeReadOnly = libc::SYS_mprotect [2: libc::PROT_READ],
    MakeCodeWritable = libc::SYS_mprotect [2: READ_WRITE | libc::PROT_EXEC],
    MakeCodeReadOnly = libc::SYS_mprotect [2: libc::PROT_READ | libc::PROT_EXEC],
}

/// In a set of refusals, the time-stamp counter, which the vDSO's clocks read.
pub const TIME_STAMP_COUNTER: u64 = 1 << 63;
/// In a set of refusals, one of these bits is set for each filter whose verdicts the set holds.
pub const FILTER_TALLY: u64 = 0b111 << 60;

/// Calls that are of use only together, and so share their place in a set of refusals.
const GROUPS: &[&[Call]] = {
    use Call::*;
    &[
        &[PerfOpen, Duplicate, SetOwner, SetSignal, SetFlags],
        &[Starter, NewSession, Pipe, Read, Exec],
        &[Users, Groups],
        &[QueueToThread, KillThread],
        &[MakeWritable, MakeReadOnly],
        &[MakeCodeWritable, MakeCodeReadOnly],
        &[MapOwn, MapOver],
        &[MapShared, MapSharedOver],
        &[Helper, CopyingHelper],
        &[HelperProcess, Wait],
    ]
};

/// By call: its place in a set of refusals.
const BITS: [u64; Call::ALL.len()] = {
    let (mut bits, mut next) = ([0; Call::ALL.len()], 1);
    let mut group = 0;
    while group < GROUPS.len() {
        let mut member = 0;
        while member < GROUPS[group].len() {
            bits[GROUPS[group][member] as usize] = next;
            member += 1;
        }
        (group, next) = (group + 1, next << 1);
    }
    let mut call = 0;
    while call < bits.len() {
        if bits[call] == 0 {
            assert!(next & FILTER_TALLY == 0, "a set of refusals has no room for this call");
            (bits[call], next) = (next, next << 1);
        }
        call += 1;
    }
    bits
};

/// The calls that deny-lists commonly hold. None is made under a filter whose verdict is unknown.
pub const COMMONLY_DENIED: u64 = {
    use Call::*;
    set_of(&[
        PerfOpen,
        Unshare,
        CloseRange,
        Helper,
        HelperProcess,
        Unlock,
        Remap,
        Attribute,
        AllowObserver,
        MakeFile,
    ])
};

/// The calls that sampling can do without, and that an allow-list may well lack.
pub const DISPENSABLE: u64 = {
    use Call::*;
    set_of(&[Usage, Limit, Discard, Users, Resolution, SeccompMode])
};

/// The set that holds these calls.
pub const fn set_of(calls: &[Call]) -> u64 {
    match calls {
        [] => 0,
        [first, rest @ ..] => first.bit() | set_of(rest),
    }
}

impl Call {
    /// Its place in a set of refusals.
    #[inline]
    pub const fn bit(self) -> u64 {
        BITS[self as usize]
    }
}

/// A word, such as a set of refusals, as the value of a variable; nothing for 0.
pub fn word_to_text(refused: u64, buffer: &mut [u8; 16]) -> &[u8] {
    for (index, digit) in buffer.iter_mut().enumerate() {
        *digit = b"0123456789abcdef"[(refused >> (60 - 4 * index) & 0xf) as usize];
    }
    if refused == 0 { &[] } else { buffer }
}

/// The reverse of [`word_to_text`].
pub fn word_from_text(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(core::str::from_utf8(text).ok()?, 16).ok()
}
