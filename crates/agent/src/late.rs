//! Threads whose start the agent did not see, because it was loaded after them, or interposes
//! nothing, or they were made by the libc of another namespace.
//!
//! While the whole process is being profiled, a watcher thread lists them and gives each a slot
//! and a knock. The thread moves in when the knock arrives, which is only while it runs.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use libc::pthread_t;
use softstep_spool::{Limit, Record};

use crate::interpose::next;
use crate::sys::file::{self, Descriptor};
use crate::sys::signal::{self, Blocked};
use crate::sys::{Errno, call};
use crate::thread::{self, Thread, registry};
use crate::x86_64::Context;
use crate::{clock, loader, process, scopes, signals, sys};

const SHORTEST_PAUSE_NS: u64 = 5_000_000;
/// The watcher works for this part of the time, at most.
const WORK_SHARE: u64 = 100;
/// The name of the watcher, and of the threads of a recorder that runs inside the process.
const OWN_NAME: &core::ffi::CStr = c"softstep";

static HAS_UNSEEN_THREADS: AtomicBool = AtomicBool::new(false);
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

/// The program has threads, or will have, that start where no wrapper sees it.
pub fn note_unseen_threads() {
    HAS_UNSEEN_THREADS.store(true, Relaxed);
}

/// The state that the watcher has made for the calling thread.
fn prepared_state() -> Option<&'static Thread> {
    let tid = sys::tid()?;
    let is_own =
        |slot: &&registry::Slot| slot.is_watched.load(SeqCst) && slot.tid.load(SeqCst) == tid;
    // SAFETY: the slot is in use, and is the caller's.
    registry::in_use().map(registry::slot).find(is_own).map(|slot| unsafe { Thread::in_slot(slot) })
}

/// For a tick on a thread that has no state.
#[inline(never)]
pub fn answer_knock(blocked: &Blocked, context: &mut Context) {
    let Some(thread) = HAS_UNSEEN_THREADS.load(Relaxed).then(prepared_state).flatten() else {
        return;
    };
    thread.on_private_stack(blocked, |_| {
        thread.settle_in();
        // The kernel puts back the alternate stack that it finds here.
        if context.stack.ss_flags & libc::SS_DISABLE != 0 {
            context.stack = signal::alternate_stack().unwrap_or(context.stack);
        }
        thread.clocks.start(thread, blocked);
        if thread.was_born_unseen.get() {
            thread.clocks.add_time_so_far();
        }
    });
}

/// Gives the calling thread state. The caller must hold the set-up lock.
pub fn adopt_caller(blocked: &Blocked) -> Option<&'static Thread> {
    let thread = prepared_state().or_else(|| thread::claim().inspect(|new| new.take_identity()))?;
    thread.slot().is_watched.store(false, SeqCst);
    thread.settle_in();
    thread::call_at_exit(1);
    thread.clocks.start(thread, blocked);
    Some(thread)
}

/// Whether a scope, or the recording of the tree, wants samples of every thread.
fn is_process_sampled() -> bool {
    let is_tree_sampled = process::control().is_some_and(|control| {
        control.period_ns.load(Relaxed) != 0 && !control.options().main_thread_only
    });
    scopes::covers_process() || is_tree_sampled && process::is_sampled()
}

/// Starts the watcher if it is needed. It inherits a mask that blocks everything.
pub fn watch(_: &Blocked) {
    if !HAS_UNSEEN_THREADS.load(Relaxed) || !is_process_sampled() || IS_WATCHING.swap(true, SeqCst)
    {
        return;
    }
    let create = next!(pthread_create: fn(*mut pthread_t, usize, extern "C" fn(usize) -> usize, usize) -> c_int);
    let (mut id, errno) = (0, sys::errno());
    // SAFETY: libc's own functions, on a thread that the first has just made.
    unsafe {
        if create(&raw mut id, 0, watcher, 0) == 0 {
            next!(pthread_detach: fn(pthread_t) -> c_int)(id);
        } else {
            IS_WATCHING.store(false, SeqCst);
            process::emit_limit(Limit::ThreadWithoutClock);
        }
    }
    sys::set_errno(errno);
}

/// A forked child has no watcher, and needs none unless the agent is blind to new threads.
pub fn watch_in_copy(blocked: &Blocked) {
    IS_WATCHING.store(false, SeqCst);
    HAS_UNSEEN_THREADS.fetch_and(loader::is_late(), Relaxed);
    watch(blocked);
}

