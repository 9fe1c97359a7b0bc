//! Instructions that call on the kernel, or on an emulator.

use core::arch::asm;

/// Makes a system call, and leaves `errno` alone.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub unsafe fn system_call(number: u32, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel's calling convention; the caller vouches for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Asks by Valgrind's client request, a run of instructions that does nothing on a real processor.
pub fn is_under_valgrind() -> bool {
    const RUNNING_ON_VALGRIND: [u64; 6] = [0x1001, 0, 0, 0, 0, 0];
    let depth: u64;
    // SAFETY: the rotations add up to two whole turns. Valgrind reads the request and sets `rdx`.
    unsafe {
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &RUNNING_ON_VALGRIND, inout("rdx") 0u64 => depth,
            options(nostack, readonly),
        );
    }
    depth != 0
}

/// Ends the process with `SIGILL`.
pub fn trap() -> ! {
    // SAFETY: raises SIGILL and never returns.
    unsafe { asm!("ud2", options(noreturn)) }
}
