//! One frame on the stack. All of V8's code keeps a frame pointer, and a frame's first slots say
//! what it is:
//!
//! ```text
//!  +8  the return address
//!   0  the caller's frame pointer
//!  -8  a context, or in a stub's frame a small number for its type
//! -16  the closure
//! -32  the bytecode        in the interpreter and in baseline code
//! -40  an offset into it   in the interpreter
//! ```

use softstep_spool::{Frame, Tier};
use softstep_unwind::{Memory, Registers};

use super::arch;
use super::code::{Code, Kind};
use super::function::{Function, Position};
use super::heap::{Heap, OWNER_OF_CODE, small_integer};
use crate::memo::mix;
use crate::read::Fields;

const TYPE_SLOT: u64 = 8;
const CLOSURE_SLOT: u64 = 16;
const BYTECODE_SLOT: u64 = 32;
const OFFSET_SLOT: u64 = 40;
/// Above the frame through which a builtin that is written in C++ is called.
const CALLED_BUILTIN: u64 = 24;
const MAX_FRAME_TYPE: u64 = 63;
const MAX_FRAME_BYTES: u64 = 1 << 24;

pub const REGEXP: &str = "[regular expression]";

// These keep the keys of a function's sites apart.
const IN_BASELINE: u64 = 1 << 32;
const NOWHERE: u64 = 2 << 32;

pub type Visit<'a> = &'a mut dyn FnMut(Frame);

/// Where a thread is, or will return to.
#[derive(Clone, Copy)]
pub struct At {
    /// An address in the instruction, so for a caller one before its return address.
    pub address: u64,
    pub sp: u64,
    pub fp: u64,
}

impl At {
    /// Whether the frame pointer can be one.
    #[inline]
    pub fn has_frame(self) -> bool {
        self.fp.is_multiple_of(8) && self.fp.wrapping_sub(self.sp) <= MAX_FRAME_BYTES
    }

    #[inline]
    pub fn caller(self, memory: &impl Memory) -> Option<Self> {
        let address = memory.at(self.fp, 8)?.checked_sub(1)?;
        Some(Self { address, sp: self.fp + 16, fp: memory.word(self.fp)? })
    }

    /// A word below the frame pointer, if it has been pushed.
    #[inline]
    fn slot(self, memory: &impl Memory, below: u64) -> Option<u64> {
        memory.word(self.fp.checked_sub(below).filter(|&slot| slot >= self.sp)?)
    }

    /// The type of a stub's frame.
    #[inline]
    pub fn stub_kind(self, memory: &impl Memory) -> Option<u64> {
        let word = self.slot(memory, TYPE_SLOT).filter(|word| word & 1 == 0)?;
        Some(word >> 1).filter(|kind| (1..=MAX_FRAME_TYPE).contains(kind))
    }
}

/// What a frame's slots say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slots {
    Stub {
        kind: u64,
    },
    Function(Function),
    /// They have not been pushed yet.
    Unfinished,
    Unknown,
}

