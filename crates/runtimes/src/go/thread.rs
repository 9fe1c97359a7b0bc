//! The runtime's records of a goroutine, its `g`, and of a thread, its `m`.

use core::ops::Range;

use softstep_unwind::Memory;

use crate::read::Fields;

/// A goroutine's stack is copied up to this length, from its innermost frame on.
const MAX_COPIED_BYTES: u64 = 1 << 20;

// In a goroutine's record. These have not moved since Go 1.18.
const STACK_LOW: u64 = 0;
const STACK_HIGH: u64 = 8;
const THREAD: u64 = 48;
const SAVED_SP: u64 = 56;
const SAVED_PC: u64 = 64;
const SAVED_SELF: u64 = 72;

// In a thread's record, before Go 1.25 and from then on.
const IDS: [u64; 2] = [72, 64];
const CURRENT: [u64; 2] = [192, 184];

/// A goroutine, or the stand-in for one that a thread has for its system stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Goroutine(u64);

/// A thread that runs goroutines, by the address of its record.
#[derive(Clone, Copy)]
pub struct Thread(pub u64);

impl Goroutine {
    /// The one whose record is at an address, if one is.
    pub(super) fn at(memory: &impl Memory, address: u64) -> Option<Self> {
        (memory.at(address, SAVED_SELF)? == address).then_some(Self(address))
    }

    pub(super) fn address(self) -> u64 {
        self.0
    }

    /// The memory of its stack.
    pub fn stack(self, memory: &impl Memory) -> Option<Range<u64>> {
        Some(memory.at(self.0, STACK_LOW)?..memory.at(self.0, STACK_HIGH)?)
    }

    /// The instruction and stack pointers with which it last left its stack.
    pub fn saved(self, memory: &impl Memory) -> Option<(u64, u64)> {
        Some((memory.at(self.0, SAVED_PC)?, memory.at(self.0, SAVED_SP)?))
    }
}

impl Thread {
    /// The one that runs the goroutine whose record is at an address, if one is.
    pub fn of(memory: &impl Memory, goroutine: u64) -> Option<Self> {
        let thread = Self(memory.at(goroutine, THREAD)?);
        (memory.at(thread.system(memory)?.0, THREAD)? == thread.0).then_some(thread)
    }

    /// Whether it has this id in its own PID namespace.
    pub fn has_id(self, memory: &impl Memory, tid: u32) -> bool {
        IDS.iter().any(|&offset| memory.at(self.0, offset) == Some(tid.into()))
    }

    /// The stand-in for its system stack.
    pub fn system(self, memory: &impl Memory) -> Option<Goroutine> {
        memory.word(self.0).map(Goroutine)
    }

    /// The goroutine that it runs, or works for on its system stack.
    pub fn goroutine(self, memory: &impl Memory) -> Option<Goroutine> {
        let found = CURRENT.iter().filter_map(|&at| Goroutine::at(memory, memory.at(self.0, at)?));
        found.into_iter().find(|found| memory.at(found.0, THREAD) == Some(self.0))
    }

    /// The used part of its goroutine's stack, if with this stack pointer it has left that one.
    pub fn stack_left(self, memory: &impl Memory, sp: u64) -> Option<Range<u64>> {
        let goroutine = self.goroutine(memory)?;
        let stack = goroutine.stack(memory).filter(|stack| !stack.contains(&sp))?;
        let system = self.system(memory)?;
        let ((_, system_sp), (_, saved_sp)) = (system.saved(memory)?, goroutine.saved(memory)?);
        // Only on the system stack is the saved pointer the present one.
        let is_saved = (system.stack(memory)?.start..=system_sp).contains(&sp);
        let start = match is_saved && stack.contains(&saved_sp) {
            true => saved_sp,
            false => stack.start.max(stack.end.saturating_sub(MAX_COPIED_BYTES)),
        };
        Some(start..stack.end.min(start.saturating_add(MAX_COPIED_BYTES)))
    }
}
