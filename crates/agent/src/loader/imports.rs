//! Redirects the calls that one library makes to another's function, and nobody else's calls.

use core::sync::atomic::{AtomicUsize, Ordering::Release};

use super::object::{Object, read_only_pages};
use crate::sys::{self, mapping};

/// The word, in its global offset table, through which a library calls one function.
#[derive(Clone, Copy)]
pub struct Import {
    slot: usize,
    /// Whether the loader has made its page read-only (RELRO).
    is_read_only: bool,
}

impl Import {
    /// `None` if the object does not import that function.
    pub fn find(object: &Object<'static>, name: &str) -> Option<Self> {
        let slot = object.entry.symbols().import_slot(name)? as usize;
        let is_read_only = read_only_pages(object.bias(), object.table).contains(&slot);
        Some(Self { slot, is_read_only })
    }

    /// Points the slot at `target`, and gives what it held. With lazy binding that may be a stub of
    /// the loader's, which writes over the slot when it is called.
    ///
    /// # Safety
    /// `target` must be a function that keeps the contract of the imported one. No other thread may
    /// be redirecting an import of the same object.
    pub unsafe fn redirect(self, target: usize) -> sys::Result<usize> {
        // SAFETY: the slot is an aligned word of an object that is never unmapped. If it is
        // read-only, so is the rest of its page.
        unsafe {
            let swap = || AtomicUsize::from_ptr(self.slot as *mut usize).swap(target, Release);
            match self.is_read_only {
                true => mapping::while_writable(self.slot..self.slot + size_of::<usize>(), swap),
                false => Ok(swap()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loader::program;

    /// Rust links programs with all their imports read-only.
    #[test]
    fn a_read_only_import_is_redirected_and_stays_read_only() {
        extern "C" fn stand_in() -> libc::gid_t {
            123_456_789
        }
        #[inline(never)]
        fn call() -> libc::gid_t {
            // SAFETY: it takes no argument.
            unsafe { libc::getegid() }
        }
        let (before, import) = (call(), Import::find(&program().unwrap(), "getegid").unwrap());
        assert!(import.is_read_only);
        // SAFETY: each target has that function's signature, and no other test redirects an import.
        unsafe {
            let former = import.redirect(stand_in as *const () as usize).unwrap();
            assert_eq!(call(), 123_456_789);
            import.redirect(former).unwrap();
        }
        assert_eq!(call(), before);

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let holds_slot = |line: &&str| {
            let mut ends =
                line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
            (ends.next().unwrap()..ends.next().unwrap()).contains(&import.slot)
        };
        assert_eq!(maps.lines().find(holds_slot).unwrap().split(' ').nth(1), Some("r--p"));
    }
}