impl<M: Memory> Heap<'_, M> {
    #[inline]
    pub fn slots(&self, at: At) -> Slots {
        if let Some(kind) = at.stub_kind(self.memory) {
            return Slots::Stub { kind };
        }
        if at.fp.wrapping_sub(at.sp) < CLOSURE_SLOT {
            return Slots::Unfinished;
        }
        let closure = at.slot(self.memory, CLOSURE_SLOT);
        closure.and_then(|it| self.function_of(it)).map_or(Slots::Unknown, Slots::Function)
    }

    #[inline]
    pub fn is_wasm(&self, at: At) -> bool {
        at.stub_kind(self.memory).is_some_and(|kind| Some(kind) == self.layout.wasm_frame)
    }

    /// Visits the functions in a frame. `code` is what it runs, unless that is a builtin or not known.
    /// `leaf` has the registers if no other frame lies beneath it.
    #[inline]
    pub fn visit_frame(
        &self,
        at: At,
        code: Option<Code>,
        leaf: Option<&Registers>,
        visit: Visit,
    ) -> Option<()> {
        match code {
            // It needs no closure, which from outside the collector may have moved since the sample.
            Some(code @ Code { kind: Kind::Maglev | Kind::TurboFan, .. }) => {
                return self.visit_optimised(code, visit);
            }
            Some(Code { kind: Kind::RegExp, .. }) => visit(self.names.remark_frame(&[REGEXP])),
            _ => match self.slots(at) {
                Slots::Function(it) => self.visit_function(at, it, code, leaf, visit)?,
                Slots::Stub { kind } => self.visit_stub(at, kind, visit),
                Slots::Unfinished => {}
                Slots::Unknown => return None,
            },
        }
        Some(())
    }

    /// For a frame at which [`Self::visit_frame`] has failed: visits the function that its code was last
    /// seen with, or else a remark. That is a guess, so this heap's reads must be checked.
    #[cold]
    pub fn visit_doubtful_frame(&self, at: At, code: Option<Code>, visit: Visit) {
        let is_optimised = code.is_some_and(|it| matches!(it.kind, Kind::Maglev | Kind::TurboFan));
        let owner = self.known_owner(at, code).filter(|_| !is_optimised);
        if owner.and_then(|it| self.visit_function(at, it, code, None, visit)).is_none() {
            visit(self.names.unreadable());
        }
    }

    /// Whether a frame has the slots of this function in the interpreter.
    pub fn is_interpreting(&self, at: At, function: Function) -> bool {
        self.interpreter_slots(at).is_some_and(|(bytecode, _)| self.runs(function, bytecode))
    }

    pub fn is_code_of(&self, code: Code, function: Function) -> bool {
        match code.kind {
            Kind::Baseline => self.has_baseline(function, code.object),
            Kind::Maglev | Kind::TurboFan => self.optimised_function(code) == Some(function),
            Kind::RegExp | Kind::Other => false,
        }
    }

    fn visit_stub(&self, at: At, kind: u64, visit: Visit) {
        if kind == self.layout.builtin_exit_frame
            && let Some(closure) = self.memory.at(at.fp, CALLED_BUILTIN)
            && let Some(function) = self.function_of(closure)
        {
            self.visit_builtin(function, visit);
        }
    }

    /// A function such as `map` or `parse`, which has only a name.
    fn visit_builtin(&self, function: Function, visit: Visit) -> Option<()> {
        let key = [mix(self.tid, function.0), self.memory.at(function.0, self.layout.shared_name)?];
        let site = self.remembered(key, || self.site(function, Position::Unknown));
        site.map(|site| site.visit(Tier::Native, visit))
    }

    /// A function in the interpreter, in baseline code, or at no known address. `None` if the frame runs
    /// another's code: from outside, the collector may have put another closure in its closure's place.
    #[inline]
    fn visit_function(
        &self,
        at: At,
        function: Function,
        code: Option<Code>,
        leaf: Option<&Registers>,
        visit: Visit,
    ) -> Option<()> {
        let baseline = code.filter(|it| it.kind == Kind::Baseline);
        if baseline.is_some_and(|it| !self.has_baseline(function, it.object)) {
            return None;
        }
        let Some(script) = self.script_of(function) else {
            return self.visit_builtin(function, visit);
        };
        let key = self.function_key(function, script)?;
        let mut visit_site = |place: u64, tier, position: &dyn Fn() -> Option<Position>| {
            let find = || {
                self.owner_key(at, code).inspect(|&key| self.names.remember(key, function.0));
                self.site(function, position().unwrap_or(Position::Unknown))
            };
            self.remembered([key, place], find).map(|site| site.visit(tier, visit))
        };
        if let Some(Code { object, offset, .. }) = baseline {
            let position = || self.baseline_position(object, self.bytecode_of(function)?, offset);
            return visit_site(IN_BASELINE | offset, Tier::Quick, &position);
        }
        let is_bytecode =
            |word| self.object(word).is_some_and(|it| it.kind == self.layout.types.bytecode);
        match self.interpreter_slots(at) {
            Some((bytecode, saved)) if self.runs(function, bytecode) => {
                let offset = leaf.and_then(|it| self.live_offset(it, bytecode)).unwrap_or(saved);
                let position = || self.interpreter_position(self.bytecode_of(function)?, offset);
                visit_site(offset, Tier::Interpreted, &position)
            }
            Some((other, _)) if is_bytecode(other) => None,
            _ => visit_site(NOWHERE, Tier::Stub, &|| None),
        }
    }

    /// Closures are young and soon move, and code is not. So its function is remembered.
    fn owner_key(&self, at: At, code: Option<Code>) -> Option<[u64; 2]> {
        let baseline = code.filter(|it| it.kind == Kind::Baseline).map(|it| it.object);
        Some([OWNER_OF_CODE, baseline.or_else(|| Some(self.interpreter_slots(at)?.0))?])
    }

    fn known_owner(&self, at: At, code: Option<Code>) -> Option<Function> {
        let function = self.object(self.names.recalled(self.owner_key(at, code)?)? + 1)?;
        (function.kind == self.layout.types.shared)
            .then_some(Function(function.address))
            .filter(|&it| self.script_of(it).is_some())
    }

    /// The pointer to the bytecode, and the distance of the present one from that pointer.
    #[inline]
    fn interpreter_slots(&self, at: At) -> Option<(u64, u64)> {
        let offset = small_integer(at.slot(self.memory, OFFSET_SLOT)?)?.try_into().ok()?;
        Some((at.slot(self.memory, BYTECODE_SLOT)?, offset))
    }

    /// The slot is written only before a call. A handler may use the register for something else.
    fn live_offset(&self, registers: &Registers, bytecode: u64) -> Option<u64> {
        registers.value(arch::BYTECODE_REGISTER, self.memory).filter(|&it| it == bytecode)?;
        let offset = registers.value(arch::OFFSET_REGISTER, self.memory)?;
        self.bytecode_index(self.object(bytecode)?.address, offset).map(|_| offset)
    }

    fn bytecode_index(&self, bytecode: u64, offset: u64) -> Option<u64> {
        let index = offset.checked_sub(self.layout.bytecode_header_bytes - 1)?;
        (index < self.length(bytecode)?).then_some(index)
    }

    /// While the stack is checked at a function's entry, the offset is just before its first bytecode.
    fn interpreter_position(&self, bytecode: u64, offset: u64) -> Option<Position> {
        match self.bytecode_index(bytecode, offset) {
            Some(index) => self.bytecode_position(bytecode, index),
            None => (offset < self.layout.bytecode_header_bytes).then_some(Position::Start),
        }
    }
}
