//! V8 on x86-64.

/// The registers in which the interpreter keeps its bytecode and its offset: r12 and r9.
pub const BYTECODE_REGISTER: usize = 12;
pub const OFFSET_REGISTER: usize = 9;
