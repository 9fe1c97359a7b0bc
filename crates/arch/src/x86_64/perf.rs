//! The registers in a sample of a perf event.

/// The `sample_regs_user` that asks for rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp and rip, and for r8
/// to r15.
pub const SAMPLE_REGISTERS: u64 = 0xff_01ff;
/// For each DWARF number, the place of that register among those.
pub const DWARF_ORDER: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8];
