//! async-profiler's entry points for `-agentpath`, as a shim over the table of functions.

mod file_name;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicU32;

use libc::pthread_t;
use softstep_entry::async_profiler::Options;
use softstep_entry::search::{MAX_PATH, join};
use softstep_entry::table::{ScopeOptions, WALL};
use softstep_spool::Format;

use crate::api::active;
use crate::interpose::next;
use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::lock::Guarded;
use crate::sys::signal::Blocked;
use crate::{late, sys};

const MAX_OPTION_BYTES: usize = 4000;
const FAILURE: c_int = 100;

struct Session {
    options: [u8; MAX_OPTION_BYTES],
    /// 0 while it is idle.
    scope: u64,
    path: [u8; MAX_PATH],
    /// How many files have been begun.
    files: u64,
}

#[unsafe(link_section = ".bss.tables")]
static SESSION: Guarded<Session> =
    Guarded::new(Session { options: [0; _], scope: 0, path: [0; _], files: 0 });

fn write(stream: c_int, mut bytes: &[u8]) {
    let write = next!(write: fn(c_int, *const u8, usize) -> isize);
    while !bytes.is_empty() {
        // SAFETY: libc's own function, which reads at most that many bytes.
        let written @ 1.. = (unsafe { write(stream, bytes.as_ptr(), bytes.len()) }) else { return };
        bytes = &bytes[written as usize..];
    }
}

fn complain(subject: &[u8], why: &[u8]) {
    [b"[ERROR] softstep: ", subject, b": ", why, b"\n"]
        .iter()
        .for_each(|part| write(libc::STDERR_FILENO, part));
}

fn c_text(bytes: &[u8]) -> &CStr {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default()
}

fn parsed(text: &[u8]) -> Options<'_> {
    c_text(text).to_str().ok().and_then(|text| Options::parse(text).ok()).unwrap_or_default()
}

/// Says what went wrong with a file, if anything did.
fn check(path: &[u8], error: c_int) -> Option<()> {
    if error != 0 {
        // SAFETY: libc's own function, which returns a C string.
        let why = unsafe { CStr::from_ptr(next!(strerror: fn(c_int) -> *const c_char)(error)) };
        complain(c_text(path).to_bytes(), why.to_bytes());
    }
    (error == 0).then_some(())
}

impl Session {
    /// Begins the next file, and only then ends the one before, so that no sample falls between.
    fn next_file(&mut self) -> Option<()> {
        let (options, mut path, mut scope) = (parsed(&self.options), [0; MAX_PATH], 0);
        if file_name::expand(options.file, self.files, &mut path).is_none() {
            complain(b"file", b"the path is too long");
            return None;
        }
        let wanted = ScopeOptions {
            path: path.as_ptr().cast(),
            period_ns: options.period_ns(),
            flags: if options.wall { WALL } else { 0 },
            format: Format::AsyncProfiler as u8,
            separator: 0,
            filter: None,
            filter_argument: core::ptr::null_mut(),
        };
        // SAFETY: the path and the style are C strings, and there is no filter.
        check(&path, unsafe {
            (active().open_styled_scope)(&wanted, self.options.as_ptr().cast(), &mut scope)
        })?;
        self.close();
        (self.scope, self.path, self.files) = (scope, path, self.files + 1);
        Some(())
    }

    fn close(&mut self) -> Option<()> {
        let scope @ 1.. = core::mem::take(&mut self.scope) else { return None };
        check(&self.path, (active().close_scope)(scope))
    }

    fn stop(&mut self, blocked: &Blocked) {
        if self.close().is_some() && parsed(&self.options).file.is_none() {
            let _ = file::unobserved(blocked, Inherit::Descriptors, || {
                let file = Descriptor::open_to_read(libc::AT_FDCWD, c_text(&self.path))?;
                let (mut offset, mut buffer) = (0, [0; 4096]);
                while let bytes @ [_, ..] = file::read_at(file.number(), offset, &mut buffer) {
                    write(libc::STDOUT_FILENO, bytes);
                    offset += bytes.len() as u64;
                }
                Ok(())
            });
            // SAFETY: libc's own function, with a C string.
            unsafe { next!(unlink: fn(*const u8) -> c_int)(self.path.as_ptr()) };
        }
    }
}

/// The thread that serves `loop` and `timeout`.
extern "C" fn keep_time(_: usize) -> usize {
    late::take_own_name();
    let times = SESSION
        .with(|session, _| (parsed(&session.options).loop_ns, parsed(&session.options).timeout_ns));
    let (loop_ns, timeout_ns) = times.unwrap_or_default();
    let after = |start_ns: u64, length_ns: Option<u64>| {
        start_ns.saturating_add(length_ns.unwrap_or(u64::MAX))
    };
    let mut due_ns = sys::time::now_ns();
    let end_ns = after(due_ns, timeout_ns);
    loop {
        due_ns = after(due_ns, loop_ns).min(end_ns);
        while let rest_ns @ 1.. = due_ns.saturating_sub(sys::time::now_ns())
            && sys::time::sleep_on(&AtomicU32::new(0), 0, rest_ns)
        {}
        let goes_on = SESSION.with(|session, blocked| {
            let goes_on = session.scope != 0 && due_ns < end_ns && session.next_file().is_some();
            if !goes_on {
                session.stop(blocked);
            }
            goes_on
        });
        if goes_on != Some(true) {
            return 0;
        }
    }
}

fn begin(text: &CStr) -> Option<()> {
    let options =
        text.to_str().map_err(|_| ("options", "they are not UTF-8")).and_then(Options::parse);
    let options =
        options.inspect_err(|(option, why)| complain(option.as_bytes(), why.as_bytes())).ok()?;
    if !options.start {
        return Some(());
    }
    SESSION.with(|session, _| {
        if session.scope != 0 || join(&mut session.options, &[text.to_bytes()]).is_none() {
            complain(
                b"start",
                b"it has been started already, or the options are over 4000 bytes long",
            );
            return None;
        }
        session.next_file()?;
        if options.loop_ns.or(options.timeout_ns).is_some() {
            let create = next!(pthread_create: fn(*mut pthread_t, usize, extern "C" fn(usize) -> usize, usize) -> c_int);
            let mut id = 0;
            // SAFETY: libc's own function. The thread inherits a mask that blocks everything.
            check(b"loop or timeout\0", unsafe { create(&raw mut id, 0, keep_time, 0) })?;
        }
        Some(())
    })?
}

/// # Safety
/// `options` must be null or a C string.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[allow(non_snake_case)]
unsafe extern "C" fn Agent_OnLoad(_machine: usize, options: *const c_char) -> c_int {
    // SAFETY: as the caller promises.
    begin(if options.is_null() { c"" } else { unsafe { CStr::from_ptr(options) } })
        .map_or(FAILURE, |()| 0)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[allow(non_snake_case)]
extern "C" fn Agent_OnUnload() {
    SESSION.with(Session::stop);
}
