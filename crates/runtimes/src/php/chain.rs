//! Follows the engine's chain of frames, from the running one to the first.

use softstep_unwind::Memory;

use super::engine::Php;
use super::layout::{frame, function, generator};
use crate::read::Fields;
use crate::runtime::WalkError::{self, Endless, Unreadable, WrongKind};

/// PHP's recursion is limited only by its memory. A longer chain would take milliseconds to read.
const MAX_FRAMES: usize = 1 << 15;
/// Generators are linked from the outside in, so they are gathered this many at a time.
const GENERATORS_AT_ONCE: usize = 64;
const MAX_GENERATORS: usize = 2048;

/// One `zend_execute_data`.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub address: u64,
    pub function: u64,
    pub kind: Kind,
    /// If so, and it is the user's code, it has a call of `execute_ex` to itself and its callees.
    pub is_called_from_c: bool,
    /// Whether it is the running frame.
    pub is_current: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// PHP code.
    User,
    /// A function that is written in C.
    Internal,
    /// The first of a fiber's frames. Those of its resumer follow, which ran on another stack.
    FiberStart,
}

impl Php {
    #[inline]
    pub(super) fn visit_chain(
        &self,
        memory: &impl Memory,
        visit: &mut impl FnMut(Link) -> Result<(), WalkError>,
    ) -> Result<(), WalkError> {
        let current = memory.at(self.executor_globals, self.layout.current_frame);
        let mut address = current.ok_or(Unreadable)?;
        for depth in 0..MAX_FRAMES {
            if address == 0 {
                return Ok(());
            }
            match link_at(memory, address) {
                Ok(Some(link)) => visit(Link { is_current: depth == 0, ..link })?,
                Ok(None) => visit_delegators(memory, address, visit)?,
                // The code of an included file is freed just before its frame is left.
                Err(WrongKind) if depth == 0 => {}
                Err(error) => return Err(error),
            }
            address = memory.at(address, frame::CALLER).ok_or(Unreadable)?;
        }
        Err(Endless)
    }
}

/// `None` for a frame that has no function.
#[inline]
fn link_at(memory: &impl Memory, address: u64) -> Result<Option<Link>, WalkError> {
    let function @ 1.. = memory.at(address, frame::FUNCTION).ok_or(Unreadable)? else {
        return Ok(None);
    };
    let kind = match memory.u8_at(function, function::KIND).ok_or(Unreadable)? {
        function::USER | function::EVAL => Kind::User,
        function::INTERNAL if memory.at(function, function::NAME) == Some(0) => Kind::FiberStart,
        function::INTERNAL => Kind::Internal,
        _ => return Err(WrongKind),
    };
    let flags = memory.u32_at(address, frame::FLAGS).ok_or(Unreadable)?;
    let is_called_from_c = flags & frame::CALLED_FROM_C != 0;
    Ok(Some(Link { address, function, kind, is_called_from_c, is_current: false }))
}

/// The engine resumes the innermost generator of a `yield from` directly, and links it to a
/// placeholder in the outermost. This visits the generators that the placeholder stands for.
#[cold]
fn visit_delegators(
    memory: &impl Memory,
    placeholder: u64,
    visit: &mut impl FnMut(Link) -> Result<(), WalkError>,
) -> Result<(), WalkError> {
    let outermost = placeholder.wrapping_sub(generator::PLACEHOLDER);
    if memory.at(placeholder, frame::THIS) != Some(outermost) {
        return Ok(());
    }
    let delegate = |&it: &u64| memory.at(it, generator::DELEGATE).filter(|&inner| inner != 0);
    let generators = || core::iter::successors(Some(outermost), delegate);
    // The last one is running, and has been visited.
    let count = generators().take(MAX_GENERATORS + 2).count() - 1;
    if count > MAX_GENERATORS {
        return Err(Endless);
    }
    for start in (0..count).step_by(GENERATORS_AT_ONCE).rev() {
        let mut batch = [0; GENERATORS_AT_ONCE];
        let places = batch.iter_mut().zip(generators().take(count).skip(start));
        let length = places.map(|(place, it)| *place = it).count();
        for &delegator in batch[..length].iter().rev() {
            let address = memory.at(delegator, generator::FRAME).ok_or(Unreadable)?;
            let link = link_at(memory, address)?.ok_or(WrongKind)?;
            visit(Link { is_called_from_c: false, ..link })?;
        }
    }
    Ok(())
}
