//! The agent's state for one thread: a part for each of the layers below.

use core::cell::Cell;

use softstep_runtimes::ThreadStates;
use softstep_spool::{Limit, Record, StackBuffer};

use super::mutexes::ContendedMutexes;
use crate::clock::Clocks;
use crate::labels::Labels;
use crate::link::{self, Urgency};
use crate::scopes::{self, ThreadScopes};
use crate::signals::gvisor::SystemCalls;
use crate::signals::mask::ProgramMask;
use crate::signals::stack::AlternateStack;
use crate::slots::region::{STATE_BYTES, STATE_OFFSET};
use crate::slots::{self, ExecScratch, PrivateStack, Slot, StackExtent, ThreadName};
use crate::walk::RecentModules;
use crate::{arch, sys};

/// A slot's state is a [`Thread`], and then the buffer for its stack.
const _: () = assert!(size_of::<Thread>() + size_of::<StackBuffer>() <= STATE_BYTES);

/// What a new thread is to run.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub routine: usize,
    pub argument: usize,
    pub stack_bytes: usize,
    /// The id of the thread that creates it, if the recorder is to know.
    pub creator: Option<u64>,
}

/// Only the thread itself, its signal handler, and a `vfork` child while it sleeps, touch this.
#[repr(align(16))]
pub struct Thread {
    pub slot: &'static Slot,
    pub name: ThreadName,
    pub stack: Cell<StackExtent>,
    pub private_stack: PrivateStack,
    pub exec_scratch: ExecScratch,
    pub scopes: ThreadScopes,
    pub labels: Labels,
    pub clocks: Clocks,
    pub mask: ProgramMask,
    pub alternate_stack: AlternateStack,
    pub system_calls: SystemCalls,
    pub modules: RecentModules,
    pub runtimes: ThreadStates,
    pub mutexes: ContendedMutexes,
    pub start: Cell<Start>,
    /// It began while the process was being profiled, and ran for a while before it was found.
    pub started_unseen: Cell<bool>,
    /// The [generation](link::generation) whose recorder its announcements have gone to.
    generation: Cell<u32>,
}

