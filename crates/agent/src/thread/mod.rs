//! The agent's state for one thread, and that thread's beginning and end.

pub mod registry;

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use libc::pthread_key_t;
use softstep_spool::{Limit, Record, StackBuffer};

use crate::clock::Clocks;
use crate::interpose::next;
use crate::labels::Labels;
use crate::launch::Workspace;
use crate::modules::RecentModules;
use crate::scopes::{self, ThreadScopes};
use crate::signals::mask::MaskView;
use crate::signals::stack::StackView;
use crate::sys::signal::Blocked;
use crate::x86_64::Context;
use crate::{loader, process, recorder, signals, sys, x86_64};

/// libc runs destructors in this many rounds. Ours waits for the last, so the program's own are
/// still sampled.
const DESTRUCTOR_ROUNDS: usize = 4;

/// One more than the key whose destructor ends a thread.
static EXIT_KEY: AtomicU32 = AtomicU32::new(0);
/// Counts the times that any thread was renamed, so that a sample need not ask for its name.
static RENAMINGS: AtomicU64 = AtomicU64::new(1);

/// Where a thread's own stack is.
#[derive(Clone, Copy, Default)]
pub struct StackExtent {
    /// If the stack pointer is between `low` and `high`, all from it to `high` is mapped.
    pub low: u64,
    pub high: u64,
    /// The stack pointer with which the thread began, or 0.
    pub first: u64,
}

impl StackExtent {
    /// The memory that is certain to be readable when the stack pointer is `sp`.
    #[inline]
    pub fn readable_from(&self, sp: u64) -> Range<u64> {
        let is_inside = (self.low..self.high).contains(&sp);
        if is_inside { sp - x86_64::RED_ZONE_BYTES..self.high } else { 0..0 }
    }
}

/// What a new thread is to run.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub routine: usize,
    pub argument: usize,
    pub stack_bytes: usize,
}

/// Only the thread itself, its signal handler, and a `vfork` child while it sleeps, touch this.
#[derive(Default)]
#[repr(align(16))]
pub struct Thread {
    pub index: usize,
    pub tid: Cell<u32>,
    pub stack: Cell<StackExtent>,
    pub clocks: Clocks,
    pub mask: MaskView,
    pub alternate_stack: StackView,
    pub calls: signals::gvisor::Calls,
    pub modules: RecentModules,
    pub workspace: Workspace,
    pub scopes: ThreadScopes,
    pub labels: Labels,
    pub python: crate::runtimes::python::ThreadNotes,
    pub start: Cell<Start>,
    /// It began while the process was being profiled, and ran for a while before it was found.
    pub was_born_unseen: Cell<bool>,
    /// Counts from when the kernel's name last changed until a runtime has given its own.
    pub samples_without_full_name: Cell<u16>,
    renamings_seen: Cell<u64>,
    name: Cell<Option<[u8; 16]>>,
    escape: Cell<usize>,
}

/// Fresh state, for the calling thread or one that it is about to create.
pub fn claim() -> Option<&'static Thread> {
    let Some((index, region)) = registry::claim() else {
        process::emit_limit(Limit::ThreadWithoutClock);
        return None;
    };
    let place = (region + registry::THREAD_OFFSET) as *mut Thread;
    // SAFETY: the slot's memory is ours alone, aligned, and never unmapped.
    unsafe {
        place.write(Thread { index, ..Thread::default() });
        Some(&*place)
    }
}

/// In a forked child, drops the state of the threads and clocks that were not copied.
pub fn forget_others() {
    let own = Thread::current().map(|thread| thread.index);
    for index in registry::in_use() {
        registry::slot(index).clocks.forget();
        if Some(index) != own {
            registry::forget(index);
        }
    }
}

/// Makes the thread that survived `fork` the first of its new image.
pub fn begin_forked(blocked: &mut Blocked) {
    if let Some(thread) = Thread::current() {
        thread.take_identity();
        // What samples have cost, and the time that awaits the next one, are the parent's.
        thread.clocks.throttle.take();
        call_at_exit(1);
        scopes::rejoin_thread(thread);
        thread.mark_if_watched();
        signals::mask::resume(thread, blocked);
    } else if signals::action::is_taken_over()
        && let Some(thread) = claim()
    {
        thread.begin(blocked, StackExtent::default());
    }
}

