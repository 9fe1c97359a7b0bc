//! What the shim needs of HotSpot's own structures, before any sample has been taken.

use softstep_runtimes::jvm::Layout;

use super::jni::VirtualMachine;
use crate::sys::lock::Guarded;
use crate::sys::memory::Reader;
use crate::{loader, walk};

static LAYOUT: Guarded<Option<Layout>> = Guarded::new(None);

/// Readies the JVM at once, so that code which is compiled before a later start reads exactly too.
pub fn prepare(machine: VirtualMachine) {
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

/// The kernel's id for the `JavaThread` at this address.
pub fn tid_of(thread: u64) -> Option<u32> {
    LAYOUT.with(|layout, _| layout.as_ref()?.tid_of(&Reader::default(), thread))?
}
