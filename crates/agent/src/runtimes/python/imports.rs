//! Redirects the calls that one library makes to libc, and nobody else's.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use softstep_elf::{self as elf, Segment};

use crate::loader::Object;

/// The word through which a library calls one function.
#[derive(Clone, Copy)]
pub struct Import(&'static AtomicUsize);

impl Import {
    /// `None` if a permanent `object` does not import it, or its word cannot be written.
    pub fn find(object: &Object, name: &str) -> Option<Self> {
        let slot = object.entry.import_slot(name)?;
        let place = (slot as u64).wrapping_sub(object.bias());
        let is_sealed = elf::segments(object.table).any(|segment| {
            segment.kind == Segment::READ_ONLY_AFTER_RELOCATION
                && place.wrapping_sub(segment.address) < segment.memory_bytes
        });
        // SAFETY: it is an aligned word of a writable segment that is never unmapped.
        (!is_sealed).then(|| Self(unsafe { AtomicUsize::from_ptr(slot as *mut usize) }))
    }

    /// Gives the former target.
    ///
    /// # Safety
    /// `target` must be a function that keeps the contract of the imported one.
    pub unsafe fn redirect(self, target: usize) -> usize {
        self.0.swap(target, Relaxed)
    }
}
