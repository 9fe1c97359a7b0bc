//! A task that shares the process's memory and nothing else, and so can read the counters after
//! the process has been killed, has crashed or has run another program.
//!
//! A brief task in between starts it, so that it is not the program's child. Both run with the
//! thread pointer of their creator, and must not touch `errno` or any other thread-local data.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicIsize, AtomicU8, AtomicU32, AtomicUsize};

use softstep_launch::kernel::calls::CLONE_KEEPER;
use softstep_spool::Record;

use super::modules;
use super::raw::raw;
use super::rights::Rights;
use super::transfer::{self, is_wanted};
use crate::sys::gate::Permit;
use crate::sys::signal::Blocked;
use crate::sys::{self, Call, Errno, call, file, gate, mapping};
use crate::{arch, link};

/// Half for each of the two tasks.
const STACK_BYTES: usize = 128 << 10;
/// How often it checks for an `exec`, and for the recorder's end.
const POLL_NS: u64 = 100_000_000;
const PIDFD_GET_INFO: usize = 0xc040_ff0b;
const PIDFD_INFO_EXIT: u32 = 8;

const NONE: u8 = 0;
const WATCHING: u8 = 1;
/// The process is in `exec`. Only a failure comes back to say how that went.
const EXEC_PENDING: u8 = 2;
/// The keeper took that `exec` for a success.
const LEFT: u8 = 3;
/// The process is ending the keeper.
const DISMISSED: u8 = 4;

struct Keeper {
    state: AtomicU8,
    pid: AtomicU32,
    /// 1 while a keeper lives. The kernel clears it, and wakes whoever waits for that.
    is_alive: AtomicU32,
    stack: AtomicUsize,
    /// A stack that no task is using, or 0.
    spare_stack: AtomicUsize,
    /// A pidfd for the process, in the keeper's own table.
    process_descriptor: AtomicIsize,
    /// The process's rights when the keeper was started.
    rights: Rights,
    /// Set once the process has changed its root, outside which its working folder may still lie.
    has_changed_root: AtomicBool,
    /// Set once the process has reported its own exit.
    has_exited: AtomicBool,
}

static KEEPER: Keeper = Keeper {
    state: AtomicU8::new(NONE),
    pid: AtomicU32::new(0),
    is_alive: AtomicU32::new(0),
    stack: AtomicUsize::new(0),
    spare_stack: AtomicUsize::new(0),
    process_descriptor: AtomicIsize::new(0),
    rights: Rights::new(),
    has_changed_root: AtomicBool::new(false),
    has_exited: AtomicBool::new(false),
};

pub fn exists() -> bool {
    KEEPER.state.load(SeqCst) != NONE
}

/// A forked child has a copy of the keeper's stack, and no keeper.
pub fn after_fork() {
    KEEPER.state.store(NONE, SeqCst);
    KEEPER.is_alive.store(0, SeqCst);
    KEEPER.spare_stack.store(KEEPER.stack.load(Relaxed), Relaxed);
    KEEPER.has_exited.store(false, Relaxed);
}

/// Ends the keeper, and says whether it did. The caller must still have the rights that it has.
pub fn dismiss() -> bool {
    const STEP_NS: u64 = 10_000_000;
    const MOST_STEPS: u32 = 100;
    let pid = KEEPER.pid.load(SeqCst);
    if pid == 0
        || KEEPER.is_alive.load(SeqCst) == 0
        || KEEPER.state.compare_exchange(WATCHING, DISMISSED, SeqCst, SeqCst).is_err()
    {
        return false;
    }
    // SAFETY: it takes no pointer, and a keeper that lives has this id.
    if unsafe { call!(Kill, pid, libc::SIGKILL) }.is_err() {
        KEEPER.state.store(WATCHING, SeqCst);
        return false;
    }
    for _ in (0..MOST_STEPS).take_while(|_| KEEPER.is_alive.load(SeqCst) != 0) {
        sys::time::sleep_on(&KEEPER.is_alive, 1, STEP_NS);
    }
    if KEEPER.is_alive.load(SeqCst) == 0 {
        KEEPER.spare_stack.store(KEEPER.stack.load(Relaxed), Relaxed);
    }
    KEEPER.state.store(NONE, SeqCst);
    true
}

