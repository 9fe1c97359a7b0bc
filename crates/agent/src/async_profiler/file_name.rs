//! The patterns in `file=`.

use core::ffi::c_char;

use softstep_entry::search::MAX_PATH;

use crate::interpose::next;
use crate::start::variable;
use crate::{sys, text};

fn local_time(buffer: &mut [u8; 20]) -> &[u8] {
    let seconds =
        (sys::time::read(libc::CLOCK_REALTIME).unwrap_or(0) / 1_000_000_000) as libc::time_t;
    let to_parts = next!(localtime_r: fn(&libc::time_t, &mut libc::tm) -> usize);
    let format = next!(strftime: fn(*mut u8, usize, *const c_char, &libc::tm) -> usize);
    // SAFETY: zeroes are a valid `tm`; libc's own functions fill it, and less than the buffer.
    let length = unsafe {
        let mut parts = core::mem::zeroed();
        to_parts(&seconds, &mut parts);
        format(buffer.as_mut_ptr(), buffer.len(), c"%Y%m%d-%H%M%S".as_ptr(), &parts)
    };
    buffer.get(..length).unwrap_or_default()
}

/// What is in braces at the start of `rest`, which then goes on after them.
fn braced<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (inside, after) = rest.strip_prefix('{')?.split_once('}')?;
    *rest = after;
    Some(inside)
}

/// Writes the path of a file as a C string into zeroes. With no pattern it is a temporary one.
pub fn expand(pattern: Option<&str>, number: u64, path: &mut [u8; MAX_PATH]) -> Option<()> {
    let (mut length, mut digits) = (0, [0; 20]);
    let mut add = |part: &[u8]| {
        path[..MAX_PATH - 1].get_mut(length..length + part.len())?.copy_from_slice(part);
        length += part.len();
        Some(())
    };
    let Some(mut rest) = pattern else {
        add(variable(b"TMPDIR").filter(|folder| !folder.is_empty()).unwrap_or(b"/tmp"))?;
        add(b"/softstep-text-")?;
        return add(text::hexadecimal(
            crate::modules::hash(&[&sys::time::now_ns().to_le_bytes()]),
            &mut digits,
        ));
    };
    while let Some((plain, after)) = rest.split_once('%') {
        add(plain.as_bytes())?;
        rest = after.get(1..).unwrap_or(after);
        add(match after.bytes().next() {
            Some(b'p') => text::decimal(sys::pid()?.into(), &mut digits),
            Some(b't') => local_time(&mut digits),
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
    add(rest.as_bytes())
}
