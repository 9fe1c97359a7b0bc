//! Finds the caller of code that has no unwind information: JIT output, Go, musl, assembly.

use softstep_arch::registers::FRAME_POINTER;
use softstep_spool::End;

use super::call_site::{Call, call_before};
use super::signal::is_signal_return;
use crate::eh_frame::Function;
use crate::{Module, Registers, Target};

/// A frame pointer further than this above the stack pointer is taken for an ordinary value.
pub(super) const LARGEST_FRAME: u64 = 1 << 20;
/// How many words of stack to search when there is no frame pointer.
const SEARCH_WORDS: usize = 256;

/// musl starts a thread with `xor ebp, ebp; pop rdi; call r9`, and a few words of stack.
const THREAD_START: [u8; 6] = [0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];
const THREAD_START_WORDS: u64 = 6;

/// Whether a frame that has made a call is that of the code which starts a thread.
pub(crate) fn starts_thread(target: &impl Target, sp: u64) -> bool {
    let slots = (0..THREAD_START_WORDS).map(|index| sp.wrapping_add(index * 8));
    let code = slots.filter_map(|slot| target.word(target.word(slot)?.checked_sub(8)?));
    code.map(u64::to_le_bytes).any(|code| code.ends_with(&THREAD_START))
}

/// Whether the code before a return address has `xor ebp, ebp`, by which libc's `clone` marks a
/// new thread's first frame.
pub(crate) fn is_outermost(target: &impl Target, pc: u64) -> bool {
    let code = [16, 8].map(|back| target.word(pc.wrapping_sub(back)).unwrap_or(0).to_le_bytes());
    code.as_flattened().windows(2).any(|bytes| bytes == [0x31, 0xed])
}

/// Whether a function could return to an address. Wrong rules and wrong guesses lead to data.
pub(crate) fn is_return_address(target: &impl Target, address: u64) -> bool {
    // The JVM's interpreter, Go and the kernel all forge return addresses.
    target.is_generated(address)
        || call_before(target, address).is_some_and(|call| match call {
            Call::Direct(to) => target.module(address).is_some() || target.word(to).is_some(),
            Call::Indirect => true,
        })
        || is_described(target, address.wrapping_sub(1))
        || is_signal_return(target, address)
}

/// Whether there are unwind rules for the code at an address.
pub(crate) fn is_described(target: &impl Target, address: u64) -> bool {
    target.module(address).is_some_and(|module| {
        let file_address = address.wrapping_sub(module.bias);
        target.extent(&module, file_address).is_some()
            || Function::find(target, &module, file_address).is_some()
    })
}

/// Whether the stack goes on above a frame that seems to be the first, and below `top`.
pub(crate) fn has_frames_above(target: &impl Target, sp: u64, top: u64) -> bool {
    search(target, sp, top).is_some()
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
    let with_frame_pointer = |caller: Registers| match frame_pointer {
        Some(value) => caller.with(FRAME_POINTER, value),
        None => caller,
    };

    // A leaf may have no frame at all.
    if interrupted && let Some((caller, _)) = returning_through(target, sp) {
        return Ok(with_frame_pointer(caller));
    }
    by_frame_pointer(target, callee)
        .or_else(|| search(target, sp, u64::MAX).map(with_frame_pointer))
        .ok_or(End::NoUnwindInfo)
}

fn returning_through(target: &impl Target, slot: u64) -> Option<(Registers, Module)> {
    let address = target.word(slot)?;
    let module = target.module(address.wrapping_sub(1))?;
    call_before(target, address)?;
    Some((Registers::at(address, slot.wrapping_add(8)), module))
}

/// Stale return addresses abound, so this settles only for one that leads back to firm ground.
fn search(target: &impl Target, sp: u64, top: u64) -> Option<Registers> {
    let slots = (sp..top).step_by(8).take(SEARCH_WORDS);
    let mut callers = slots.filter_map(|slot| returning_through(target, slot));
    let found = callers.find(|(caller, module)| {
        Function::find(target, module, (caller.pc() - 1).wrapping_sub(module.bias)).is_some()
    });
    found.map(|(caller, _)| caller)
}

/// The registers of the caller that the frame pointer leads to, if that is a likely one.
pub(crate) fn by_frame_pointer(target: &impl Target, callee: &Registers) -> Option<Registers> {
    let (sp, frame) = (callee.sp(), callee.get(FRAME_POINTER, target).ok()?);
    if !frame.is_multiple_of(8) || frame.checked_sub(sp)? > LARGEST_FRAME {
        return None;
    }
    let (address, next) = (target.word(frame.checked_add(8)?)?, target.word(frame)?);
    // A pointer to a function is no return address, unless the chain goes on or ends cleanly.
    let chain_holds =
        next == 0 || next.checked_sub(frame).is_some_and(|size| size <= LARGEST_FRAME);
    let is_likely = chain_holds || call_before(target, address).is_some();
    (is_likely && is_return_address(target, address)).then_some(Registers::with_frame_pointer(
        address,
        frame.checked_add(16)?,
        next,
    ))
}
