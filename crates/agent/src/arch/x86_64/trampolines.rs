//! The bodies of naked functions, for entry points that must leave the stack as they found it.

/// The handler's three arguments are kept, and the stack is aligned for the call.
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
pub(crate) use call_keeping_arguments;

/// Writing the flags is slow, so it is done only where the interrupted code had the check on.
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
pub(crate) use if_check_was_on;

/// The body of the signal handler. If the kernel entered it, it calls `$dispatch`; if another
/// handler did, `$chained`. It then jumps to the handler that they name, if any, so that the
/// program's own finds the stack and the flags just as the kernel left them. If `$dispatch` has
/// moved the signal's frame, `$after_move` is first called on the new stack.
///
/// The kernel leaves the alignment check as it was, and every JVM has it on for a moment. It is
/// off while the agent runs, since any unaligned access would raise `SIGBUS`.
macro_rules! signal_entry {
    ($dispatch:path, $chained:path, $after_move:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            // The kernel's context lies just above the return address.
            "lea r11, [rsp + 8]",
            "cmp r11, rdx",
            "jne 5f",
            $crate::arch::if_check_was_on!("btr"),
            $crate::arch::call_keeping_arguments!("{dispatch}"),
            "test rax, rax",
            "jz 2f",
            "test r10, r10",
            "jz 4f",
            "add rsi, r10",
            "add rdx, r10",
            "add rsp, r10",
            // The handler has no use for the interrupted code's rbx, which the frame holds.
            "mov rbx, rax",
            $crate::arch::call_keeping_arguments!("{after_move}"),
            "mov rax, rbx",
            "4: mov r11, rax",
            $crate::arch::if_check_was_on!("bts"),
            "xor eax, eax",
            "jmp r11",
            "5:",
            $crate::arch::call_keeping_arguments!("{chained}"),
            "test rax, rax",
            "jz 2f",
            "jmp rax",
            "2: ret",
            ".cfi_endproc",
            flags = const $crate::arch::Context::FLAGS_OFFSET,
            check = const $crate::arch::ALIGNMENT_CHECK_BIT,
            dispatch = sym $dispatch,
            chained = sym $chained,
            after_move = sym $after_move,
        )
    };
}
pub(crate) use signal_entry;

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