pub fn note_new_root() {
    KEEPER.has_changed_root.store(true, Relaxed);
}

pub fn note_exit() {
    KEEPER.has_exited.store(true, Relaxed);
}

pub fn note_exec() {
    let _ = KEEPER.state.compare_exchange(WATCHING, EXEC_PENDING, SeqCst, SeqCst);
}

/// After an `exec` that failed: whether a new keeper is needed.
pub fn left_during_exec() -> bool {
    let _ = KEEPER.state.compare_exchange(EXEC_PENDING, WATCHING, SeqCst, SeqCst);
    KEEPER.state.compare_exchange(LEFT, NONE, SeqCst, SeqCst).is_ok()
}

/// Starts one, unless there is one or there cannot be.
pub fn start(_: &Blocked) {
    if !would_be_adopted_outside()
        || KEEPER.state.compare_exchange(NONE, WATCHING, SeqCst, SeqCst).is_err()
    {
        return;
    }
    match spawn() {
        Ok(pid) => transfer::emit(Record::KeeperStarted { keeper: pid }, b""),
        Err(_) => KEEPER.state.store(NONE, SeqCst),
    }
}

/// In a PID namespace of the tree's making, a keeper would be the child of one of the tree's
/// processes, take ids that the program expects, and die with the namespace.
fn would_be_adopted_outside() -> bool {
    let Some(spool) = link::spool() else { return false };
    let namespace = |path| file::status(path).map(|status| status.st_ino);
    let recorders = spool.control().namespace.load(Relaxed);
    match namespace(c"/proc/self/ns/pid") {
        Ok(own) => own == recorders && namespace(c"/proc/self/ns/pid_for_children") == Ok(own),
        Err(_) => link::pid() != 1,
    }
}

fn spawn() -> sys::Result<u32> {
    let _permit = Permit::new(Call::Keeper.bit() | Call::Wait.bit())?;
    let stack = match KEEPER.spare_stack.swap(0, Relaxed) {
        0 => mapping::map_private(STACK_BYTES)?,
        spare => spare,
    };
    KEEPER.stack.store(stack, Relaxed);
    KEEPER.pid.store(0, SeqCst);
    // SAFETY: the stack is unused, signals are blocked, and the wait writes nothing.
    unsafe {
        let between =
            arch::start_task(CLONE_KEEPER, stack + STACK_BYTES / 2, &KEEPER.is_alive, detach);
        let between = usize::try_from(between).map_err(|_| Errno(-between as i32))?;
        let _ = gate::call_permitted(Call::Wait, [between, 0, libc::__WALL as usize]);
    }
    Some(KEEPER.pid.load(SeqCst)).filter(|&pid| pid != 0).ok_or(Errno(libc::EAGAIN))
}

/// Detaches from the program's descriptors, group and terminal, and starts the keeper as an orphan.
extern "C" fn detach() {
    // SAFETY: this task has its own copy of the descriptors, and the other half of the stack is unused.
    unsafe {
        raw(libc::SYS_setsid, [0; 3]);
        if raw(libc::SYS_close_range, [0, u32::MAX as usize, 0]) < 0 {
            for descriptor in 0..sys::limit(libc::RLIMIT_NOFILE).min(1 << 20) {
                raw(libc::SYS_close, [descriptor as usize, 0, 0]);
            }
        }
        raw(libc::SYS_prctl, [libc::PR_SET_NAME as usize, c"softstep-keeper".as_ptr() as usize, 0]);
        KEEPER
            .process_descriptor
            .store(raw(libc::SYS_pidfd_open, [link::pid() as usize, 0, 0]), SeqCst);
        if KEEPER.has_changed_root.load(Relaxed) {
            raw(libc::SYS_chdir, [c"/".as_ptr() as usize, 0, 0]);
        }
        KEEPER.rights.note();
        KEEPER.is_alive.store(1, SeqCst);
        let (flags, top) =
            (CLONE_KEEPER | libc::CLONE_CHILD_CLEARTID, KEEPER.stack.load(Relaxed) + STACK_BYTES);
        let keeper = arch::start_task(flags, top, &KEEPER.is_alive, keep);
        KEEPER.pid.store(u32::try_from(keeper).unwrap_or(0), SeqCst);
    }
}

