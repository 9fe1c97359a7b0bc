//! Text of any length, in a mapping of its own, since the agent has no allocator.

use core::ffi::CStr;
use core::ops::{Deref, DerefMut};

use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, mapping};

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

    pub fn of_file(path: &CStr, blocked: &Blocked) -> sys::Result<Self> {
        let mut bytes = Self::zeroed(file::status(path)?.st_size as usize)?;
        file::unobserved(blocked, Inherit::Nothing, || {
            let file = Descriptor::open_to_read(libc::AT_FDCWD, path)?;
            let mut offset = 0;
            while offset < bytes.len() {
                match file::read_at(file.number(), offset as u64, &mut bytes[offset..]).len() {
                    0 => return Err(Errno(libc::EIO)),
                    length => offset += length,
                }
            }
            Ok(())
        })?;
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
