//! The functions in a frame of optimised code, from the data that V8 keeps to deoptimise it.

use softstep_spool::{Frame, Tier};
use softstep_unwind::Memory;

use super::code::Code;
use super::function::{Function, Position, Site};
use super::heap::{Heap, pointee, small_integer};
use super::layout::ARRAY_DATA;
use super::positions::SourcePosition;
use crate::memo::mix;
use crate::read::Fields;

// The elements of `DeoptimizationData`, counted from that of the literals.
const LITERALS: u64 = 0;
const OPTIMIZATION_ID: u64 = 3;
const FUNCTION: u64 = 4;
const INLININGS: u64 = 5;
/// The offset of the calls to the deoptimiser, which end the code.
const FIRST_EXIT: u64 = 6;

/// An inlining is the position of the call, and the index of the callee among the literals.
const INLINING_BYTES: u64 = 16;
const INLINING_FUNCTION: u64 = 8;
/// In the object that newer versions put around a function.
const WRAPPED_FUNCTION: u64 = 8;
/// V8 inlines 50 deep at most.
const MAX_DEPTH: u64 = 64;

/// `DeoptimizationData`.
#[derive(Clone, Copy)]
struct Data(u64);

impl<M: Memory> Heap<'_, M> {
    /// The function that optimised code was compiled for.
    pub fn optimised_function(&self, code: Code) -> Option<Function> {
        self.outer_function(self.data_of(code)?)
    }

    /// Visits the functions at an address in optimised code, innermost first.
    pub fn visit_optimised(&self, code: Code, visit: &mut dyn FnMut(Frame)) -> Option<()> {
        let data = self.data_of(code)?;
        let key = [data.0, self.entry(data, OPTIMIZATION_ID)?, code.offset]
            .into_iter()
            .fold(self.tid, mix);
        let mut innermost = None;
        for depth in 0..MAX_DEPTH {
            let site = self.remembered([key, depth], || {
                match *innermost.get_or_insert_with(|| self.position_in(code, data)) {
                    Some(position) => self.inlined_site(data, position, depth),
                    None => self.site(self.outer_function(data)?, Position::Unknown),
                }
            })?;
            site.visit(Tier::Optimised, visit);
            if !site.is_inlined {
                return Some(());
            }
        }
        None
    }

    #[inline]
    fn data_of(&self, code: Code) -> Option<Data> {
        self.field(code.object, self.layout.code.data).map(|it| Data(it.address))
    }

    #[inline]
    fn entry(&self, data: Data, index: u64) -> Option<u64> {
        self.element(data.0, self.layout.literals_index + index)
    }

    fn offset_in(&self, data: Data, index: u64) -> Option<u64> {
        small_integer(self.entry(data, index)?)?.try_into().ok()
    }

    fn function_in(&self, word: u64) -> Option<Function> {
        let (object, kind) = (self.object(word)?, self.layout.types.shared);
        match object.kind == kind {
            true => Some(Function(object.address)),
            false => self.typed_field(object.address, WRAPPED_FUNCTION, kind).map(Function),
        }
    }

    fn outer_function(&self, data: Data) -> Option<Function> {
        self.function_in(self.entry(data, FUNCTION)?)
    }

    /// The exits have no positions of their own.
    fn position_in(&self, code: Code, data: Data) -> Option<SourcePosition> {
        let offset = match self.offset_in(data, FIRST_EXIT) {
            Some(first @ 1..) if code.offset + 1 >= first => {
                self.return_offset(code, code.offset + 1)?.checked_sub(1)?
            }
            _ => code.offset,
        };
        self.source_position(code.object, self.layout.code.positions, offset)
    }

    /// The site that is `depth` inlined calls out from a position.
    fn inlined_site(&self, data: Data, mut position: SourcePosition, depth: u64) -> Option<Site> {
        let inlining = |index: u64| {
            let inlinings = pointee(self.entry(data, INLININGS)?)?;
            (index < self.length(inlinings)? / INLINING_BYTES)
                .then_some(inlinings + ARRAY_DATA + index * INLINING_BYTES)
        };
        for _ in 0..depth {
            position = SourcePosition(self.memory.word(inlining(position.inlining()?)?)?);
        }
        let Some(index) = position.inlining() else {
            return self.site(self.outer_function(data)?, position.position());
        };
        let function = match self.memory.u32_at(inlining(index)?, INLINING_FUNCTION)? {
            // A function that was inlined into itself.
            u32::MAX => self.outer_function(data)?,
            literal => {
                let literals = self.object(self.entry(data, LITERALS)?)?;
                self.function_in(self.element(literals.address, literal.into())?)?
            }
        };
        let mut site = self.site(function, position.position())?;
        site.is_inlined = true;
        Some(site)
    }
}
