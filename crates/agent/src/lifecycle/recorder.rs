//! Starts a recorder, for a program that asks for a profile and has none.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU8};

use softstep_abi::table::{RECORDER_PATH_BYTES, RECORDER_PLACEHOLDER, SERVE};
use softstep_launch::environment::value_in;
use softstep_launch::kernel::calls::CLONE_STARTER;
use softstep_launch::search::{self, MAX_PATH};

use crate::sys::gate::{Permit, call_permitted};
use crate::sys::signal::Blocked;
use crate::sys::{self, Call, Errno, call};
use crate::{arch, loader};

/// All that a recorder needs of the environment. The rest could make it profile itself.
const PASSED_ON: &[&[u8]] = &[
    b"TMPDIR",
    b"HOME",
    b"XDG_CACHE_HOME",
    b"SOFTSTEP_DEBUG_DIRS",
    b"SOFTSTEP_REFUSED",
    b"DEBUGINFOD_URLS",
    b"DEBUGINFOD_HEADERS_FILE",
    b"DEBUGINFOD_CACHE_PATH",
    b"DEBUGINFOD_TIMEOUT",
    b"DEBUGINFOD_MAXTIME",
    b"DEBUGINFOD_MAXSIZE",
    b"CURL_CA_BUNDLE",
    b"SSL_CERT_FILE",
    b"SSL_CERT_DIR",
    b"http_proxy",
    b"https_proxy",
    b"HTTPS_PROXY",
    b"all_proxy",
    b"ALL_PROXY",
    b"no_proxy",
    b"NO_PROXY",
];

/// `softstep library` writes a path here, in the file. The bytes are atomics, so that the compiler
/// does not assume that they still hold the placeholder.
static OWN_PROGRAM: [AtomicU8; RECORDER_PATH_BYTES] = {
    let mut bytes = [const { AtomicU8::new(0) }; RECORDER_PATH_BYTES];
    let mut index = 0;
    while index < RECORDER_PLACEHOLDER.len() {
        bytes[index] = AtomicU8::new(RECORDER_PLACEHOLDER[index]);
        index += 1;
    }
    bytes
};
/// The first path that any copy of the agent has offered.
static PROGRAM: AtomicPtr<c_char> = AtomicPtr::new(core::ptr::null_mut());

/// The recorder that this copy of the agent was given, or "".
pub fn own_program() -> &'static CStr {
    // SAFETY: the bytes end with a NUL, and never change.
    let path = unsafe { CStr::from_ptr(core::hint::black_box(OWN_PROGRAM.as_ptr()).cast()) };
    if path.to_bytes().starts_with(b"/") { path } else { c"" }
}

/// # Safety
/// `path` must be a C string that is never freed.
pub unsafe fn offer_program(path: *const c_char) {
    // SAFETY: as the caller promises.
    if !can_start() && unsafe { *path } != 0 {
        PROGRAM.store(path.cast_mut(), Relaxed);
    }
}

pub fn can_start() -> bool {
    !PROGRAM.load(Relaxed).is_null()
}

/// Starts a recorder, and returns its spool's path.
///
/// `exec` makes any child send `SIGCHLD`, so a brief process that never execs stands between.
#[inline(never)]
pub fn start<'a>(_: &Blocked, spool: &'a mut [u8; MAX_PATH]) -> sys::Result<&'a CStr> {
    let calls = [
        Call::Starter,
        Call::HelperExit,
        Call::NewSession,
        Call::Close,
        Call::Pipe,
        Call::Read,
        Call::Exec,
        Call::Wait,
    ];
    let _permit = Permit::new(calls.iter().fold(0, |bits, call| bits | call.bit()))?;
    let mut buffer = [0; MAX_PATH];
    let program = find_program(&mut buffer).ok_or(Errno(libc::ENOENT))?;
    let arguments = [program.as_ptr(), SERVE.as_ptr(), core::ptr::null()];
    let mut variables = [core::ptr::null(); PASSED_ON.len() + 1];
    let passed_on = PASSED_ON.iter().filter_map(|name| {
        loader::variables().iter().find(|entry| value_in(entry.to_bytes(), name).is_some())
    });
    variables.iter_mut().zip(passed_on).for_each(|(place, entry)| *place = entry.as_ptr());

    spool.fill(0);
    // SAFETY: each task has descriptors of its own, shares this memory only while its creator
    // waits, and has signals blocked. The kernel writes two numbers, and less than the buffer.
    unsafe {
        let mut run = || {
            _ = call_permitted(
                Call::Exec,
                [
                    program.as_ptr() as usize,
                    arguments.as_ptr() as usize,
                    variables.as_ptr() as usize,
                ],
            )
        };
        let mut starter = || {
            let _ = call!(NewSession);
            close_all();
            // With nothing open, the pipe is descriptors 0 and 1.
            let mut ends = [0i32; 2];
            if call!(Pipe, &raw mut ends, 0).is_ok() && ends == [0, 1] {
                arch::run_in_task(CLONE_STARTER, &mut run);
                let _ = call!(Close, 1);
                let _ = call!(Read, 0, spool.as_mut_ptr(), MAX_PATH - 1);
            }
        };
        let starter = arch::run_in_task(CLONE_STARTER, &mut starter);
        if starter < 0 {
            return Err(Errno(-starter as i32));
        }
        let _ = call!(Wait, starter, 0, libc::__WCLONE, 0);
    }
    CStr::from_bytes_until_nul(spool).ok().filter(|path| !path.is_empty()).ok_or(Errno(libc::EIO))
}

/// The program that the library came with, or if that has gone, the one on `PATH`.
fn find_program(buffer: &mut [u8; MAX_PATH]) -> Option<&CStr> {
    // SAFETY: it is null, or what `offer_program` was promised.
    let offered = unsafe { CStr::from_ptr(PROGRAM.load(Relaxed).as_ref()?) };
    let is_runnable = |path: &CStr| sys::file::access(path, libc::X_OK).is_ok();
    if is_runnable(offered) {
        return Some(offered);
    }
    search::find(b"softstep", loader::variable(b"PATH"), buffer, |path| {
        path.to_bytes().starts_with(b"/") && is_runnable(path)
    })
}

/// # Safety
/// The calling task must have descriptors of its own.
unsafe fn close_all() {
    const MOST_DESCRIPTORS: u64 = 1 << 20;
    // SAFETY: as the caller promises.
    unsafe {
        if call!(CloseRange, 0, u32::MAX, 0).is_err() {
            for descriptor in 0..sys::limit(libc::RLIMIT_NOFILE).min(MOST_DESCRIPTORS) {
                let _ = call!(Close, descriptor);
            }
        }
    }
}
