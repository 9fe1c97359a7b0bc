//! The functions of `softstep.h`.

use core::ffi::{c_char, c_int, c_uint};

use softstep_abi::table::{MEMORY, ScopeOptions, THIS_THREAD, WALL};
use softstep_spool::Format;

use super::table::active;
use crate::sys;

const SCOPE_FLAGS: c_uint = THIS_THREAD | WALL | MEMORY;
const PPROF: c_uint = 1 << 8;
const FOLDED: c_uint = 1 << 9;
const DEFAULT_RATE_HZ: c_uint = 1000;

fn c_status(error: c_int) -> c_int {
    if error != 0 {
        sys::set_errno(error);
    }
    -c_int::from(error != 0)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn softstep_start(path: *const c_char, flags: c_uint, rate_hz: c_uint) -> u64 {
    let format = match flags & !SCOPE_FLAGS {
        0 => Format::Softstep as u8,
        PPROF => Format::Pprof as u8,
        FOLDED => Format::Folded as u8,
        _ => u8::MAX,
    };
    let options = ScopeOptions {
        path,
        period_ns: 1_000_000_000 / u64::from(if rate_hz == 0 { DEFAULT_RATE_HZ } else { rate_hz }),
        flags: flags & SCOPE_FLAGS,
        format,
        separator: 0,
        filter: None,
        filter_argument: core::ptr::null_mut(),
        memory_interval: 0,
    };
    let mut scope = 0;
    // SAFETY: the header asks for a C string.
    c_status(unsafe { (active().open_scope)(&options, &mut scope) });
    scope
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn softstep_flush(scope: u64) -> c_int {
    c_status((active().flush_scope)(scope))
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn softstep_stop(scope: u64) -> c_int {
    c_status((active().close_scope)(scope))
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn softstep_set_label(key: *const c_char, value: *const c_char) -> c_int {
    // SAFETY: the header asks for C strings or nulls.
    c_status(unsafe { (active().set_label)(key, value) })
}
