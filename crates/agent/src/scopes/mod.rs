//! Scopes: the stretches of a process's or a thread's life that the program wants a profile of.
//!
//! The agent only runs its clocks at the highest rate that is asked for, and marks where each
//! scope begins and ends. The recorder sorts the samples and writes the files.

mod inheritance;
mod open;
mod output;

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

pub use inheritance::{
    claim_name, has_legacy, inherit, legacy_to_text, rejoin_process, rejoin_thread,
};
pub use open::{await_at_exit, caller, choose_thread, close, connect, dump, flush, open, stop};
use softstep_abi::table::{Filter, MAX_SCOPES, WALL};
use softstep_spool::Record;

use crate::process;
use crate::sys::lock::Lock;
use crate::thread::{Thread, registry};

/// Held while the process's scopes change, and while a thread is given state.
pub static SET_UP: Lock = Lock::new();

static OF_PROCESS: [Shared; MAX_SCOPES] = [const {
    Shared { id: AtomicU64::new(0), period_ns: AtomicU64::new(0), flags: AtomicU32::new(0) }
}; MAX_SCOPES];
/// What those add up to.
static PERIOD_NS: AtomicU64 = AtomicU64::new(0);
static IS_WALL: AtomicBool = AtomicBool::new(false);
/// Whether any thread has had a scope of its own, and whether one measured wall time.
static THREAD_FLAGS: AtomicU32 = AtomicU32::new(0);
static SAMPLED_NS: AtomicU64 = AtomicU64::new(0);
/// The scope that has the filter, its function and its argument.
static FILTERED_SCOPE: AtomicU64 = AtomicU64::new(0);
static FILTER: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static FILTERS_RUNNING: AtomicU32 = AtomicU32::new(0);

/// An open scope, or with id 0 a free place.
#[derive(Clone, Copy, Default)]
struct Scope {
    id: u64,
    period_ns: u64,
    flags: u32,
}

/// A [`Scope`] that changes only under [`SET_UP`].
struct Shared {
    id: AtomicU64,
    period_ns: AtomicU64,
    flags: AtomicU32,
}

/// Where a scope is kept.
trait Place {
    fn get(&self) -> Scope;
    fn set(&self, scope: Scope);
}

impl Place for Shared {
    fn get(&self) -> Scope {
        Scope {
            id: self.id.load(Relaxed),
            period_ns: self.period_ns.load(Relaxed),
            flags: self.flags.load(Relaxed),
        }
    }

    fn set(&self, scope: Scope) {
        self.period_ns.store(scope.period_ns, Relaxed);
        self.flags.store(scope.flags, Relaxed);
        self.id.store(scope.id, Relaxed);
    }
}

impl Place for Cell<Scope> {
    fn get(&self) -> Scope {
        Cell::get(self)
    }

    fn set(&self, scope: Scope) {
        Cell::set(self, scope);
    }
}

/// The shortest period and whether any measures wall time.
fn sum_up(places: &[impl Place]) -> (u64, bool) {
    let scopes = places.iter().map(Place::get);
    (
        shortest(scopes.clone().map(|scope| scope.period_ns)),
        scopes.into_iter().any(|scope| scope.flags & WALL != 0),
    )
}

fn refresh_process() {
    let (period_ns, is_wall) = sum_up(&OF_PROCESS);
    IS_WALL.store(is_wall, SeqCst);
    PERIOD_NS.store(period_ns, SeqCst);
}

/// The scopes of one thread alone.
#[derive(Default)]
pub struct ThreadScopes {
    open: [Cell<Scope>; MAX_SCOPES],
    period_ns: Cell<u64>,
    is_wall: Cell<bool>,
}

impl ThreadScopes {
    fn refresh(&self) {
        let (period_ns, is_wall) = sum_up(&self.open);
        self.period_ns.set(period_ns);
        self.is_wall.set(is_wall);
    }
}

/// The least of some periods, where 0 stands for none.
#[inline]
pub fn shortest(periods_ns: impl IntoIterator<Item = u64>) -> u64 {
    periods_ns.into_iter().filter(|&period_ns| period_ns != 0).min().unwrap_or(0)
}

/// The period that scopes ask of a thread, or 0.
#[inline]
pub fn period_ns(thread: &Thread) -> u64 {
    shortest([PERIOD_NS.load(SeqCst), thread.scopes.period_ns.get()])
}

pub fn covers_process() -> bool {
    PERIOD_NS.load(SeqCst) != 0
}

fn tree_is_wall() -> bool {
    process::control()
        .is_some_and(|control| control.options().wall && control.period_ns.load(Relaxed) != 0)
}

/// Whether the recorder measures a thread's waits.
pub fn is_watched(thread: &Thread) -> bool {
    let is_left_out = || {
        process::control().is_some_and(|control| control.options().main_thread_only)
            && thread.tid.get() != process::pid()
    };
    process::is_sampled()
        && (IS_WALL.load(SeqCst) || thread.scopes.is_wall.get() || tree_is_wall() && !is_left_out())
}

/// Whether it may be measuring those of any thread.
pub fn any_is_wall() -> bool {
    IS_WALL.load(SeqCst) || THREAD_FLAGS.load(Relaxed) & WALL != 0 || tree_is_wall()
}

/// Has the recorder watch another thread, which may be asleep, if the process's waits are wanted.
pub fn point_out(slot: &registry::Slot) {
    if let tid @ 1.. = slot.tid.load(SeqCst)
        && (IS_WALL.load(SeqCst) || tree_is_wall())
    {
        process::emit(Record::Thread { thread: slot.id(), tid });
        process::emit(Record::Mark { thread: slot.id(), cpu_ns: None });
    }
}

/// Counts a sample for the process's scopes, and says whether the filter lets it through.
#[inline]
pub fn count_sample(weight_ns: u64) -> bool {
    if !covers_process() {
        return true;
    }
    let is_let_through = FILTERED_SCOPE.load(Relaxed) == 0 || run_filter();
    SAMPLED_NS.fetch_add(if is_let_through { weight_ns } else { 0 }, Relaxed);
    #[cfg(feature = "gperftools")]
    crate::gperftools::SAMPLE_COUNT.fetch_add(is_let_through.into(), Relaxed);
    is_let_through
}

#[inline(never)]
fn run_filter() -> bool {
    FILTERS_RUNNING.fetch_add(1, SeqCst);
    let errno = crate::sys::errno();
    // SAFETY: the program vouches for its filter until its scope is closed, and closing waits for
    // those that have been counted in.
    let is_let_through = FILTERED_SCOPE.load(SeqCst) == 0
        || unsafe {
            core::mem::transmute::<usize, Filter>(FILTER[0].load(SeqCst))(
                FILTER[1].load(SeqCst) as *mut _
            )
        } != 0;
    crate::sys::set_errno(errno);
    FILTERS_RUNNING.fetch_sub(1, SeqCst);
    is_let_through
}

pub extern "C" fn sampled_ns() -> u64 {
    SAMPLED_NS.load(Relaxed)
}
