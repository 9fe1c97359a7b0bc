//! A task that shares the process's memory and nothing else, and so can read the counters after
//! the process has been killed, has crashed or has run another program.
//!
//! A brief task in between starts it, so that it is not the program's child. Both run with the
//! thread pointer of their creator, and must not touch `errno` or any other thread-local data.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicIsize, AtomicU8, AtomicU32, AtomicUsize};

use libc::c_long;
use softstep_launch::kernel::calls::CLONE_KEEPER;
use softstep_spool::Record;

use super::rights::Rights;
use super::{is_wanted, modules, transfer};
use crate::sys::gate::Permit;
use crate::sys::signal::Blocked;
use crate::sys::{self, Call, call, file, gate, mapping};
use crate::{process, x86_64};

/// Half for each of the two tasks.
const STACK_BYTES: usize = 128 << 10;
/// How often it looks for an `exec`, and for the recorder's end.
const TICK_MS: usize = 100;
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

static STATE: AtomicU8 = AtomicU8::new(NONE);
/// A stack that no task is using, or 0.
static SPARE_STACK: AtomicUsize = AtomicUsize::new(0);
static STACK: AtomicUsize = AtomicUsize::new(0);
static KEEPER_PID: AtomicU32 = AtomicU32::new(0);
/// 1 while a keeper lives. The kernel clears it, and wakes whoever waits for that.
static IS_ALIVE: AtomicU32 = AtomicU32::new(0);
/// Set once the process has changed its root, outside which its working folder may still lie.
static HAS_CHANGED_ROOT: AtomicBool = AtomicBool::new(false);
/// Where the task that starts a keeper leaves these for it.
static mut RIGHTS: Option<Rights> = None;
/// In the keeper's own table.
static PROCESS_DESCRIPTOR: AtomicIsize = AtomicIsize::new(-1);
static HAS_EXITED: AtomicBool = AtomicBool::new(false);

pub fn exists() -> bool {
    STATE.load(SeqCst) != NONE
}

/// A forked child has a copy of the keeper's stack, and no keeper.
pub fn forget() {
    STATE.store(NONE, SeqCst);
    IS_ALIVE.store(0, SeqCst);
    SPARE_STACK.store(STACK.load(Relaxed), Relaxed);
    HAS_EXITED.store(false, Relaxed);
}

/// Ends the keeper, and says whether it did. The caller must still have the rights that it has.
pub fn dismiss() -> bool {
    const STEP_NS: u64 = 10_000_000;
    const MOST_STEPS: u32 = 100;
    let pid = KEEPER_PID.load(SeqCst);
    if pid == 0
        || IS_ALIVE.load(SeqCst) == 0
        || STATE.compare_exchange(WATCHING, DISMISSED, SeqCst, SeqCst).is_err()
    {
        return false;
    }
    // SAFETY: it takes no pointer, and a keeper that lives has this id.
    if unsafe { call!(Kill, pid, libc::SIGKILL) }.is_err() {
        STATE.store(WATCHING, SeqCst);
        return false;
    }
    for _ in (0..MOST_STEPS).take_while(|_| IS_ALIVE.load(SeqCst) != 0) {
        sys::time::sleep_on(&IS_ALIVE, 1, STEP_NS);
    }
    if IS_ALIVE.load(SeqCst) == 0 {
        SPARE_STACK.store(STACK.load(Relaxed), Relaxed);
    }
    STATE.store(NONE, SeqCst);
    true
}

pub fn note_new_root() {
    HAS_CHANGED_ROOT.store(true, Relaxed);
}

pub fn note_exit() {
    HAS_EXITED.store(true, Relaxed);
}

pub fn note_exec() {
    let _ = STATE.compare_exchange(WATCHING, EXEC_PENDING, SeqCst, SeqCst);
}

/// After an `exec` that failed: whether a new keeper is needed.
pub fn left_during_exec() -> bool {
    let _ = STATE.compare_exchange(EXEC_PENDING, WATCHING, SeqCst, SeqCst);
    STATE.compare_exchange(LEFT, NONE, SeqCst, SeqCst).is_ok()
}

/// Starts one, unless there is one or there cannot be.
pub fn start(_: &Blocked) {
    if !would_be_adopted_outside()
        || STATE.compare_exchange(NONE, WATCHING, SeqCst, SeqCst).is_err()
    {
        return;
    }
    match spawn() {
        Some(pid) => transfer::emit(Record::KeeperStarted { keeper: pid }, b""),
        None => STATE.store(NONE, SeqCst),
    }
}

/// In a PID namespace of the tree's making, a keeper would be the child of one of the tree's
/// processes, take ids that the program expects, and die with the namespace.
fn would_be_adopted_outside() -> bool {
    let Some(spool) = process::spool() else { return false };
    let namespace = |path| file::status(path).map(|status| status.st_ino);
    let recorders = spool.control().namespace.load(Relaxed);
    match namespace(c"/proc/self/ns/pid") {
        Ok(own) => own == recorders && namespace(c"/proc/self/ns/pid_for_children") == Ok(own),
        Err(_) => process::pid() != 1,
    }
}

