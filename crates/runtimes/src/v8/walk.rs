//! Steps through V8's frames, from the innermost to the C++ that has entered JavaScript.
//!
//! Only the innermost is in doubt. Many builtins make no frame, and neither has a function at its first
//! and last instructions. The frame pointer is then the caller's, whose own address is among the next
//! words of the stack.

use softstep_arch::registers::FRAME_POINTER;
use softstep_spool::{End, Frame};
use softstep_unwind::{Registers, follows_call};

use super::code::{Code, Kind};
use super::frame::{At, REGEXP, Slots, Visit};
use super::function::Function;
use super::heap::{Heap, small_integer};
use super::routines::Routines;
use crate::process::{Expected, ProcessMemory};
use crate::runtime::Step;

/// How far up a return address is searched for. The deoptimiser saves every register.
const PUSHED_BYTES: u64 = 640;
/// How far up a frame is searched for, where the frame pointer is of no use.
const SEARCH_BYTES: u64 = 2048;
/// How many callers must look right, from a frame that was searched for.
const LOOK_AHEAD: usize = 3;
/// Stands for a frame that the deoptimiser has taken off the stack to rebuild it.
const DEOPTIMISING: &str = "[deoptimising]";
/// Stands above frames of WebAssembly. They are left as addresses, which a perf map can name.
const WASM: &str = "[WebAssembly]";

