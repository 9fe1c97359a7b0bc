//! Finds the caller of code that has no unwind information: JIT output, Go, musl, assembly.

use softstep_spool::End;

use super::call_site::call_before;
use super::registers::FRAME_POINTER;
use crate::eh_frame::Function;
use crate::{Registers, Target};

/// A frame pointer further than this above the stack pointer is taken for an ordinary value.
pub(super) const LARGEST_FRAME: u64 = 1 << 20;
/// How many words of stack to search when there is no frame pointer.
const SEARCH_WORDS: u64 = 256;

/// musl starts a thread with `xor ebp, ebp; pop rdi; call r9`, and a few words of stack.
const THREAD_START: [u8; 6] = [0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];
const THREAD_START_WORDS: u64 = 6;

/// Whether a frame that has made a call is that of the code which starts a thread.
pub(crate) fn starts_thread(target: &impl Target, sp: u64) -> bool {
    let slots = (0..THREAD_START_WORDS).map(|index| sp.wrapping_add(index * 8));
    let code = slots.filter_map(|slot| target.word(target.word(slot)?.checked_sub(8)?));
    code.map(u64::to_le_bytes).any(|code| code.ends_with(&THREAD_START))
}

/// The registers of the most likely caller.
pub(crate) fn guess_caller(
    target: &impl Target,
    callee: &Registers,
    interrupted: bool,
) -> Result<Registers, End> {
    let sp = callee.sp();
    let frame_pointer = callee.get(FRAME_POINTER, target).ok();
    // A caller's frame pointer is intact if its callee never touched the register.
    let returning_through = |slot: u64| {
        let address = target.word(slot)?;
        let module = target.module(address.wrapping_sub(1))?;
        call_before(target, address)?;
        let mut caller = Registers::at(address, slot.wrapping_add(8));
        if let Some(value) = frame_pointer {
            caller.set(FRAME_POINTER, value);
        }
        Some((caller, module))
    };

    // A leaf may have no frame at all.
    if interrupted && let Some((caller, _)) = returning_through(sp) {
        return Ok(caller);
    }
    if let Some(caller) = frame_pointer.and_then(|frame| by_frame_pointer(target, sp, frame)) {
        return Ok(caller);
    }
    // Stale return addresses abound, so settle only for one that leads back to firm ground.
    let slots = (0..SEARCH_WORDS).map(|index| sp.wrapping_add(index * 8));
    let found = slots.filter_map(returning_through).find(|(caller, module)| {
        Function::find(target, module, (caller.pc() - 1).wrapping_sub(module.bias)).is_some()
    });
    found.map(|(caller, _)| caller).ok_or(End::NoUnwindInfo)
}

fn by_frame_pointer(target: &impl Target, sp: u64, frame: u64) -> Option<Registers> {
    if !frame.is_multiple_of(8) || frame.checked_sub(sp)? > LARGEST_FRAME {
        return None;
    }
    let address = target.word(frame.checked_add(8)?)?;
    // Runtimes forge return addresses (the JVM's interpreter, Go's first frame), so where the
    // chain goes on or ends cleanly, any address that can be read will do.
    let next = target.word(frame)?;
    let chain_holds =
        next == 0 || next.checked_sub(frame).is_some_and(|size| size <= LARGEST_FRAME);
    if call_before(target, address).is_none() && !(chain_holds && target.word(address).is_some()) {
        return None;
    }
    let mut caller = Registers::at(address, frame.checked_add(16)?);
    caller.set(FRAME_POINTER, next);
    Some(caller)
}