fn spawn() -> Option<u32> {
    let _permit = Permit::new(Call::Keeper.bit() | Call::Wait.bit()).ok()?;
    let stack = match SPARE_STACK.swap(0, Relaxed) {
        0 => mapping::map_private(STACK_BYTES).ok()?,
        spare => spare,
    };
    STACK.store(stack, Relaxed);
    KEEPER_PID.store(0, SeqCst);
    // SAFETY: the stack is unused, signals are blocked, and the wait writes nothing.
    unsafe {
        let between = x86_64::start_task(CLONE_KEEPER, stack + STACK_BYTES / 2, &IS_ALIVE, detach);
        let between = usize::try_from(between).ok()?;
        let _ = gate::call_permitted(Call::Wait, [between, 0, libc::__WALL as usize]);
    }
    Some(KEEPER_PID.load(SeqCst)).filter(|&pid| pid != 0)
}

/// Past the gate, since a sandbox that objects can kill only these two tasks.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn raw(number: c_long, [a, b, c]: [usize; 3]) -> isize {
    // SAFETY: as the caller promises.
    unsafe { x86_64::system_call(number as u32, [a, b, c, 0, 0, 0]) }
}

/// Parts from the program's descriptors, group and terminal, and starts the keeper as an orphan.
extern "C" fn detach() {
    // SAFETY: this task has its own copy of the descriptors; the other half of the stack is unused,
    // and no keeper is reading the rights.
    unsafe {
        raw(libc::SYS_setsid, [0; 3]);
        if raw(libc::SYS_close_range, [0, u32::MAX as usize, 0]) < 0 {
            for descriptor in 0..sys::limit(libc::RLIMIT_NOFILE).min(1 << 20) {
                raw(libc::SYS_close, [descriptor as usize, 0, 0]);
            }
        }
        raw(libc::SYS_prctl, [libc::PR_SET_NAME as usize, c"softstep-keeper".as_ptr() as usize, 0]);
        PROCESS_DESCRIPTOR
            .store(raw(libc::SYS_pidfd_open, [process::pid() as usize, 0, 0]), SeqCst);
        if HAS_CHANGED_ROOT.load(Relaxed) {
            raw(libc::SYS_chdir, [c"/".as_ptr() as usize, 0, 0]);
        }
        RIGHTS = Some(Rights::note());
        IS_ALIVE.store(1, SeqCst);
        let (flags, top) =
            (CLONE_KEEPER | libc::CLONE_CHILD_CLEARTID, STACK.load(Relaxed) + STACK_BYTES);
        let keeper = x86_64::start_task(flags, top, &IS_ALIVE, keep);
        KEEPER_PID.store(u32::try_from(keeper).unwrap_or(0), SeqCst);
    }
}

extern "C" fn keep() {
    let descriptor = PROCESS_DESCRIPTOR.load(SeqCst) as i32;
    // SAFETY: they were written before this task began, and are not written while it watches.
    let rights = unsafe { RIGHTS };
    let mut was_in_exec = false;
    let has_ended = loop {
        // Before Linux 5.3 there is no descriptor, and the process counts as alive until reaped.
        let has_ended = wait_for(descriptor, libc::POLLIN)
            // SAFETY: signal 0 only asks.
            || descriptor < 0 && unsafe { raw(libc::SYS_kill, [process::pid() as usize, 0, 0]) } == -libc::ESRCH as isize;
        let Some(spool) = process::spool().filter(|_| is_wanted()) else { return };
        if has_ended
            || spool.control().finished.load(Relaxed) != 0
            || was_in_exec && STATE.compare_exchange(EXEC_PENDING, LEFT, SeqCst, SeqCst).is_ok()
        {
            break has_ended;
        }
        // It cannot follow such a change, so it saves what there is and leaves the rest to the process.
        if rights.is_some_and(|rights| rights.have_changed())
            && STATE.compare_exchange(WATCHING, NONE, SeqCst, SeqCst).is_ok()
        {
            modules::save_all(false);
            return modules::live().for_each(modules::Slot::announce_held);
        }
        was_in_exec = STATE.load(SeqCst) == EXEC_PENDING;
    };
    modules::save_all(has_ended);
    // Last, because the loader's lists may be what the program crashed on.
    if has_ended {
        let known = modules::live().count();
        modules::discover_unannounced(&Blocked::in_handler());
        if modules::live().count() > known {
            modules::save_all(true);
        }
    }
    if has_ended
        && !HAS_EXITED.load(Relaxed)
        && let Some(status) = status_of(descriptor)
    {
        transfer::emit(
            Record::Reaped { pid: process::pid(), status, cpu_ns: None, kernel_ns: None },
            b"",
        );
    }
}

/// Waits a tick for the process to end (`POLLIN`) or to be reaped (no event).
fn wait_for(descriptor: i32, events: i16) -> bool {
    let mut entry = libc::pollfd { fd: descriptor, events, revents: 0 };
    // SAFETY: the kernel uses one entry.
    unsafe { raw(libc::SYS_poll, [&raw mut entry as usize, 1, TICK_MS]) > 0 }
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
