//! Threads whose start the agent did not see, because it was loaded after them, or interposes
//! nothing, or they were made by the libc of another namespace.
//!
//! While the whole process is being profiled, a watcher thread polls the list of threads. It allocates
//! state for each new one, and arms a one-shot CPU timer. The thread installs that state when the
//! timer's signal arrives, which is only while it runs.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use libc::pthread_t;
use softstep_launch::kernel::calls::set_of;
use softstep_spool::{Limit, Record};

use super::{leave, threads};
use crate::capture::Thread;
use crate::link::{self, Urgency};
use crate::loader::{self, next};
use crate::signals::tick_action;
use crate::slots::{self, MAX_THREADS, OWN_NAME, Slot};
use crate::sys::file::{self, Descriptor};
use crate::sys::signal::Blocked;
use crate::sys::{self, Call, Errno, call, text};
use crate::{clock, scopes};

const SHORTEST_PAUSE_NS: u64 = 5_000_000;
/// The watcher works for the elapsed time divided by this, at most.
const WORK_DIVISOR: u64 = 100;
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
/// The id of the last watcher, which may have ended; or 0 until it has begun to run.
static WATCHER_TID: AtomicU32 = AtomicU32::new(0);
/// Set once a filter would kill a watcher as it ends.
static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Gives the calling thread state. The caller must hold the set-up lock.
pub(super) fn adopt_caller(blocked: &Blocked) -> sys::Result<&'static Thread> {
    let claim = || Thread::claim().inspect(|new| new.take_identity());
    let thread = Thread::prepared_for_caller().map_or_else(claim, Ok)?;
    thread.slot.is_from_watcher.store(false, SeqCst);
    thread.install();
    threads::end_at_exit();
    thread.clocks.start(blocked);
    Ok(thread)
}

/// Whether a scope, or the recording of the tree, wants samples of every thread, and a watcher may run.
fn is_wanted() -> bool {
    let is_tree_sampled = link::control().is_some_and(|control| {
        // One that has attached has announced no thread, and needs the watcher to see it go.
        let needs_watcher = !control.options().main_thread_only || link::is_joined();
        control.period_ns.load(Relaxed) != 0 && needs_watcher && !control.is_over()
    });
    (scopes::covers_process() || is_tree_sampled && link::is_sampled())
        && !IS_FORBIDDEN.load(SeqCst)
}

/// Starts the watcher if it is needed. It inherits a mask that blocks everything.
pub fn watch(_: &Blocked) {
    if !slots::has_unseen_threads() || !is_wanted() || IS_WATCHING.swap(true, SeqCst) {
        return;
    }
    WATCHER_TID.store(0, SeqCst);
    let create = next!(pthread_create: fn(*mut pthread_t, usize, extern "C" fn(usize) -> usize, usize) -> c_int);
    let (mut id, errno) = (0, sys::errno());
    // SAFETY: libc's own functions, on a thread that the first has just made.
    unsafe {
        if create(&raw mut id, 0, watcher, sys::time::now_ns() as usize) == 0 {
            next!(pthread_detach: fn(pthread_t) -> c_int)(id);
        } else {
            IS_WATCHING.store(false, SeqCst);
            link::emit_limit(Limit::ThreadWithoutClock);
        }
    }
    sys::set_errno(errno);
}

/// For a new recorder: announces the threads that an earlier one has left state, and has them start
/// their clocks.
pub(super) fn restart_all() {
    for slot in slots::in_use().filter(|slot| sys::time::thread_cpu_ns(slot.tid()).is_some()) {
        scopes::start_observing(slot);
        clock::request_reconfiguration(slot);
    }
}

/// A forked child has no watcher, so it starts its own if it needs one.
pub(super) fn after_fork(blocked: &Blocked) {
    IS_WATCHING.store(false, SeqCst);
    watch(blocked);
}

/// For a filter that is about to be put on all threads. libc ends a thread with calls that do not pass
/// the gate, so if the filter refuses one of those, this waits until the watcher has ended for good.
pub(super) fn prepare_for_filter(refused: u64) {
    const PAUSE_NS: u64 = 1_000_000;
    const MOST_PAUSES: u32 = 5000;
    if refused & set_of(&[Call::SetMask, Call::Discard, Call::HelperExit]) == 0 {
        return;
    }
    IS_FORBIDDEN.store(true, SeqCst);
    let is_alive = || match WATCHER_TID.load(SeqCst) {
        0 => IS_WATCHING.load(SeqCst),
        tid => sys::time::thread_cpu_ns(tid).is_some(),
    };
    for _ in (0..MOST_PAUSES).take_while(|_| is_alive()) {
        sys::time::sleep_on(&AtomicU32::new(0), 0, PAUSE_NS);
    }
}

/// Marks the calling thread as one that is not to be sampled.
pub fn take_own_name() {
    // SAFETY: libc's own function, which reads a C string.
    unsafe {
        next!(prctl: fn(c_int, *const c_char) -> c_int)(libc::PR_SET_NAME, OWN_NAME.as_ptr())
    };
}

