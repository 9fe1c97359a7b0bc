//! Local time.

use core::ffi::c_char;

use softstep_abi::async_profiler::Time;

use crate::loader::next;
use crate::sys;

const SECOND: u64 = 1_000_000_000;

fn unix_time_ns() -> u64 {
    sys::time::read(libc::CLOCK_REALTIME).unwrap_or(0)
}

fn parts_of(unix_ns: u64) -> libc::tm {
    // SAFETY: zeroes are a valid `tm`, which libc's own function fills.
    unsafe {
        let mut parts = core::mem::zeroed();
        let seconds = (unix_ns / SECOND) as libc::time_t;
        next!(localtime_r: fn(&libc::time_t, &mut libc::tm) -> usize)(&seconds, &mut parts);
        parts
    }
}

/// The time now, as `%t` has it.
pub fn timestamp(buffer: &mut [u8; 20]) -> &[u8] {
    let format = next!(strftime: fn(*mut u8, usize, *const c_char, &libc::tm) -> usize);
    let parts = parts_of(unix_time_ns());
    // SAFETY: libc's own function, which writes less than the buffer.
    let length =
        unsafe { format(buffer.as_mut_ptr(), buffer.len(), c"%Y%m%d-%H%M%S".as_ptr(), &parts) };
    buffer.get(..length).unwrap_or_default()
}

/// When that time next comes, on the monotonic clock. A length of time counts from `start_ns`.
pub fn next(time: Option<Time>, start_ns: u64) -> u64 {
    match time {
        None => u64::MAX,
        Some(Time::After(length_ns)) => start_ns.saturating_add(length_ns),
        Some(Time::At(fields)) => {
            let wait_ns = until(fields);
            sys::time::now_ns().saturating_add(wait_ns)
        }
    }
}

fn until([hour, minute, second]: [Option<u8>; 3]) -> u64 {
    let now_ns = unix_time_ns();
    let mut parts = parts_of(now_ns);
    let before = [parts.tm_hour, parts.tm_min, parts.tm_sec];
    let wanted = [0, 1, 2].map(|at| [hour, minute, second][at].map_or(before[at], i32::from));
    [parts.tm_hour, parts.tm_min, parts.tm_sec] = wanted;
    match (hour, minute) {
        _ if wanted > before => {}
        // Summer time may begin or end before then.
        (Some(_), _) => (parts.tm_mday, parts.tm_isdst) = (parts.tm_mday + 1, -1),
        (None, Some(_)) => parts.tm_hour += 1,
        (None, None) => parts.tm_min += 1,
    }
    // SAFETY: libc's own function, which carries an overflow into the next field.
    let seconds = unsafe { next!(mktime: fn(&mut libc::tm) -> libc::time_t)(&mut parts) };
    (seconds as u64).saturating_mul(SECOND).saturating_sub(now_ns)
}
