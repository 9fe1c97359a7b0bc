//! Puts a thread's Python frames in their places among its native ones.
//!
//! One native call of the evaluator runs a group of Python frames. They go on the leaf side of
//! that call, so a function's own time is its own whichever kind of frame is shown.

use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::Memory;

use super::code::Described;
use super::groups::Groups;
use super::layout::Chain;
use super::{Interpreter, States};
use crate::Names;
use crate::read::Fields;

/// A Python frame as it stands in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Call {
    /// Its address.
    pub frame: u64,
    /// That of its code object.
    pub code: u64,
    /// Tells its present instruction from the others.
    pub position: u32,
}

impl Interpreter {
    /// Whether a native frame is of the function that runs Python frames.
    pub fn is_evaluator(&self, frame: Frame) -> bool {
        matches!(frame, Frame::Native { module, address }
            if module == self.module && self.evaluator.iter().any(|part| part.contains(&address)))
    }

    /// Up to 3.10, whether a frame is of a generator or a coroutine.
    fn is_generator(&self, memory: &impl Memory, frame: u64) -> bool {
        const FLAGS: u64 = 36;
        const KINDS_OF_GENERATOR: u32 = 0x2a0;
        let flags = memory.at(frame, self.layout.code).and_then(|code| memory.u32_at(code, FLAGS));
        flags.is_some_and(|flags| flags & KINDS_OF_GENERATOR != 0)
    }

    /// Reads all that [`Self::weave`] needs of a thread's frames, and little else, so that `memory`
    /// can keep a copy. Passes on each frame, leaf first.
    pub fn survey(
        &self,
        memory: &impl Memory,
        states: &States,
        mut visit: impl FnMut(Call),
    ) -> Option<()> {
        let layout = &self.layout;
        let mut groups = Groups::new(layout, memory, states.as_slice());
        while groups.anchor().is_some() {
            groups.visit_next(&mut |frame| {
                let code = memory.at(frame, layout.code)? & !3;
                if let Some([index, _]) = layout.copies {
                    memory.u32_at(frame, index)?;
                }
                visit(Call { frame, code, position: memory.u32_at(frame, layout.position)? });
                Some(())
            })?;
        }
        Some(())
    }

    /// Adds the frame at an address to `stack`, unless it is one of the interpreter's own.
    pub fn push_frame(
        &self,
        memory: &impl Memory,
        frame: u64,
        names: &mut Names,
        stack: &mut StackBuffer,
    ) -> Option<()> {
        if let Described::Function(found) = self.describe(memory, frame, names)? {
            stack.push(found);
        }
        Some(())
    }

    /// Adds all frames of the thread that has these states to `stack`.
    ///
    /// `walk_native` passes each native frame and its stack pointer to its argument, leaf first. It
    /// may be called twice.
    pub fn weave(
        &self,
        memory: &impl Memory,
        states: &States,
        names: &mut Names,
        stack: &mut StackBuffer,
        walk_native: impl Fn(&mut dyn FnMut(Frame, u64)) -> End,
    ) -> End {
        let new_groups = || Groups::new(&self.layout, memory, states.as_slice());
        let (mut groups, mut is_readable) = (new_groups(), true);
        let mut emit = |groups: &mut Groups<_>, stack: &mut StackBuffer| {
            let emitted =
                groups.visit_next(&mut |frame| self.push_frame(memory, frame, names, stack));
            if emitted.is_none() {
                stack.push(names.unreadable());
                is_readable = false;
            }
        };
        let mut end;
        if let Chain::OnePerCall { .. } = self.layout.chain {
            // The innermost call has no frame yet while it begins, and none any more while it ends.
            let mut calls = 0;
            walk_native(&mut |frame, _| calls += usize::from(self.is_evaluator(frame)));
            let mut counted = new_groups();
            let mut outermost = 0;
            let frames = core::iter::from_fn(|| {
                counted.anchor().and_then(|_| {
                    counted.visit_next(&mut |it| {
                        outermost = it;
                        Some(())
                    })
                })
            });
            let missing = calls - frames.take(calls).count();
            // 3.9 does not link a generator that delegates to whoever throws into it.
            let is_cut = missing > 0 && self.is_generator(memory, outermost);
            let mut is_idle = missing == 1 && !is_cut;
            end = walk_native(&mut |frame, _| {
                if self.is_evaluator(frame)
                    && !core::mem::take(&mut is_idle)
                    && groups.anchor().is_some()
                {
                    emit(&mut groups, stack);
                }
                stack.push(frame);
            });
            end = end.or(if is_cut { End::Incomplete } else { End::Root });
        } else {
            // A frame's extent is known only once its caller has come.
            let mut held = None;
            end = walk_native(&mut |caller, caller_sp| {
                if let Some((frame, sp)) = held.replace((caller, caller_sp)) {
                    while groups.anchor().is_some_and(|at| (sp..caller_sp).contains(&at)) {
                        emit(&mut groups, stack);
                    }
                    stack.push(frame);
                }
            });
            held.inspect(|&(frame, _)| stack.push(frame));
            if end == End::Root && groups.anchor().is_some() {
                end = End::Guessed;
            }
        }
        // Where the native walk broke off, the rest are its callers.
        while groups.anchor().is_some() {
            emit(&mut groups, stack);
        }
        if is_readable { end } else { End::Unreadable }
    }
}
