//! The patterns in `file=`.

use core::ffi::CStr;

use softstep_launch::search::MAX_PATH;

use super::calendar;
use super::failure::{Failure, Kind, Result};
use crate::exports::reply;
use crate::loader::variable;
use crate::sys::{self, Errno, text};

fn too_long(subject: &[u8]) -> Failure {
    Failure::system(Kind::File, subject, Errno(libc::ENAMETOOLONG))
}

/// What is in braces at the start of `rest`, which then goes on after them.
fn braced<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (inside, after) = rest.strip_prefix('{')?.split_once('}')?;
    *rest = after;
    Some(inside)
}

/// A new path, for a profile that the shim reads back.
pub fn temporary(path: &mut [u8; MAX_PATH]) -> Result<&CStr> {
    reply::temporary_path(path).ok_or_else(|| too_long(b"TMPDIR"))
}

/// The path of the file with this number in a loop.
pub fn expand<'a>(pattern: &str, number: u64, path: &'a mut [u8; MAX_PATH]) -> Result<&'a CStr> {
    write_path(pattern, number, path).ok_or_else(|| too_long(pattern.as_bytes()))
}

fn write_path<'a>(mut rest: &str, number: u64, path: &'a mut [u8; MAX_PATH]) -> Option<&'a CStr> {
    let (mut length, mut digits) = (0, [0; 20]);
    let mut add = |part: &[u8]| {
        path.get_mut(length..length + part.len())?.copy_from_slice(part);
        length += part.len();
        Some(())
    };
    while let Some((plain, after)) = rest.split_once('%') {
        add(plain.as_bytes())?;
        rest = after.get(1..).unwrap_or(after);
        add(match after.bytes().next() {
            Some(b'p') => text::decimal(sys::pid()?.into(), &mut digits),
            Some(b't') => calendar::timestamp(&mut digits),
            Some(b'n') => {
                let limit = braced(&mut rest).and_then(|limit| limit.parse().ok());
                text::decimal(
                    limit.and_then(|limit| number.checked_rem(limit)).unwrap_or(number),
                    &mut digits,
                )
            }
            Some(b'%') => b"%",
            _ => {
                rest = after;
                braced(&mut rest).map_or(b"%", |name| variable(name.as_bytes()).unwrap_or_default())
            }
        })?;
    }
    add(rest.as_bytes())?;
    add(b"\0")?;
    CStr::from_bytes_until_nul(path).ok()
}
