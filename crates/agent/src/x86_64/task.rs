//! Starts a task on a stack of its own.

use core::arch::asm;

/// Runs `work` in a new task, which then exits, and returns what `clone` did.
///
/// # Safety
/// The stack that ends at `top` must be unused, large enough and aligned to 16 bytes. `flags` must
/// need no further arguments, and all signals must be blocked.
pub unsafe fn start_task(flags: i32, top: usize, work: extern "C" fn()) -> isize {
    let result;
    // SAFETY: the new task touches only its own stack and registers, and never leaves this block.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "call r12",
            "xor edi, edi",
            "mov eax, {exit}",
            "syscall",
            "2:",
            exit = const libc::SYS_exit,
            inlateout("rax") libc::SYS_clone => result,
            in("rdi") flags as usize, in("rsi") top, in("r12") work,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
