//! Messages for the user, and the few bytes that the shim writes itself.

use core::ffi::{CStr, c_char, c_int};

use softstep_abi::async_profiler::Options;
use softstep_launch::search::{MAX_PATH, join};

use super::bytes::Bytes;
use crate::loader::next;
use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno};

/// Flags for [`write_file`].
pub const REPLACE: c_int = libc::O_CREAT | libc::O_TRUNC;

pub fn write(stream: c_int, mut bytes: &[u8]) -> sys::Result<()> {
    let write = next!(write: fn(c_int, *const u8, usize) -> isize);
    while !bytes.is_empty() {
        // SAFETY: libc's own function, which reads at most that many bytes.
        let written @ 1.. = (unsafe { write(stream, bytes.as_ptr(), bytes.len()) }) else {
            return Err(Errno(sys::errno()));
        };
        bytes = &bytes[written as usize..];
    }
    Ok(())
}

/// Adds to the end of a file, a device or a pipe.
pub fn write_file(path: &CStr, flags: c_int, bytes: &[u8], blocked: &Blocked) -> sys::Result<()> {
    let open = next!(open: fn(*const c_char, c_int, libc::mode_t) -> c_int);
    let flags = flags | libc::O_WRONLY | libc::O_APPEND | libc::O_CLOEXEC | libc::O_NOCTTY;
    file::unobserved(blocked, Inherit::Nothing, || {
        // SAFETY: libc's own function, with a C string.
        let number = usize::try_from(unsafe { open(path.as_ptr(), flags, 0o666) });
        let number = number.map_err(|_| Errno(sys::errno()))?;
        // SAFETY: it has just been opened.
        write(unsafe { Descriptor::own(number) }.number(), bytes)
    })
}

/// Where a command's `log` and `loglevel` send its messages.
pub struct Log<'a> {
    pub options: &'a Options<'a>,
    pub blocked: &'a Blocked,
}

impl Log<'_> {
    /// Empties the file, as async-profiler does for each command.
    pub fn begin(&self) {
        if self.send(libc::STDERR_FILENO, REPLACE, b"").is_err() {
            let path = self.options.log.unwrap_or_default();
            self.warn(&[b"log=", path.as_bytes(), b": this file cannot be written"]);
        }
    }

    pub fn warn(&self, parts: &[&[u8]]) {
        if !self.options.hides_warnings {
            self.line(b"[WARN]", &Bytes::join(parts));
        }
    }

    pub fn error(&self, message: &[u8]) {
        if !self.options.hides_errors {
            self.line(b"[ERROR]", message);
        }
    }

    /// What a command gives back, where no caller takes it.
    pub fn reply(&self, bytes: &[u8]) {
        let _ = self.send(libc::STDOUT_FILENO, 0, bytes);
    }

    fn line(&self, level: &[u8], message: &[u8]) {
        let line = Bytes::join(&[level, b" softstep: ", message, b"\n"]);
        let _ = self.send(libc::STDERR_FILENO, 0, &line);
    }

    /// The stream is for when no log is named, or its file has gone.
    fn send(&self, stream: c_int, flags: c_int, bytes: &[u8]) -> sys::Result<()> {
        match self.options.log {
            None => write(stream, bytes),
            Some("stdout") => write(libc::STDOUT_FILENO, bytes),
            Some("stderr") => write(libc::STDERR_FILENO, bytes),
            Some(path) => join(&mut [0; MAX_PATH], &[path.as_bytes()])
                .ok_or(Errno(libc::ENAMETOOLONG))
                .and_then(|path| write_file(path, flags, bytes, self.blocked))
                .inspect_err(|_| _ = write(stream, bytes)),
        }
    }
}
