//! Text of any length, in a mapping of its own, since the agent has no allocator.

use core::ffi::CStr;
use core::ops::{Deref, DerefMut};

use crate::exports::reply;
use crate::sys::signal::Blocked;
use crate::sys::{self, file, mapping};

/// What comes before the first NUL, or nothing if there is none.
pub fn c_text(bytes: &[u8]) -> &CStr {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default()
}

#[derive(Default)]
pub struct Bytes {
    address: usize,
    length: usize,
}

impl Bytes {
    pub fn zeroed(length: usize) -> sys::Result<Self> {
        let address = if length == 0 { 0 } else { mapping::map_private(length)? };
        Ok(Self { address, length })
    }

    /// It is empty if there is no memory.
    pub fn join(parts: &[&[u8]]) -> Self {
        let mut joined =
            Self::zeroed(parts.iter().map(|part| part.len()).sum()).unwrap_or_default();
        joined.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
        joined
    }

    /// The contents of a file, which is then removed.
    pub fn take_file(path: &CStr, blocked: &Blocked) -> sys::Result<Self> {
        let mut bytes = Self::zeroed(file::status(path)?.st_size as usize)?;
        reply::take_file(path, &mut bytes, blocked)?;
        Ok(bytes)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is this value's own and this long. No empty slice starts at null.
        unsafe { core::slice::from_raw_parts(self.address.max(1) as *const u8, self.length) }
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { core::slice::from_raw_parts_mut(self.address.max(1) as *mut u8, self.length) }
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        if self.length != 0 {
            // SAFETY: the mapping is this value's own.
            let _ = unsafe { mapping::unmap(self.address, self.length) };
        }
    }
}
