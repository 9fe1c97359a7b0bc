//! The calling thread's registers, and its thread-local variables.

use core::arch::{asm, global_asm};
use core::ffi::c_void;

/// The length of [`thread_words`].
pub const THREAD_WORDS: usize = 6;

// One pointer and a few words of initial-exec TLS. `thread_local!` would go through `__tls_get_addr`,
// which can allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl softstep_thread",
    ".hidden softstep_thread",
    "softstep_thread: .zero 8 + 8 * {words}",
    ".popsection",
    words = const THREAD_WORDS,
);

/// The calling thread's word of TLS.
#[inline(always)]
pub fn thread_slot() -> *mut *const c_void {
    let slot;
    // SAFETY: adds the linker's offset for the symbol above to the thread pointer; reads only.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + softstep_thread@GOTTPOFF]",
            "add {0}, qword ptr fs:0",
            out(reg) slot,
            options(nostack, readonly),
        );
    }
    slot
}

/// The calling thread's other words of TLS.
#[inline(always)]
pub fn thread_words() -> *mut [u64; THREAD_WORDS] {
    thread_slot().wrapping_add(1).cast()
}

/// The thread pointer. `softstep_arch::thread` says what lies around it.
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI keeps a pointer to the block at its start.
    unsafe { asm!("mov {}, qword ptr fs:0", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let pointer;
    // SAFETY: copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nostack, nomem, preserves_flags)) };
    pointer
}

/// How the code begins that a signal handler returns to: `mov rax, 15; syscall`.
#[cfg(feature = "gperftools")]
pub const SIGNAL_RETURN_CODE: u64 = 0x0f00_0000_0fc0_c748;

/// The registers that a walk from the calling function needs.
#[inline(always)]
pub fn own_registers() -> softstep_unwind::Registers {
    let mut values = [0u64; 17];
    // SAFETY: stores registers in the array, at their DWARF numbers.
    unsafe {
        asm!(
            "mov [rdi + 3*8], rbx", "mov [rdi + 6*8], rbp", "mov [rdi + 7*8], rsp",
            "mov [rdi + 12*8], r12", "mov [rdi + 13*8], r13", "mov [rdi + 14*8], r14",
            "mov [rdi + 15*8], r15", "lea rax, [rip]", "mov [rdi + 16*8], rax",
            in("rdi") values.as_mut_ptr(), out("rax") _,
            options(nostack, preserves_flags),
        );
    }
    softstep_unwind::Registers::all(values)
}

/// The flag that makes an unaligned access raise `SIGBUS`.
pub const ALIGNMENT_CHECK_BIT: u32 = 18;

/// For a handler that is not entered through `signal_entry!`. Its return restores the flag.
#[cfg(feature = "gperftools")]
#[inline(always)]
pub fn turn_alignment_check_off() {
    // SAFETY: clears a flag that no compiled code relies on, and leaves the stack as it was.
    unsafe { asm!("pushfq", "btr dword ptr [rsp], {}", "popfq", const ALIGNMENT_CHECK_BIT) };
}