pub fn note_renaming() {
    RENAMINGS.fetch_add(1, Relaxed);
    // A sleeper takes no sample, and so never announces its new name.
    if scopes::any_is_wall() {
        process::emit(Record::Renamed {});
    }
}

impl Thread {
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the slot is null, or was set by `begin` and is cleared before the state is freed.
        unsafe { (*x86_64::thread_slot()).cast::<Self>().as_ref() }
    }

    /// False in a `vfork` child or any other task that borrows the thread's TLS.
    pub fn is_caller(&self) -> bool {
        sys::tid().is_none_or(|tid| tid == self.tid.get())
    }

    /// Makes this the state of the calling thread, which is just starting, and starts sampling it.
    pub fn begin(&'static self, blocked: &mut Blocked, stack: StackExtent) {
        self.stack.set(stack);
        self.take_identity();
        self.settle_in();
        call_at_exit(1);
        if !loader::is_late() {
            signals::mask::hide_real_block(self, blocked);
        }
        self.mark_if_watched();
        self.clocks.start(self, blocked);
    }

    /// Makes this the calling thread's state. It may be called in a signal handler.
    pub fn settle_in(&'static self) {
        // SAFETY: the slot is this thread's own.
        unsafe { *x86_64::thread_slot() = core::ptr::from_ref(self).cast() };
        signals::stack::install(self);
    }

    /// The state in a slot.
    ///
    /// # Safety
    /// The slot must be in use, and its thread must be the caller or have ended.
    pub unsafe fn in_slot(slot: &registry::Slot) -> &'static Self {
        // SAFETY: `claim` put the state there; the rest is as the caller promises.
        unsafe { &*((slot.region() + registry::THREAD_OFFSET) as *const Self) }
    }

    pub fn slot(&self) -> &'static registry::Slot {
        registry::slot(self.index)
    }

    /// The id that its samples carry.
    #[inline]
    pub fn id(&self) -> u64 {
        self.slot().id()
    }

    pub fn take_identity(&self) {
        self.tid.set(sys::tid().unwrap_or(0));
        self.slot().reset(self.tid.get());
        self.renamings_seen.set(0);
        self.name.set(None);
        self.labels.forget_announcement();
    }

    /// Where the recorder measures this thread's waits, draws a line under its time so far.
    pub fn mark_if_watched(&self) {
        if scopes::is_watched(self) {
            self.announce();
            let cpu_ns = sys::time::read(libc::CLOCK_THREAD_CPUTIME_ID);
            process::emit(Record::Mark { thread: self.id(), cpu_ns });
            self.labels.announce(self);
            recorder::hint();
        }
    }

    fn end(&self) {
        let Some(mut blocked) = Blocked::all() else { return };
        self.clocks.end(self);
        self.mark_if_watched();
        if self.name.get().is_some() {
            process::emit(Record::ThreadEnded { thread: self.id() });
        }
        signals::mask::reveal_block(self, &mut blocked);
        if signals::stack::remove(self) {
            // SAFETY: the slot is this thread's own; with it clear, no clock and no alternate
            // stack, nothing refers to the state.
            unsafe {
                *x86_64::thread_slot() = core::ptr::null();
                self.release();
            }
        }
    }

    /// # Safety
    /// The state must never be used again.
    pub unsafe fn release(&self) {
        // SAFETY: as the caller promises.
        unsafe {
            self.workspace.release();
            registry::release(self.index);
        }
    }

    /// Tells the recorder of the thread before its first sample, and again when its name changes.
    /// Says whether it had to look.
    #[inline]
    pub fn announce(&self) -> bool {
        let renamings = RENAMINGS.load(Relaxed);
        if self.renamings_seen.get() == renamings {
            return false;
        }
        let name = sys::thread_name();
        let record = Record::Thread { thread: self.id(), tid: self.tid.get() };
        let text = name.split(|&byte| byte == 0).take(1);
        if self.name.get() == Some(name) || process::emit_with(record, text) {
            if self.name.replace(Some(name)) != Some(name) {
                self.samples_without_full_name.set(0);
            }
            self.renamings_seen.set(renamings);
        }
        true
    }

    pub fn region(&self) -> usize {
        core::ptr::from_ref(self) as usize - registry::THREAD_OFFSET
    }

    /// Whether an address is on the private stack, or on the agent's alternate stack below it.
    fn is_on_own_stack(&self, address: u64) -> bool {
        (self.region()..self.region() + registry::THREAD_OFFSET).contains(&(address as usize))
    }

    /// Runs `work` on a stack of the agent's, with the buffer for a walk.
    ///
    /// A handler that is on the agent's alternate stack stays there. From any other stack, the
    /// kernel would put the frame of a fault at the top again, over the frame of the tick.
    pub fn on_private_stack(&self, _: &Blocked, mut work: impl FnMut(&mut StackBuffer)) {
        let buffer = (self.region() + registry::BUFFER_OFFSET) as *mut StackBuffer;
        let roomy =
            self.region() + registry::ALTERNATE_STACK_OFFSET + registry::PRIVATE_STACK_BYTES;
        let private_top = self.region() + registry::THREAD_OFFSET;
        let stays = (roomy..private_top).contains(&(x86_64::stack_pointer() as usize));
        let top = (!stays).then_some(private_top);
        // SAFETY: both are this thread's own, and with signals blocked nothing else is using them.
        // The buffer began as zeroes, which are valid.
        if !unsafe { self.attempt_on(top, &mut || work(&mut *buffer)) } {
            process::spool()
                .inspect(|spool| spool.count_dropped_sample(softstep_spool::Measure::Time, 0));
        }
    }

    /// Within `on_private_stack`: runs `work`, and gives `None` if that panics or faults.
    #[inline]
    pub fn attempt<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let (mut work, mut result) = (Some(work), None);
        // SAFETY: it stays on this stack.
        unsafe { self.attempt_on(None, &mut || result = work.take().map(|work| work())) };
        result
    }

    /// # Safety
    /// As for [`x86_64::on_stack`].
    #[inline]
    unsafe fn attempt_on(&self, top: Option<usize>, work: &mut impl FnMut()) -> bool {
        let (outer, mut is_done) = (self.escape.get(), false);
        let mut whole = || {
            work();
            is_done = true;
        };
        // SAFETY: as the caller promises.
        unsafe { x86_64::on_stack(top, self.escape.as_ptr(), &mut whole) };
        self.escape.set(outer);
        is_done
    }

    /// Ends the innermost attempt at once, if the thread is inside one.
    pub fn abandon_attempt(&self) {
        if let escape @ 1.. = self.escape.get() {
            // SAFETY: the value is non-zero only while that call is in progress.
            unsafe { x86_64::leave_stack(escape) }
        }
    }

    /// The same for the code that a fault has interrupted. Says whether that was inside one.
    pub fn abandon_attempt_from(&self, context: &mut Context) -> bool {
        let is_inside = self.is_in_attempt(context);
        if is_inside {
            // SAFETY: as above; only this thread runs on its stacks.
            unsafe { context.leave_stack(self.escape.get()) };
        }
        is_inside
    }

    fn is_in_attempt(&self, context: &Context) -> bool {
        self.escape.get() != 0 && self.is_on_own_stack(context.registers().sp())
    }

    /// Whether a fault in a tick was delivered on an alternate stack that is not the agent's.
    pub fn has_left_tick_frame_exposed(&self, context: &Context) -> bool {
        self.is_in_attempt(context) && !self.is_on_own_stack(context.frame_start())
    }
}

/// Asks libc to call back when the thread ends, however it does.
pub fn call_at_exit(round: usize) {
    extern "C" fn exiting(round: *mut c_void) {
        if (round as usize) < DESTRUCTOR_ROUNDS {
            call_at_exit(round as usize + 1);
        } else if let Some(thread) = Thread::current() {
            thread.end();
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
