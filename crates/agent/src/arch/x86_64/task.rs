//! Tasks of the agent's own.

use core::arch::asm;
use core::sync::atomic::AtomicU32;

/// Runs `work` in a new task on the caller's own stack, and returns what `clone` did once that
/// task has left this memory.
///
/// # Safety
/// `flags` must hold `CLONE_VM`, and one of the two ways to wait: `CLONE_VFORK`, or
/// `CLONE_CHILD_CLEARTID` with `futex` permitted. All signals must be blocked.
pub unsafe fn run_in_task(flags: i32, mut work: &mut dyn FnMut()) -> isize {
    let mut is_running = u32::from(flags & libc::CLONE_CHILD_CLEARTID != 0);
    let result;
    // SAFETY: the task uses only stack below the caller's. The caller uses none, and stays in this
    // block until the kernel has ended the `vfork` or cleared the word. Its registers are its own.
    unsafe {
        asm!(
            "mov rsi, rsp",
            "syscall",
            "mov r8, rax",
            "test rax, rax",
            "js 3f",
            "jnz 2f",
            "mov rdi, r12",
            "call {call}",
            "xor edi, edi",
            "mov eax, {exit}",
            "syscall",
            "2:",
            "mov edx, [r13]",
            "test edx, edx",
            "jz 3f",
            "mov rdi, r13",
            "mov esi, {wait}",
            "xor r10d, r10d",
            "mov eax, {futex}",
            "syscall",
            "jmp 2b",
            "3:",
            call = sym super::stack::call_closure,
            exit = const libc::SYS_exit,
            futex = const libc::SYS_futex,
            // Not the private kind, which the kernel's wake-up would miss.
            wait = const libc::FUTEX_WAIT,
            inout("rax") libc::SYS_clone => _,
            inout("rdi") flags as usize => _,
            inout("r10") &raw mut is_running => _,
            in("r12") &raw mut work,
            in("r13") &raw mut is_running,
            out("r8") result,
            out("rsi") _, out("rdx") _, out("rcx") _, out("r11") _,
        );
    }
    result
}

/// Starts `work` in a new task on a stack of its own, and returns what `clone` did.
///
/// # Safety
/// The stack that ends at `top` must be unused, large enough and aligned to 16 bytes. `flags` must
/// need no argument but `cleared`, for `CLONE_CHILD_CLEARTID`, and all signals must be blocked.
pub unsafe fn start_task(
    flags: i32,
    top: usize,
    cleared: &'static AtomicU32,
    work: extern "C" fn(),
) -> isize {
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
            in("rdi") flags as usize, in("rsi") top, in("r10") cleared.as_ptr(), in("r12") work,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