impl<M: ProcessMemory> Routines<'_, M> {
    /// As [`Runtime::step`](crate::Runtime::step).
    pub fn pass(&self, registers: &mut Registers, is_interrupted: bool, visit: Visit) -> Step {
        let (heap, fp) = (&self.heap, registers.value(FRAME_POINTER, self.heap.memory));
        let address = registers.pc().wrapping_sub(u64::from(!is_interrupted));
        let at = At { address, sp: registers.sp(), fp: fp.unwrap_or(0) };
        // WebAssembly's code has no header to search for.
        let is_wasm = heap.is_wasm(at);
        let code = if is_wasm { None } else { self.code_at(address) };
        if code.is_none() && !self.is_builtin(address) {
            let is_own = |caller: At| {
                self.code_at(caller.address).is_some() || self.is_builtin(caller.address)
            };
            if !(is_wasm || is_interrupted && self.nearest_callers(at).any(is_own)) {
                return Step::NotMine;
            }
            visit(Frame::Generated(address));
        }
        self.frame_in_copy(address).into_iter().for_each(&mut *visit);

        // A frame that has made a call has more than its frame pointer.
        let caller = if at.has_frame() && (is_interrupted || at.fp != at.sp) {
            self.visit_innermost(at, code, is_interrupted.then_some(registers), visit)
        } else {
            self.frame_above(at.sp).and_then(|found| {
                fp.inspect(|_| visit(heap.names.remark_frame(&[DEOPTIMISING])));
                self.visit_innermost(At { fp: found, ..at }, None, None, visit)
            })
        };
        match caller.and_then(|caller| self.visit_callers(caller, is_wasm, visit)) {
            Some(At { address, sp, fp }) => {
                *registers = Registers::with_frame_pointer(address + 1, sp, fp);
                Step::Passed
            }
            None => {
                visit(heap.names.unreadable());
                Step::Failed(End::BadUnwindInfo)
            }
        }
    }

    /// Visits frames whose addresses are known, and gives the first that is C++.
    fn visit_callers(&self, mut at: At, mut was_wasm: bool, visit: Visit) -> Option<At> {
        let Heap { memory, layout, names, tid } = self.heap;
        let heap = Heap { memory: &Expected(memory), layout, names, tid };
        while !self.is_compiled(at.address) {
            at.has_frame().then_some(())?;
            let is_generated = at.stub_kind(memory).is_none() && !self.is_builtin(at.address);
            let find = || {
                heap.known_running_code(at.address, &self.heap)
                    .or_else(|| self.running_code(at.address))
            };
            let code = is_generated.then(find).flatten();
            let is_wasm = heap.is_wasm(at);
            match (was_wasm, is_wasm) {
                (_, true) => visit(Frame::Generated(at.address)),
                (true, false) => visit(names.remark_frame(&[WASM])),
                (false, false) => {}
            }
            let visited = if is_generated && code.is_none() && !self.is_builtin(at.address) {
                // The collector is moving its code, or the walk has gone astray.
                (self.heap.slots(at) != Slots::Unknown).then_some(())?;
                self.heap.visit_frame(at, code, None, visit)
            } else {
                heap.visit_frame(at, code, None, visit)
            };
            visited.unwrap_or_else(|| self.heap.visit_doubtful_frame(at, code, visit));
            (was_wasm, at) = (is_wasm, at.caller(memory)?);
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
        let (heap, slots) = (&self.heap, self.heap.slots(at));
        let is_in_frame = |code: Code| match (code.kind, slots) {
            (Kind::RegExp | Kind::Other, _) => false,
            _ if leaf.is_none() => true,
            (_, Slots::Function(function)) => heap.is_code_of(code, function),
            (_, slots) => slots == Slots::Unknown,
        };
        match code.take_if(|&mut code| !is_in_frame(code)) {
            Some(own @ Code { kind: Kind::Maglev | Kind::TurboFan, .. }) => {
                _ = heap.visit_optimised(own, visit)
            }
            Some(Code { kind: Kind::RegExp, .. }) => visit(heap.names.remark_frame(&[REGEXP])),
            _ => {}
        }
        match (slots, code) {
            (Slots::Function(function), None) => code = self.calling_code(at, function),
            (Slots::Unknown, None) => {
                let caller = leaf
                    .and_then(|_| self.nearest_callers(at).find(|it| self.is_compiled(it.address)));
                // Before Node.js 20 the frame of a regular expression has no type.
                if caller.is_some() || !self.is_builtin(at.address) {
                    return caller.or_else(|| at.caller(heap.memory));
                }
            }
            _ => {}
        }
        heap.visit_frame(at, code, leaf, visit)
            .unwrap_or_else(|| heap.visit_doubtful_frame(at, code, visit));
        at.caller(heap.memory)
    }

    /// Where code that is yet to set the frame pointer may return to.
    fn nearest_callers(&self, at: At) -> impl Iterator<Item = At> {
        [0, 8].into_iter().filter_map(move |distance| self.returning_through(at.sp + distance, at))
    }

    /// The code of a function's frame, which has called something that has no frame.
    fn calling_code(&self, at: At, function: Function) -> Option<Code> {
        self.heap.script_of(function)?;
        for slot in (at.sp..at.fp.min(at.sp + PUSHED_BYTES)).step_by(8) {
            let Some(At { address, .. }) = self.returning_through(slot, at) else { continue };
            // Optimised code that was entered in a loop has the interpreter's slots too, so they
            // count only where a builtin has made the call.
            if self.is_builtin(address) && self.heap.is_interpreting(at, function) {
                return None;
            }
            // A call of the deoptimiser returns to the next trampoline, which must not be taken for this frame's.
            let code =
                self.code_at(address - 1).filter(|&code| self.heap.is_code_of(code, function));
            if code.is_some() {
                return code;
            }
        }
        None
    }

    /// The caller, if a word of the stack is a return address.
    fn returning_through(&self, slot: u64, at: At) -> Option<At> {
        let word = self.heap.memory.word(slot).filter(|&word| small_integer(word).is_none())?;
        follows_call(self.heap.memory, word).then(|| At { address: word - 1, sp: slot + 8, ..at })
    }

    /// The nearest frame pointer above a stack pointer that leads on to others.
    fn frame_above(&self, sp: u64) -> Option<u64> {
        let is_frame = |at: &At| {
            at.has_frame()
                && matches!(self.heap.slots(*at), Slots::Stub { .. } | Slots::Function(_))
        };
        (sp..sp.checked_add(SEARCH_BYTES)?).step_by(8).find(|&fp| {
            let mut at = At { address: 0, sp, fp };
            for depth in 0..LOOK_AHEAD {
                match Some(at).filter(is_frame).and_then(|at| at.caller(self.heap.memory)) {
                    Some(caller) if self.is_compiled(caller.address) => return depth != 0,
                    Some(caller) => at = caller,
                    None => return false,
                }
            }
            true
        })
    }
}
