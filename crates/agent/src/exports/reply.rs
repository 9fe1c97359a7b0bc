//! A profile that a drop-in returns to the program. The recorder writes it to a file, which is read back.

use core::ffi::{CStr, c_char, c_int};

use softstep_launch::search::{MAX_PATH, join};

use crate::loader::{next, variable};
use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, text};

/// A new path for such a file, unless that would be too long.
pub fn temporary_path(path: &mut [u8; MAX_PATH]) -> Option<&CStr> {
    let folder = variable(b"TMPDIR").filter(|folder| !folder.is_empty()).unwrap_or(b"/tmp");
    let pid = sys::pid().unwrap_or(0).to_le_bytes();
    let unique = sys::hash(&[&sys::time::now_ns().to_le_bytes(), &pid]);
    join(path, &[folder, b"/softstep-text-", text::hexadecimal(unique, &mut [0; 20])])
}

/// Fills `bytes` from the file, and removes that.
pub fn take_file(path: &CStr, bytes: &mut [u8], blocked: &Blocked) -> sys::Result<()> {
    let result = file::unobserved(blocked, Inherit::Nothing, || {
        let file = Descriptor::open_to_read(libc::AT_FDCWD, path)?;
        let mut offset = 0;
        while offset < bytes.len() {
            match file::read_at(file.number(), offset as u64, &mut bytes[offset..]).len() {
                0 => return Err(Errno(libc::EIO)),
                length => offset += length,
            }
        }
        Ok(())
    });
    // SAFETY: libc's own function, with a C string.
    unsafe { next!(unlink: fn(*const c_char) -> c_int)(path.as_ptr()) };
    result
}
