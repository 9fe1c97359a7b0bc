//! Turns PyPy's built-in profiler on, and stands in for its timer, its signal and its file.
//!
//! Only Python code can turn it on. So the agent runs a few lines, as a callback from C would, at
//! a moment when PyPy has let go of its lock: when it first asks whether a file is a terminal.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use softstep_runtimes::pypy::{
    BUFFERS_BYTES, DETECT_SYMBOL, Directory, KEPT_BYTES, KEPT_NAMES, NAME_HEAD_BYTES, NAME_TAG,
    place_of,
};

use super::handler;
use crate::loader::{self, Import, Object, next};
use crate::sys::memory::Reader;
use crate::sys::{self, mapping};
use crate::walk::{self, Helper};

/// No descriptor can have this number, which the source below repeats.
const DESCRIPTOR: c_int = 0x7fff_fff0;
/// A program that wants the profiler for itself gets it, with the names that only the agent has
/// been told.
const SOURCE: &CStr = c"def listen():
    import _vmprof, posix
    real = _vmprof.enable, _vmprof.is_enabled
    def enable(fileno, *arguments):
        if _vmprof.enable is enable:
            _vmprof.enable, _vmprof.is_enabled = real
            _vmprof.disable()
        _vmprof.enable(fileno, *arguments)
        posix.write(0x7ffffff0, bytes([255]) + fileno.to_bytes(4, 'little'))
    _vmprof.enable(0x7ffffff0, 0.5, 0, 0, 0, 0)
    _vmprof.enable, _vmprof.is_enabled = enable, lambda: False
try:
    listen()
except Exception:
    pass
";
const SAMPLE_TAG: u8 = 1;
const TRAILER_TAG: u8 = 3;
/// Not PyPy's, but that source's. A descriptor follows.
const HAND_OVER_TAG: u8 = 255;
const NO_MEMORY: &str = "a PyPy has native stacks only, since there was no memory for its names";
const UNKNOWN: &str = "this PyPy has native stacks only, since its `_vmprof` module is missing, \
                         in use, or unlike that of PyPy 7.3; use that version, and not with vmprof";

struct Listener {
    has_tried: AtomicBool,
    /// Whether PyPy has asked about a terminal.
    has_been_asked: AtomicBool,
    real_isatty: AtomicUsize,
    /// As in the [`Directory`].
    buffers: AtomicU64,
    kept: AtomicUsize,
    /// Where the next name goes among the kept ones.
    kept_end: AtomicUsize,
}

static LISTENER: Listener = Listener {
    has_tried: AtomicBool::new(false),
    has_been_asked: AtomicBool::new(false),
    real_isatty: AtomicUsize::new(0),
    buffers: AtomicU64::new(0),
    kept: AtomicUsize::new(0),
    kept_end: AtomicUsize::new(0),
};

/// Readers find it by its name, which is [`softstep_runtimes::pypy::DIRECTORY_SYMBOL`].
#[cfg_attr(not(test), unsafe(export_name = "softstep_pypy_directory"))]
static DIRECTORY: AtomicPtr<Directory> = AtomicPtr::new(core::ptr::null_mut());

fn pypy() -> Option<(Object<'static>, usize)> {
    let execute = loader::permanent().find_map(|entry| entry.symbol(DETECT_SYMBOL))?;
    Some((loader::permanent_object_at(execute as u64)?, execute))
}

/// At start-up, arranges for [`listen`] to be called if this is PyPy.
pub fn prepare() {
    unsafe extern "C" fn is_terminal(descriptor: c_int) -> c_int {
        // PyPy's C code may ask once, before there is an interpreter.
        if LISTENER.has_been_asked.swap(true, Relaxed) || discover().is_some() {
            listen();
        }
        // SAFETY: libc's own function.
        unsafe { next!(isatty: fn(c_int) -> c_int)(descriptor) }
    }
    let Some((object, _)) = pypy() else { return };
    let import = Import::find(&object, "isatty");
    // SAFETY: the stand-in ends by calling that function, and the program has one thread.
    match import.map(|import| unsafe { import.redirect(is_terminal as *const () as usize) }) {
        Some(Ok(former)) => LISTENER.real_isatty.store(former, Relaxed),
        _ => walk::warn(UNKNOWN),
    }
}

pub fn is_loaded() -> bool {
    pypy().is_some()
}

/// Does nothing unless this is PyPy, which must then have called out of Python code to get here.
pub extern "C" fn listen() {
    if !LISTENER.has_tried.swap(true, Relaxed)
        && let Some((object, execute)) = pypy()
    {
        let errno = sys::errno();
        match turn_on(&object, execute) {
            Ok(()) => {
                walk::register_helper(Helper { address: execute as u64, answer: handler::ask })
            }
            Err(why) => walk::warn(why),
        }
        sys::set_errno(errno);
    }
}

fn discover() -> Option<Directory> {
    // SAFETY: it takes no argument.
    Directory::discover(&Reader::default(), unsafe { next!(pthread_self: fn() -> u64)() })
}

