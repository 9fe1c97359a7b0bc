//! Follows a thread's chain of frames. One native call of the evaluator runs a group of them.

use softstep_unwind::Memory;

use super::interpreter::CPython;
use super::layout::{Boundary, Chain, Layout};
use crate::read::Fields;
use crate::runtime::WalkError::{self, Endless, Unreadable};

/// More than this is taken for a chain that goes round in circles.
pub(super) const MAX_FRAMES: u32 = 1 << 17;
const FIRST_DUMMY_OWNER: u8 = 3;

impl Layout {
    /// Whether a frame only marks where the evaluator was entered.
    pub(super) fn is_dummy(&self, memory: &impl Memory, frame: u64) -> Option<bool> {
        let Boundary::Owner(owner) = self.boundary else { return Some(false) };
        Some(memory.u8_at(frame, owner)? >= FIRST_DUMMY_OWNER)
    }
}

impl CPython {
    /// Visits the frames of one thread state, innermost first.
    pub(super) fn visit_frames(
        &self,
        memory: &impl Memory,
        state: u64,
        mut visit: impl FnMut(u64),
    ) -> Result<(), WalkError> {
        let states = [state];
        let mut groups = Groups::new(&self.layout, memory, &states);
        while groups.anchor().is_some() {
            groups.visit_next(&mut |frame| {
                visit(frame);
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(crate) fn outermost_frame(&self, memory: &impl Memory, state: u64) -> Option<u64> {
        let mut outermost = None;
        self.visit_frames(memory, state, |frame| outermost = Some(frame)).ok()?;
        outermost
    }
}

/// The groups that have yet to be visited, innermost first.
pub(super) struct Groups<'a, M> {
    layout: &'a Layout,
    memory: &'a M,
    /// The thread's states in the interpreters that called this one.
    states: &'a [u64],
    /// The next frame, or with [`Chain::Records`] the next record; 0 at the end.
    next: u64,
    /// An address in the native frame of the next group's call, where the version has one.
    anchor: u64,
    frames_left: u32,
    is_innermost: bool,
}

impl<'a, M: Memory> Groups<'a, M> {
    pub fn new(layout: &'a Layout, memory: &'a M, states: &'a [u64]) -> Self {
        let frames_left = MAX_FRAMES;
        let mut groups =
            Self { layout, memory, states, next: 0, anchor: 0, frames_left, is_innermost: true };
        groups.go_to(0);
        groups
    }

    /// The next group's place on the native stack, if there is such a group.
    pub fn anchor(&self) -> Option<u64> {
        (self.next != 0).then_some(self.anchor)
    }

    #[inline]
    fn field(&self, base: u64, offset: u64) -> Result<u64, WalkError> {
        self.memory.at(base, offset).ok_or(Unreadable)
    }

    fn is_dummy(&self, frame: u64) -> Option<bool> {
        self.layout.is_dummy(self.memory, frame)
    }

    /// Some versions end each chain with an empty record or a dummy in the state itself.
    fn is_end(&self, next: u64) -> bool {
        let is_null = |offset| self.memory.at(next, offset) == Some(0);
        next == 0
            || match self.layout.chain {
                Chain::OnePerCall { .. } => false,
                Chain::Records { innermost, previous } => is_null(previous) && is_null(innermost),
                Chain::Dummies => is_null(self.layout.caller) && self.is_dummy(next) == Some(true),
            }
    }

    fn callers(&self, frame: u64) -> impl Iterator<Item = u64> {
        let caller = |&frame: &u64| self.memory.at(frame, self.layout.caller);
        core::iter::successors(Some(frame), caller).take(self.frames_left as usize)
    }

    fn go_to(&mut self, mut next: u64) {
        while self.is_end(next) {
            let Some(&state) = self.states.split_off_first() else { return self.next = 0 };
            next = self.memory.at(state, self.layout.top).unwrap_or(0);
        }
        self.next = next;
        self.anchor = match self.layout.chain {
            Chain::Dummies => {
                self.callers(next).find(|&frame| self.is_dummy(frame) == Some(true)).unwrap_or(0)
            }
            _ => next,
        };
    }

    /// Visits the frames from this one to the end of its group, which is before `end` at the
    /// latest, and gives the frame after that.
    fn visit_from(
        &mut self,
        mut frame: u64,
        end: u64,
        visit: &mut impl FnMut(u64) -> Result<(), WalkError>,
    ) -> Result<u64, WalkError> {
        while frame != end {
            self.frames_left = self.frames_left.checked_sub(1).ok_or(Endless)?;
            let caller = self.field(frame, self.layout.caller)?;
            if self.is_dummy(frame).ok_or(Unreadable)? {
                return Ok(caller);
            }
            visit(frame)?;
            if let Boundary::Always = self.layout.boundary {
                return Ok(caller);
            }
            frame = caller;
        }
        Ok(end)
    }

    fn visit_record(
        &mut self,
        [innermost, previous]: [u64; 2],
        visit: &mut impl FnMut(u64) -> Result<(), WalkError>,
    ) -> Result<u64, WalkError> {
        // A call publishes its record a few instructions before it fills it in.
        let may_be_unfilled = core::mem::take(&mut self.is_innermost);
        let (first, next) = (self.field(self.next, innermost)?, self.field(self.next, previous)?);
        let end = match self.layout.boundary {
            Boundary::NextRecord if next != 0 => self.field(next, innermost)?,
            _ => 0,
        };
        if may_be_unfilled && end != 0 && !self.callers(first).any(|frame| frame == end) {
            return Ok(next);
        }
        self.visit_from(first, end, visit).map(|_| next)
    }

    /// Passes each frame of the next group to `visit`. After a failure the rest of the thread's
    /// frames are given up.
    pub fn visit_next(
        &mut self,
        visit: &mut impl FnMut(u64) -> Result<(), WalkError>,
    ) -> Result<(), WalkError> {
        let next = match self.layout.chain {
            Chain::Records { innermost, previous } => {
                self.visit_record([innermost, previous], visit)
            }
            _ => self.visit_from(self.next, 0, visit),
        };
        self.frames_left = self.frames_left.saturating_sub(1);
        self.next = 0;
        if self.frames_left == 0 {
            return Err(Endless);
        }
        next.map(|next| self.go_to(next))
    }
}
