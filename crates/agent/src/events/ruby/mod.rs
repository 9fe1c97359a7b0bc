//! The hooks that run inside CRuby: they find out about the interpreter, follow the [`gvl`], name
//! frames and count [`allocations`].

pub mod allocations;
pub mod gvl;

use core::ffi::c_int;
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use softstep_runtimes::ruby::HALLMARK;
use softstep_unwind::Memory;

use crate::loader::{self, LinkMap};
use crate::runtimes::ruby::api::{Api, DataType, word};
use crate::runtimes::ruby::{DATA_OFFSET, HAS_TRIED, RACTOR_OFFSET, VM, Vm, stack, vm};
use crate::sys::mapping;
use crate::sys::memory::Reader;
use crate::{arch, runtimes};

const VERSIONS: RangeInclusive<[c_int; 2]> = [3, 1]..=[4, 0];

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
    loader::permanent().find(|entry| entry.symbol(HALLMARK).is_some())
}

/// # Safety
/// The caller must have the GVL.
pub unsafe fn attach() -> Option<&'static Vm> {
    if HAS_TRIED.swap(true, Relaxed) {
        return vm();
    }
    let library = library()?;
    // SAFETY: as the caller promises.
    let Some(vm) = (unsafe { study(library) }) else {
        runtimes::warn(&[b"a Ruby has native frames only; softstep knows CRuby 3.1 to 4.0"]);
        return None;
    };
    let place = mapping::map_private(size_of::<Vm>()).ok()? as *mut Vm;
    // SAFETY: the memory is new, and the caller has the GVL.
    unsafe {
        place.write(vm);
        let (vm, api) = (&*place, &(*place).api);
        (api.rb_gc_register_mark_object)((api.rb_data_typed_object_wrap)(
            0,
            place as usize,
            &ANCHOR,
        ));
        gvl::watch(vm, library);
        vm.notes.publish();
        VM.store(place, Release);
        gvl::note_holding(vm);
        runtimes::note_presence();
        Some(vm)
    }
}

/// # Safety
/// The caller must have the GVL.
unsafe fn study(library: &LinkMap) -> Option<Vm> {
    const THREAD_WORDS: u64 = 16;
    const MOST_TLS_WORDS: u64 = 1 << 17;
    let api = Api::of(library).filter(|api| VERSIONS.contains(&api.version))?;
    let reader = Reader::default();
    let code = loader::permanent_object_at(api.rb_profile_frames as usize as u64)?.extent();
    // SAFETY: the caller has the GVL, a thread's data is larger than what is read, and the tables
    // are atomics.
    unsafe {
        let thread = word((api.rb_thread_current)() + DATA_OFFSET);
        let is_its_context =
            |&at: &u64| reader.word(at.wrapping_add(stack::THREAD_OFFSET)) == Some(thread);
        let context =
            (4..THREAD_WORDS).map(|index| word(thread + 8 * index)).find(is_its_context)?;
        // Later versions do not export the variable, and `__tls_get_addr` can allocate.
        let below =
            (1..MOST_TLS_WORDS).map_while(|index| reader.word(arch::thread_pointer() - 8 * index));
        let (_, index) = below.zip(1..).find(|&(found, _)| found == context)?;
        let collector_symbols = [c"state", c"marking", c"sweeping"].map(|name| api.symbol(name));
        // Only the first call allocates.
        (api.rb_gc_latest_gc_info)(collector_symbols[0]);
        Some(Vm {
            code: [code.start, code.end],
            context_distance: 8 * index,
            main_ractor: word(thread + RACTOR_OFFSET),
            has_other_ractors: AtomicBool::new(false),
            collections: AtomicU64::new(0),
            job: api
                .rb_postponed_job_preregister
                .map(|add| add(0, job, 0))
                .filter(|&job| job != u32::MAX),
            job_function: job,
            collector_symbols,
            attached_id: (api.rb_intern)(c"__attached__".as_ptr()),
            names: map_zeroed()?,
            notes: map_zeroed()?,
            api,
        })
    }
}

extern "C" fn job(_: usize) {
    if let Some(vm) = vm() {
        gvl::note_holding(vm);
        // SAFETY: a job has the GVL.
        unsafe { vm.names.resolve(vm) };
    }
}

extern "C" fn mark(_: usize) {
    if let Some(vm) = vm() {
        vm.notes.await_readers();
        vm.collections.fetch_add(1, Relaxed);
        // SAFETY: this is the collector's own call, and it checks each value.
        let keep = |handle| unsafe { (vm.api.rb_gc_mark_maybe)(handle) };
        vm.names.pending().for_each(keep);
        allocations::each_handle(keep);
    }
}

extern "C" fn compact(_: usize) {
    if let Some(vm) = vm() {
        // SAFETY: this is the collector's own call, and each handle was live when it began.
        vm.names.relocate(|handle| unsafe { (vm.api.rb_gc_location)(handle) });
    }
}

/// The anchor is freed as the interpreter ends, before any class, method or string is.
extern "C" fn shut_down(_: usize) {
    if let Some(vm) = vm() {
        VM.store(core::ptr::null_mut(), Release);
        // SAFETY: finalizers have the GVL.
        unsafe { vm.names.resolve(vm) };
    }
}