extern "C" fn keep() {
    let descriptor = KEEPER.process_descriptor.load(SeqCst) as i32;
    let mut was_in_exec = false;
    let has_ended = loop {
        // Before Linux 5.3 there is no descriptor, and the process counts as alive until reaped.
        let has_ended = wait_for(descriptor, libc::POLLIN)
            // SAFETY: signal 0 only asks.
            || descriptor < 0 && unsafe { raw(libc::SYS_kill, [link::pid() as usize, 0, 0]) } == -libc::ESRCH as isize;
        let Some(spool) = link::spool().filter(|_| is_wanted()) else { return };
        if has_ended
            || spool.control().finished.load(Relaxed) != 0
            || was_in_exec
                && KEEPER.state.compare_exchange(EXEC_PENDING, LEFT, SeqCst, SeqCst).is_ok()
        {
            break has_ended;
        }
        // It cannot follow such a change, so it saves what there is and leaves the rest to the process.
        if KEEPER.rights.have_changed()
            && KEEPER.state.compare_exchange(WATCHING, NONE, SeqCst, SeqCst).is_ok()
        {
            modules::save_all(false);
            return modules::live().for_each(modules::Slot::announce_held);
        }
        was_in_exec = KEEPER.state.load(SeqCst) == EXEC_PENDING;
    };
    modules::save_all(has_ended);
    // Last, because the loader's lists may be what the program crashed on.
    if has_ended {
        let known = modules::live().count();
        // SAFETY: this task was started with all signals blocked, and never unblocks any.
        modules::discover_unannounced(&*unsafe { Blocked::assume() });
        if modules::live().count() > known {
            modules::save_all(true);
        }
    }
    if has_ended
        && !KEEPER.has_exited.load(Relaxed)
        && let Some(status) = status_of(descriptor)
    {
        transfer::emit(
            Record::Reaped {
                pid: link::pid(),
                status,
                cpu_ns: None,
                kernel_ns: None,
                max_rss: None,
                thread: None,
            },
            b"",
        );
    }
}

/// Waits up to [`POLL_NS`] for the process to end (`POLLIN`) or to be reaped (no event).
fn wait_for(descriptor: i32, events: i16) -> bool {
    let mut entry = libc::pollfd { fd: descriptor, events, revents: 0 };
    let mut timeout = sys::time::to_timespec(POLL_NS);
    // SAFETY: the kernel uses one entry and one time, and is given no mask.
    unsafe { raw(libc::SYS_ppoll, [&raw mut entry as usize, 1, &raw mut timeout as usize]) > 0 }
}

/// How the process ended. Nobody in the tree learns that of an orphan, but from Linux 6.15 its
/// descriptor tells once it has been reaped.
fn status_of(descriptor: i32) -> Option<u32> {
    wait_for(descriptor, 0);
    let mut info = [0u32; 16];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request's number holds the size of `info`.
    let result = unsafe {
        raw(libc::SYS_ioctl, [descriptor as usize, PIDFD_GET_INFO, &raw mut info as usize])
    };
    (result == 0 && info[0] & PIDFD_INFO_EXIT != 0).then_some(info[15])
}
