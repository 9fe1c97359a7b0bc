//! The two calls by which LLVM's profile runtime starts up. Outside `softstep pgo` they pass through.

use core::ffi::{CStr, c_char, c_int, c_void};

use super::interpose;
use crate::lifecycle::pgo;

interpose! {
    fn getenv(name: *const c_char) -> *const c_char = |forward, _| {
        // SAFETY: the program passes a C string.
        let llvms = unsafe { (!name.is_null() && *name == b'L' as c_char).then(|| CStr::from_ptr(name)) };
        llvms.and_then(pgo::on_variable).map_or_else(forward, CStr::as_ptr)
    };

    fn __cxa_atexit(
        function: Option<unsafe extern "C" fn(*mut c_void)>, argument: *mut c_void, module: usize,
    ) -> c_int = |_, real| {
        let (function, argument) = pgo::on_exit_handler((function, argument));
        // SAFETY: the handler is the program's with its argument, or the agent's with its own.
        unsafe { real(function, argument, module) }
    };
}
