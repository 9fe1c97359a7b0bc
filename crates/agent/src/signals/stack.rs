//! The program's alternate signal stack.
//!
//! A program may free that stack without disabling it, if it expects no more signals. So ticks are
//! never delivered on it: the kernel has the agent's stack, and the frame of each signal that is the
//! program's own is moved to where the kernel would have put it.

use core::cell::Cell;
use core::ops::Range;

use libc::{SA_ONSTACK, SS_DISABLE, SS_ONSTACK, c_int, stack_t};

use super::action::Action;
use super::redirect;
use crate::arch::{self, Context, USUAL_FRAME_BYTES};
use crate::clock::Clocks;
use crate::slots::{Slot, region};
use crate::sys::signal::{self, Blocked, NO_STACK};
use crate::{loader, sys};

const SS_AUTODISARM: c_int = 1 << 31;
const AT_MINSIGSTKSZ: libc::c_ulong = 51;
/// What the handler uses before it reaches its private stack.
const HANDLER_BYTES: usize = 1024;

/// One thread's alternate stack.
pub struct AlternateStack {
    slot: &'static Slot,
    /// The program's stack, if the kernel has the agent's instead.
    set_aside: Cell<Option<stack_t>>,
}

fn extent(stack: &stack_t) -> Range<u64> {
    stack.ss_sp as u64..(stack.ss_sp as u64).saturating_add(stack.ss_size as u64)
}

/// Whether a stack has room for a signal's frame and for a small handler.
fn is_usable(stack: &stack_t) -> bool {
    let frame_bytes = match sys::auxiliary(AT_MINSIGSTKSZ) {
        0 => USUAL_FRAME_BYTES,
        bytes => bytes as usize,
    };
    stack.ss_size >= frame_bytes + HANDLER_BYTES
}

impl AlternateStack {
    pub fn new(slot: &'static Slot) -> Self {
        Self { slot, set_aside: Cell::new(None) }
    }

    /// The agent's stack for this thread.
    fn own(&self) -> stack_t {
        let start = self.slot.region() + region::ALTERNATE_STACK_OFFSET;
        stack_t { ss_sp: start as *mut _, ss_flags: 0, ss_size: region::ALTERNATE_STACK_BYTES }
    }

    /// Gives the thread the agent's stack, unless it has a usable one that no wrapper has seen.
    pub fn install(&self, clocks: &Clocks) {
        self.replace_unless(clocks, |_| true);
    }

    fn replace_unless(&self, clocks: &Clocks, must_stay: impl FnOnce(&stack_t) -> bool) {
        let Ok(current) = signal::alternate_stack() else { return };
        if current.ss_sp == self.own().ss_sp {
            return;
        }
        let program = Some(current).filter(|it| it.ss_flags & SS_DISABLE == 0);
        let stays = program.is_some_and(|it| is_usable(&it) && must_stay(&it));
        // SAFETY: the memory is this thread's until `remove`.
        clocks
            .has_signal_stack
            .set(stays || unsafe { signal::set_alternate_stack(&self.own()) }.is_ok());
        self.set_aside.set(program.filter(|_| !stays));
    }

    /// Moves the frame of a signal from the agent's stack to where the program expects its handler to
    /// run, and returns the distance.
    pub fn move_frame(&self, action: Action, context: &mut Context) -> isize {
        let (own, interrupted) = (extent(&self.own()), context.registers().sp());
        let frame = context.frame_start()..own.end;
        if !own.contains(&frame.start) || own.contains(&interrupted) {
            return 0;
        }
        let program = self.set_aside.get().filter(|_| action.flags & SA_ONSTACK != 0);
        let below_interrupted = interrupted.wrapping_sub(softstep_arch::thread::RED_ZONE_BYTES);
        let room = match program.map(|it| extent(&it)) {
            Some(stack) if stack.contains(&interrupted) => stack.start..below_interrupted,
            Some(stack) => stack,
            // Code that has asked the kernel directly expects to run on the agent's stack.
            None if redirect::has_go_handler() || loader::is_late() => return 0,
            None => 0..below_interrupted,
        };
        let distance = room.end.wrapping_sub(frame.end) & !(arch::FRAME_ALIGNMENT - 1);
        if frame.start.wrapping_add(distance) < room.start + HANDLER_BYTES as u64 {
            return 0;
        }
        // SAFETY: the frame reaches to the top of the agent's stack. The kernel would have written the
        // same bytes to the same place, and would have raised `SIGSEGV` likewise if it could not.
        unsafe { context.copy_frame((frame.end - frame.start) as usize, distance as isize) };
        distance as isize
    }

    /// Runs on the stack that a frame was moved to. If that is the program's alternate stack, it is
    /// installed until the handler returns, since `longjmp` and Go ask the kernel which stack they are on.
    ///
    /// Only the part below the frame is installed. On return from a handler the kernel restores the
    /// agent's stack, but not if the stack pointer is inside the one that is installed.
    pub fn after_move(&self, context: &Context) {
        let program = self.set_aside.get();
        if let Some(stack) = program.filter(|it| extent(it).contains(&context.frame_start())) {
            let ss_size = context.frame_start() as usize - stack.ss_sp as usize;
            // SAFETY: the program has given this stack for this purpose.
            let _ = unsafe { signal::set_alternate_stack(&stack_t { ss_size, ..stack }) };
        }
    }

    /// For a tick, on the private stack: puts the agent's stack back if such a handler has left by a jump.
    #[inline]
    pub fn take_back(&self, context: &mut Context) {
        if let Some(program) = self.set_aside.get()
            && context.stack.ss_sp == program.ss_sp
            && !extent(&program).contains(&context.registers().sp())
        {
            context.stack = self.own();
            // SAFETY: the memory is this thread's until `remove`.
            let _ = unsafe { signal::set_alternate_stack(&context.stack) };
        }
    }

    /// Takes the agent's stack away from an ending thread, and says whether it is now unused.
    pub fn remove(&self) -> bool {
        signal::alternate_stack().is_ok_and(|current| {
            // SAFETY: it names no memory.
            current.ss_sp != self.own().ss_sp
                || unsafe { signal::set_alternate_stack(&NO_STACK) }.is_ok()
        })
    }

    /// Runs `real`, libc's `sigaltstack`, which may set a stack and may report the one before in `old`.
    ///
    /// # Safety
    /// If `real` succeeds, `old` must be null or have been written by it.
    pub unsafe fn change(
        &self,
        clocks: &Clocks,
        is_set: bool,
        old: *mut stack_t,
        real: impl FnOnce() -> c_int,
    ) -> c_int {
        // No tick may come while the thread has no stack, or one that is too small.
        let blocked = is_set.then(Blocked::all);
        let status = real();
        if status != 0 {
            return status;
        }
        // SAFETY: as the caller promises.
        if let Some(old) = unsafe { old.as_mut() }
            && let program = self.set_aside.get()
            && [Some(self.own()), program].iter().flatten().any(|it| it.ss_sp == old.ss_sp)
        {
            let is_in_use = old.ss_flags & SS_ONSTACK;
            *old = program.map_or(NO_STACK, |stack| stack_t {
                ss_flags: stack.ss_flags | is_in_use,
                ..stack
            });
        }
        if is_set && self.slot.is_caller() {
            // The kernel disarms and rearms such a stack around each handler, unseen.
            self.replace_unless(clocks, |it| {
                it.ss_flags & SS_AUTODISARM != 0 || !redirect::is_possible()
            });
        }
        drop(blocked);
        status
    }
}