/// Marks the calling thread as one that is not to be sampled.
pub fn take_own_name() {
    // SAFETY: libc's own function, which reads a C string.
    unsafe {
        next!(prctl: fn(c_int, *const c_char) -> c_int)(libc::PR_SET_NAME, OWN_NAME.as_ptr())
    };
}

extern "C" fn watcher(_: usize) -> usize {
    take_own_name();
    let Some(blocked) = Blocked::all() else { return 0 };
    let can_look = file::own_table().is_ok()
        // SAFETY: it takes no pointer. An old kernel can only give this thread a copy of the table.
        || unsafe { call!(Unshare, libc::CLONE_FILES) }.is_ok();
    let mut last_cost_ns = None;
    loop {
        let start_ns = sys::time::read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0);
        {
            let _held = scopes::SET_UP.hold(&blocked);
            // It must not keep a process alive whose own threads have all ended.
            if !(is_process_sampled() && can_look && look(last_cost_ns.is_some()) == Ok(true)) {
                IS_WATCHING.store(false, SeqCst);
                return 0;
            }
            if !loader::is_late() {
                signals::action::take_back();
            }
        }
        let cost_ns =
            sys::time::read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0).saturating_sub(start_ns);
        // A look that finds new threads costs more, and is no reason to wait longer.
        let cost_ns = cost_ns.min(last_cost_ns.replace(cost_ns).unwrap_or(0));
        if !sys::time::sleep_on(&AtomicU32::new(0), 0, SHORTEST_PAUSE_NS.max(cost_ns * WORK_SHARE))
        {
            return 0;
        }
    }
}

/// Gives a slot to each new thread, and frees those of threads that have ended. Says whether the
/// program has any thread left.
fn look(has_looked_before: bool) -> sys::Result<bool> {
    let mut is_alive = [false; registry::MAX_THREADS];
    let (own_tid, mut has_news) = (sys::tid(), false);
    let mut has_others = false;
    let threads = Descriptor::open_to_read(libc::AT_FDCWD, c"/proc/self/task")?;
    file::numbered_entries(&threads, |tid| {
        has_others |= Some(tid) != own_tid && tid != process::pid();
        // One that a wrapper has made has a slot, but has yet to put its id there.
        let is_starting =
            registry::in_use().any(|index| registry::slot(index).tid.load(SeqCst) == 0);
        let known = registry::in_use().find(|&index| registry::slot(index).tid.load(SeqCst) == tid);
        let index = known.or_else(|| {
            (!is_starting && Some(tid) != own_tid && !is_recorder(&threads, tid))
                .then(|| prepare(tid, has_looked_before))?
                .inspect(|_| has_news = true)
        });
        index.inspect(|&index| is_alive[index] = true);
    })?;
    for slot in registry::in_use().filter(|&index| !is_alive[index]).map(registry::slot) {
        // A listing can skip a thread while others come and go.
        if slot.is_watched.load(SeqCst)
            && name_of(&threads, slot.tid.load(SeqCst), &mut [0; 16])
                .is_err_and(|error| error.0 == libc::ENOENT)
        {
            slot.clocks.close();
            process::emit(Record::ThreadEnded { thread: slot.id() });
            // SAFETY: its thread has ended.
            unsafe { Thread::in_slot(slot).release() };
        }
    }
    if has_news {
        crate::recorder::hint();
    }
    // A first thread that has ended is still listed, but has no program.
    Ok(has_others || file::read_link(c"/proc/self/exe", &mut [0]) != Err(Errno(libc::ENOENT)))
}

fn name_of<'a>(threads: &Descriptor, tid: u32, name: &'a mut [u8; 16]) -> sys::Result<&'a [u8]> {
    let (mut digits, mut path) = ([0; 20], [0; 32]);
    let path = softstep_launch::search::join(
        &mut path,
        &[crate::text::decimal(tid.into(), &mut digits), b"/comm"],
    );
    let file = Descriptor::open_to_read(threads.number(), path.unwrap_or_default())?;
    Ok(file::read_at(file.number(), 0, name))
}

fn is_recorder(threads: &Descriptor, tid: u32) -> bool {
    name_of(threads, tid, &mut [0; 16])
        .is_ok_and(|name| name.strip_suffix(b"\n") == Some(OWN_NAME.to_bytes()))
}

fn prepare(tid: u32, is_newborn: bool) -> Option<usize> {
    let thread = thread::claim()?;
    thread.tid.set(tid);
    thread.was_born_unseen.set(is_newborn);
    let (index, slot) = (thread.index, thread.slot());
    slot.reset(tid);
    slot.is_watched.store(true, SeqCst);
    scopes::point_out(slot);
    clock::knock_first(index);
    Some(index)
}
