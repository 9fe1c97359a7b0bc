//! The scopes that are open on the process, and on each thread.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use softstep_abi::table::{MAX_SCOPES, RESIDENT_SIZE, WALL};

use crate::sys::lock::Lock;
use crate::sys::resident;

/// Held while the process's scopes change, and while a thread is given state.
pub static SET_UP: Lock = Lock::new();

pub(super) struct ProcessScopes {
    pub open: [SharedScope; MAX_SCOPES],
    /// The shortest period among those, or 0.
    period_ns: AtomicU64,
    /// The shortest interval between allocations among those, or 0.
    memory_interval: AtomicU64,
    /// Whether any of those measures wall time.
    pub is_wall: AtomicBool,
    /// The flags of all scopes that single threads have had.
    pub thread_flags: AtomicU32,
    /// The hash of an output's name that this process or an ancestor has claimed, or 0.
    pub claimed_name: AtomicU64,
}

pub(super) static PROCESS: ProcessScopes = ProcessScopes {
    open: [const {
        SharedScope {
            id: AtomicU64::new(0),
            period_ns: AtomicU64::new(0),
            memory_interval: AtomicU64::new(0),
            flags: AtomicU32::new(0),
        }
    }; MAX_SCOPES],
    period_ns: AtomicU64::new(0),
    memory_interval: AtomicU64::new(0),
    is_wall: AtomicBool::new(false),
    thread_flags: AtomicU32::new(0),
    claimed_name: AtomicU64::new(0),
};

/// An open scope, or with id 0 a free place.
#[derive(Clone, Copy, Default)]
pub struct Scope {
    pub id: u64,
    pub period_ns: u64,
    /// The bytes between samples of allocations, or 0 for none.
    pub memory_interval: u64,
    pub flags: u32,
}

impl Scope {
    /// The process's resident size, if the scope asks for it.
    pub fn resident_bytes(&self) -> Option<u64> {
        (self.flags & RESIDENT_SIZE != 0).then(resident::size).flatten()
    }
}

/// A [`Scope`] that changes only under [`SET_UP`].
pub(super) struct SharedScope {
    id: AtomicU64,
    period_ns: AtomicU64,
    memory_interval: AtomicU64,
    flags: AtomicU32,
}

/// Where a scope is kept.
pub trait Place {
    fn get(&self) -> Scope;
    fn set(&self, scope: Scope);
}

impl Place for SharedScope {
    fn get(&self) -> Scope {
        Scope {
            id: self.id.load(Relaxed),
            period_ns: self.period_ns.load(Relaxed),
            memory_interval: self.memory_interval.load(Relaxed),
            flags: self.flags.load(Relaxed),
        }
    }

    fn set(&self, scope: Scope) {
        self.period_ns.store(scope.period_ns, Relaxed);
        self.memory_interval.store(scope.memory_interval, Relaxed);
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

fn find(places: &[impl Place], id: u64) -> Option<&dyn Place> {
    places.iter().find(|place| place.get().id == id).map(|place| place as &dyn Place)
}

/// The shortest period and interval of some scopes, and all their flags.
fn sum_up(places: &[impl Place]) -> Scope {
    places.iter().map(Place::get).fold(Scope::default(), |all, scope| Scope {
        id: 0,
        period_ns: shortest([all.period_ns, scope.period_ns]),
        memory_interval: shortest([all.memory_interval, scope.memory_interval]),
        flags: all.flags | scope.flags,
    })
}

/// The least of some periods, where 0 stands for none.
#[inline]
pub fn shortest(periods_ns: impl IntoIterator<Item = u64>) -> u64 {
    periods_ns.into_iter().filter(|&period_ns| period_ns != 0).min().unwrap_or(0)
}

/// The place of one of the process's scopes, or with id 0 a free place.
pub fn find_in_process(id: u64) -> Option<&'static dyn Place> {
    find(&PROCESS.open, id)
}

/// Makes a change to the process's scopes take effect.
pub fn refresh_process() {
    let Scope { period_ns, memory_interval, flags, .. } = sum_up(&PROCESS.open);
    PROCESS.memory_interval.store(memory_interval, SeqCst);
    PROCESS.is_wall.store(flags & WALL != 0, SeqCst);
    PROCESS.period_ns.store(period_ns, SeqCst);
}

/// For when their recorder has gone.
pub fn close_process_scopes() {
    PROCESS.open.iter().for_each(|place| place.set(Scope::default()));
    refresh_process();
}

/// The period that the process's scopes ask of every thread, or 0.
#[inline]
pub fn process_period_ns() -> u64 {
    PROCESS.period_ns.load(SeqCst)
}

/// The interval between allocations that they ask of every thread, or 0.
pub fn memory_interval() -> u64 {
    PROCESS.memory_interval.load(Relaxed)
}

#[inline]
pub fn covers_process() -> bool {
    process_period_ns() != 0
}

/// Whether the process has a scope open, or any of its threads may have.
pub fn has_any() -> bool {
    covers_process() || PROCESS.thread_flags.load(Relaxed) != 0
}

/// The scopes of one thread alone.
#[derive(Default)]
pub struct ThreadScopes {
    pub(super) open: [Cell<Scope>; MAX_SCOPES],
    pub(super) is_wall: Cell<bool>,
    memory_interval: Cell<u64>,
}

impl ThreadScopes {
    /// The place of one of them, or with id 0 a free place.
    pub fn find(&self, id: u64) -> Option<&dyn Place> {
        find(&self.open, id)
    }

    /// The interval between allocations that they ask for, or 0.
    pub fn memory_interval(&self) -> u64 {
        self.memory_interval.get()
    }

    /// Makes a change to them take effect, and gives the period that they now ask for, or 0.
    #[must_use]
    pub fn refresh(&self) -> u64 {
        let Scope { period_ns, memory_interval, flags, .. } = sum_up(&self.open);
        self.memory_interval.set(memory_interval);
        PROCESS.thread_flags.fetch_or(flags, Relaxed);
        self.is_wall.set(flags & WALL != 0);
        period_ns
    }
}
