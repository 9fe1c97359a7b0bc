//! An ordinary row of `.eh_frame`, packed into one word.
//!
//! ```text
//! bits 0-1    1, for `Action::Return`; any other action is the whole word
//!      2-5    the register that the frame address is counted from
//!      6-35   five bits for each callee-saved register: 0, or its slot below the frame address
//!      36-63  the frame address's offset
//! ```

use gimli::{CfaRule, Register, RegisterRule};
use softstep_arch::registers::{CALLEE_SAVED, INSTRUCTION_POINTER, REGISTER_COUNT, STACK_POINTER};
use softstep_spool::End;

use crate::eh_frame::Row;
use crate::{Extent, Memory, Registers};

const BASE_SHIFT: u32 = 2;
const SLOTS_SHIFT: usize = 6;
const SLOT_BITS: usize = 5;
const OFFSET_SHIFT: u32 = 36;

/// What a rule says about a frame.
pub(crate) enum Action {
    /// It has a caller, whose return address lies just below the frame address.
    Return = 1,
    /// Its rules give it no return address, as they do for a thread's first frame.
    Undefined = 4,
    /// Its language's own tables say that it is the first.
    First = 8,
    /// It may have changed stacks.
    Switching = 12,
    /// There is no unwind information for it.
    Unknown = 16,
    /// There is none, but its code shows that it keeps a frame pointer.
    FramePointer = 20,
    /// A runtime steps through it.
    Generated = 24,
}

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule(u64);

impl Rule {
    pub const UNKNOWN: Self = Self(Action::Unknown as u64);
    pub const FRAME_POINTER: Self = Self(Action::FramePointer as u64);

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn of(extent: Extent) -> Self {
        const FRAME_POINTER_SLOT: u64 = 2 << (SLOTS_SHIFT + SLOT_BITS);
        let (base, offset, slots) = match extent {
            Extent::First => return Self(Action::First as u64),
            Extent::Generated => return Self(Action::Generated as u64),
            Extent::Switching { .. } => return Self(Action::Switching as u64),
            Extent::Bytes(0) => (STACK_POINTER, 8, 0),
            Extent::Bytes(bytes) => (STACK_POINTER, u64::from(bytes) + 8, FRAME_POINTER_SLOT),
        };
        let bits = Action::Return as u64 | (base as u64) << BASE_SHIFT | slots;
        match offset >> (64 - OFFSET_SHIFT) {
            0 => Self(bits | offset << OFFSET_SHIFT),
            _ => Self::UNKNOWN,
        }
    }

    /// Packs a row, if it is ordinary.
    pub fn from_row(row: &Row) -> Option<Self> {
        match row.register(Register(INSTRUCTION_POINTER as u16)) {
            None | Some(RegisterRule::Undefined) => return Some(Self(Action::Undefined as u64)),
            Some(RegisterRule::Offset(-8)) => {}
            Some(_) => return None,
        }
        let CfaRule::RegisterAndOffset { register: Register(base @ 0..16), offset } = *row.cfa()
        else {
            return None;
        };
        let offset =
            u64::try_from(offset).ok().filter(|bytes| bytes >> (64 - OFFSET_SHIFT) == 0)?;
        let mut bits =
            Action::Return as u64 | u64::from(base) << BASE_SHIFT | offset << OFFSET_SHIFT;
        for (register, rule) in row.registers() {
            let index = usize::from(register.0);
            if index >= REGISTER_COUNT - 1 {
                continue;
            }
            let position = CALLEE_SAVED.iter().position(|&saved| saved == index)?;
            let slot = match *rule {
                RegisterRule::SameValue => 0,
                RegisterRule::Offset(offset @ -248..0) if offset % 8 == 0 => (offset / -8) as u64,
                _ => return None,
            };
            bits |= slot << (SLOTS_SHIFT + position * SLOT_BITS);
        }
        Some(Self(bits))
    }

    #[inline]
    pub fn action(self) -> Action {
        match self.0 {
            bits if bits & 1 == 1 => Action::Return,
            4 => Action::Undefined,
            8 => Action::First,
            12 => Action::Switching,
            20 => Action::FramePointer,
            24 => Action::Generated,
            _ => Action::Unknown,
        }
    }

    #[inline]
    fn base(self) -> usize {
        (self.0 >> BASE_SHIFT & 0xf) as usize
    }

    /// Turns a frame's registers into its caller's. On failure they are unchanged.
    #[inline]
    pub fn apply(self, registers: &mut Registers, memory: &impl Memory) -> Result<(), End> {
        let base = match self.base() {
            STACK_POINTER => registers.sp(),
            other => registers.get(other, memory)?,
        };
        let frame_address = base.wrapping_add(self.0 >> OFFSET_SHIFT);
        let return_address = memory.word(frame_address.wrapping_sub(8)).ok_or(End::Unreadable)?;
        registers.forget_scratch();
        for (position, index) in CALLEE_SAVED.into_iter().enumerate() {
            let slot = self.0 >> (SLOTS_SHIFT + position * SLOT_BITS) & ((1 << SLOT_BITS) - 1);
            if slot != 0 {
                registers.set_saved_at(index, frame_address.wrapping_sub(slot * 8));
            }
        }
        registers.set(STACK_POINTER, frame_address);
        registers.set(INSTRUCTION_POINTER, return_address);
        Ok(())
    }
}
