//! The program's path, arguments and environment.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use softstep_launch::environment::value_in;
use softstep_launch::search::MAX_PATH;

use super::list;
use super::next::Symbol;
use super::strings::{Array, Strings};
use crate::sys::memory::Reader;
use crate::sys::once::OnceCell;
use crate::sys::{self, file};

unsafe extern "C" {
    /// libc's environment. It is a plain pointer, which has the layout of this type.
    #[link_name = "environ"]
    pub safe static ENVIRON: AtomicPtr<*const c_char>;
}

/// The arrays that the kernel put on the first thread's stack.
struct FirstStack {
    arguments: AtomicPtr<*const c_char>,
    variables: AtomicPtr<*const c_char>,
}

static FIRST_STACK: FirstStack = FirstStack {
    arguments: AtomicPtr::new(core::ptr::null_mut()),
    variables: AtomicPtr::new(core::ptr::null_mut()),
};
#[unsafe(link_section = ".bss.tables")]
static PROGRAM_PATH: OnceCell<[u8; MAX_PATH]> = OnceCell::new();

/// Finds those arrays, and notes which objects are permanent. Only the first call does anything.
///
/// # Safety
/// The arguments must be those that the loader gave a constructor.
pub unsafe fn note_start_up(count: c_int, arguments: Array) {
    static GLIBC: Symbol = Symbol::next("gnu_get_libc_version");
    if !FIRST_STACK.arguments.load(Relaxed).is_null() {
        return;
    }
    list::count_permanent();
    // SAFETY: glibc passes the kernel's argument count and array, which the environment follows.
    // musl passes nothing, but has set `environ` to that same place.
    let (arguments, variables) = unsafe {
        if GLIBC.address().is_some() {
            (arguments, arguments.add(count as usize + 1))
        } else {
            (arguments_before(environ()), environ())
        }
    };
    FIRST_STACK.arguments.store(arguments.cast_mut(), Relaxed);
    FIRST_STACK.variables.store(variables.cast_mut(), Relaxed);
}

/// # Safety
/// `variables` must be the array that the kernel put on the first stack.
unsafe fn arguments_before(variables: *const *const c_char) -> *const *const c_char {
    let mut count = 0;
    // SAFETY: below the array lie a null, the arguments and their count, in that order.
    unsafe {
        while *variables.sub(count + 2) as usize != count {
            count += 1;
        }
        variables.sub(count + 1)
    }
}

/// The kernel's array of arguments. Every frame of the first thread lies below it.
pub fn first_arguments() -> Array {
    FIRST_STACK.arguments.load(Relaxed)
}

/// The program's arguments, or none if it has made them unreadable.
pub fn arguments() -> Strings<'static> {
    // SAFETY: a program that rewrites its arguments does so in place, and null is an empty array.
    unsafe {
        Strings::checked(FIRST_STACK.arguments.load(Relaxed), &Reader::default())
            .unwrap_or(Strings::trusted(core::ptr::null()))
    }
}

/// libc's array of variables, which is null until libc has been initialised.
pub fn environ() -> Array {
    ENVIRON.load(Relaxed)
}

/// The environment, also before libc has found it.
pub fn variables() -> Strings<'static> {
    let current = environ();
    let array = if current.is_null() { FIRST_STACK.variables.load(Relaxed) } else { current };
    // SAFETY: one is libc's own array, and the other the kernel's. As for `getenv`, a program that
    // changes its environment must keep other threads from reading it meanwhile.
    unsafe { Strings::trusted(array) }
}

/// The value of a variable. The first entry counts, as it does for `getenv`.
pub fn variable(name: &[u8]) -> Option<&'static [u8]> {
    variables().bytes().find_map(|entry| value_in(entry, name))
}

/// The path that `exec` was given, which may be that of a script.
pub fn name_at_exec() -> &'static [u8] {
    match sys::auxiliary(libc::AT_EXECFN) {
        0 => b"",
        // SAFETY: the kernel put this C string on the first stack.
        name => unsafe { CStr::from_ptr(name as *const _) }.to_bytes(),
    }
}

/// The path of the program's file. It is looked up when first needed, because the first visit to
/// `/proc` takes a twentieth of a brief process's time.
pub fn program_path() -> &'static [u8] {
    // Where the loader was itself run as the program, the link names the loader.
    let has_own_loader = sys::auxiliary(libc::AT_BASE) != 0;
    let read = |buffer: &mut [u8; MAX_PATH]| {
        let _ = file::read_link(c"/proc/self/exe", &mut buffer[..MAX_PATH - 1]);
    };
    let link = has_own_loader.then(|| PROGRAM_PATH.text_or_fill(read)).flatten();
    let link = link.map(CStr::to_bytes).filter(|link| !link.is_empty());
    link.map_or_else(name_at_exec, |link| link.strip_suffix(b" (deleted)").unwrap_or(link))
}
