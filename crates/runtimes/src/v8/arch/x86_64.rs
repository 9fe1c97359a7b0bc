//! V8 on x86-64.

use softstep_unwind::Memory;

use crate::read::Fields;

/// The registers in which the interpreter keeps its bytecode and its offset: r12 and r9.
pub const BYTECODE_REGISTER: usize = 12;
pub const OFFSET_REGISTER: usize = 9;

/// `call [r13 + distance]`, with a distance of one byte.
const EXIT: [u8; 3] = [0x41, 0xff, 0x55];
const EXIT_BYTES: u64 = 4;

/// Which of the calls to the deoptimiser, from the one at `first` on, begins at this distance.
pub fn exit_index(memory: &impl Memory, first: u64, distance: u64) -> Option<u64> {
    let is_exit = |address| memory.bytes(address, EXIT.len() as u64).eq(EXIT);
    (distance.is_multiple_of(EXIT_BYTES) && is_exit(first) && is_exit(first + distance))
        .then_some(distance / EXIT_BYTES)
}
