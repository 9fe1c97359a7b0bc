//! What the shim needs of HotSpot's own structures, before any sample has been taken.

use core::ffi::c_void;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use softstep_runtimes::jvm::Layout;

use super::jni::VirtualMachine;
use crate::exports::table::active;
use crate::sys::lock::Guarded;
use crate::sys::memory::Reader;
use crate::{loader, walk};

static LAYOUT: Guarded<Option<Layout>> = Guarded::new(None);
/// The `JavaVM` that has loaded the library.
static MACHINE: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());

/// Readies the JVM at once, so that code which is compiled before a later start reads exactly too.
pub fn prepare(machine: VirtualMachine) {
    MACHINE.store(machine.as_pointer().cast_mut(), Relaxed);
    LAYOUT.with(|layout, _| {
        let reader = Reader::default();
        if layout.is_none() {
            // SAFETY: that is the JVM which is calling.
            let library = unsafe { loader::object_at(machine.code_address(), &reader) }?;
            let symbol = |name: &str| library.entry.symbol(name).map(|address| address as u64);
            *layout = Layout::read(&reader, symbol);
            walk::set_flag(layout.as_ref()?.inlining_flag(&reader)?);
        }
        Some(())
    });
}

/// Has the JVM's objects sampled while a scope wants them, and the frees so far reported. Says whether
/// the JVM allows that.
///
/// # Safety
/// The JVM must have called the library on this thread, and no lock of the agent's be held.
pub unsafe fn sample_objects() -> bool {
    let machine = MACHINE.load(Relaxed);
    // SAFETY: as the caller promises.
    !machine.is_null() && unsafe { (active().sample_java_objects)(machine) } == 0
}

/// The kernel's id for the `JavaThread` at this address.
pub fn tid_of(thread: u64) -> Option<u32> {
    LAYOUT.with(|layout, _| layout.as_ref()?.tid_of(&Reader::default(), thread))?
}
