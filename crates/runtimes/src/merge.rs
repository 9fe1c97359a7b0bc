//! Merges the frames of all runtimes into a thread's native stack.
//!
//! The walker's frames come first, each with its stack pointer. Then each interpreter in turn goes
//! along them from the leaf to the root, puts in its own frames, and hides its plumbing. So no
//! runtime owns the whole stack, and each sees the frames of those before it.

use core::ops::Range;

use softstep_spool::{End, Frame, FrameList, ListedFrame, StackBuffer};

/// A frame and its place on the native stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct StackEntry {
    /// The frame.
    pub frame: Frame,
    /// Its lowest address. It reaches up to that of its caller.
    pub address: u64,
}

impl ListedFrame for StackEntry {
    const ZERO: Self = Self { frame: Frame::Native { module: 0, address: 0 }, address: 0 };

    fn into_gap(self) -> Self {
        Self { frame: Frame::Gap, ..self }
    }
}

impl StackEntry {
    /// Whether it is native code in the module that has this key.
    #[inline]
    pub fn is_in(&self, key: u64) -> bool {
        matches!(self.frame, Frame::Native { module, .. } if module == key)
    }

    /// Whether it is a frame of an interpreter or a virtual machine.
    #[inline]
    pub fn is_runtime(&self) -> bool {
        matches!(self.frame, Frame::Runtime { .. })
    }
}

/// One thread's stack while it is put together. All zeroes is an empty one.
#[repr(C)]
pub struct MergedStack {
    /// Each merge reads one list and writes the other.
    is_in_second: bool,
    lists: [FrameList<StackEntry>; 2],
}

impl Default for MergedStack {
    fn default() -> Self {
        Self { is_in_second: false, lists: [FrameList::EMPTY; 2] }
    }
}

impl MergedStack {
    /// Empties it.
    pub fn clear(&mut self) {
        self.is_in_second = false;
        self.lists[0].clear();
    }

    /// Adds a frame from the walker, which is the caller of the last. All come before any merge.
    #[inline]
    pub fn push(&mut self, frame: Frame, stack_pointer: u64) {
        self.lists[0].push(StackEntry { frame, address: stack_pointer });
    }

    /// Its frames, leaf first.
    pub fn entries(&mut self) -> &[StackEntry] {
        self.lists[usize::from(self.is_in_second)].make_contiguous()
    }

    /// Adds its frames to a sample's.
    pub fn copy_to(&mut self, stack: &mut StackBuffer) {
        self.entries().iter().for_each(|entry| stack.push(entry.frame));
    }

    /// Lets one runtime add its frames. `end` is why the stack ends so far, and the result is why
    /// it ends now.
    #[inline]
    pub fn merge(&mut self, end: End, add: impl FnOnce(&mut FrameSink)) -> End {
        let [first, second] = &mut self.lists;
        let (from, to) = if self.is_in_second { (second, first) } else { (first, second) };
        to.clear();
        let mut sink = FrameSink {
            stack: from.make_contiguous(),
            merged: to,
            next: 0,
            beyond: None,
            is_guess: false,
            end,
        };
        add(&mut sink);
        if sink.next != 0 || !sink.merged.is_empty() {
            sink.move_to_index(sink.stack.len());
            self.is_in_second ^= true;
        }
        if sink.is_guess { sink.end.or(End::Guessed) } else { sink.end }
    }
}

/// A place in a stack, at which a runtime puts its frames. It starts at the leaf, and moves only
/// towards the root.
pub struct FrameSink<'a> {
    stack: &'a [StackEntry],
    merged: &'a mut FrameList<StackEntry>,
    /// The index of the frame that is the caller of this place.
    next: usize,
    /// The address that was last asked for, if no frame holds it.
    beyond: Option<u64>,
    is_guess: bool,
    /// Why the stack ends. A runtime may know better than the walker.
    pub end: End,
}

