//! Finds where in its function a frame is.
//!
//! A frame that has made a call holds the op that made it. The running one stores its op only when it
//! must, so what it holds is stale, or left by another function. A register has the true one.

use softstep_unwind::Memory;

use super::chain::{Kind, Link};
use super::engine::Php;
use super::layout::{frame, op};
use crate::read::Fields;

/// What the native walk has shown of the innermost call of `execute_ex`.
#[derive(Clone, Copy, Default)]
pub(super) struct Leaf {
    /// Whether the walk has got that far.
    pub is_reached: bool,
    /// The frame and the op that were in its registers.
    pub registers: Option<(u64, u64)>,
    pub code: Code,
}

/// What that call is running.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Code {
    #[default]
    Interpreted,
    /// Compiled code itself.
    Compiled,
    /// A C function that compiled code has called, at this address if that is known.
    Helper(Option<u64>),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Site {
    /// The function's first if it is not known, and 0 in an internal function.
    pub line: u32,
    /// The internal function that it is calling without a frame.
    pub frameless: Option<u64>,
}

impl Php {
    #[inline]
    pub(super) fn site(&self, memory: &impl Memory, link: Link, leaf: Leaf) -> Option<Site> {
        if link.kind != Kind::User {
            return Some(Site::default());
        }
        let (layout, function) = (&self.layout, link.function);
        let first_op = memory.at(function, layout.ops)?;
        let bytes = u64::from(memory.u32_at(function, layout.op_count)?) * op::BYTES;
        let is_its_own = |op: &u64| {
            op.checked_sub(first_op).is_some_and(|at| at < bytes && at.is_multiple_of(op::BYTES))
        };
        let stored = memory.at(link.address, frame::OP).filter(is_its_own);
        let live = leaf.registers.filter(|&(frame, _)| link.is_current && frame == link.address);
        let live = live.map(|(_, op)| op).filter(is_its_own);
        // Compiled code updates the register at few places, and the frame before most calls.
        let op = if let Code::Helper(_) = leaf.code { stored.or(live) } else { live.or(stored) };

        let lines = memory.at(function, layout.file + 8)?;
        let (first_line, last_line) = (lines as u32, (lines >> 32) as u32);
        let line = op.and_then(|op| memory.u32_at(op, op::LINE));
        let line = line.filter(|line| (first_line..=last_line).contains(line));
        let is_under_way = |handler| match leaf.code {
            _ if !link.is_current => true,
            Code::Interpreted => live.is_some(),
            Code::Compiled => false,
            Code::Helper(callee) => callee == Some(handler),
        };
        let called = op.and_then(|op| self.frameless_call(memory, op));
        let frameless = called.filter(|&(_, handler)| is_under_way(handler)).map(|it| it.0);
        Some(Site { line: line.unwrap_or(first_line), frameless })
    }

    /// The function that an op calls without a frame, and the address of its code.
    #[inline]
    fn frameless_call(&self, memory: &impl Memory, op: u64) -> Option<(u64, u64)> {
        let (functions, handlers) = self.frameless_tables?;
        op::FRAMELESS_CALLS.contains(&memory.u8_at(op, op::OPCODE)?).then_some(())?;
        let offset = 8 * u64::from(memory.u32_at(op, op::EXTENDED_VALUE)?);
        let entry = |table| memory.at(memory.word(table)?, offset);
        entry(functions).zip(entry(handlers))
    }
}
