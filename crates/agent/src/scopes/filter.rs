//! The function by which a program chooses the samples that count for a scope. A process has one.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use softstep_abi::table::Filter;

use crate::sys;

/// Removing a filter waits this often, this long, for calls of it that are in progress.
const MAX_WAITS: u32 = 10_000;
const WAIT_NS: u64 = 100_000;

struct Installed {
    /// The scope that has the filter, or 0.
    scope: AtomicU64,
    function: AtomicUsize,
    argument: AtomicPtr<c_void>,
    /// How many threads may be calling it.
    running: AtomicU32,
}

static FILTER: Installed = Installed {
    scope: AtomicU64::new(0),
    function: AtomicUsize::new(0),
    argument: AtomicPtr::new(core::ptr::null_mut()),
    running: AtomicU32::new(0),
};

pub fn is_installed() -> bool {
    FILTER.scope.load(SeqCst) != 0
}

/// # Safety
/// None may be installed. Until it is removed, the function must be fit to call in a signal handler
/// with this argument.
pub unsafe fn install(scope: u64, function: Filter, argument: *mut c_void) {
    FILTER.function.store(function as usize, SeqCst);
    FILTER.argument.store(argument, SeqCst);
    FILTER.scope.store(scope, SeqCst);
}

/// Removes a scope's filter, if it has one. Once this returns, the program may free what that uses.
pub fn remove(scope: u64) {
    if FILTER.scope.compare_exchange(scope, 0, SeqCst, SeqCst).is_ok() {
        for _ in 0..MAX_WAITS {
            let running @ 1.. = FILTER.running.load(SeqCst) else { return };
            sys::time::sleep_on(&FILTER.running, running, WAIT_NS);
        }
    }
}

/// Whether the sample that is being taken counts.
#[inline]
pub(super) fn accepts_sample() -> bool {
    FILTER.scope.load(Relaxed) == 0 || run()
}

#[inline(never)]
fn run() -> bool {
    FILTER.running.fetch_add(1, SeqCst);
    let errno = sys::errno();
    // SAFETY: the program vouches for its filter until that is removed, and `remove` waits for the
    // threads that have counted themselves in.
    let accepts = !is_installed()
        || unsafe {
            let function = core::mem::transmute::<usize, Filter>(FILTER.function.load(SeqCst));
            function(FILTER.argument.load(SeqCst)) != 0
        };
    sys::set_errno(errno);
    FILTER.running.fetch_sub(1, SeqCst);
    accepts
}

/// In a forked child, the threads that were calling it are gone.
pub(super) fn after_fork() {
    FILTER.running.store(0, Relaxed);
}
