//! The helper that runs inside CRuby.
//!
//! A thread only ever reads its own Ruby [`stack`], into its [`snapshot`]: at a tick, and for the
//! observer as it gives up the [`gvl`]. Functions get their [`names`] afterwards. Where allocations
//! are wanted it also hooks [`objects`], and in wall mode the switches between [`fibers`].

pub mod api;
mod fiber_table;
pub mod fibers;
pub mod gvl;
mod names;
pub mod objects;
mod snapshot;
mod stack;
pub mod vm;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use api::{Api, DataType, RACTOR_OFFSET, word};
use softstep_arch::thread::static_tls_word;
use softstep_runtimes::ruby::layout::{THREAD_OFFSET, VERSIONS};
use softstep_runtimes::ruby::{DETECT_SYMBOL, UNKNOWN};
use softstep_spool::UnseenHeap;
use softstep_unwind::Memory;
use vm::{DATA_OFFSET, Gvl, Vm, vm};

use crate::arch;
use crate::events::allocations::unseen;
use crate::loader::{self, LinkMap};
use crate::sys::memory::Reader;
use crate::sys::{self, mapping};
use crate::walk::{self, Helper, Interrupted, Taker};

static HAS_TRIED: AtomicBool = AtomicBool::new(false);

/// An object with no write barrier, so every collection marks it, and last of all marks it again.
static ANCHOR: DataType = DataType {
    name: c"softstep".as_ptr(),
    mark,
    free: shut_down,
    size: 0,
    compact,
    unused: [0; 3],
    flags: 1, // freed at once
};

/// # Safety
/// All zeroes must be a valid `T`.
unsafe fn map_zeroed<T>() -> Option<&'static T> {
    // SAFETY: as the caller promises; the memory is aligned and never unmapped.
    mapping::map_private(size_of::<T>()).ok().map(|address| unsafe { &*(address as *const T) })
}

fn library() -> Option<&'static LinkMap> {
    loader::permanent().find(|entry| entry.symbol(DETECT_SYMBOL).is_some())
}

/// Notes that the objects of a Ruby that the program is linked to will be sampled once it starts.
pub fn prepare() {
    if library().is_some_and(|library| !library.is_program()) {
        unseen::expect(UnseenHeap::Ruby);
    }
}

/// # Safety
/// The caller must have the GVL whenever it uses the result.
pub unsafe fn attach() -> Option<Gvl> {
    if HAS_TRIED.swap(true, Relaxed) {
        // SAFETY: as the caller promises.
        return vm().map(|vm| unsafe { Gvl::assume(vm) });
    }
    let library = library()?;
    // SAFETY: as the caller promises.
    let Some(studied) = (unsafe { study(library) }) else {
        walk::warn("a Ruby has native frames only; softstep knows CRuby 3.1 to 4.0");
        return None;
    };
    let place = mapping::map_private(size_of::<Vm>()).ok()? as *mut Vm;
    // SAFETY: the memory is new and is never unmapped.
    let vm = unsafe {
        place.write(studied);
        &*place
    };
    // SAFETY: the caller has the GVL, and that library is the interpreter.
    let gvl = unsafe {
        let anchor = (vm.api.rb_data_typed_object_wrap)(0, place as usize, &ANCHOR);
        (vm.api.rb_gc_register_mark_object)(anchor);
        gvl::watch(Gvl::assume(vm), library);
        Gvl::assume(vm)
    };
    vm.snapshots.publish();
    vm::publish(Some(vm));
    gvl::mark_as_holding(gvl);
    fibers::watch(gvl);
    walk::register_helper(Helper { address: vm.code[0], answer });
    Some(gvl)
}