extern "C" fn watcher(created_ns: usize) -> usize {
    take_own_name();
    WATCHER_TID.store(sys::tid().unwrap_or(0), SeqCst);
    let Some(blocked) = Blocked::all() else { return 0 };
    // SAFETY: this thread is the agent's own. An old kernel can only give it a copy of the table.
    let has_own_table =
        unsafe { file::own_table().is_ok() || call!(Unshare, libc::CLONE_FILES).is_ok() };
    let mut last_cost_ns = None;
    loop {
        let start_ns = sys::time::read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0);
        {
            let _held = scopes::SET_UP.hold(&blocked);
            // On a crowded machine a thread can be made, and run for long, before the first poll.
            let is_new = |tid| last_cost_ns.is_some() || is_younger(tid, created_ns as u64);
            if link::is_joined() && link::control().is_some_and(|control| control.is_over()) {
                leave::leave();
            }
            // Under an unknown filter it can have no table of its own, and a JVM minds no descriptor.
            let may_open_files = has_own_table || link::is_joined();
            // It must not keep a process alive whose own threads have all ended.
            if !(is_wanted() && may_open_files && poll(is_new) == Ok(true)) {
                IS_WATCHING.store(false, SeqCst);
                return 0;
            }
            if !loader::is_late() {
                tick_action::take_back();
            }
            link::control().into_iter().for_each(clock::resume_all);
        }
        let cost_ns =
            sys::time::read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0).saturating_sub(start_ns);
        // A poll that finds new threads costs more, and is no reason to wait longer.
        let cost_ns = cost_ns.min(last_cost_ns.replace(cost_ns).unwrap_or(0));
        if !sys::time::sleep_on(
            &AtomicU32::new(0),
            0,
            SHORTEST_PAUSE_NS.max(cost_ns * WORK_DIVISOR),
        ) {
            return 0;
        }
    }
}

/// Whether a thread was made after the caller, which was made at `created_ns`. Ids wrap around, so a
/// higher one is believed only if the thread's CPU time fits in the time since then.
fn is_younger(tid: u32, created_ns: u64) -> bool {
    sys::tid().is_some_and(|own_tid| tid > own_tid)
        && sys::time::thread_cpu_ns(tid)
            .is_some_and(|cpu_ns| cpu_ns <= sys::time::now_ns().saturating_sub(created_ns))
}

/// Gives a slot to each thread that has none, and frees those of threads that have ended. `is_new`
/// says whether a thread began while it was to be sampled. The result is whether the program has any
/// thread left.
fn poll(is_new: impl Fn(u32) -> bool) -> sys::Result<bool> {
    let mut is_alive = [false; MAX_THREADS];
    let (own_tid, mut has_news) = (sys::tid(), false);
    let mut has_others = false;
    let threads = Descriptor::open_to_read(libc::AT_FDCWD, c"/proc/self/task")?;
    file::numbered_entries(&threads, |tid| {
        has_others |= Some(tid) != own_tid && tid != link::pid();
        // A thread that a wrapper has made has a slot, but may have yet to put its id there.
        let is_starting = slots::in_use().any(|slot| slot.tid() == 0);
        let slot = slots::in_use().find(|slot| slot.tid() == tid).or_else(|| {
            (!is_starting && Some(tid) != own_tid && !is_recorder(&threads, tid))
                .then(|| prepare(tid, is_new(tid)).ok())?
                .inspect(|_| has_news = true)
        });
        slot.inspect(|slot| is_alive[slot.index()] = true);
    })?;
    for slot in slots::in_use().filter(|slot| !is_alive[slot.index()]) {
        // A listing can skip a thread while others come and go.
        if slot.is_from_watcher.load(SeqCst)
            && name_of(&threads, slot.tid(), &mut [0; 16])
                .is_err_and(|error| error.0 == libc::ENOENT)
        {
            slot.clocks.close();
            link::emit(Record::ThreadEnded { thread: slot.id() });
            // SAFETY: its thread has ended.
            unsafe { Thread::in_slot(slot).release() };
        }
    }
    if has_news {
        link::notify(Urgency::NextRead);
    }
    // A main thread that has ended is still listed, but its link to the program is gone.
    Ok(has_others || file::read_link(c"/proc/self/exe", &mut [0]) != Err(Errno(libc::ENOENT)))
}

fn name_of<'a>(threads: &Descriptor, tid: u32, name: &'a mut [u8; 16]) -> sys::Result<&'a [u8]> {
    let (mut digits, mut path) = ([0; 20], [0; 32]);
    let path = softstep_launch::search::join(
        &mut path,
        &[text::decimal(tid.into(), &mut digits), b"/comm"],
    );
    let file = Descriptor::open_to_read(threads.number(), path.unwrap_or_default())?;
    Ok(file::read_at(file.number(), 0, name))
}

fn is_recorder(threads: &Descriptor, tid: u32) -> bool {
    name_of(threads, tid, &mut [0; 16])
        .is_ok_and(|name| name.strip_suffix(b"\n") == Some(OWN_NAME.to_bytes()))
}

fn prepare(tid: u32, started_unseen: bool) -> sys::Result<&'static Slot> {
    let thread = Thread::claim()?;
    thread.started_unseen.set(started_unseen);
    let slot = thread.slot;
    slot.assign(tid);
    slot.is_from_watcher.store(true, SeqCst);
    scopes::start_observing(slot);
    clock::request_start(slot);
    Ok(slot)
}
