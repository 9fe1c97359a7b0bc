//! The arrays of C strings that `exec` takes.

use core::ffi::{CStr, c_char};
use core::marker::PhantomData;

use softstep_unwind::Memory;

use crate::sys::memory::Reader;
use crate::sys::{Call, gate};

pub type Array = *const *const c_char;

/// An array that ends with a null pointer and can all be read.
#[derive(Clone, Copy)]
pub struct Strings<'a>(Array, PhantomData<&'a CStr>);

impl<'a> Strings<'a> {
    /// # Safety
    /// It must be null, or such an array that does not change during `'a`.
    pub unsafe fn trusted(array: Array) -> Self {
        Self(array, PhantomData)
    }

    /// `None` if the kernel would give `EFAULT`, which the program may be counting on.
    ///
    /// # Safety
    /// The memory must not change during `'a`.
    pub unsafe fn checked(array: Array, reader: &Reader) -> Option<Self> {
        if !array.is_null() && gate::refused() & Call::ProbePage.bit() == 0 {
            let mut entry = array as u64;
            while let string @ 1.. = reader.word(entry)? {
                // SAFETY: as the caller promises.
                unsafe { reader.string(string as *const c_char) }?;
                entry += 8;
            }
        }
        Some(Self(array, PhantomData))
    }

    pub fn as_ptr(self) -> Array {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = &'a CStr> + Clone {
        // SAFETY: each constructor makes sure of the array, which is read up to its null.
        (0..).map_while(move |index| unsafe {
            let string =
                if self.0.is_null() { return None } else { self.0.add(index).read_unaligned() };
            (!string.is_null()).then(|| CStr::from_ptr(string))
        })
    }

    pub fn bytes(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.iter().map(CStr::to_bytes)
    }
}
