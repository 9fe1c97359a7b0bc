//! The frame that the kernel builds for a signal handler, where no unwind information describes it.

use crate::{Memory, Registers};

/// The start of `mov rax, 15; syscall`, to which every handler returns.
const SIGNAL_RETURN: [u8; 8] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f];
/// Where the registers are in a `ucontext_t`, and which of them has each DWARF number.
const CONTEXT_REGISTERS: u64 = 40;
const DWARF_ORDER: [u64; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];

/// Whether the code at an address is that to which signal handlers return.
pub fn is_signal_return(memory: &impl Memory, address: u64) -> bool {
    memory.word(address) == Some(u64::from_le_bytes(SIGNAL_RETURN))
}

/// The registers that a signal interrupted, given the stack pointer once its handler has returned.
pub fn interrupted_by_signal(memory: &impl Memory, sp: u64) -> Option<Registers> {
    let mut values = [0; DWARF_ORDER.len()];
    for (value, index) in values.iter_mut().zip(DWARF_ORDER) {
        *value = memory.word(sp.checked_add(CONTEXT_REGISTERS + 8 * index)?)?;
    }
    Some(Registers::all(values))
}
