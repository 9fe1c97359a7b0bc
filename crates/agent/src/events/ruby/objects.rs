//! Ruby's objects: a hook that is told of each new one, and a hook that is told of each free.
//!
//! The first counts an object's slot towards the next sample of bytes, and for stackprof's `:object`
//! mode has every so many objects sampled too. Neither hook may allocate an object or give up the GVL.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use softstep_spool::UnseenHeap;
use softstep_unwind::Memory;

use super::api::{Api, DATA, HOOK_FLAGS, Hook, MOVED, TRUE, TYPE_MASK, Value, word};
use super::vm::{Gvl, vm};
use crate::capture::Thread;
use crate::events::allocations::{self, unseen};
use crate::sys::memory::Reader;
use crate::sys::{self, Errno};

const NEW_OBJECT: u32 = 0x10_0000;
const FREE_OBJECT: u32 = 0x20_0000;
/// The size of every object before 3.2.
const SLOT_BYTES: usize = 40;
/// Tells an object from a block of `malloc` among the sampled addresses.
const IS_OBJECT: usize = 1 << 63;

/// Only the holder of the GVL touches it, since the hooks end before a second Ractor begins.
struct Objects {
    is_hooked: AtomicBool,
    samples_bytes: AtomicBool,
    has_met_ractor: AtomicBool,
    /// Of how many objects one is counted, or 0; and how many are left until the next.
    count_interval: AtomicU64,
    left_to_count: AtomicU64,
    /// A `fn()` that gives the calling thread its state.
    adopt: AtomicUsize,
}

static OBJECTS: Objects = Objects {
    is_hooked: AtomicBool::new(false),
    samples_bytes: AtomicBool::new(false),
    has_met_ractor: AtomicBool::new(false),
    count_interval: AtomicU64::new(0),
    left_to_count: AtomicU64::new(0),
    adopt: AtomicUsize::new(0),
};

/// Samples the bytes of new objects, and follows their frees, from now on.
pub fn sample_bytes(gvl: Gvl) {
    if !OBJECTS.samples_bytes.swap(true, Relaxed) {
        add_hook(gvl, on_free, FREE_OBJECT);
        hook_or_unhook(gvl);
    }
}

/// Counts one new object in each so many from now on, or with 0 none. `adopt` is for a thread that has
/// no state.
pub fn count(gvl: Gvl, interval: u64, adopt: fn()) -> sys::Result<()> {
    let has_ractors = OBJECTS.has_met_ractor.load(Relaxed) || gvl.has_other_ractors.load(Relaxed);
    if interval != 0 && has_ractors {
        return Err(Errno(libc::ENOTSUP));
    }
    OBJECTS.adopt.store(adopt as usize, Relaxed);
    OBJECTS.count_interval.store(interval, Relaxed);
    OBJECTS.left_to_count.store(interval, Relaxed);
    hook_or_unhook(gvl);
    Ok(())
}

fn add_hook(gvl: Gvl, hook: Hook, event: u32) {
    // SAFETY: this thread has the GVL, and the hook has the signature that the flags say.
    unsafe { (gvl.api.rb_add_event_hook2)(hook, event, gvl.api.nil, HOOK_FLAGS) };
}

fn remove_hook(gvl: Gvl, hook: Hook) {
    // SAFETY: this thread has the GVL. Ruby keeps a hook that is running until it has returned.
    unsafe { (gvl.api.rb_remove_event_hook)(hook) };
}

/// Any hook takes every allocation off Ruby's fast path, so there is one only while it is needed.
fn hook_or_unhook(gvl: Gvl) {
    let is_needed =
        OBJECTS.samples_bytes.load(Relaxed) || OBJECTS.count_interval.load(Relaxed) != 0;
    match (OBJECTS.is_hooked.swap(is_needed, Relaxed), is_needed) {
        (false, true) => add_hook(gvl, on_new, NEW_OBJECT),
        (true, false) => remove_hook(gvl, on_new),
        _ => {}
    }
}

/// Ruby has crashed where a Ractor began under these hooks, and gives each Ractor hooks of its own.
#[cold]
fn stop_for_ractor(gvl: Gvl) {
    OBJECTS.has_met_ractor.store(true, Relaxed);
    OBJECTS.count_interval.store(0, Relaxed);
    if OBJECTS.samples_bytes.swap(false, Relaxed) {
        remove_hook(gvl, on_free);
        // An object whose free cannot be noticed must not read as a leak.
        allocations::relocate(|address| Some(address).filter(|it| it & IS_OBJECT == 0));
        unseen::report(UnseenHeap::Ruby);
    }
    hook_or_unhook(gvl);
}

/// # Safety
/// The object must be new, and the caller have the GVL.
unsafe fn is_ractor(api: &Api, object: Value) -> bool {
    // SAFETY: a new object has its type and its class, which is 0 for a hidden one. Comparing two
    // classes neither allocates nor raises.
    unsafe {
        let (is_data, class) = (word(object) & TYPE_MASK == DATA, word(object + 8));
        is_data && class != 0 && (api.rb_class_inherited_p)(class, api.ractor_class) == TRUE
    }
}

/// # Safety
/// Only Ruby may call it, for its event.
unsafe extern "C" fn on_new(_: Value, event: usize) {
    let Some(vm) = vm() else { return };
    // SAFETY: a hook has the GVL, and the event's object is new.
    let (gvl, object) = unsafe { (Gvl::assume(vm), (vm.api.rb_tracearg_object)(event)) };
    // SAFETY: as above.
    if unsafe { is_ractor(&vm.api, object) } {
        return stop_for_ractor(gvl);
    }
    if OBJECTS.samples_bytes.load(Relaxed) {
        // SAFETY: the size is read from the object's page.
        let size = vm.api.rb_gc_obj_slot_size.map_or(SLOT_BYTES, |size| unsafe { size(object) });
        allocations::allocated(object as usize | IS_OBJECT, size);
    }
    if let interval @ 1.. = OBJECTS.count_interval.load(Relaxed) {
        let left = OBJECTS.left_to_count.load(Relaxed) - 1;
        OBJECTS.left_to_count.store(if left == 0 { interval } else { left }, Relaxed);
        if left == 0 {
            count_this_one();
        }
    }
}

fn count_this_one() {
    if Thread::current().is_none() {
        // SAFETY: `count` has stored a function of this type.
        unsafe { core::mem::transmute::<usize, fn()>(OBJECTS.adopt.load(Relaxed))() };
    }
    allocations::count_object();
}

/// # Safety
/// Only Ruby may call it, for its event.
unsafe extern "C" fn on_free(_: Value, event: usize) {
    if let Some(vm) = vm() {
        // SAFETY: this event has an object, which is not looked at.
        allocations::freed(unsafe { (vm.api.rb_tracearg_object)(event) } as usize | IS_OBJECT);
    }
}

/// Follows the sampled objects that compaction has moved.
///
/// # Safety
/// Only the collector may call it, while it updates references.
pub unsafe fn relocate(api: &Api) {
    if !OBJECTS.samples_bytes.load(Relaxed) {
        return;
    }
    let reader = Reader::default();
    allocations::relocate(|address| {
        let object = (address & !IS_OBJECT) as Value;
        // A free inside another tool's hook goes unreported, and its page may have gone since.
        if address & IS_OBJECT == 0 || reader.word(object)? & TYPE_MASK != MOVED {
            return Some(address);
        }
        // SAFETY: as the caller promises, and that slot says where its object is now.
        Some(unsafe { (api.rb_gc_location)(object) } as usize | IS_OBJECT)
    });
}