impl Thread {
    /// Fresh state, for the calling thread or for another that is yet to use it. If there is none to be
    /// had, the recorder is told that a thread is not sampled.
    pub fn claim() -> sys::Result<&'static Self> {
        let slot = slots::claim().inspect_err(|_| link::emit_limit(Limit::ThreadWithoutClock))?;
        let place = (slot.region() + STATE_OFFSET) as *mut Self;
        // SAFETY: the slot's memory is ours alone, aligned, and never unmapped.
        unsafe {
            place.write(Self {
                slot,
                name: ThreadName::default(),
                stack: Cell::default(),
                private_stack: PrivateStack::new(slot),
                exec_scratch: ExecScratch::default(),
                scopes: ThreadScopes::default(),
                labels: Labels::default(),
                clocks: Clocks::new(slot),
                mask: ProgramMask::default(),
                alternate_stack: AlternateStack::new(slot),
                system_calls: SystemCalls::default(),
                modules: RecentModules::default(),
                runtimes: ThreadStates::default(),
                mutexes: ContendedMutexes::default(),
                start: Cell::default(),
                started_unseen: Cell::default(),
                generation: Cell::new(link::generation()),
            });
            Ok(&*place)
        }
    }

    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the variable is null, or was set by `install` and is cleared before the state is freed.
        unsafe { (*arch::thread_slot()).cast::<Self>().as_ref() }
    }

    /// The state in a slot.
    ///
    /// # Safety
    /// The slot must be in use, and its thread must be the caller or have ended.
    pub unsafe fn in_slot(slot: &Slot) -> &'static Self {
        // SAFETY: `claim` put the state there; the rest is as the caller promises.
        unsafe { &*((slot.region() + STATE_OFFSET) as *const Self) }
    }

    /// The state that the watcher of unseen threads has claimed for the calling thread.
    pub fn prepared_for_caller() -> Option<&'static Self> {
        let tid = sys::tid()?;
        let is_own = |slot: &&Slot| {
            slot.is_from_watcher.load(core::sync::atomic::Ordering::SeqCst) && slot.tid() == tid
        };
        // SAFETY: the slot is in use, and is the caller's.
        slots::in_use().find(is_own).map(|slot| unsafe { Self::in_slot(slot) })
    }

    /// Makes this the calling thread's state. It may be called in a signal handler.
    pub fn install(&'static self) {
        // SAFETY: the variable is this thread's own.
        unsafe { *arch::thread_slot() = core::ptr::from_ref(self).cast() };
        self.alternate_stack.install(&self.clocks);
    }

    /// Makes this the calling thread's state for one sample, under the id of its last such sample or 0.
    /// Signals must stay blocked until it is released. It gets no clock and no alternate stack.
    pub fn lend(&'static self, id: u64) {
        self.slot.clocks.ticks_disabled.store(true, core::sync::atomic::Ordering::SeqCst);
        self.take_identity();
        self.slot.resume_id(id);
        // SAFETY: the variable is this thread's own.
        unsafe { *arch::thread_slot() = core::ptr::from_ref(self).cast() };
    }

    /// Frees the state, and takes it from the calling thread if that has it.
    ///
    /// # Safety
    /// It must never be used again, nor its alternate stack be installed.
    pub unsafe fn release(&self) {
        // SAFETY: the variable is this thread's own; the rest is as the caller promises.
        unsafe {
            if Self::current().is_some_and(|own| core::ptr::eq(own, self)) {
                *arch::thread_slot() = core::ptr::null();
            }
            // A signal handler must not find the state once it is free.
            core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
            self.exec_scratch.release();
            self.slot.release();
        }
    }

    pub(super) fn stack_buffer(&self) -> *mut StackBuffer {
        (self.slot.region() + STATE_OFFSET + size_of::<Self>()) as *mut StackBuffer
    }

    /// Gives the state the calling thread's kernel id, and makes it new to the recorder.
    pub fn take_identity(&self) {
        self.slot.assign(sys::tid().unwrap_or(0));
        self.name.forget_announcement();
        self.labels.forget_announcement();
    }

    /// See [`ThreadName::announce`].
    #[inline]
    pub fn announce(&self) -> bool {
        self.follow_generation();
        self.name.announce(self.slot)
    }

    /// Makes the thread new to a recorder that has taken another's place.
    #[inline]
    pub fn follow_generation(&self) {
        #[cold]
        fn forget(thread: &Thread) {
            thread.generation.set(link::generation());
            thread.name.forget_announcement();
            thread.labels.forget_announcement();
            thread.modules.forget();
            thread.started_unseen.set(false);
        }
        if self.generation.get() != link::generation() {
            forget(self);
        }
    }

    /// Whether the recorder measures this thread's waits.
    pub fn is_observed(&self) -> bool {
        scopes::is_observed(self.slot, &self.scopes)
    }

    /// If it does, reports the thread's CPU time, so that the time so far keeps the labels and scopes
    /// that the thread has had so far.
    pub fn mark_if_observed(&self) {
        if self.is_observed() {
            self.announce();
            let cpu_ns = sys::time::read(libc::CLOCK_THREAD_CPUTIME_ID);
            link::emit(Record::Mark { thread: self.slot.id(), cpu_ns });
            self.labels.announce(self.slot);
            link::notify(Urgency::NextRead);
        }
    }

    /// Its id, if the recorder measures its waits.
    pub fn id_if_observed(&self) -> Option<u64> {
        self.is_observed().then(|| self.slot.id())
    }

    /// Tells the recorder which thread has created this one, which has just begun.
    pub fn report_creator(&self, creator: Option<u64>) {
        if let Some(creator) = creator.filter(|_| self.is_observed()) {
            link::emit(Record::Created { thread: self.slot.id(), creator });
        }
    }

    /// Sets a label, or with no value removes it, or with no key removes all.
    pub fn set_label(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> sys::Result<()> {
        if self.labels.set(key, value, || self.mark_if_observed())? && self.is_observed() {
            self.labels.announce(self.slot);
        }
        Ok(())
    }

    /// Makes a change to the thread's own scopes count, the next time that its clocks are set.
    pub fn refresh_scopes(&self) {
        self.clocks.scope_period_ns.set(self.scopes.refresh());
    }
}
