//! The two calls by which LLVM's profile runtime starts up. Outside `softstep pgo` they pass through.

use core::ffi::{CStr, c_char, c_int, c_void};

use super::interpose;
use crate::pgo;

interpose! {
    fn getenv(name: *const c_char) -> *const c_char = |real| {
        let is_llvms = !name.is_null() && *name == b'L' as c_char;
        match is_llvms.then(|| pgo::on_variable(CStr::from_ptr(name))).flatten() {
            Some(value) => value.as_ptr(),
            None => real(name),
        }
    };

    fn __cxa_atexit(
        function: Option<unsafe extern "C" fn(*mut c_void)>, argument: *mut c_void, module: usize,
    ) -> c_int = |real| {
        let (function, argument) = pgo::on_exit_handler((function, argument));
        real(function, argument, module)
    };
}
