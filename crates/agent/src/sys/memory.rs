//! Reads memory that may not be there.

use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::ops::Range;

use softstep_unwind::Memory;

use super::{Errno, call};
use crate::arch;

const PAGE: u64 = softstep_arch::page::MIN_BYTES as u64;

/// Memory that is read with no check at all.
pub struct Unchecked(());

impl Unchecked {
    /// # Safety
    /// Every address that it is asked for must be readable.
    pub unsafe fn new() -> &'static Self {
        &Self(())
    }
}

impl Memory for Unchecked {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        // SAFETY: whoever made this value has promised that the address is readable.
        Some(unsafe { (address as *const u64).read_unaligned() })
    }
}

/// Reads directly within a range that is known to be mapped, and elsewhere asks the kernel about
/// each page first. It remembers answers, so it serves one brief job and is then dropped.
#[derive(Default)]
pub struct Reader {
    known: Range<u64>,
    readable_pages: [Cell<u64>; 4],
    next: Cell<usize>,
}

impl Reader {
    /// # Safety
    /// All of `known` must stay readable while the reader lives.
    pub unsafe fn trusting(known: Range<u64>) -> Self {
        Self { known, ..Self::default() }
    }

    fn page_is_readable(&self, page: u64) -> bool {
        if page == 0 {
            return false;
        }
        if self.readable_pages.iter().any(|known| known.get() == page) {
            return true;
        }
        // SAFETY: the kernel copies the set in, or fails to, and then rejects the command.
        let readable =
            unsafe { call!(ProbePage, usize::MAX, page, 0, 8) } == Err(Errno(libc::EINVAL));
        if readable {
            self.readable_pages[self.next.get()].set(page);
            self.next.set((self.next.get() + 1) % self.readable_pages.len());
        }
        readable
    }

    pub fn can_read(&self, address: u64, bytes: usize) -> bool {
        let Some(end) = address.checked_add(bytes as u64) else { return false };
        (address / PAGE..end.div_ceil(PAGE)).all(|page| self.page_is_readable(page * PAGE))
    }

    /// The string at `pointer`, if all of it can be read.
    ///
    /// # Safety
    /// The memory must not be changed or unmapped during `'a`.
    pub unsafe fn string<'a>(&self, pointer: *const c_char) -> Option<&'a CStr> {
        let mut address = pointer as u64;
        while self.can_read(address, 1) {
            let page_end = (address / PAGE + 1) * PAGE;
            // SAFETY: the rest of this page is readable, and so is all before it up to the NUL.
            unsafe {
                if (address..page_end).any(|at| *(at as *const u8) == 0) {
                    return Some(CStr::from_ptr(pointer));
                }
            }
            address = page_end;
        }
        None
    }
}

impl Memory for Reader {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let is_known = address >= self.known.start && address.saturating_add(8) <= self.known.end;
        // SAFETY: the eight bytes are readable, by the owner's promise or the kernel's answer.
        unsafe {
            if is_known {
                return Some((address as *const u64).read_unaligned());
            }
            // Another thread may unmap the page once the kernel has answered.
            self.can_read(address, 8).then(|| arch::checked_load(address))?
        }
    }
}