impl<'a> FrameSink<'a> {
    /// The stack before this runtime's turn, leaf first. Indices refer to it.
    #[inline]
    pub fn stack(&self) -> &'a [StackEntry] {
        self.stack
    }

    /// Moves to the leaf side of the native frame that holds an address. If none does, the walker
    /// has broken off or gone astray, and the place is past its last frame.
    #[inline]
    pub fn move_to(&mut self, address: u64) {
        let holds = |pair: &[StackEntry]| (pair[0].address..pair[1].address).contains(&address);
        match self.stack[self.next..].windows(2).position(holds) {
            Some(distance) => self.move_to_index(self.next + distance),
            None => {
                self.move_to_index(self.stack.len());
                (self.beyond, self.is_guess) = (Some(address), true);
            }
        }
    }

    /// Moves to the leaf side of the frame that has this index.
    #[inline]
    pub fn move_to_index(&mut self, index: usize) {
        self.pass(index).iter().for_each(|&entry| self.merged.push(entry));
    }

    /// Moves past these frames, and leaves them out. The frames of other runtimes stay.
    #[inline]
    pub fn hide(&mut self, indices: Range<usize>) {
        self.move_to_index(indices.start);
        let kept = self.pass(indices.end).iter().filter(|entry| entry.is_runtime());
        kept.for_each(|&entry| self.merged.push(entry));
    }

    /// Marks the stack as a guess, unless it has a worse fault.
    pub fn mark_as_guess(&mut self) {
        self.is_guess = true;
    }

    /// Adds a frame here, as the caller of those that were added before.
    #[inline]
    pub fn push(&mut self, frame: Frame) {
        let neighbour = self.stack.get(self.next).or(self.stack.last());
        let address = self.beyond.or(neighbour.map(|entry| entry.address)).unwrap_or(0);
        self.merged.push(StackEntry { frame, address });
    }

    #[inline]
    fn pass(&mut self, index: usize) -> &'a [StackEntry] {
        let passed = self.stack.get(self.next..index).unwrap_or_default();
        self.next += passed.len();
        passed
    }
}

#[cfg(test)]
mod tests {
    use softstep_spool::MAX_FRAMES;

    use super::*;
    use crate::testing::{function, native, numbers};

    /// Native frames 1, 2, 3 and so on, at the addresses 100, 200, 300.
    fn walked(depth: u64) -> Box<MergedStack> {
        let mut stack = Box::<MergedStack>::default();
        (1..=depth).for_each(|index| stack.push(native(1, index), 100 * index));
        stack
    }

    fn add(stack: &mut MergedStack, end: End, frames: &[(u64, u64)]) -> End {
        stack.merge(end, |out| {
            for &(id, address) in frames {
                out.move_to(address);
                out.push(function(id));
            }
        })
    }

    #[test]
    fn two_runtimes_interleave_by_address_in_either_order() {
        let (one, other) = (&[(10, 150), (11, 150), (12, 420)][..], &[(20, 250), (21, 500)][..]);
        for order in [[one, other], [other, one]] {
            let mut stack = walked(6);
            assert_eq!(order.map(|frames| add(&mut stack, End::Root, frames)), [End::Root; 2]);
            assert_eq!(numbers(stack.entries()), [10, 11, 1, 20, 2, 3, 12, 4, 21, 5, 6]);
        }
    }

    #[test]
    fn frames_that_the_walker_did_not_reach_are_its_callers_and_never_pass_for_whole() {
        for (walker, merged) in [(End::Root, End::Guessed), (End::NoUnwindInfo, End::NoUnwindInfo)]
        {
            let mut stack = walked(2);
            assert_eq!(add(&mut stack, walker, &[(10, 150), (11, 900)]), merged);
            assert_eq!(numbers(stack.entries()), [10, 1, 2, 11]);
        }
    }

    #[test]
    fn hiding_spares_the_frames_of_other_runtimes() {
        let mut stack = walked(4);
        add(&mut stack, End::Root, &[(10, 250)]);
        stack.merge(End::Root, |out| out.hide(1..4));
        assert_eq!(numbers(stack.entries()), [1, 10, 4]);
    }

    #[test]
    fn a_deep_stack_keeps_both_ends_as_a_sample_does() {
        for depth in [MAX_FRAMES - 2, MAX_FRAMES - 1, MAX_FRAMES, MAX_FRAMES + 1, 5000] {
            let (mut stack, last) = (walked(depth as u64), 100 * (depth as u64 - 1));
            add(&mut stack, End::Root, &[(9001, 100), (9002, last)]);
            let mut all = Vec::from_iter(1..=depth as u64);
            all.insert(depth - 2, 9002);
            all.insert(0, 9001);
            if all.len() > MAX_FRAMES {
                all.splice(MAX_FRAMES / 2..all.len() - MAX_FRAMES / 2, [0]);
            }
            assert_eq!(numbers(stack.entries()), all, "{depth}");
        }
    }
}
