//! Runs code on another stack, in a way that can be abandoned.

use core::arch::naked_asm;

pub(super) extern "C" fn call_closure(work: &mut &mut dyn FnMut()) {
    work();
}

/// Runs `work` on the stack that ends at `top`, or with `None` on this one. While it runs, `escape`
/// holds what [`leave_stack`] needs.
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
