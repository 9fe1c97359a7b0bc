//! The registers of one frame, by their DWARF numbers.

use softstep_arch::registers::{
    CALLEE_SAVED, FRAME_POINTER, INSTRUCTION_POINTER, REGISTER_COUNT, STACK_POINTER,
};
use softstep_spool::End;

use crate::Memory;

/// A bit for each register that a callee preserves.
const SURVIVE_A_CALL: u32 = {
    let (mut bits, mut index) = (0, 0);
    while index < CALLEE_SAVED.len() {
        bits |= 1 << CALLEE_SAVED[index];
        index += 1;
    }
    bits
};

/// What is known of a frame's registers. The stack and instruction pointers always are.
#[derive(Clone, Debug)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u32,
    /// These hold the address where the register was saved. Few are ever needed, so none is read
    /// until it is.
    saved: u32,
}

impl Registers {
    /// All registers, in the order of their DWARF numbers.
    pub fn all(values: [u64; REGISTER_COUNT]) -> Self {
        Self { values, known: (1 << REGISTER_COUNT) - 1, saved: 0 }
    }

    /// Only the instruction and stack pointers, as the kernel shows for a sleeping thread. The
    /// walk works out the frame pointer if it needs it, and ends as `Guessed` if it cannot be sure.
    pub fn at(pc: u64, sp: u64) -> Self {
        let mut registers = Self { values: [0; REGISTER_COUNT], known: 0, saved: 0 };
        registers.set(INSTRUCTION_POINTER, pc);
        registers.set(STACK_POINTER, sp);
        registers
    }

    /// The same, with the frame pointer.
    pub fn with_frame_pointer(pc: u64, sp: u64, fp: u64) -> Self {
        let mut registers = Self::at(pc, sp);
        registers.set(FRAME_POINTER, fp);
        registers
    }

    /// The same, with one more register by its DWARF number.
    pub fn with(mut self, index: usize, value: u64) -> Self {
        self.set(index, value);
        self
    }

    /// A register by its DWARF number, if it is known.
    pub fn value(&self, index: usize, memory: &impl Memory) -> Option<u64> {
        self.get(index, memory).ok()
    }

    /// The same, but the registers that survive a call have the values that they had in a caller.
    pub fn with_preserved_of(self, caller: &Self, memory: &impl Memory) -> Self {
        CALLEE_SAVED.into_iter().fold(self, |registers, index| match caller.value(index, memory) {
            Some(value) => registers.with(index, value),
            None => registers,
        })
    }

    /// The instruction pointer.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.values[INSTRUCTION_POINTER]
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.values[STACK_POINTER]
    }

    #[inline]
    pub(crate) fn knows(&self, index: usize) -> bool {
        index < REGISTER_COUNT && self.known >> index & 1 == 1
    }

    #[inline]
    pub(crate) fn get(&self, index: usize, memory: &impl Memory) -> Result<u64, End> {
        if !self.knows(index) {
            Err(End::BadUnwindInfo)
        } else if self.saved >> index & 1 == 1 {
            memory.word(self.values[index]).ok_or(End::Unreadable)
        } else {
            Ok(self.values[index])
        }
    }

    #[inline]
    pub(crate) fn set(&mut self, index: usize, value: u64) {
        self.values[index] = value;
        self.known |= 1 << index;
        self.saved &= !(1 << index);
    }

    #[inline]
    pub(crate) fn set_saved_at(&mut self, index: usize, address: u64) {
        self.values[index] = address;
        self.known |= 1 << index;
        self.saved |= 1 << index;
    }

    /// An epilogue's rules still name the slots that it has popped. Their values are back in the
    /// callee's registers.
    pub(crate) fn keep_popped(&mut self, callee: &Self) {
        for index in CALLEE_SAVED {
            let is_in_callee = callee.knows(index) && callee.saved >> index & 1 == 0;
            if is_in_callee && self.saved >> index & 1 == 1 && self.values[index] < callee.sp() {
                self.set(index, callee.values[index]);
            }
        }
    }

    pub(crate) fn forget(&mut self, index: usize) {
        self.known &= !(1 << index);
    }

    /// Forgets all that a callee need not preserve.
    #[inline]
    pub(crate) fn forget_scratch(&mut self) {
        self.known &= SURVIVE_A_CALL;
    }
}
