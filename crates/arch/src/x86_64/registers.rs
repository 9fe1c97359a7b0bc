//! The registers that a stack walk tracks, by their DWARF numbers: rax, rdx, rcx, rbx, rsi, rdi, rbp,
//! rsp, r8 to r15, and rip.

/// How many there are.
pub const REGISTER_COUNT: usize = 17;
/// rbp.
pub const FRAME_POINTER: usize = 6;
/// rsp.
pub const STACK_POINTER: usize = 7;
/// rip, which is also the column of the return address.
pub const INSTRUCTION_POINTER: usize = 16;
/// Those that a function must preserve for its caller: rbx, rbp and r12 to r15.
pub const CALLEE_SAVED: [usize; 6] = [3, FRAME_POINTER, 12, 13, 14, 15];
