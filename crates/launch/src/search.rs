//! The paths that `execvp` tries for a name.

use core::ffi::CStr;

/// The kernel's limit on a path, with its NUL.
pub const MAX_PATH: usize = 4096;
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

/// The first path for `name` that `is_runnable` accepts, given the value of `PATH`.
pub fn find<'a>(
    name: &[u8],
    path: Option<&[u8]>,
    buffer: &'a mut [u8; MAX_PATH],
    mut is_runnable: impl FnMut(&CStr) -> bool,
) -> Option<&'a CStr> {
    let folders = if name.contains(&b'/') { b"" } else { path.unwrap_or(DEFAULT_PATH) };
    folders.split(|&byte| byte == b':').find(|folder| {
        let slash: &[u8] = if folder.is_empty() { b"" } else { b"/" };
        join(buffer, &[folder, slash, name]).is_some_and(&mut is_runnable)
    })?;
    CStr::from_bytes_until_nul(buffer).ok()
}

/// Joins `parts` into a C string, if they fit.
pub fn join<'a>(buffer: &'a mut [u8], parts: &[&[u8]]) -> Option<&'a CStr> {
    let mut length = 0;
    for part in parts.iter().chain([&&b"\0"[..]]) {
        buffer.get_mut(length..length + part.len())?.copy_from_slice(part);
        length += part.len();
    }
    CStr::from_bytes_until_nul(buffer).ok()
}
