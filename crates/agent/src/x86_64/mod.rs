//! All that is particular to x86-64.

mod context;
#[cfg(not(test))]
mod string;
mod task;

use core::arch::{asm, global_asm, naked_asm};
use core::ffi::c_void;

pub use context::{Context, FRAME_ALIGNMENT};
pub use task::{run_in_task, start_task};

pub const PAGE_BYTES: usize = 4096;
/// What a function may use below its stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;

// One pointer of initial-exec TLS. `thread_local!` would go through `__tls_get_addr`, which can
// allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl softstep_thread",
    ".hidden softstep_thread",
    "softstep_thread: .zero 8",
    ".popsection",
    ".weak _r_debug",
    ".weak _dl_debug_addr",
);

/// The calling thread's word of TLS.
#[inline]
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

/// The address of the thread's control block, which libc keeps at the top of a thread's stack.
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
#[cfg(feature = "gperftools")]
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

/// glibc's `_r_debug` and musl's `_dl_debug_addr`; null where there is none.
pub fn debugger_interfaces() -> (*const c_void, *const *const c_void) {
    let (glibc, musl);
    // SAFETY: reads two entries of this library's own global offset table.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + _r_debug@GOTPCREL]",
            "mov {1}, qword ptr [rip + _dl_debug_addr@GOTPCREL]",
            out(reg) glibc,
            out(reg) musl,
            options(nostack, readonly, pure, preserves_flags),
        );
    }
    (glibc, musl)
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

#[repr(C)]
struct Loaded {
    word: u64,
    is_valid: u64,
}

/// Only its first instruction can fault.
#[unsafe(naked)]
unsafe extern "C" fn load_word(address: u64) -> Loaded {
    naked_asm!("mov rax, [rdi]", "mov edx, 1", "ret")
}

#[unsafe(naked)]
unsafe extern "C" fn fail_to_load() -> Loaded {
    naked_asm!("xor edx, edx", "ret")
}

/// The word at an address, or `None` if reading it faults and the agent's handler gets the fault.
///
/// # Safety
/// The address must have been found readable, since that handler is not always installed.
#[inline]
pub unsafe fn checked_load(address: u64) -> Option<u64> {
    // SAFETY: as the caller promises.
    let Loaded { word, is_valid } = unsafe { load_word(address) };
    (is_valid != 0).then_some(word)
}

extern "C" fn call_closure(work: &mut &mut dyn FnMut()) {
    work();
}

/// Runs `work` on the stack that ends at `top`, or with `None` on this one. While it runs, `escape` holds what
/// [`leave_stack`] needs.
///
/// # Safety
/// The stack must be unused, large enough and aligned to 16 bytes.
pub unsafe fn on_stack(top: Option<usize>, escape: *mut usize, mut work: &mut dyn FnMut()) {
    #[unsafe(naked)]
    unsafe extern "C" fn switch(work: &mut &mut dyn FnMut(), top: usize, escape: *mut usize) {
        naked_asm!(
            "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15",
            "mov [rdx], rsp",
            "mov rbx, rsp",
            "test rsi, rsi",
            "cmovnz rsp, rsi",
            "and rsp, -16",
            "call {call}",
            "mov rdi, rbx",
            "jmp {leave}",
            call = sym call_closure,
            leave = sym leave_stack,
        )
    }
    // SAFETY: as the caller promises; `leave_stack` restores every register that was saved.
    unsafe { switch(&mut work, top.unwrap_or(0), escape) };
}

/// Returns from the [`on_stack`] call that stored `escape`.
///
/// # Safety
/// That call must be in progress on this thread.
#[unsafe(naked)]
pub unsafe extern "C" fn leave_stack(escape: usize) -> ! {
    naked_asm!(
        "mov rsp, rdi",
        "pop r15",
        "pop r14",
        "pop r13",
        "pop r12",
        "pop rbx",
        "pop rbp",
        "ret"
    )
}

const ALIGNMENT_CHECK_BIT: u32 = 18;

/// For a handler that is not entered through [`signal_entry`]. Its return restores the flag.
#[cfg(feature = "gperftools")]
#[inline(always)]
pub fn turn_alignment_check_off() {
    // SAFETY: clears a flag that no compiled code relies on, and leaves the stack as it was.
    unsafe { asm!("pushfq", "btr dword ptr [rsp], {}", "popfq", const ALIGNMENT_CHECK_BIT) };
}

