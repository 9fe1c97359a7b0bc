//! Steps through generated code, on x86-64.
//!
//! Compiled frames have a fixed size, and the interpreter keeps a frame pointer. Neither holds in a
//! prologue, an epilogue or a stub, so there the likely callers are tried in turn, and the first is
//! taken from which a few more steps succeed.

use softstep_spool::{End, Frame, Tier};
use softstep_unwind::{Memory, Registers};

use crate::jvm::code_cache::{Blob, Code};
use crate::jvm::machine::{At, Chunk, Machine};
use crate::read::Fields;
use crate::runtime::Step;

/// The interpreter's slots, in bytes below its frame pointer.
const SENDER_SP: u64 = 8;
const METHOD: u64 = 24;
const LOCALS: u64 = 56;
/// One more slot follows it in every frame.
const BYTECODE_POINTER: u64 = 64;
const BYTECODE_POINTER_IN_JDK_8: u64 = 56;
const MAX_FRAME_BYTES: u64 = 1 << 20;
/// How many steps must succeed from a caller that is only likely.
const LOOK_AHEAD: usize = 3;
/// How far up a caller is searched for. A stub may have saved every vector register.
const SEARCH_BYTES: u64 = 4096;
const MAX_STEPS: usize = 1 << 20;

/// DWARF's numbers.
const RAX: usize = 0;
const RBX: usize = 3;
const RBP: usize = 6;
const R13: usize = 13;

const PUSH_RBP: u8 = 0x55;
const POP_RBP: u8 = 0x5d;
const RET: u8 = 0xc3;

type Visit<'a> = &'a mut dyn FnMut(Frame);

