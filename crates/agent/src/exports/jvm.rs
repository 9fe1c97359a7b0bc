//! Where a JVM enters the library when it is told to load it while it runs.

use core::ffi::{CStr, c_char, c_int, c_void};

use softstep_abi::table::{JOIN_OPTION, VERSION};

use super::table::active;

/// # Safety
/// Only the JVM may call it, with its `JavaVM *` and with null or a C string.
#[cfg_attr(not(test), unsafe(export_name = "Agent_OnAttach"))]
unsafe extern "C" fn on_attach(machine: *const c_void, options: *const c_char) -> c_int {
    // SAFETY: as the caller promises.
    let text = if options.is_null() { c"" } else { unsafe { CStr::from_ptr(options) } };
    if !text.to_bytes().starts_with(JOIN_OPTION.as_bytes()) {
        // SAFETY: as the caller promises.
        #[cfg(feature = "async-profiler")]
        return unsafe { super::async_profiler::on_attach(machine, options) };
        #[cfg(not(feature = "async-profiler"))]
        return libc::ENOTSUP;
    } else if active().version < VERSION {
        return libc::EINVAL;
    }
    // SAFETY: as the caller promises, and the end of a C string is one too.
    unsafe { (active().join)(text[JOIN_OPTION.len()..].as_ptr(), machine) }
}