/// The signal handler. It jumps to the handler that the dispatcher names, if any, so that the
/// program's own finds the stack and the flags just as the kernel left them.
///
/// The kernel leaves the alignment check as it was, and every JVM has it on for a moment. It is
/// off while the agent runs, since any unaligned access would raise `SIGBUS`.
///
/// # Safety
/// Only the kernel may call it, or a handler that passes a signal on.
#[unsafe(naked)]
pub unsafe extern "C" fn signal_entry() {
    // The handler's three arguments are kept, and the stack is aligned for the call.
    macro_rules! call_keeping_arguments {
        ($function:literal) => {
            concat!(
                "push rdi\n.cfi_adjust_cfa_offset 8\n",
                "push rsi\n.cfi_adjust_cfa_offset 8\n",
                "push rdx\n.cfi_adjust_cfa_offset 8\n",
                "call ",
                $function,
                "\nmov r10, rdx\n",
                "pop rdx\n.cfi_adjust_cfa_offset -8\n",
                "pop rsi\n.cfi_adjust_cfa_offset -8\n",
                "pop rdi\n.cfi_adjust_cfa_offset -8"
            )
        };
    }
    // Writing the flags is slow, so it is done only where the interrupted code had the check on.
    macro_rules! if_check_was_on {
        ($change_bit:literal) => {
            concat!(
                "test dword ptr [rdx + {flags}], 1 << {check}\n",
                "jz 3f\n",
                "pushfq\n.cfi_adjust_cfa_offset 8\n",
                $change_bit,
                " dword ptr [rsp], {check}\n",
                "popfq\n.cfi_adjust_cfa_offset -8\n",
                "3:"
            )
        };
    }
    naked_asm!(
        ".cfi_startproc",
        // The kernel's context lies just above the return address.
        "lea r11, [rsp + 8]",
        "cmp r11, rdx",
        "jne 5f",
        if_check_was_on!("btr"),
        call_keeping_arguments!("{dispatch}"),
        "test rax, rax",
        "jz 2f",
        "test r10, r10",
        "jz 4f",
        "add rsi, r10",
        "add rdx, r10",
        "add rsp, r10",
        // The handler has no use for the interrupted code's rbx, which the frame holds.
        "mov rbx, rax",
        call_keeping_arguments!("{after_move}"),
        "mov rax, rbx",
        "4: mov r11, rax",
        if_check_was_on!("bts"),
        "xor eax, eax",
        "jmp r11",
        "5:",
        call_keeping_arguments!("{chained}"),
        "test rax, rax",
        "jz 2f",
        "jmp rax",
        "2: ret",
        ".cfi_endproc",
        flags = const Context::FLAGS_OFFSET,
        check = const ALIGNMENT_CHECK_BIT,
        dispatch = sym crate::handler::dispatch,
        chained = sym crate::handler::chained,
        after_move = sym crate::signals::stack::after_move,
    )
}

/// The body of a naked function that calls `$prepare` with its own first three arguments, and then
/// jumps to the address which that returns.
macro_rules! prepare_and_jump {
    ($prepare:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "push rdi", ".cfi_adjust_cfa_offset 8",
            "push rsi", ".cfi_adjust_cfa_offset 8",
            "push rdx", ".cfi_adjust_cfa_offset 8",
            "call {prepare}",
            "pop rdx", ".cfi_adjust_cfa_offset -8",
            "pop rsi", ".cfi_adjust_cfa_offset -8",
            "pop rdi", ".cfi_adjust_cfa_offset -8",
            "jmp rax",
            ".cfi_endproc",
            prepare = sym $prepare,
        )
    };
}
pub(crate) use prepare_and_jump;

/// The body of a naked `vfork` that ends in a jump to `$finish(result)`. The return address waits in
/// a register, since the child overwrites the stack.
macro_rules! vfork_and_jump {
    ($finish:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "pop rdi", ".cfi_def_cfa_offset 0", ".cfi_register rip, rdi",
            "mov eax, {number}",
            "syscall",
            "push rdi", ".cfi_def_cfa_offset 8", ".cfi_offset rip, -8",
            "mov edi, eax",
            "jmp {finish}",
            ".cfi_endproc",
            number = const libc::SYS_vfork,
            finish = sym $finish,
        )
    };
}
pub(crate) use vfork_and_jump;

/// The body of a naked function like `execl`. It lays the register arguments after the first
/// next to those on the stack, and calls `$with_array(first, array)`.
macro_rules! gather_arguments {
    ($with_array:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "pop r11", ".cfi_def_cfa_offset 0", ".cfi_register rip, r11",
            "push r9", ".cfi_adjust_cfa_offset 8",
            "push r8", ".cfi_adjust_cfa_offset 8",
            "push rcx", ".cfi_adjust_cfa_offset 8",
            "push rdx", ".cfi_adjust_cfa_offset 8",
            "push rsi", ".cfi_adjust_cfa_offset 8",
            "mov rsi, rsp",
            "push r11", ".cfi_adjust_cfa_offset 8", ".cfi_offset rip, -48",
            "call {with_array}",
            "mov r11, [rsp]",
            "mov [rsp + 40], r11",
            "add rsp, 40", ".cfi_def_cfa_offset 8", ".cfi_offset rip, -8",
            "ret",
            ".cfi_endproc",
            with_array = sym $with_array,
        )
    };
}
pub(crate) use gather_arguments;

pub fn trap() -> ! {
    // SAFETY: raises SIGILL and never returns.
    unsafe { asm!("ud2", options(noreturn)) }
}
