//! The calls that load code which would get past the other wrappers.
//!
//! The loader takes its search path from the caller's address, so each of these makes its
//! preparations and then jumps to libc's function, with the stack as the program left it.

use core::ffi::{CStr, c_char, c_int};

use crate::arch::prepare_and_jump;
use crate::events::allocations::{self, java};
use crate::events::greenlets;
use crate::lifecycle::unseen_threads;
use crate::loader::{self, LinkMap, Symbol};
use crate::signals::tick_action;
use crate::sys::signal::Blocked;
use crate::{link, scopes, slots};

static DLOPEN: Symbol = Symbol::next("dlopen");

fn is_needed() -> bool {
    tick_action::is_taken_over() && !loader::is_late() && link::is_caller()
}

/// Before glibc 2.34 these functions are in libdl, which may have been loaded after start-up.
fn real(symbol: &Symbol, name: &str) -> usize {
    extern "C" fn fail() -> usize {
        0
    }
    let loaded_later = || loader::symbol_in_unloadable(name);
    symbol.address().or_else(loaded_later).unwrap_or(fail as *const () as usize)
}

/// # Safety
/// As for `dlopen`.
unsafe extern "C" fn before_dlopen(path: *const c_char, flags: c_int) -> usize {
    // SAFETY: as the caller promises.
    let path = if path.is_null() { c"" } else { unsafe { CStr::from_ptr(path) } };
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_libc = name.starts_with(b"libc.so") || name.starts_with(b"libpthread.so");
    if (flags & libc::RTLD_DEEPBIND != 0 || is_libc) && is_needed() {
        loader::rebind_libc();
    }
    // The caller makes no difference to a path that has a folder and no `$ORIGIN`.
    let is_plain = name.len() < path.count_bytes() && !path.to_bytes().contains(&b'$');
    if name == b"libjvm.so" && is_plain && allocations::is_wanted() {
        return open_jvm as *const () as usize;
    }
    if greenlets::is_module(name) && is_plain && scopes::is_tree_observed() {
        return open_greenlets as *const () as usize;
    }
    real(&DLOPEN, "dlopen")
}

/// # Safety
/// As for `dlopen`.
unsafe fn open(path: *const c_char, flags: c_int) -> *const LinkMap {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *const LinkMap;
    // SAFETY: that symbol has this signature; the rest is as the caller promises.
    unsafe { core::mem::transmute::<usize, Open>(real(&DLOPEN, "dlopen"))(path, flags) }
}

/// # Safety
/// As for `dlopen`.
unsafe extern "C" fn open_jvm(path: *const c_char, flags: c_int) -> *const LinkMap {
    // SAFETY: as the caller promises, and the program is still waiting for the handle.
    unsafe { java::load_wrapped(|| open(path, flags)) }
}

/// # Safety
/// As for `dlopen`.
unsafe extern "C" fn open_greenlets(path: *const c_char, flags: c_int) -> *const LinkMap {
    // SAFETY: as the caller promises. A handle is the object's entry, and Python initialises a module
    // only once it has that.
    unsafe {
        let handle = open(path, flags);
        handle.as_ref().inspect(|library| greenlets::wrap_creation(library));
        handle
    }
}

/// Another namespace has a libc of its own, which is loaded and run within this one call.
///
/// # Safety
/// As for `dlmopen`.
unsafe extern "C" fn before_dlmopen(namespace: isize, path: *const c_char, flags: c_int) -> usize {
    static REAL: Symbol = Symbol::next("dlmopen");
    if namespace == libc::LM_ID_BASE as isize {
        // SAFETY: as the caller promises.
        unsafe { before_dlopen(path, flags) };
    } else if is_needed()
        && let Some(blocked) = Blocked::all()
    {
        slots::note_unseen_threads();
        unseen_threads::watch(&blocked);
    }
    real(&REAL, "dlmopen")
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn dlopen() {
    prepare_and_jump!(before_dlopen)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn dlmopen() {
    prepare_and_jump!(before_dlmopen)
}