/// The error is for the user.
fn turn_on(object: &Object<'static>, execute: usize) -> Result<(), &'static str> {
    const DIRECTORY_OFFSET: usize = 4 * KEPT_NAMES + KEPT_BYTES;
    let find = |name, target: *const ()| {
        Import::find(object, name).zip(Some(target as usize)).ok_or(UNKNOWN)
    };
    let (output, listener) = find("write", write as _)?;
    let brief = [
        find("mmap", map as _)?,
        find("sigaction", set_action as _)?,
        find("setitimer", succeed as _)?,
        // Its hook would close the file in a child.
        find("__register_atfork", succeed as _)?,
    ];
    let mut directory = discover().ok_or(UNKNOWN)?;
    let kept =
        mapping::map_private(DIRECTORY_OFFSET + size_of::<Directory>()).or(Err(NO_MEMORY))?;
    LISTENER.kept.store(kept, Relaxed);
    // SAFETY: each stand-in has its function's signature, and `execute` takes a C string.
    unsafe {
        if let former @ 1.. = LISTENER.real_isatty.load(Relaxed) {
            Import::find(object, "isatty").ok_or(UNKNOWN)?.redirect(former).or(Err(UNKNOWN))?;
        }
        output.redirect(listener).or(Err(UNKNOWN))?;
        let former = brief.map(|(import, target)| Some((import, import.redirect(target).ok()?)));
        // Without every stand-in, the profiler would start its own timer.
        if former.iter().all(Option::is_some) {
            core::mem::transmute::<usize, extern "C" fn(*const c_char) -> c_int>(execute)(
                SOURCE.as_ptr(),
            );
        }
        former.into_iter().flatten().for_each(|(import, target)| _ = import.redirect(target));
    }
    (directory.buffers, directory.kept) = (LISTENER.buffers.load(Relaxed), kept as u64);
    (directory.start, directory.end) = (object.extent().start, object.extent().end);
    if directory.buffers == 0 || !handler::is_known() {
        return Err(UNKNOWN);
    }
    let place = (kept + DIRECTORY_OFFSET) as *mut Directory;
    // SAFETY: the mapping has room for it there, and nobody else knows of the place yet.
    unsafe { place.write(directory) };
    DIRECTORY.store(place, Release);
    Ok(())
}

extern "C" fn succeed() -> c_int {
    0
}

unsafe extern "C" fn map(
    at: usize,
    bytes: u64,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> u64 {
    let real = next!(mmap: fn(usize, u64, c_int, c_int, c_int, i64) -> u64);
    // SAFETY: the caller's own arguments.
    let address = unsafe { real(at, bytes, access, flags, file, offset) };
    if bytes == BUFFERS_BYTES {
        LISTENER.buffers.store(address, Relaxed);
    }
    address
}

unsafe extern "C" fn set_action(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut c_void,
) -> c_int {
    // SAFETY: the caller's own arguments, of which `new` is null or an action. Only the profiler
    // sets one for that signal while this stands in.
    unsafe {
        match new.as_ref().filter(|_| signal == libc::SIGPROF) {
            Some(action) => handler::set_address(action.sa_sigaction),
            None => {
                return next!(sigaction: fn(c_int, *const libc::sigaction, *mut c_void) -> c_int)(
                    signal, new, old,
                );
            }
        }
    }
    0
}

unsafe extern "C" fn write(descriptor: c_int, data: *const u8, length: usize) -> isize {
    let real = next!(write: fn(c_int, *const u8, usize) -> isize);
    if descriptor != DESCRIPTOR {
        // SAFETY: the caller's own arguments.
        return unsafe { real(descriptor, data, length) };
    }
    // SAFETY: the caller has passed this many bytes.
    match unsafe { core::slice::from_raw_parts(data, length) } {
        [SAMPLE_TAG, sample @ ..] => handler::take_sample(sample),
        names @ [NAME_TAG, ..] => keep_names(names),
        // SAFETY: 0 is always allowed.
        [TRAILER_TAG, ..] => unsafe { handler::set_address(0) },
        &[HAND_OVER_TAG, a, b, c, d] => {
            let names = (LISTENER.kept.load(Relaxed) + 4 * KEPT_NAMES) as *const u8;
            // SAFETY: the records lie there, and the program has given this file for its profile.
            unsafe {
                real(c_int::from_le_bytes([a, b, c, d]), names, LISTENER.kept_end.load(Relaxed))
            };
        }
        _ => {}
    }
    length as isize
}

/// Takes one name's record from the start of `records`, and gives it with its code id.
fn next_name<'a>(records: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let [NAME_TAG, body @ ..] = *records else { return None };
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u64::from_le_bytes);
    let (code, length) = (word(body)?, word(body.get(8..)?)? as usize);
    let length = length.checked_add(NAME_HEAD_BYTES).filter(|&length| length <= KEPT_BYTES)?;
    Some((code, records.split_off(..length)?))
}

/// PyPy lets only one thread at a time write its buffers out.
fn keep_names(mut records: &[u8]) {
    let index = LISTENER.kept.load(Relaxed);
    while let Some((code, record)) = next_name(&mut records) {
        let start = Some(LISTENER.kept_end.load(Relaxed));
        let start = start.filter(|&start| start + record.len() <= KEPT_BYTES).unwrap_or(0);
        LISTENER.kept_end.store(start + record.len(), Relaxed);
        // SAFETY: both places are within the mapping. Readers check the id of what they find.
        unsafe {
            ((index + 4 * KEPT_NAMES + start) as *mut u8)
                .copy_from_nonoverlapping(record.as_ptr(), record.len());
            AtomicU32::from_ptr((index as *mut u32).add(place_of(code)))
                .store(start as u32, Release);
        }
    }
}
