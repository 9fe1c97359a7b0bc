//! Steps through V8's frames, from the innermost to the C++ that has entered JavaScript.
//!
//! All of V8's code keeps a frame pointer, and a frame says by its first slots what it is:
//!
//! ```text
//!  +8  the return address
//!   0  the caller's frame pointer
//!  -8  a context, or in a stub's frame a small number for its type
//! -16  the closure
//! -32  the bytecode        in the interpreter and in baseline code
//! -40  an offset into it   in the interpreter
//! ```
//!
//! Many builtins make no frame, and neither has a function at its first and last instructions. The
//! frame pointer is then the caller's, whose own address is among the next words of the stack.

use softstep_arch::registers::FRAME_POINTER;
use softstep_spool::{End, Frame, Tier};
use softstep_unwind::{Memory, Registers, follows_call};

use super::arch;
use super::code::{Code, Kind};
use super::function::{Function, Position};
use super::heap::small_integer;
use super::routines::Routines;
use crate::read::Fields;
use crate::runtime::Step;

const TYPE_SLOT: u64 = 8;
const CLOSURE_SLOT: u64 = 16;
const BYTECODE_SLOT: u64 = 32;
const OFFSET_SLOT: u64 = 40;
/// Above the frame through which a builtin that is written in C++ is called.
const CALLED_BUILTIN: u64 = 24;
const MAX_FRAME_TYPE: u64 = 63;
const MAX_FRAME_BYTES: u64 = 1 << 24;
/// How far up a return address is searched for. The deoptimiser saves every register.
const PUSHED_BYTES: u64 = 640;
/// How far up a frame is searched for, where the frame pointer is of no use.
const SEARCH_BYTES: u64 = 2048;
/// How many callers must look right, from a frame that was searched for.
const LOOK_AHEAD: usize = 3;

const REGEXP: &str = "[regular expression]";
const WASM: &str = "[WebAssembly]";
/// Stands for a frame that the deoptimiser has taken off the stack to rebuild it.
const DEOPTIMISED: &str = "[deoptimising]";

/// Keep the keys of a function's sites apart.
const IN_BASELINE: u64 = 1 << 32;
const AT_START: u64 = 2 << 32;
const NOWHERE: u64 = 3 << 32;

type Visit<'a> = &'a mut dyn FnMut(Frame);

/// Where a thread is, or will return to.
#[derive(Clone, Copy)]
struct At {
    /// An address in the instruction, so for a caller one before its return address.
    address: u64,
    sp: u64,
    fp: u64,
}

/// What a frame's slots say.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slots {
    Stub {
        kind: u64,
    },
    Function(Function),
    /// They have not been pushed yet.
    Unfinished,
    Unknown,
}

pub struct Walker<'a, M>(pub Routines<'a, M>);

