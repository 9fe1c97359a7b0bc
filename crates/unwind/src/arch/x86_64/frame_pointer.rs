//! Recovers a frame pointer that no callee saved. The kernel shows only the stack and instruction
//! pointers of a sleeping thread, and few of libc's waits touch `rbp`.
//!
//! Stacks are full of stale frames that chain into live ones, so a search alone often finds a
//! wrong stack that looks whole. The function's own code says where to look.

use softstep_arch::registers::FRAME_POINTER;

use super::call_site::{Call, call_before, stub_destination};
use super::frame_shape::{FrameShape, Regularity};
use super::guess::LARGEST_FRAME;
use crate::cache::Key;
use crate::eh_frame::Function;
use crate::{Module, Registers, RuleCache, Target};

/// How likely a word is to be the function's return address, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// It follows a call to another function, which may have jumped here.
    Elsewhere,
    /// It follows a call through a pointer, or leads back from a signal handler.
    Indirect,
    /// It follows a call to this function.
    Own,
}

/// Whether the frame pointer was worked out or only chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recovery {
    Certain,
    Guessed,
}

/// Fills in the frame pointer of the frame at `file_address`, if it is missing and can be found.
pub(crate) fn recover_frame_pointer(
    target: &impl Target,
    cache: &RuleCache,
    module: &Module,
    file_address: u64,
    registers: &mut Registers,
) -> Option<Recovery> {
    if registers.knows(FRAME_POINTER) {
        return None;
    }
    let extent = Function::find(target, module, file_address)?.extent();
    let pc = registers.pc().wrapping_sub(module.bias);
    let key = Key::new(!module.key, pc);
    let shape = cache.get(key).map(FrameShape::from_bits).or_else(|| {
        let length = extent.end.checked_sub(extent.start)?;
        let code = target.bytes_from(module, extent.start)?.get(..length as usize)?;
        let shape = FrameShape::of(code, pc.checked_sub(extent.start)? as usize);
        cache.insert(key, shape.bits());
        Some(shape)
    })?;
    let (frame, recovery) =
        choose(target, extent.start.wrapping_add(module.bias), registers.sp(), shape)?;
    registers.set(FRAME_POINTER, frame);
    Some(recovery)
}

fn choose(target: &impl Target, entry: u64, sp: u64, shape: FrameShape) -> Option<(u64, Recovery)> {
    let lowest = sp.checked_add(shape.depth.into())?;
    // Frames are 16-byte aligned, and the search ends with the stack.
    let candidates = |span: u64| {
        let frames = (lowest.saturating_add(15) & !15..lowest.saturating_add(span)).step_by(16);
        let frames = frames.map_while(|frame| Some((frame, target.word(frame.checked_add(8)?)?)));
        frames
            .filter(|&(_, address)| target.module(address).is_some())
            .filter_map(move |(frame, address)| Some((frame, evidence(target, entry, address)?)))
    };
    let is_own = |&(_, evidence): &(u64, Evidence)| evidence == Evidence::Own;

    if shape.regularity == Regularity::Fixed && shape.alignment_bits <= 3 {
        let address = target.word(lowest.checked_add(8)?)?;
        // Coroutine libraries forge a return address with no call before it, but it is code.
        if evidence(target, entry, address).is_some() || function_at(target, address).is_some() {
            return Some((lowest, Recovery::Certain));
        }
    } else if shape.regularity != Regularity::Dynamic {
        let padding = LARGEST_FRAME.min(1 << shape.alignment_bits);
        let sole_own = sole(candidates(padding).filter(is_own));
        let is_fixed = shape.regularity == Regularity::Fixed;
        if let Some((frame, _)) =
            sole_own.or_else(|| sole(candidates(padding)).filter(|_| is_fixed))
        {
            return Some((frame, Recovery::Certain));
        }
        if let Some(frame) = likeliest(candidates(padding)) {
            return Some((frame, Recovery::Guessed));
        }
    }
    Some((likeliest(candidates(LARGEST_FRAME))?, Recovery::Guessed))
}

fn sole<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The nearest of the frames with the best evidence.
fn likeliest(candidates: impl Iterator<Item = (u64, Evidence)>) -> Option<u64> {
    let mut best: Option<(u64, Evidence)> = None;
    for (frame, evidence) in candidates {
        if evidence == Evidence::Own {
            return Some(frame);
        }
        best = best.filter(|&(_, best)| best >= evidence).or(Some((frame, evidence)));
    }
    best.map(|(frame, _)| frame)
}

fn evidence(target: &impl Target, entry: u64, address: u64) -> Option<Evidence> {
    match call_before(target, address) {
        Some(Call::Direct(to)) if to == entry || stub_destination(target, to) == Some(entry) => {
            Some(Evidence::Own)
        }
        Some(Call::Direct(_)) => Some(Evidence::Elsewhere),
        Some(Call::Indirect) => Some(Evidence::Indirect),
        None => function_at(target, address)?.is_signal_frame().then_some(Evidence::Indirect),
    }
}

fn function_at<T: Target>(target: &T, address: u64) -> Option<Function<'_>> {
    let module = target.module(address)?;
    Function::find(target, &module, address.wrapping_sub(module.bias))
}
