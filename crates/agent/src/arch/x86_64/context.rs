//! The state of the code that a signal interrupted.

use libc::{
    REG_EFL, REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX,
    REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP, c_int, c_long,
};
use softstep_unwind::Registers;

use super::load::{fail_to_load, load_word};
use super::stack::leave_stack;

const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// The processor sets this flag in the state that it saves on a fault.
const RESUME_FLAG: u64 = 1 << 16;
/// The frame of a signal holds the vector registers, which need this alignment.
pub const FRAME_ALIGNMENT: u64 = 64;
/// The size of a signal's frame, on kernels that do not say how large one is.
pub const USUAL_FRAME_BYTES: usize = 3584;
/// Stored in `link`, which the kernel clears and never reads, once the program's handler has been
/// given this frame.
const PASSED_ON: usize = usize::from_be_bytes(*b"softstep");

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
    pub const FLAGS_OFFSET: usize =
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

    /// Runs `work` while the interrupted code seems to have just returned from a call: the word below
    /// its stack pointer is its instruction pointer.
    ///
    /// # Safety
    /// This must be the context of a signal that the calling thread is handling.
    pub unsafe fn as_after_a_call(&self, work: impl FnOnce()) {
        let below = (self.register(REG_RSP) - 8) as *mut u64;
        // SAFETY: the word is in the red zone, which the kernel has left alone, and it gets its value
        // back before the interrupted code goes on.
        unsafe {
            let before = below.replace(self.register(REG_RIP));
            work();
            below.write(before);
        }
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

    /// The result of the system call that the thread is on its way back from, if it is.
    #[inline]
    pub fn call_result(&self) -> Option<i64> {
        (self.register(REG_RCX) == self.register(REG_RIP)).then(|| self.register(REG_RAX) as i64)
    }

    /// The first arguments of that call.
    pub fn call_arguments(&self) -> [u64; 3] {
        [REG_RDI, REG_RSI, REG_RDX].map(|index| self.register(index))
    }

    /// Leaves no sign of that call. The program keeps nothing in rcx across one.
    pub fn hide_system_call(&mut self) {
        self.machine.gregs[REG_RCX as usize] = 0;
    }

    /// Has the thread make a call from the place of the one that failed, with the same arguments.
    pub fn begin_call_again(&mut self, number: c_long) {
        self.machine.gregs[REG_RIP as usize] -= SYSCALL_INSTRUCTION_BYTES as i64;
        self.machine.gregs[REG_RAX as usize] = number;
    }

    /// If a fault is that of [`super::checked_load`], has that give `None`.
    pub fn fail_checked_load(&mut self) -> bool {
        let is_it = self.register(REG_RIP) == load_word as *const () as u64;
        if is_it {
            self.machine.gregs[REG_RIP as usize] = fail_to_load as *const () as i64;
        }
        is_it
    }

    /// Has the thread go on in [`leave_stack`].
    ///
    /// # Safety
    /// As for that function.
    pub unsafe fn leave_stack(&mut self, escape: usize) {
        self.machine.gregs[REG_RIP as usize] = leave_stack as *const () as i64;
        self.machine.gregs[REG_RDI as usize] = escape as i64;
    }

    pub fn note_passed_on(&mut self) {
        self.link = PASSED_ON;
    }

    /// A handler that ends by calling another leaves the stack just as the kernel would.
    #[inline]
    pub fn was_passed_on(&self) -> bool {
        self.link == PASSED_ON
    }

    /// The lowest address of the signal's frame, which is that of the handler's return address.
    pub fn frame_start(&self) -> u64 {
        core::ptr::from_ref(self) as u64 - 8
    }

    /// Makes a copy of the signal's frame that a handler can return through.
    ///
    /// # Safety
    /// The frame must be this long, and the place at this distance unused and apart from it.
    pub unsafe fn copy_frame(&mut self, bytes: usize, distance: isize) {
        let start = self.frame_start() as *mut u8;
        // SAFETY: as the caller promises.
        unsafe {
            start.wrapping_offset(distance).copy_from_nonoverlapping(start, bytes);
            let copy = &mut *core::ptr::from_mut(self).wrapping_byte_offset(distance);
            if !copy.machine.fpregs.is_null() {
                copy.machine.fpregs = copy.machine.fpregs.wrapping_byte_offset(distance);
            }
        }
    }

    /// Makes the call that was wound back fail instead.
    pub fn fail_restarted_call(&mut self, error: c_int) {
        self.machine.gregs[REG_RIP as usize] += SYSCALL_INSTRUCTION_BYTES as i64;
        self.machine.gregs[REG_RAX as usize] = -i64::from(error);
    }
}