impl<M: Memory> Machine<'_, M> {
    /// As [`Runtime::step`](crate::Runtime::step).
    pub fn pass(&self, registers: &mut Registers, is_interrupted: bool, visit: Visit) -> Step {
        if !self.code.contains(registers.pc()) {
            return Step::NotMine;
        }
        let visit = &mut |frame| {
            self.last_frame.set(Some(frame));
            visit(frame);
        };
        let register = |index| registers.value(index, self.memory).unwrap_or(0);
        let at = At { pc: registers.pc(), sp: registers.sp(), fp: register(RBP) };
        let first = match is_interrupted {
            true => self.leave_leaf(at, [RAX, RBX, R13].map(register), visit),
            false => Ok(self
                .first_sound([Some(at)])
                .or_else(|| self.first_sound([self.anchor()]))
                .unwrap_or(at)),
        };
        match first.and_then(|first| self.walk(first, !is_interrupted, visit)) {
            Ok(At { pc, sp, fp }) => {
                *registers = Registers::with_frame_pointer(pc, sp, fp);
                Step::Passed
            }
            Err(reason) => {
                self.remark(reason).map(visit);
                Step::Failed(End::BadUnwindInfo)
            }
        }
    }

    /// `is_in_vm` says that the first frame has called native code, and no Java method.
    fn walk(&self, mut at: At, is_in_vm: bool, visit: Visit) -> Result<At, &'static str> {
        for step in 0..MAX_STEPS {
            let Some(code) = self.code_at(at.pc) else {
                return if self.code.contains(at.pc) {
                    Err("[failed walk: in freed code]")
                } else {
                    Ok(at)
                };
            };
            let usual = self.caller(code, at);
            if matches!(code, Code::Compiled(blob) if self.is_continuation_entry(blob)) {
                self.virtual_root.set(self.last_frame.get());
            }
            match code {
                Code::CallStub => return usual.ok_or("[failed walk: in the call stub]"),
                Code::Interpreter if is_in_vm && step == 0 => {
                    self.frame_that_called_vm(at).into_iter().for_each(&mut *visit)
                }
                Code::Interpreter => {
                    self.frame_in_interpreter(at, 0).into_iter().for_each(&mut *visit)
                }
                Code::Compiled(blob) => self.visit_compiled(
                    blob,
                    self.original_pc(blob, at.pc, at.sp).or(Some(at.pc)),
                    visit,
                ),
                Code::Stub(blob) => self.stub_frame(blob).into_iter().for_each(&mut *visit),
            }
            at = match usual.filter(|&caller| self.is_sound(caller, 0)) {
                Some(caller) => caller,
                None => self.recover(code, at, usual, visit).ok_or(failure_in(code))?,
            };
        }
        Err("[failed walk: too deep]")
    }

    fn recover(&self, code: Code, at: At, usual: Option<At>, visit: Visit) -> Option<At> {
        // A virtual thread's older frames may be on the heap, behind a stub that fetches them.
        if let Some(barrier) =
            usual.filter(|usual| matches!(self.code_at(usual.pc), Some(Code::Stub(_))))
        {
            let carrier = self.search(barrier.sp, barrier.fp)?;
            let thread = self.mounted();
            let is_read = thread.and_then(|it| self.visit_frozen(self.memory, it, visit)).is_some();
            if !is_read {
                visit(Frame::Gap);
            }
            self.virtual_root.set(self.last_frame.get());
            return Some(carrier);
        }
        match code {
            // It has pushed more than its frame holds.
            Code::Compiled(blob) => self.search(at.sp + blob.frame_bytes, at.fp),
            // Native code can call Java through a stub of its own.
            Code::Stub(_) => {
                self.search(at.sp, at.fp).or(usual.filter(|usual| !self.code.contains(usual.pc)))
            }
            Code::Interpreter | Code::CallStub => {
                self.search(at.sp, at.fp).inspect(|_| visit(Frame::Gap))
            }
        }
    }

    /// Visits the frames of a stack chunk. They are as on a stack, but the interpreter's pointers into
    /// the chunk count in words from the place that holds them, or from the frame pointer.
    pub(in crate::jvm) fn visit_chunk(
        &self,
        memory: &impl Memory,
        chunk: Chunk,
        visit: Visit,
    ) -> Option<()> {
        let relative =
            |base: u64, place: u64| Some(base.wrapping_add(memory.word(place)?.wrapping_mul(8)));
        let mut sp = chunk.sp;
        // Where a compiled frame really ends, if an interpreted callee has made it longer.
        let mut unextended_sp = sp;
        // A return address and a frame pointer lie past the last compiled frame.
        while sp.checked_add(16)? < chunk.end {
            let pc = memory.word(sp.checked_sub(8)?)?;
            let next = match self.code_at(pc)? {
                Code::Interpreter => {
                    let slot = sp.checked_sub(16)?;
                    let fp = relative(slot, slot)
                        .filter(|fp| (sp + BYTECODE_POINTER..chunk.end).contains(fp))?;
                    let method = memory.word(fp - METHOD)?;
                    let (start, length) = self.bytecode(method)?;
                    let index = memory.word(fp - BYTECODE_POINTER)?.wrapping_sub(start);
                    (index < length || length == 0).then_some(())?;
                    let tier = if length == 0 { Tier::Native } else { Tier::Interpreted };
                    visit(self.interpreted_frame(method, index.min(length), tier)?);
                    if relative(fp, fp - LOCALS)?.checked_add(8)? >= chunk.end {
                        break;
                    }
                    unextended_sp = relative(fp, fp - SENDER_SP)?;
                    fp + 16
                }
                Code::Compiled(blob) => {
                    let pc = self.original_pc(blob, pc, unextended_sp).unwrap_or(pc);
                    self.visit_compiled(blob, Some(pc), visit);
                    unextended_sp = unextended_sp.checked_add(blob.frame_bytes)?;
                    unextended_sp
                }
                Code::Stub(blob) => {
                    unextended_sp = unextended_sp.checked_add(blob.frame_bytes)?;
                    unextended_sp
                }
                Code::CallStub => return None,
            };
            sp = Some(next).filter(|&next| next > sp)?;
        }
        Some(())
    }

    /// The caller whose return address is in this slot, with the frame pointer saved below it.
    fn saved_at(&self, slot: u64) -> Option<At> {
        Some(At { fp: self.memory.word(slot.checked_sub(8)?)?, ..self.called_from(slot, 0)? })
    }

    /// The same for a callee that has left the frame pointer alone.
    fn called_from(&self, slot: u64, fp: u64) -> Option<At> {
        Some(At { pc: self.memory.word(slot)?, sp: slot.checked_add(8)?, fp })
    }

    fn by_frame_pointer(&self, at: At) -> Option<At> {
        (at.fp.is_multiple_of(8) && at.fp.checked_sub(at.sp)? < MAX_FRAME_BYTES)
            .then(|| self.saved_at(at.fp.checked_add(8)?))?
    }

    fn by_size(&self, blob: Blob, at: At) -> Option<At> {
        self.saved_at(at.sp.checked_add(blob.frame_bytes.checked_sub(8)?)?)
    }

    /// The caller of a frame that is whole.
    fn caller(&self, code: Code, at: At) -> Option<At> {
        match code {
            Code::CallStub => self.by_frame_pointer(at),
            Code::Interpreter => {
                self.interpreted(at, 0)?;
                let sp = self
                    .memory
                    .word(at.fp - SENDER_SP)
                    .filter(|sp| sp.wrapping_sub(at.fp + 8) < MAX_FRAME_BYTES)?;
                Some(At { sp, ..self.by_frame_pointer(at)? })
            }
            Code::Compiled(blob) => self.by_size(blob, at),
            Code::Stub(blob) => self.by_size(blob, at).or_else(|| self.by_frame_pointer(at)),
        }
    }

    /// The method of a whole interpreted frame, and the index of its bytecode unless it is native.
    /// The running frame has that in a register.
    fn interpreted(&self, at: At, register: u64) -> Option<(u64, Option<u64>)> {
        let is_jdk_8 = self.layout.is_jdk_8();
        let slot = if is_jdk_8 { BYTECODE_POINTER_IN_JDK_8 } else { BYTECODE_POINTER };
        (at.fp.is_multiple_of(8)
            && (slot + 8..MAX_FRAME_BYTES).contains(&at.fp.checked_sub(at.sp)?))
        .then_some(())?;
        let method = self.memory.word(at.fp - METHOD)?;
        let ((start, length), saved) = (self.bytecode(method)?, self.memory.word(at.fp - slot)?);
        let index = |pointer: u64| pointer.checked_sub(start).filter(|&index| index < length);
        match length {
            0 => [0, start].contains(&saved).then_some((method, None)),
            // While JDK 8 collects garbage, the slot holds the index itself.
            _ if is_jdk_8 && saved < length => Some((method, Some(saved))),
            _ => index(saved).map(|saved| (method, index(register).or(Some(saved)))),
        }
    }

    fn frame_in_interpreter(&self, at: At, register: u64) -> Option<Frame> {
        let (method, index) = self.interpreted(at, register)?;
        self.interpreted_frame(
            method,
            index.unwrap_or(0),
            index.map_or(Tier::Native, |_| Tier::Interpreted),
        )
    }

    /// The interpreter steps past `monitorenter` before it waits for the monitor, which would put the
    /// wait on the first line inside the block.
    fn frame_that_called_vm(&self, at: At) -> Option<Frame> {
        match self.interpreted(at, 0)? {
            (method, Some(index)) if self.follows_monitor_entry(method, index) => {
                self.interpreted_frame(method, index - 1, Tier::Interpreted)
            }
            _ => self.frame_in_interpreter(at, 0),
        }
    }

    fn code_bytes<const N: usize>(&self, start: u64) -> [u8; N] {
        let mut bytes = self.memory.bytes(start, N as u64);
        core::array::from_fn(|_| bytes.next().unwrap_or(0))
    }

    fn follows_call(&self, pc: u64) -> bool {
        matches!(
            self.code_bytes::<6>(pc.wrapping_sub(6)),
            [_, 0xe8, ..] | [.., 0xff, 0xd0..=0xd7 | 0x10..=0x17] | [.., 0xff, 0x50..=0x57, _] | [0xff, 0x15 | 0x90..=0x97, ..]
        )
    }

    /// Whether this could be a calling frame, and so could as many of its callers.
    fn is_sound(&self, at: At, callers: usize) -> bool {
        let Some(code) = self.code_at(at.pc).filter(|_| at.sp.is_multiple_of(8)) else {
            return false;
        };
        let is_call = match code {
            Code::CallStub => {
                return self.caller(code, at).is_some_and(|native| !self.code.contains(native.pc));
            }
            Code::Interpreter => self.interpreted(at, 0).is_some(),
            Code::Compiled(blob) => {
                self.follows_call(at.pc) || self.original_pc(blob, at.pc, at.sp).is_some()
            }
            Code::Stub(_) => self.follows_call(at.pc),
        };
        // What lies past a stub may be native code, or a virtual thread's frames on the heap.
        let goes_on = |caller: At| {
            self.is_sound(caller, callers - 1)
                || callers < LOOK_AHEAD && matches!(self.code_at(caller.pc), Some(Code::Stub(_)))
        };
        is_call && (callers == 0 || self.caller(code, at).is_some_and(goes_on))
    }

    fn first_sound<const N: usize>(&self, likely: [Option<At>; N]) -> Option<At> {
        likely.into_iter().flatten().find(|&at| self.is_sound(at, LOOK_AHEAD))
    }

    fn search(&self, from: u64, fp: u64) -> Option<At> {
        let slots = (from & !7..from.saturating_add(SEARCH_BYTES)).step_by(8);
        let slots = slots.map_while(|slot| Some((slot, self.memory.word(slot)?)));
        let mut slots = slots.filter(|&(_, word)| self.code.contains(word));
        slots.find_map(|(slot, _)| {
            self.first_sound([self.saved_at(slot), self.called_from(slot, fp)])
        })
    }

    /// Visits the frame that was interrupted, and finds its caller.
    fn leave_leaf(
        &self,
        at: At,
        [rax, rbx, r13]: [u64; 3],
        visit: Visit,
    ) -> Result<At, &'static str> {
        let code = self.code_at(at.pc).ok_or("[failed walk: in freed code]")?;
        let (bare, pushed) = (self.called_from(at.sp, at.fp), self.saved_at(at.sp.wrapping_add(8)));
        // Around an interpreted method's entry and exit, the return address is in a register.
        let elsewhere = |pc, sp: u64| {
            (sp.wrapping_sub(at.sp) < SEARCH_BYTES).then_some(At { pc, sp, fp: at.fp })
        };
        let unframed = [
            bare.and_then(|bare| elsewhere(bare.pc, r13)),
            elsewhere(rax, r13),
            elsewhere(r13, rbx),
            elsewhere(r13, at.sp),
        ];
        let caller = match code {
            Code::CallStub => return Ok(at),
            Code::Compiled(blob) => {
                let (likely, is_in_body) = self.likely_caller(blob, at, bare, pushed);
                // A tick lets a slow instruction finish, so the time is that of the one which ends
                // here, and not of the one which is about to run.
                self.visit_compiled(blob, is_in_body.then_some(at.pc), visit);
                let others = || self.first_sound([bare, pushed, self.by_size(blob, at)]);
                self.first_sound([likely])
                    .or_else(others)
                    .or(likely.filter(|&likely| self.is_sound(likely, 0)))
                    .or_else(|| self.recover(code, at, likely, visit))
            }
            Code::Stub(blob) => {
                self.stub_frame(blob).map(&mut *visit);
                let likely = self.first_sound([bare, pushed, self.by_size(blob, at)]);
                // Native code calls some stubs that have no frame, such as a cache's flush.
                let is_native_call = |bare: &At| {
                    blob.frame_bytes == 0
                        && !self.code.contains(bare.pc)
                        && self.follows_call(bare.pc)
                };
                likely
                    .or_else(|| self.first_sound(unframed))
                    .or_else(|| {
                        self.first_sound([self.by_frame_pointer(at), elsewhere(rax, at.sp)])
                    })
                    .or_else(|| bare.filter(is_native_call))
            }
            Code::Interpreter => {
                // Compiled code keeps no frame pointer, so the frame that it shows may be far up.
                let is_compiled =
                    |caller: &At| matches!(self.code_at(caller.pc), Some(Code::Compiled(_)));
                if let Some(caller) =
                    self.first_sound(unframed.map(|caller| caller.filter(is_compiled)))
                {
                    return Ok(caller);
                }
                if let Some(frame) = self.frame_in_interpreter(at, r13) {
                    visit(frame);
                    let usual = self.caller(code, at);
                    return usual
                        .filter(|&usual| self.is_sound(usual, 0))
                        .or_else(|| self.recover(code, at, usual, visit))
                        .ok_or(failure_in(code));
                }
                let half_built =
                    |sp: Option<u64>| Some(At { sp: sp?, ..self.by_frame_pointer(at)? });
                self.first_sound([
                    half_built(Some(r13)),
                    half_built(self.memory.word(at.fp.wrapping_sub(SENDER_SP))),
                ])
                .or_else(|| self.first_sound(unframed))
            }
        };
        caller.or_else(|| self.search(at.sp, at.fp)).ok_or(failure_in(code))
    }

    /// By the instructions around: the caller of a compiled leaf, and whether its frame is whole.
    fn likely_caller(
        &self,
        blob: Blob,
        at: At,
        bare: Option<At>,
        pushed: Option<At>,
    ) -> (Option<At>, bool) {
        let whole = self.by_size(blob, at);
        let (next, before) =
            (self.code_bytes::<14>(at.pc), self.code_bytes::<48>(at.pc.wrapping_sub(48)));
        let before = &before[before.len().saturating_sub((at.pc - blob.code_start) as usize)..];
        if self.is_past_prologue(blob, at.pc) {
            // An epilogue is `add rsp; pop rbp; cmp rsp, [r15 + poll]; ja slow; ret`.
            let follows_poll =
                matches!(before, [.., 0x49, 0x3b, 0x67, _] | [.., 0x49, 0x3b, 0xa7, _, _, _, _]);
            return match next {
                [POP_RBP, ..] => (pushed, false),
                [RET, ..] | [0x49, 0x3b, 0x67 | 0xa7, ..] => (bare, false),
                _ if polls_page_and_returns(&next) => (bare, false),
                [0x0f, 0x87, ..] if follows_poll => (bare, false),
                _ => (whole, true),
            };
        }
        // A prologue is `push rbp; sub rsp` or `sub rsp; mov [rsp + n], rbp`.
        let has_made_room =
            before.windows(3).any(|bytes| matches!(bytes, [0x48, 0x81 | 0x83, 0xec]));
        let caller = match (before, next) {
            (_, [0x48, 0x89, 0x6c | 0xac, 0x24, ..]) => {
                whole.map(|whole| At { fp: at.fp, ..whole })
            }
            ([.., PUSH_RBP] | [.., PUSH_RBP, 0x48, 0x8b, 0xec], _) => pushed,
            _ if has_made_room => whole,
            _ => bare,
        };
        (caller, false)
    }
}

/// Before JDK 16 an epilogue ends by reading the polling page, whose address may first go to r10.
fn polls_page_and_returns(code: &[u8]) -> bool {
    let rest = match code {
        [0x4d, 0x8b, 0x57, _, rest @ ..]
        | [0x4d, 0x8b, 0x97, _, _, _, _, rest @ ..]
        | [0x49, 0xba, _, _, _, _, _, _, _, _, rest @ ..] => rest,
        _ => code,
    };
    matches!(rest, [0x41, 0x85, 0x02, RET, ..] | [0x85, 0x05, _, _, _, _, RET, ..])
}

fn failure_in(code: Code) -> &'static str {
    match code {
        Code::Interpreter => "[failed walk: in the interpreter]",
        Code::CallStub => "[failed walk: in the call stub]",
        Code::Compiled(_) => "[failed walk: in compiled code]",
        Code::Stub(_) => "[failed walk: in a stub]",
    }
}
