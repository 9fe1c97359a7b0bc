//! What has been learnt about the interpreter, and the proof that a thread has its lock.

use core::marker::PhantomData;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use super::api::{Api, Callback, Value};
use super::fiber_table::FiberTable;
use super::names::Names;
use super::snapshot::Snapshots;

/// Where a wrapped object has its data.
pub const DATA_OFFSET: u64 = 32;

/// Null until the agent has attached, and again once the interpreter ends.
static VM: AtomicPtr<Vm> = AtomicPtr::new(core::ptr::null_mut());

pub struct Vm {
    pub api: Api,
    /// The addresses of the interpreter's module.
    pub code: [u64; 2],
    /// Which of a thread's static thread-local words points to its execution context.
    pub context_index: u64,
    pub main_ractor: u64,
    pub has_other_ractors: AtomicBool,
    /// Grows with each collection.
    pub collections: AtomicU64,
    /// The handle of the postponed job, from 3.3.
    pub job: Option<u32>,
    /// What that job runs.
    pub job_function: Callback,
    /// `:state`, `:marking` and `:sweeping`.
    pub collector_symbols: [Value; 3],
    /// In 3.1, the address of the word that names the GVL's owner. Its mutex comes next.
    pub gvl_owner: AtomicU64,
    /// Where a fiber points to the one that resumed it, once that has been found.
    pub resumer_offset: AtomicU64,
    pub names: &'static Names,
    pub snapshots: &'static Snapshots,
    pub fibers: &'static FiberTable,
}

#[inline]
pub fn vm() -> Option<&'static Vm> {
    // SAFETY: it is null, or was made from a `&'static Vm`.
    unsafe { VM.load(Acquire).as_ref() }
}

pub fn publish(vm: Option<&'static Vm>) {
    VM.store(vm.map_or(core::ptr::null_mut(), |vm| core::ptr::from_ref(vm).cast_mut()), Release);
}

impl Vm {
    /// Has the postponed job run at the thread's next check for interrupts.
    pub fn ask_for_job(&self) {
        let api = &self.api;
        // SAFETY: both are made for signal handlers.
        unsafe {
            match (self.job.zip(api.rb_postponed_job_trigger), api.rb_postponed_job_register_one) {
                (Some((job, trigger)), _) => trigger(job),
                (None, Some(register)) if api.version < [3, 3] => {
                    _ = register(0, self.job_function, 0)
                }
                _ => {}
            }
        }
    }

    /// Like [`Gvl::resolve_names`] where no lock may be taken, as Ruby does for a name once it has
    /// several Ractors.
    ///
    /// # Safety
    /// No collection may move objects meanwhile.
    pub unsafe fn resolve_names_without_locking(&self) {
        if !self.has_other_ractors.load(Relaxed) {
            // SAFETY: as the caller promises.
            unsafe { self.names.resolve(&self.api) }
        }
    }
}

/// Shows that the calling thread has the GVL, and so may call into Ruby.
#[derive(Clone, Copy)]
pub struct Gvl {
    vm: &'static Vm,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Gvl {
    /// # Safety
    /// The calling thread must have the GVL whenever the result is used.
    pub unsafe fn assume(vm: &'static Vm) -> Self {
        Self { vm, stays_on_its_thread: PhantomData }
    }

    /// Names all functions that have no name yet.
    pub fn resolve_names(self) {
        // SAFETY: only a holder of the GVL starts a collection, and naming allocates nothing.
        unsafe { self.names.resolve(&self.api) };
    }
}

impl Deref for Gvl {
    type Target = Vm;

    fn deref(&self) -> &Vm {
        self.vm
    }
}
