//! The snapshot in which the agent keeps a thread's Ruby stack.
//!
//! Ruby's frames can be read safely only by their own thread. It takes a snapshot at each tick, and
//! in wall mode also as it gives up the GVL, so that the recorder can read that while it sleeps.

use core::sync::atomic::AtomicU64;

use softstep_spool::{Frame, Tier};

/// The agent's pointer to a count, and then so many pairs of a thread id and its snapshot's address.
pub const DIRECTORY_SYMBOL: &str = "softstep_ruby_snapshots";

/// How many entries a snapshot holds. The rest of a sample's room is for native frames.
pub const MAX_ENTRIES: usize = 1984;

/// Nothing is known yet about the thread and the GVL.
pub const UNKNOWN: u64 = 0;
/// The thread has the GVL, or gave it up unwatched, so the entries are out of date.
pub const HOLDING: u64 = 1;
/// It has given up the GVL, to sleep or to do native work.
pub const RELEASED: u64 = 2;
/// It is waiting for the GVL.
pub const WANTING: u64 = 3;

/// The start of a snapshot, which its entries follow.
#[repr(C)]
pub struct Header {
    /// One of [`UNKNOWN`], [`HOLDING`], [`RELEASED`] and [`WANTING`].
    pub lock: AtomicU64,
    /// When the thread began to want the GVL, on `CLOCK_MONOTONIC`.
    pub wanted_ns: AtomicU64,
    /// How many entries there are, leaf first.
    pub count: AtomicU64,
    /// Where on the native stack the interpreter was last entered.
    pub innermost: AtomicU64,
    /// The id of the thread that made it want the GVL by ending its sleep, or 0.
    pub waker: AtomicU64,
    /// The id of the fiber that is its task, or 0.
    pub fiber: AtomicU64,
    /// That fiber's outermost entry.
    pub fiber_root: AtomicU64,
    /// The address of the [`FiberRecord`](super::FiberRecord) whose labels it has, or 0.
    pub labelled: AtomicU64,
}

/// One Ruby frame, in a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry(pub u64);

impl Entry {
    /// Frames were left out here.
    pub const GAP: Self = Self(0);
    /// As the last entry: the frames are those of a fiber that nobody has resumed. Like a thread,
    /// it has no callers, not even the native ones of the thread that runs it.
    pub const NO_CALLER: Self = Self(1 << 58);
    /// The frame is of a method that is written in C.
    pub const NATIVE: u64 = 1 << 56;
    /// That method is an extension's.
    pub const EXTENSION: u64 = 1 << 57;
    const LINE_BITS: u32 = 20;

    /// A line that does not fit becomes 0.
    pub fn new(function: u64, line: u32, flags: u64) -> Self {
        let line = if line >> Self::LINE_BITS == 0 { line.into() } else { 0 };
        Self(flags | function << Self::LINE_BITS | line)
    }

    /// Whether it has one of the flags.
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// The id of its function, or 0.
    pub fn function(self) -> u64 {
        (self.0 % Self::NATIVE) >> Self::LINE_BITS
    }

    pub(super) fn frame(self, tier: Option<Tier>) -> Frame {
        match self.function() {
            0 => Frame::Gap,
            function => {
                Frame::Runtime { function, line: self.0 as u32 % (1 << Self::LINE_BITS), tier }
            }
        }
    }
}
