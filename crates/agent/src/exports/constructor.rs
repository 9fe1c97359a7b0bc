//! The functions that run when the library is loaded.

use core::ffi::c_int;

use super::table;
use crate::lifecycle::recorder;
use crate::loader::{self, Array};

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Array) = construct;

/// The library is linked to be initialised first, so on glibc this runs before even libc has set
/// `environ`, and the program has one thread; unless the library was loaded by `dlopen`.
///
/// # Safety
/// Only the loader may call it.
unsafe extern "C" fn construct(count: c_int, arguments: Array) {
    let active = table::elect();
    // SAFETY: these are the loader's arguments, and the path is a C string.
    unsafe {
        loader::note_start_up(count, arguments);
        (active.start)(count, arguments, recorder::own_program().as_ptr());
    }
    #[cfg(feature = "gperftools")]
    super::gperftools::start_from_environment();
}

/// Ruby calls this when it loads the library, which may not be the active copy of the agent.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[allow(non_snake_case)]
unsafe extern "C" fn Init_libsoftstep() {
    // SAFETY: an extension is loaded with the GVL.
    unsafe { (table::active().bind_ruby)() }
}
