//! Puts a thread's Python frames in their places among its native ones.
//!
//! One native call of the evaluator runs a group of Python frames. They go on the leaf side of
//! that call, so a function's own time is its own whichever kind of frame is shown.

use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::Memory;

use super::Interpreter;
use super::code::Described;
use super::layout::{Boundary, Chain};
use crate::Names;
use crate::read::Fields;

/// More than this is taken for a chain that goes round in circles.
const MAX_FRAMES: u32 = 1 << 17;
const FIRST_DUMMY_OWNER: u8 = 3;

/// The groups that have yet to be emitted, innermost first.
struct Groups<'a, 'b, M> {
    interpreter: &'a Interpreter,
    memory: &'a M,
    names: &'a mut Names<'b>,
    /// The next frame, or with [`Chain::Records`] the next record; 0 at the end.
    next: u64,
    /// An address in the native frame of the next group's call, where the version has one.
    anchor: u64,
    frames_left: u32,
    is_innermost: bool,
}

impl<M: Memory> Groups<'_, '_, M> {
    fn is_dummy(&self, frame: u64) -> Option<bool> {
        let Boundary::Owner(owner) = self.interpreter.layout.boundary else { return Some(false) };
        Some(self.memory.u8_at(frame, owner)? >= FIRST_DUMMY_OWNER)
    }

    fn go_to(&mut self, next: u64) {
        let layout = &self.interpreter.layout;
        self.next = next;
        self.anchor = match layout.chain {
            Chain::Dummies if next != 0 => {
                let caller = |&frame: &u64| self.memory.at(frame, layout.caller);
                let frames = core::iter::successors(Some(next), caller);
                let mut frames = frames.take(self.frames_left as usize);
                frames.find(|&frame| self.is_dummy(frame) == Some(true)).unwrap_or(0)
            }
            _ => next,
        };
    }

    /// Emits the frames from this one to the end of its group, and gives the frame after that.
    fn emit_from(&mut self, mut frame: u64, stack: &mut StackBuffer) -> Option<u64> {
        let (layout, memory) = (&self.interpreter.layout, self.memory);
        while frame != 0 {
            self.frames_left = self.frames_left.checked_sub(1)?;
            let caller = memory.at(frame, layout.caller)?;
            if self.is_dummy(frame)? {
                return Some(caller);
            }
            if let Described::Function(found) =
                self.interpreter.describe(memory, frame, self.names)?
            {
                stack.push(found);
            }
            match layout.boundary {
                Boundary::Always => return Some(caller),
                Boundary::Entry(flag) if memory.u8_at(frame, flag)? != 0 => return Some(caller),
                _ => frame = caller,
            }
        }
        Some(0)
    }

    fn emit(&mut self, stack: &mut StackBuffer) {
        let is_innermost = core::mem::take(&mut self.is_innermost);
        let next = match self.interpreter.layout.chain {
            Chain::Records { innermost, previous } => {
                let first = self.memory.at(self.next, innermost);
                let is_whole = first.and_then(|frame| self.emit_from(frame, stack)).is_some();
                // A call publishes its record a few instructions before it fills it in.
                self.memory.at(self.next, previous).filter(|_| is_whole || is_innermost)
            }
            _ => self.emit_from(self.next, stack),
        };
        self.frames_left = self.frames_left.saturating_sub(1);
        let next = next.filter(|_| self.frames_left > 0);
        if next.is_none() {
            stack.push(self.names.unreadable());
        }
        self.go_to(next.unwrap_or(0));
    }
}

impl Interpreter {
    pub(super) fn has_frames(&self, memory: &impl Memory, state: u64) -> bool {
        let top = memory.at(state, self.layout.top);
        let top = match self.layout.chain {
            Chain::Records { innermost, .. } => top.and_then(|record| memory.at(record, innermost)),
            _ => top,
        };
        top.is_some_and(|frame| frame != 0)
    }

    fn is_evaluator(&self, frame: Frame) -> bool {
        matches!(frame, Frame::Native { module, address }
            if module == self.module && self.evaluator.iter().any(|part| part.contains(&address)))
    }

    /// Adds all frames of the thread that has this state to `stack`.
    ///
    /// `walk_native` passes each native frame and its stack pointer to its argument, leaf first. It
    /// may be called twice.
    pub fn weave(
        &self,
        memory: &impl Memory,
        state: u64,
        names: &mut Names,
        stack: &mut StackBuffer,
        walk_native: impl Fn(&mut dyn FnMut(Frame, u64)) -> End,
    ) -> End {
        let top = memory.at(state, self.layout.top).unwrap_or(0);
        let mut groups = Groups {
            interpreter: self,
            memory,
            names,
            next: 0,
            anchor: 0,
            frames_left: MAX_FRAMES,
            is_innermost: true,
        };
        groups.go_to(top);
        let end = if let Chain::OnePerCall { .. } = self.layout.chain {
            // The innermost call has no frame yet while it begins, and none any more while it ends.
            let mut calls = 0;
            walk_native(&mut |frame, _| calls += usize::from(self.is_evaluator(frame)));
            let caller = |&frame: &u64| memory.at(frame, self.layout.caller);
            let frames = core::iter::successors(Some(top), caller).take_while(|&frame| frame != 0);
            let mut is_idle = frames.take(calls).count() + 1 == calls;
            walk_native(&mut |frame, _| {
                if self.is_evaluator(frame) && !core::mem::take(&mut is_idle) && groups.next != 0 {
                    groups.emit(stack);
                }
                stack.push(frame);
            })
        } else {
            // A frame's extent is known only once its caller has come.
            let mut held = None;
            let end = walk_native(&mut |caller, caller_sp| {
                if let Some((frame, sp)) = held.replace((caller, caller_sp)) {
                    while groups.next != 0 && (sp..caller_sp).contains(&groups.anchor) {
                        groups.emit(stack);
                    }
                    stack.push(frame);
                }
            });
            held.inspect(|&(frame, _)| stack.push(frame));
            end
        };
        // Where the native walk broke off, the rest are its callers.
        while groups.next != 0 {
            groups.emit(stack);
        }
        end
    }
}
