//! A thread's beginning and end.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::pthread_key_t;
use softstep_spool::Record;

use crate::capture::Thread;
use crate::link;
use crate::loader::{self, next};
use crate::scopes::{self, inheritance};
use crate::signals::tick_action;
use crate::slots::{self, StackExtent};
use crate::sys::signal::Blocked;

/// libc runs destructors in this many rounds. Ours waits for the last, so the program's own are
/// still sampled.
const DESTRUCTOR_ROUNDS: usize = 4;

/// One more than the key whose destructor ends a thread. A forked child inherits the key.
static EXIT_KEY: AtomicU32 = AtomicU32::new(0);

/// Gives the calling thread, which is just starting, this state, and starts sampling it.
pub fn begin(thread: &'static Thread, blocked: &mut Blocked, stack: StackExtent) {
    thread.stack.set(stack);
    thread.take_identity();
    thread.install();
    end_at_exit();
    if !loader::is_late() {
        thread.mask.hide_real_block(blocked);
    }
    thread.mark_if_observed();
    thread.report_creator(thread.start.get().creator);
    thread.clocks.start(blocked);
}

/// Makes the thread that has forked the first of its new image.
pub(super) fn after_fork(blocked: &mut Blocked) {
    if let Some(thread) = Thread::current() {
        let creator = thread.id_if_observed();
        thread.take_identity();
        // What samples have cost, and the time that awaits the next one, are the parent's.
        thread.clocks.throttle.take();
        end_at_exit();
        inheritance::after_fork_in_thread(thread.slot, &thread.scopes);
        thread.refresh_scopes();
        thread.mark_if_observed();
        thread.report_creator(creator);
        thread.mask.resume(&thread.clocks, blocked);
    } else if tick_action::is_taken_over()
        && let Ok(thread) = Thread::claim()
    {
        begin(thread, blocked, StackExtent::default());
    }
}

/// Notes that the program has renamed one of its threads.
pub fn note_renaming() {
    slots::note_renaming();
    // A sleeper takes no sample, and so never announces its new name.
    if scopes::is_any_observed() {
        link::emit(Record::Renamed {});
    }
}

/// Asks libc to call back when the calling thread ends, however it does.
pub(super) fn end_at_exit() {
    call_back_in_round(1);
}

fn call_back_in_round(round: usize) {
    extern "C" fn exiting(round: *mut c_void) {
        if (round as usize) < DESTRUCTOR_ROUNDS {
            call_back_in_round(round as usize + 1);
        } else if let Some(thread) = Thread::current() {
            end(thread);
        }
    }
    let create =
        next!(pthread_key_create: fn(*mut pthread_key_t, extern "C" fn(*mut c_void)) -> c_int);
    let set = next!(pthread_setspecific: fn(pthread_key_t, usize) -> c_int);
    let mut key = 0;
    // SAFETY: libc's own functions, with a valid key. Two threads that both create one only
    // waste a key.
    unsafe {
        if EXIT_KEY.load(Relaxed) == 0 && create(&raw mut key, exiting) == 0 {
            EXIT_KEY.store(key + 1, Relaxed);
        }
        if let Some(key) = EXIT_KEY.load(Relaxed).checked_sub(1) {
            set(key, round);
        }
    }
}

fn end(thread: &Thread) {
    let Some(mut blocked) = Blocked::all() else { return };
    thread.clocks.end();
    thread.mark_if_observed();
    if thread.name.is_announced() {
        link::emit(Record::ThreadEnded { thread: thread.slot.id() });
    }
    thread.mask.reveal_block(&mut blocked);
    if thread.alternate_stack.remove() {
        // SAFETY: the thread has no clock and no alternate stack left, and is ending.
        unsafe { thread.release() };
    }
}
