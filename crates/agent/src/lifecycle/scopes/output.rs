//! The path of a scope's file. The recorder writes that file, perhaps with more privileges than
//! the program has, so the program first shows that it could have done so itself.

use core::ffi::CStr;

use softstep_launch::search::{MAX_PATH, join};

use crate::sys::{self, Errno, Result, call, file, text};

const TOO_LONG: Errno = Errno(libc::ENAMETOOLONG);

/// The absolute path of a file that can be written; or "" for a device or a pipe, which is never
/// replaced.
pub fn resolve<'a>(path: &CStr, buffer: &'a mut [u8; MAX_PATH]) -> Result<&'a CStr> {
    if path.is_empty() {
        return Err(Errno(libc::ENOENT));
    }
    match file::status(path).map(|status| status.st_mode & libc::S_IFMT) {
        Ok(libc::S_IFDIR) => return Err(Errno(libc::EISDIR)),
        Ok(libc::S_IFREG) => file::access(path, libc::W_OK)?,
        Ok(_) => return file::access(path, libc::W_OK).map(|()| c""),
        Err(Errno(libc::ENOENT)) => {}
        Err(error) => return Err(error),
    }
    let folder_bytes = match path.to_bytes() {
        [b'/', ..] => 0,
        _ => file::current_folder(buffer)?.len(),
    };
    let slash: &[u8] = if folder_bytes == 0 { b"" } else { b"/" };
    join(&mut buffer[folder_bytes..], &[slash, path.to_bytes()]).ok_or(TOO_LONG)?;
    CStr::from_bytes_until_nul(buffer).map_err(|_| TOO_LONG)
}

/// Makes the empty file `.NAME.TICKET` beside the path, which the recorder removes.
#[inline(never)]
pub fn make_ticket(path: &CStr, scope: u64) -> Result<u64> {
    let path = path.to_bytes();
    let Some(slash) = path.iter().rposition(|&byte| byte == b'/') else { return Ok(0) };
    let (folder, name) = path.split_at(slash + 1);
    let ticket =
        sys::hash(&[&scope.to_le_bytes(), &sys::time::now_ns().to_le_bytes()]) >> 32 | 1 << 31;
    let (mut digits, mut buffer) = ([0; 20], [0; MAX_PATH]);
    let parts = [folder, b".", name, b".", text::hexadecimal(ticket, &mut digits)];
    let path = join(&mut buffer, &parts).ok_or(TOO_LONG)?;
    // SAFETY: the path is a C string. Unlike `open`, this needs no descriptor.
    unsafe { call!(MakeFile, libc::AT_FDCWD, path.as_ptr(), libc::S_IFREG | 0o666, 0) }?;
    Ok(ticket)
}
