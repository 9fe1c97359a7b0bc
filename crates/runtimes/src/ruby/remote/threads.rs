//! Finds a thread's structure, and who holds or waits for the GVL.

use softstep_unwind::Memory;

use super::{FIRST_RACTOR_OFFSET, MACHINE_OFFSET, MAIN_RACTOR_OFFSET, MAIN_THREAD_OFFSET, Machine};
use crate::read::{Fields, is_thread, tid_of};
use crate::ruby::layout::RACTOR_OFFSET;

/// A Ractor is no longer.
pub const RACTOR_BYTES: u64 = 1024;
/// A list that is being changed can seem to have no end.
const MAX_NODES: usize = 1 << 14;

/// The other nodes of the circular list that has this one.
fn nodes_after(memory: &impl Memory, first: u64) -> impl Iterator<Item = u64> {
    let next = move |&node: &u64| memory.word(node).filter(|&next| next != first && next != node);
    core::iter::successors(next(&first), next).take(MAX_NODES)
}

/// One that has been taken out of its list still points into it, but not the other way.
fn is_linked(memory: &impl Memory, node: u64) -> bool {
    memory.word(node).is_some_and(|next| next != node && memory.at(next, 8) == Some(node))
}

impl Machine {
    /// Where a Ractor has the head of its list of threads. A thread's node comes first in it.
    pub(super) fn find_threads_offset(memory: &impl Memory, machine: u64) -> Option<u64> {
        let ractor = memory.at(machine, MAIN_RACTOR_OFFSET)?;
        // The main thread is the first, so the node before it is the head.
        let head = memory.at(memory.at(machine, MAIN_THREAD_OFFSET)?, 8)?;
        head.checked_sub(ractor).filter(|&offset| offset < RACTOR_BYTES)
    }

    fn ractors(&self, memory: &impl Memory) -> impl Iterator<Item = u64> {
        let head = self.address + FIRST_RACTOR_OFFSET;
        let main = memory.word(head).zip(memory.at(self.address, MAIN_RACTOR_OFFSET));
        let node_offset = main.map_or(0, |(node, ractor)| node.wrapping_sub(ractor));
        nodes_after(memory, head).map(move |node| node.wrapping_sub(node_offset))
    }

    fn pthread_of(&self, memory: &impl Memory, thread: u64) -> Option<u64> {
        match self.version {
            [3, 1] => memory.at(thread, 80),
            [3, 2] => memory.at(memory.at(thread, 40)?, 8),
            _ => memory.at(memory.at(thread, 40)?, 16),
        }
    }

    /// The thread that has this id. `hint` is an earlier answer, or 0.
    pub(in crate::ruby) fn thread(&self, memory: &impl Memory, tid: u32, hint: u64) -> Option<u64> {
        let is_it = |&thread: &u64| {
            memory.at(thread, MACHINE_OFFSET) == Some(self.address)
                && self.pthread_of(memory, thread).is_some_and(|it| is_thread(memory, it, tid))
        };
        // Ruby keeps a native thread for its next one.
        let known = Some(hint).filter(|&it| it != 0 && is_it(&it) && is_linked(memory, it));
        let threads_of =
            |ractor: u64| nodes_after(memory, ractor.wrapping_add(self.threads_offset));
        known.or_else(|| self.ractors(memory).flat_map(threads_of).find(is_it))
    }

    /// The id of the thread that holds a Ractor's GVL.
    fn holder_in(&self, memory: &impl Memory, ractor: u64) -> Option<u32> {
        // From 3.3 a mutex comes first.
        let distance =
            if self.version < [3, 3] { 32 } else { 32 + softstep_arch::thread::MUTEX_BYTES };
        let thread = memory.at(ractor, self.threads_offset + distance).filter(|&it| it != 0)?;
        tid_of(memory, self.pthread_of(memory, thread)?)
    }

    pub(super) fn main_holder(&self, memory: &impl Memory) -> Option<u32> {
        self.holder_in(memory, memory.at(self.address, MAIN_RACTOR_OFFSET)?)
    }

    /// The id of the thread that holds the GVL which this one needs.
    pub(in crate::ruby) fn holder_for(&self, memory: &impl Memory, thread: u64) -> Option<u32> {
        self.holder_in(memory, memory.at(thread, RACTOR_OFFSET)?)
    }

    /// Whether a thread is in the queue for the GVL, whose head is in its Ractor.
    pub(in crate::ruby) fn is_queued(&self, memory: &impl Memory, thread: u64) -> bool {
        let node = thread.wrapping_add(match self.version {
            [3, 1] => 104,
            [3, 2] => 56,
            _ => 72,
        });
        // 3.1 has that node in another list while the thread sleeps.
        let is_in_ractor = |ractor: u64| {
            nodes_after(memory, node).any(|it| it.wrapping_sub(ractor) < RACTOR_BYTES)
        };
        is_linked(memory, node)
            && (self.version > [3, 1] || memory.at(thread, RACTOR_OFFSET).is_some_and(is_in_ractor))
    }
}