/// # Safety
/// The caller must have the GVL.
unsafe fn study(library: &LinkMap) -> Option<Vm> {
    const THREAD_WORDS: u64 = 16;
    const MOST_TLS_WORDS: u64 = 1 << 17;
    let mut api = Api::of(library).filter(|api| VERSIONS.contains(&api.version))?;
    let reader = Reader::default();
    let code = loader::permanent_object_at(api.rb_profile_frames as usize as u64)?.extent();
    // SAFETY: the caller has the GVL, a thread's data is larger than what is read, and the tables
    // are atomics.
    unsafe {
        let thread = word((api.rb_thread_current)() + DATA_OFFSET);
        let is_its_context =
            |&at: &u64| reader.word(at.wrapping_add(THREAD_OFFSET)) == Some(thread);
        let context =
            (4..THREAD_WORDS).map(|index| word(thread + 8 * index)).find(is_its_context)?;
        // Later versions do not export the variable, and `__tls_get_addr` can allocate.
        let tls_word = |index| reader.word(static_tls_word(arch::thread_pointer(), index));
        let context_index =
            (0..MOST_TLS_WORDS).map_while(tls_word).position(|it| it == context)? as u64;
        api.attached_id = (api.rb_intern)(c"__attached__".as_ptr());
        let collector_symbols = [c"state", c"marking", c"sweeping"].map(|name| api.symbol(name));
        // Only the first call allocates.
        (api.rb_gc_latest_gc_info)(collector_symbols[0]);
        Some(Vm {
            code: [code.start, code.end],
            context_index,
            main_ractor: word(thread + RACTOR_OFFSET),
            has_other_ractors: AtomicBool::new(false),
            collections: AtomicU64::new(0),
            job: api
                .rb_postponed_job_preregister
                .map(|add| add(0, job, 0))
                .filter(|&job| job != u32::MAX),
            job_function: job,
            collector_symbols,
            gvl_owner: AtomicU64::new(0),
            resumer_offset: AtomicU64::new(0),
            names: map_zeroed()?,
            snapshots: map_zeroed()?,
            fibers: map_zeroed()?,
            api,
        })
    }
}

/// What a reader is given if the snapshot could not be taken.
struct Unreadable;

impl Memory for Unreadable {
    fn word(&self, _: u64) -> Option<u64> {
        None
    }
}

/// Takes the snapshot for a sample, if the thread is running Ruby.
fn answer(thread: &Interrupted, take: Taker) {
    let (Some(vm), slot) = (vm(), thread.private_stack.slot()) else { return };
    let context = stack::Context::current(vm, slot, thread.own.stack, thread.registers.sp());
    let Some((context, snapshot)) = context.and_then(|it| Some((it, vm.snapshots.of(slot)?)))
    else {
        return;
    };
    let errno = sys::errno();
    // SAFETY: it runs inside `reading`.
    let capture = || unsafe { context.capture(vm, snapshot, true) };
    let is_taken = snapshot.reading(|| thread.private_stack.attempt(capture)).is_some();
    if vm.names.has_pending()
        || fibers::is_due()
        || snapshot.lock() == UNKNOWN && vm.api.version >= [3, 2]
    {
        vm.ask_for_job();
    }
    sys::set_errno(errno);
    if !is_taken {
        snapshot.header.count.store(0, Relaxed);
    }
    take(if is_taken { snapshot } else { &Unreadable });
}

extern "C" fn job(_: usize) {
    if let Some(vm) = vm() {
        // SAFETY: a job has the GVL.
        let gvl = unsafe { Gvl::assume(vm) };
        gvl::mark_as_holding(gvl);
        gvl.resolve_names();
        fibers::resume_watching(gvl);
    }
}

extern "C" fn mark(_: usize) {
    if let Some(vm) = vm() {
        vm.snapshots.await_readers();
        vm.collections.fetch_add(1, Relaxed);
        // SAFETY: this is the collector's own call, and it checks each value.
        let keep = |handle| unsafe { (vm.api.rb_gc_mark_maybe)(handle) };
        vm.names.pending().for_each(keep);
    }
}

extern "C" fn compact(_: usize) {
    if let Some(vm) = vm() {
        // SAFETY: this is the collector's own call, and each handle was live when it began.
        vm.names.relocate(|handle| unsafe { (vm.api.rb_gc_location)(handle) });
        // SAFETY: this is the collector's own call.
        unsafe { objects::relocate(&vm.api) };
    }
}

/// The anchor is freed as the interpreter ends, before any class, method or string is.
extern "C" fn shut_down(_: usize) {
    if let Some(vm) = vm() {
        vm::publish(None);
        // SAFETY: finalizers have the GVL.
        unsafe { Gvl::assume(vm) }.resolve_names();
    }
}
