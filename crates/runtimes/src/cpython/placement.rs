//! Puts a thread's Python frames in their places among its native ones.
//!
//! One native call of the evaluator runs a group of Python frames. They go on the leaf side of
//! that call, so a function's own time is its own whichever kind of frame is shown.

use softstep_spool::{End, Frame};
use softstep_unwind::Memory;

use super::groups::Groups;
use super::interpreter::CPython;
use super::layout::Chain;
use super::threads::States;
use crate::merge::FrameSink;
use crate::names::Names;
use crate::read::Fields;
use crate::runtime::WalkError;

impl CPython {
    #[inline]
    pub(super) fn place_frames(
        &self,
        memory: &impl Memory,
        states: &States,
        names: &Names,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        let mut groups = Groups::new(&self.layout, memory, states.as_slice());
        if let Chain::OnePerCall { .. } = self.layout.chain {
            return self.pair_with_evaluators(memory, states, names, out);
        }
        while let Some(anchor) = groups.anchor() {
            out.move_to(anchor);
            self.push_group(memory, &mut groups, names, out)?;
        }
        Ok(())
    }

    #[inline]
    fn push_group<M: Memory>(
        &self,
        memory: &M,
        groups: &mut Groups<M>,
        names: &Names,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        groups.visit_next(&mut |frame| {
            self.function_and_line(memory, frame, names)?.into_iter().for_each(|it| out.push(it));
            Ok(())
        })
    }

    /// Up to 3.10 nothing links a frame to the native stack, but each has a call of its own.
    fn pair_with_evaluators(
        &self,
        memory: &impl Memory,
        states: &States,
        names: &Names,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        let stack = out.stack();
        let calls = stack.iter().filter(|entry| self.runs_frames(entry.frame)).count();
        let (frames, outermost) = self.count_frames(memory, states);
        let missing = calls.saturating_sub(frames);
        // 3.9 does not link a generator that delegates to whoever throws into it.
        let is_cut = missing > 0 && self.is_generator(memory, outermost);
        // The innermost call has no frame yet while it begins, and none any more while it ends.
        let mut is_idle = missing == 1 && !is_cut;
        // In a stack that was too deep, the calls of these were left out.
        let mut unpaired = frames.saturating_sub(calls);

        let mut groups = Groups::new(&self.layout, memory, states.as_slice());
        for (index, entry) in stack.iter().enumerate() {
            let count = match entry.frame {
                Frame::Gap => core::mem::take(&mut unpaired),
                frame => usize::from(self.runs_frames(frame) && !core::mem::take(&mut is_idle)),
            };
            for _ in 0..count {
                if groups.anchor().is_some() {
                    out.move_to_index(index);
                    self.push_group(memory, &mut groups, names, out)?;
                }
            }
        }
        // Where the native walk broke off, the rest are its callers.
        while groups.anchor().is_some() {
            out.move_to_index(stack.len());
            self.push_group(memory, &mut groups, names, out)?;
        }
        out.end = out.end.or(if is_cut { End::Incomplete } else { End::Root });
        Ok(())
    }

    /// How many frames can be read, and the last of them.
    fn count_frames(&self, memory: &impl Memory, states: &States) -> (usize, u64) {
        let mut groups = Groups::new(&self.layout, memory, states.as_slice());
        let (mut count, mut last) = (0, 0);
        let mut visit = |frame| {
            (count, last) = (count + 1, frame);
            Ok(())
        };
        while groups.anchor().is_some() && groups.visit_next(&mut visit).is_ok() {}
        (count, last)
    }

    /// Up to 3.10, whether a frame is of a generator or a coroutine.
    fn is_generator(&self, memory: &impl Memory, frame: u64) -> bool {
        const FLAGS: u64 = 36;
        const KINDS_OF_GENERATOR: u32 = 0x2a0;
        let flags = memory.at(frame, self.layout.code).and_then(|code| memory.u32_at(code, FLAGS));
        flags.is_some_and(|flags| flags & KINDS_OF_GENERATOR != 0)
    }
}
