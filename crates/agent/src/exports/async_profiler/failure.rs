//! Why a command failed.

use core::ffi::{CStr, c_char, c_int};

use super::bytes::Bytes;
use crate::loader::next;
use crate::sys::Errno;

/// Each has an exception of its own in the Java API.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Argument,
    State,
    File,
}

pub struct Failure {
    pub kind: Kind,
    pub message: Bytes,
}

pub type Result<T> = core::result::Result<T, Failure>;

impl Failure {
    pub fn argument(option: &str, why: &str) -> Self {
        let message = Bytes::join(&[option.as_bytes(), b": ", why.as_bytes()]);
        Self { kind: Kind::Argument, message }
    }

    pub fn state(why: &str) -> Self {
        Self { kind: Kind::State, message: Bytes::join(&[why.as_bytes()]) }
    }

    pub fn system(kind: Kind, subject: &[u8], Errno(number): Errno) -> Self {
        // SAFETY: libc's own function, which returns a C string.
        let why = unsafe { CStr::from_ptr(next!(strerror: fn(c_int) -> *const c_char)(number)) };
        Self { kind, message: Bytes::join(&[subject, b": ", why.to_bytes()]) }
    }

    pub fn file(path: &CStr, error: Errno) -> Self {
        Self::system(Kind::File, path.to_bytes(), error)
    }
}
