//! The state of the code that a signal interrupted.

use libc::{
    REG_EFL, REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX,
    REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP, c_int, c_long,
};
use softstep_unwind::Registers;

const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// The processor sets this flag in the state that it saves on a fault.
const RESUME_FLAG: u64 = 1 << 16;

/// The kernel's `struct ucontext`.
#[repr(C)]
pub struct Context {
    flags: u64,
    link: usize,
    /// The alternate stack that the thread will have once the handler returns.
    pub stack: libc::stack_t,
    machine: libc::mcontext_t,
    /// The signal mask that the thread will have once the handler returns.
    pub mask: u64,
}

impl Context {
    /// Where the interrupted code's processor flags are.
    pub(super) const FLAGS_OFFSET: usize =
        core::mem::offset_of!(Self, machine.gregs) + REG_EFL as usize * size_of::<u64>();

    fn register(&self, index: c_int) -> u64 {
        self.machine.gregs[index as usize] as u64
    }

    #[inline]
    pub fn registers(&self) -> Registers {
        let dwarf_order = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        Registers::all(dwarf_order.map(|index| self.register(index)))
    }

    /// Whether the thread is on its way back from a system call or a fault. `syscall` leaves its
    /// return address in rcx.
    pub fn left_the_kernel(&self) -> bool {
        self.register(REG_RCX) == self.register(REG_RIP)
            || self.restarted_call().is_some()
            || self.register(REG_EFL) & RESUME_FLAG != 0
    }

    /// The number and second argument of the system call that the kernel has wound back.
    pub fn restarted_call(&self) -> Option<(c_long, u64)> {
        let after = self.register(REG_RIP).wrapping_add(SYSCALL_INSTRUCTION_BYTES);
        let call = (self.register(REG_RAX) as c_long, self.register(REG_RSI));
        (self.register(REG_RCX) == after).then_some(call)
    }

    /// Makes the call that was wound back fail instead.
    pub fn fail_restarted_call(&mut self, error: c_int) {
        self.machine.gregs[REG_RIP as usize] += SYSCALL_INSTRUCTION_BYTES as i64;
        self.machine.gregs[REG_RAX as usize] = -i64::from(error);
    }
}
