//! gperftools' heap profiler. The recorder numbers the files, and decides when the next is due.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softstep_abi::table::{ACROSS_FORK, MEMORY, ScopeOptions};
use softstep_launch::search::{MAX_PATH, join};
use softstep_spool::Format;

use super::variables::{handle_signal, number};
use crate::exports::reply;
use crate::exports::table::active;
use crate::loader;
use crate::sys::lock::Lock;
use crate::sys::signal::Blocked;
use crate::sys::{file, text};

/// Each variable that says when a file is due, with its default. The recorder gets them in this order.
const INTERVALS: [(&[u8], u64); 4] = [
    (b"HEAP_PROFILE_ALLOCATION_INTERVAL", 1 << 30),
    (b"HEAP_PROFILE_DEALLOCATION_INTERVAL", 0),
    (b"HEAP_PROFILE_INUSE_INTERVAL", 100 << 20),
    (b"HEAP_PROFILE_TIME_INTERVAL", 0),
];
/// Every scope samples time too, and this one has no use for it.
const PERIOD_NS: u64 = 100_000_000;

/// 0 while it is idle.
static SCOPE: AtomicU64 = AtomicU64::new(0);
static STARTING: Lock = Lock::new();

fn start(prefix: &CStr) {
    let Some(blocked) = Blocked::all() else { return };
    let _held = STARTING.hold(&blocked);
    let (mut digits, mut style) = ([[0; 20]; 4], [0; 4 * 21]);
    let mut numbers = INTERVALS
        .iter()
        .zip(&mut digits)
        .map(|(&(name, default), digits)| text::decimal(number(name).unwrap_or(default), digits));
    let parts: [&[u8]; 7] = core::array::from_fn(|index| {
        if index % 2 == 0 { numbers.next().unwrap_or_default() } else { b"," }
    });
    let options = ScopeOptions {
        path: prefix.as_ptr(),
        period_ns: PERIOD_NS,
        flags: MEMORY | ACROSS_FORK,
        format: Format::GperftoolsHeap as u8,
        separator: b'_',
        filter: None,
        filter_argument: core::ptr::null_mut(),
        memory_interval: number(b"TCMALLOC_SAMPLE_PARAMETER").unwrap_or(0),
    };
    let (style, mut scope) = (join(&mut style, &parts).unwrap_or_default(), 0);
    // SAFETY: the path and the style are C strings, and there is no filter.
    let mut open = || unsafe { (active().open_styled_scope)(&options, style.as_ptr(), &mut scope) };
    if SCOPE.load(Relaxed) == 0 && open() == 0 {
        SCOPE.store(scope, Relaxed);
    }
}

/// Starts it as `HEAPPROFILE` asks. `suffix` tells this process's files from those of others.
pub fn start_from_environment(prefix: &[u8], suffix: [&[u8]; 4]) {
    extern "C" fn on_signal(_: c_int) {
        crate::arch::turn_alignment_check_off();
        HeapProfilerDump(core::ptr::null());
    }
    let [a, b, c, d] = suffix;
    join(&mut [0; MAX_PATH], &[prefix, a, b, c, d]).inspect(|prefix| start(prefix));
    handle_signal(b"HEAPPROFILESIGNAL", on_signal);
}

/// The profile so far, in memory from the program's `malloc`.
fn text_of(scope: u64) -> Option<*mut c_char> {
    let (blocked, mut buffer) = (Blocked::all()?, [0; MAX_PATH]);
    let path = (scope != 0).then(|| reply::temporary_path(&mut buffer)).flatten();
    // SAFETY: both are C strings.
    let path =
        path.filter(|it| unsafe { (active().dump_scope)(scope, it.as_ptr(), c"".as_ptr()) } == 0);
    let length = path.and_then(|path| file::status(path).ok()).map_or(0, |it| it.st_size as usize);
    let calloc = loader::permanent().find_map(|entry| entry.symbol("calloc"))?;
    // SAFETY: that symbol has this signature, and gives so many bytes that are the caller's alone.
    let bytes = unsafe {
        let calloc: unsafe extern "C" fn(usize, usize) -> *mut u8 = core::mem::transmute(calloc);
        core::ptr::slice_from_raw_parts_mut(calloc(length + 1, 1), length).as_mut()
    }?;
    path.map(|path| reply::take_file(path, bytes, &blocked));
    Some(bytes.as_mut_ptr().cast())
}

super::export! {
    unsafe extern "C" fn HeapProfilerStart(prefix: *const c_char) {
        if !prefix.is_null() {
            // SAFETY: the header asks for a C string.
            start(unsafe { CStr::from_ptr(prefix) });
        }
    }

    /// As in gperftools, it writes no file.
    extern "C" fn HeapProfilerStop() {
        if let scope @ 1.. = SCOPE.swap(0, Relaxed) {
            (active().stop_scope)(scope, false);
        }
    }

    /// gperftools only logs the reason.
    extern "C" fn HeapProfilerDump(_: *const c_char) {
        if let scope @ 1.. = SCOPE.load(Relaxed) {
            (active().flush_scope)(scope);
        }
    }

    extern "C" fn IsHeapProfilerRunning() -> c_int {
        (SCOPE.load(Relaxed) != 0).into()
    }

    /// The text is empty while it is idle.
    extern "C" fn GetHeapProfile() -> *mut c_char {
        text_of(SCOPE.load(Relaxed)).unwrap_or_default()
    }
}