impl<M: Memory> Walker<'_, M> {
    /// As [`Runtime::step`](crate::Runtime::step).
    pub fn pass(&self, registers: &mut Registers, is_interrupted: bool, visit: Visit) -> Step {
        let fp = registers.value(FRAME_POINTER, self.0.heap.memory).unwrap_or(0);
        let address = registers.pc().wrapping_sub(u64::from(!is_interrupted));
        let mut at = At { address, sp: registers.sp(), fp };
        // WebAssembly's code has no header to search for.
        let is_wasm = self.is_wasm(self.slots(at));
        let code = if is_wasm { None } else { self.0.code_at(address) };
        if code.is_none() && !is_wasm && !self.0.is_builtin(address) {
            return Step::NotMine;
        }
        self.0.frame_in_copy(address).into_iter().for_each(&mut *visit);

        let leaf = is_interrupted.then_some(&*registers);
        let caller =
            if at.fp < at.sp || at.fp - at.sp > MAX_FRAME_BYTES || leaf.is_none() && at.fp == at.sp
            {
                let found = self.frame_above(at.sp);
                if fp != 0 && found.is_some() {
                    self.remark(DEOPTIMISED, visit);
                }
                found.and_then(|fp| {
                    at.fp = fp;
                    self.visit_innermost(at, None, None, visit)
                })
            } else {
                self.visit_innermost(at, code, leaf, visit)
            };
        match caller.and_then(|caller| self.walk(caller, visit)) {
            Some(At { address, sp, fp }) => {
                *registers = Registers::with_frame_pointer(address + 1, sp, fp);
                Step::Passed
            }
            None => {
                visit(self.0.heap.names.unreadable());
                Step::Failed(End::BadUnwindInfo)
            }
        }
    }

    /// Visits frames whose addresses are known, and gives the first that is C++.
    fn walk(&self, mut at: At, visit: Visit) -> Option<At> {
        let mut was_wasm = false;
        while !self.0.is_compiled(at.address) {
            (at.fp.checked_sub(at.sp)? <= MAX_FRAME_BYTES).then_some(())?;
            let slots = self.slots(at);
            if !(was_wasm && self.is_wasm(slots)) {
                let code = matches!(slots, Slots::Stub { .. }).then_some(None);
                let code = code.unwrap_or_else(|| self.0.code_at(at.address));
                (code.is_some() || self.0.is_builtin(at.address) || slots != Slots::Unknown)
                    .then_some(())?;
                self.visit_frame(at, slots, code, None, visit);
            }
            was_wasm = self.is_wasm(slots);
            at = self.caller(at.fp)?;
        }
        Some(at)
    }

    /// Visits the frame at the frame pointer, and before it any code that runs without a frame.
    fn visit_innermost(
        &self,
        at: At,
        mut code: Option<Code>,
        leaf: Option<&Registers>,
        visit: Visit,
    ) -> Option<At> {
        let slots = self.slots(at);
        let is_in_frame = |code: Code| match (code.kind, slots) {
            (Kind::Baseline | Kind::Optimised, _) if leaf.is_none() => true,
            (Kind::Baseline | Kind::Optimised, Slots::Unknown) => true,
            (_, Slots::Function(function)) => self.is_code_of(code, function),
            _ => false,
        };
        if let Some(own) = code.take_if(|&mut code| !is_in_frame(code)) {
            match own.kind {
                Kind::Optimised => _ = self.0.heap.visit_optimised(own, visit),
                Kind::RegExp => self.remark(REGEXP, visit),
                Kind::Baseline | Kind::Other => {}
            }
        }
        match slots {
            Slots::Unknown if code.is_none() => {
                // Code that C++ has only just called, or whose frame has no type, as a regular expression's.
                let pushed = [0, 8].map(|distance| at.sp + distance).into_iter();
                let mut callers = pushed.filter_map(|slot| self.returning_through(slot, at.fp));
                let caller = callers.find(|it| self.0.is_compiled(it.address));
                return caller.filter(|_| leaf.is_some()).or_else(|| self.caller(at.fp));
            }
            Slots::Function(function) if code.is_none() => code = self.calling_code(at, function),
            _ => {}
        }
        self.visit_frame(at, slots, code, leaf, visit);
        self.caller(at.fp)
    }

    fn visit_frame(
        &self,
        at: At,
        slots: Slots,
        code: Option<Code>,
        leaf: Option<&Registers>,
        visit: Visit,
    ) {
        let heap = &self.0.heap;
        let is_read = match (slots, code) {
            // It needs no closure, which from outside the collector may have moved since the sample.
            (_, Some(code @ Code { kind: Kind::Optimised, .. })) => {
                heap.visit_optimised(code, visit)
            }
            (_, Some(Code { kind: Kind::RegExp, .. })) => Some(self.remark(REGEXP, visit)),
            (Slots::Function(function), _) => self.visit_function(at, function, code, leaf, visit),
            (Slots::Stub { kind }, _) if kind == heap.layout.builtin_exit_frame => {
                let called =
                    heap.memory.at(at.fp, CALLED_BUILTIN).and_then(|it| heap.function_of(it));
                called.inspect(|&it| _ = self.visit_builtin(it, visit));
                Some(())
            }
            _ if self.is_wasm(slots) => Some(self.remark(WASM, visit)),
            (Slots::Stub { .. } | Slots::Unfinished, _) => Some(()),
            (Slots::Unknown, _) => None,
        };
        if is_read.is_none() {
            visit(heap.names.unreadable());
        }
    }

    /// A function in the interpreter, in baseline code, or at no known address.
    fn visit_function(
        &self,
        at: At,
        function: Function,
        code: Option<Code>,
        leaf: Option<&Registers>,
        visit: Visit,
    ) -> Option<()> {
        let heap = &self.0.heap;
        let Some(script) = heap.script_of(function) else {
            return self.visit_builtin(function, visit);
        };
        let key = heap.function_key(function, script)?;
        let site = |place: u64, position: &dyn Fn() -> Position| {
            heap.remembered([key, place], || heap.site(function, position()))
        };
        let (site, tier) = if let Some(code) = code.filter(|it| it.kind == Kind::Baseline) {
            let bytecode = self.bytecode_of_baseline(code, function)?;
            let position = || heap.baseline_position(code.object, bytecode, code.offset);
            (
                site(IN_BASELINE | code.offset, &|| position().unwrap_or(Position::Unknown)),
                Tier::Quick,
            )
        } else if let Some((bytecode, offset)) = self.interpreting(at, leaf) {
            heap.bytecode_of(function).filter(|&own| own == bytecode)?;
            let site = match offset {
                Some(offset) => site(offset, &|| heap.bytecode_position(bytecode, offset)),
                None => site(AT_START, &|| Position::Start),
            };
            (site, Tier::Interpreted)
        } else {
            (site(NOWHERE, &|| Position::Unknown), Tier::Stub)
        };
        site.map(|site| site.visit(tier, visit))
    }

    /// A function such as `map` or `parse`, which has only a name.
    fn visit_builtin(&self, function: Function, visit: Visit) -> Option<()> {
        let heap = &self.0.heap;
        let name = heap.memory.at(function.0, heap.layout.shared_name)?;
        let site =
            heap.remembered([function.0, name], || heap.site(function, Position::Unknown))?;
        site.visit(Tier::Native, visit);
        Some(())
    }

    /// The bytecode in an interpreter's frame, and the offset into that unless it has not begun.
    fn interpreting(&self, at: At, leaf: Option<&Registers>) -> Option<(u64, Option<u64>)> {
        let heap = &self.0.heap;
        let word = self.slot(at, BYTECODE_SLOT)?;
        let bytecode =
            heap.object(word).filter(|it| it.kind == heap.layout.types.bytecode)?.address;
        let saved = small_integer(self.slot(at, OFFSET_SLOT)?)? as u64;
        // Offsets count from the tagged pointer.
        let checked = |offset: u64| {
            let offset = (offset + 1).checked_sub(heap.layout.bytecode_header_bytes)?;
            (offset < heap.length(bytecode)?).then_some(offset)
        };
        // The slot is written only before a call.
        let live = leaf.filter(|it| it.value(arch::BYTECODE_REGISTER, heap.memory) == Some(word));
        let live = live.and_then(|it| it.value(arch::OFFSET_REGISTER, heap.memory));
        let offsets = [live, Some(saved)].into_iter().flatten();
        Some((bytecode, offsets.filter(|&it| it < u32::MAX.into()).find_map(checked)))
    }

    fn bytecode_of_baseline(&self, code: Code, function: Function) -> Option<u64> {
        let heap = &self.0.heap;
        heap.bytecode_in(code.object, heap.layout.code.data)
            .filter(|&bytecode| heap.bytecode_of(function) == Some(bytecode))
    }

    fn is_code_of(&self, code: Code, function: Function) -> bool {
        match code.kind {
            Kind::Baseline => self.bytecode_of_baseline(code, function).is_some(),
            Kind::Optimised => self.0.heap.optimised_function(code) == Some(function),
            Kind::RegExp | Kind::Other => false,
        }
    }

    /// The code of a function's frame, which has called something that has no frame.
    fn calling_code(&self, at: At, function: Function) -> Option<Code> {
        self.0.heap.script_of(function)?;
        for slot in (at.sp..at.fp.min(at.sp + PUSHED_BYTES)).step_by(8) {
            let Some(At { address, .. }) = self.returning_through(slot, at.fp) else { continue };
            if self.0.is_builtin(address) {
                // Optimised code that was entered in a loop has the interpreter's slots too, but it
                // is not called back by a builtin.
                if self.interpreting(at, None).is_some() {
                    return None;
                }
            } else if let Some(code) = self.0.code_at(address)
                && self.is_code_of(code, function)
            {
                return Some(code);
            }
        }
        None
    }

    /// The nearest frame above a stack pointer that leads on to others.
    fn frame_above(&self, sp: u64) -> Option<u64> {
        let is_frame = |at: At| matches!(self.slots(at), Slots::Stub { .. } | Slots::Function(_));
        (sp..sp.checked_add(SEARCH_BYTES)?).step_by(8).find(|&fp| {
            let mut at = At { address: 0, sp, fp };
            for _ in 0..LOOK_AHEAD {
                let Some(caller) = self.caller(at.fp).filter(|_| at.fp > at.sp) else {
                    return false;
                };
                if self.0.is_compiled(caller.address) {
                    return at.fp != fp && is_frame(at);
                }
                let is_above =
                    caller.fp.checked_sub(caller.sp).is_some_and(|it| it <= MAX_FRAME_BYTES);
                if !(is_above && is_frame(at)) {
                    return false;
                }
                at = caller;
            }
            true
        })
    }

    fn slots(&self, at: At) -> Slots {
        let Some(word) = self.slot(at, TYPE_SLOT) else { return self.unfinished(at) };
        if word & 1 == 0 && (1..=MAX_FRAME_TYPE).contains(&(word >> 1)) {
            return Slots::Stub { kind: word >> 1 };
        }
        let Some(closure) = self.slot(at, CLOSURE_SLOT) else { return self.unfinished(at) };
        self.0.heap.function_of(closure).map_or(Slots::Unknown, Slots::Function)
    }

    fn unfinished(&self, at: At) -> Slots {
        if at.fp.wrapping_sub(at.sp) < CLOSURE_SLOT { Slots::Unfinished } else { Slots::Unknown }
    }

    /// A word below the frame pointer, if it has been pushed.
    #[inline]
    fn slot(&self, at: At, below: u64) -> Option<u64> {
        self.0.heap.memory.word(at.fp.checked_sub(below).filter(|&slot| slot >= at.sp)?)
    }

    #[inline]
    fn caller(&self, fp: u64) -> Option<At> {
        let memory = self.0.heap.memory;
        let address = memory.at(fp, 8)?.checked_sub(1)?;
        fp.is_multiple_of(8).then_some(At { address, sp: fp + 16, fp: memory.word(fp)? })
    }

    /// The caller, if a word of the stack is a return address.
    fn returning_through(&self, slot: u64, fp: u64) -> Option<At> {
        let word = self.0.heap.memory.word(slot).filter(|&word| small_integer(word).is_none())?;
        follows_call(self.0.heap.memory, word).then(|| At { address: word - 1, sp: slot + 8, fp })
    }

    fn is_wasm(&self, slots: Slots) -> bool {
        matches!(slots, Slots::Stub { kind } if Some(kind) == self.0.heap.layout.wasm_frame)
    }

    fn remark(&self, remark: &str, visit: Visit) {
        visit(self.0.heap.names.remark_frame(&[remark]));
    }
}
