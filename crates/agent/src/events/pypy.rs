//! Turns PyPy's built-in profiler on, and stands in for its timer, its signal and its file.
//!
//! Only Python code can turn it on. So the agent runs a few lines, as a callback from C would, at
//! a moment when PyPy has let go of its lock: when it first asks whether a file is a terminal.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use softstep_runtimes::pypy::{
    BUFFERS_BYTES, Directory, KEPT_BYTES, KEPT_NAMES, NAME_HEAD_BYTES, NAME_TAG, TELLTALE, place_of,
};

use crate::capture::Thread;
use crate::loader::{self, Import, Object, next};
use crate::runtimes;
use crate::runtimes::python::pypy::{DIRECTORY, HANDLER, take_sample};
use crate::sys::memory::Reader;
use crate::sys::{self, mapping};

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
const UNKNOWN: &[u8] = b"this PyPy has native stacks only, since its `_vmprof` module is missing, \
                         in use, or unlike that of PyPy 7.3; use that version, and not with vmprof";

static HAS_TRIED: AtomicBool = AtomicBool::new(false);
static BUFFERS: AtomicU64 = AtomicU64::new(0);
static KEPT: AtomicUsize = AtomicUsize::new(0);
static KEPT_END: AtomicUsize = AtomicUsize::new(0);
static IS_TERMINAL: AtomicUsize = AtomicUsize::new(0);
fn pypy() -> Option<(Object<'static>, usize)> {
    let execute = loader::permanent().find_map(|entry| entry.symbol(TELLTALE))?;
    Some((loader::permanent_object_at(execute as u64)?, execute))
}

/// At start-up, arranges for [`listen`] to be called if this is PyPy.
pub fn prepare() {
    static HAS_ASKED: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn is_terminal(descriptor: c_int) -> c_int {
        // PyPy's C code may ask once, before there is an interpreter.
        if HAS_ASKED.swap(true, Relaxed) || discover().is_some() {
            listen();
        }
        // SAFETY: libc's own function.
        unsafe { next!(isatty: fn(c_int) -> c_int)(descriptor) }
    }
    let Some((object, _)) = pypy() else { return };
    let import = Import::find(&object, "isatty");
    // SAFETY: the stand-in ends by calling that function, and the program has one thread.
    match import.map(|import| unsafe { import.redirect(is_terminal as *const () as usize) }) {
        Some(Ok(former)) => IS_TERMINAL.store(former, Relaxed),
        _ => runtimes::warn(&[UNKNOWN]),
    }
}

/// Does nothing unless this is PyPy, which must then have called out of Python code to get here.
pub extern "C" fn listen() {
    if !HAS_TRIED.swap(true, Relaxed)
        && let Some((object, execute)) = pypy()
    {
        let errno = sys::errno();
        match turn_on(&object, execute) {
            Some(()) => runtimes::note_presence(),
            None => runtimes::warn(&[UNKNOWN]),
        }
        sys::set_errno(errno);
    }
}

fn discover() -> Option<Directory> {
    // SAFETY: it takes no argument.
    Directory::discover(&Reader::default(), unsafe { next!(pthread_self: fn() -> u64)() })
}

fn turn_on(object: &Object<'static>, execute: usize) -> Option<()> {
    const DIRECTORY_OFFSET: usize = 4 * KEPT_NAMES + KEPT_BYTES;
    let find = |name, target: *const ()| Some((Import::find(object, name)?, target as usize));
    let (output, listener) = find("write", write as _)?;
    let brief = [
        find("mmap", map as _)?,
        find("sigaction", set_action as _)?,
        find("setitimer", succeed as _)?,
        // Its hook would close the file in a child.
        find("__register_atfork", succeed as _)?,
    ];
    let mut directory = discover()?;
    let kept = mapping::map_private(DIRECTORY_OFFSET + size_of::<Directory>()).ok()?;
    KEPT.store(kept, Relaxed);
    // SAFETY: each stand-in has its function's signature, and `execute` takes a C string.
    unsafe {
        if let former @ 1.. = IS_TERMINAL.load(Relaxed) {
            Import::find(object, "isatty")?.redirect(former).ok()?;
        }
        output.redirect(listener).ok()?;
        let former = brief.map(|(import, target)| Some((import, import.redirect(target).ok()?)));
        // Without every stand-in, the profiler would start its own timer.
        if former.iter().all(Option::is_some) {
            core::mem::transmute::<usize, extern "C" fn(*const c_char) -> c_int>(execute)(
                SOURCE.as_ptr(),
            );
        }
        former.into_iter().flatten().for_each(|(import, target)| _ = import.redirect(target));
    }
    (directory.buffers, directory.kept) = (BUFFERS.load(Relaxed), kept as u64);
    (directory.start, directory.end) = (object.extent().start, object.extent().end);
    (directory.buffers != 0 && HANDLER.load(Relaxed) != 0).then(|| {
        let place = (kept + DIRECTORY_OFFSET) as *mut Directory;
        // SAFETY: the mapping has room for it there, and nobody else knows of the place yet.
        unsafe { place.write(directory) };
        DIRECTORY.store(place, Release);
    })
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
        BUFFERS.store(address, Relaxed);
    }
    address
}

unsafe extern "C" fn set_action(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut c_void,
) -> c_int {
    // SAFETY: the caller's own arguments, of which `new` is null or an action.
    unsafe {
        match new.as_ref().filter(|_| signal == libc::SIGPROF) {
            Some(action) => HANDLER.store(action.sa_sigaction, Relaxed),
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
        [SAMPLE_TAG, sample @ ..] => {
            Thread::current()
                .inspect(|thread| take_sample(&thread.runtimes.python.question, sample));
        }
        names @ [NAME_TAG, ..] => _ = keep_names(names),
        [TRAILER_TAG, ..] => HANDLER.store(0, Relaxed),
        &[HAND_OVER_TAG, a, b, c, d] => {
            let names = (KEPT.load(Relaxed) + 4 * KEPT_NAMES) as *const u8;
            // SAFETY: the records lie there, and the program has given this file for its profile.
            unsafe { real(c_int::from_le_bytes([a, b, c, d]), names, KEPT_END.load(Relaxed)) };
        }
        _ => {}
    }
    length as isize
}

/// PyPy lets only one thread at a time write its buffers out.
fn keep_names(mut records: &[u8]) -> Option<()> {
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u64::from_le_bytes);
    let index = KEPT.load(Relaxed);
    while let [NAME_TAG, body @ ..] = records {
        let (code, length) = (word(body)?, word(body.get(8..)?)? as usize);
        let record = records.split_off(..length.checked_add(NAME_HEAD_BYTES)?)?;
        let room = KEPT_BYTES.checked_sub(record.len())?;
        let start = Some(KEPT_END.load(Relaxed)).filter(|&start| start <= room).unwrap_or(0);
        KEPT_END.store(start + record.len(), Relaxed);
        // SAFETY: both places are within the mapping. Readers check the id of what they find.
        unsafe {
            ((index + 4 * KEPT_NAMES + start) as *mut u8)
                .copy_from_nonoverlapping(record.as_ptr(), record.len());
            AtomicU32::from_ptr((index as *mut u32).add(place_of(code)))
                .store(start as u32, Release);
        }
    }
    Some(())
}
