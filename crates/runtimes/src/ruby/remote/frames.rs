//! Follows a thread's control frames, and those of the fibers that wait for its present one.

use softstep_spool::Frame;
use softstep_unwind::Memory;

use super::Machine;
use super::names::{Code, body_of};
use super::objects::kind_of;
use crate::memo::mix;
use crate::merge::FrameSink;
use crate::names::Names;
use crate::read::Fields;
use crate::ruby::layout::{
    CODE_OFFSET, DEFINED_IN_C, DEFINED_IN_RUBY, ENVIRONMENT_OFFSET, FIBER_OFFSET, FrameKind,
    METHOD, THREAD_BYTES, THREAD_OFFSET, frame_bytes, method_of, resumer_of,
};
use crate::ruby::placement::{Root, RubyStack};
use crate::ruby::snapshot::{Entry, MAX_ENTRIES};
use crate::runtime::WalkError::{Endless, Unnamed, Unreadable, WrongKind};
use crate::runtime::{Call, HeapFrames, WalkError};

/// More than this is taken for a context that is being changed.
const MAX_FRAMES: u64 = 1 << 17;
const MAX_FIBERS: usize = 1024;

/// What a walk has found besides frames.
struct Walked {
    /// The address, on the native stack, of the innermost place that catches exceptions.
    innermost: u64,
    /// False if the frames end at a fiber that nobody has resumed.
    has_caller: bool,
}

/// A method's definition and its kind.
fn definition_of(memory: &impl Memory, method: u64) -> Option<(u64, u64)> {
    let definition = memory.at(method, 16).filter(|&it| it != 0)?;
    Some((definition, memory.word(definition)? & 0xf))
}

/// Reads the stacks alone. What they point to lies all over the heap, and seldom changes.
fn call_at(memory: &impl Memory, frame: u64) -> Result<Option<Call>, WalkError> {
    let field = |base, offset| memory.at(base, offset).ok_or(Unreadable);
    let (pc, environment) = (field(frame, 0)?, field(frame, ENVIRONMENT_OFFSET)?);
    let method = field(environment.wrapping_sub(16), 0)?;
    Ok(match FrameKind::of(field(environment, 0)?).ok_or(WrongKind)? {
        FrameKind::Native => Some(Call { frame, code: method, position: 0 }),
        // Several methods can share one instruction sequence.
        FrameKind::Ruby if pc != 0 => {
            Some(Call { frame, code: field(frame, CODE_OFFSET)?, position: mix(pc, method) as u32 })
        }
        FrameKind::Ruby | FrameKind::Hidden => None,
    })
}

impl Machine {
    fn walk(
        &self,
        memory: &impl Memory,
        thread: u64,
        visit: &mut dyn FnMut(Call),
    ) -> Result<Walked, WalkError> {
        let field = |base, offset| memory.at(base, offset).ok_or(Unreadable);
        let mut context = field(thread, if self.version < [3, 2] { 40 } else { 48 })?;
        let (innermost, mut resumer_offset) = (field(context, 24)?, 0);
        for _ in 0..MAX_FIBERS {
            let (start, words, leaf) =
                (field(context, 0)?, field(context, 8)?, field(context, 16)?);
            let (end, size) =
                (start.wrapping_add(words.wrapping_mul(8)), frame_bytes(self.version));
            // A thread that is starting or ending has no stack.
            if start == 0 {
                return Ok(Walked { innermost, has_caller: true });
            } else if field(context, THREAD_OFFSET)? != thread || !(start..=end).contains(&leaf) {
                return Err(WrongKind);
            } else if (end - leaf) / size > MAX_FRAMES {
                return Err(Endless);
            }
            for frame in (leaf..end).step_by(size as usize) {
                match call_at(memory, frame) {
                    // The innermost frame may be half built.
                    Err(_) if frame == leaf => {}
                    call => call?.into_iter().for_each(&mut *visit),
                }
            }
            // A thread points to its first fiber, and to no other.
            let fiber = field(context, FIBER_OFFSET)?;
            let mut fields = (0..THREAD_BYTES).step_by(8).map_while(|at| memory.at(thread, at));
            if fields.any(|it| it == fiber) || memory.at(fiber, 16) == Some(0) {
                return Ok(Walked { innermost, has_caller: true });
            }
            let Some(resumer) = resumer_of(memory, context, resumer_offset) else {
                return Ok(Walked { innermost, has_caller: false });
            };
            (context, resumer_offset) = resumer;
        }
        Err(Endless)
    }

    fn entry(&self, memory: &impl Memory, frame: u64, names: &Names) -> Result<Entry, WalkError> {
        let field = |base, offset| memory.at(base, offset).ok_or(Unreadable);
        let environment = field(frame, ENVIRONMENT_OFFSET)?;
        let method = method_of(environment, |at| memory.word(at), |object| kind_of(memory, object));
        let class = method.and_then(|method| memory.at(method, 8));
        let definition = method.and_then(|method| definition_of(memory, method));
        let function = |code, class| self.function(memory, code, class, names).ok_or(Unnamed);

        if FrameKind::of(field(environment, 0)?) == Some(FrameKind::Native) {
            let (definition, _) =
                definition.filter(|&(_, kind)| kind == DEFINED_IN_C).ok_or(WrongKind)?;
            let is_extension = !self.code.contains(&field(definition, 8)?);
            let flags = Entry::NATIVE | if is_extension { Entry::EXTENSION } else { 0 };
            return Ok(Entry::new(function(Code::Native(definition), class)?, 0, flags));
        }
        let body = body_of(memory, field(frame, CODE_OFFSET)?).ok_or(WrongKind)?;
        // As in Ruby's own interface for profilers, a block counts as its method.
        let function = match definition {
            Some((definition, DEFINED_IN_RUBY)) => function(
                Code::Ruby(body_of(memory, field(definition, 8)?).ok_or(WrongKind)?),
                class,
            ),
            _ => function(Code::Ruby(body), None),
        };
        Ok(Entry::new(function?, self.line(memory, body, field(frame, 0)?).unwrap_or(0), 0))
    }

    /// Puts a thread's frames in the place of the interpreter's native ones.
    #[inline(never)] // its buffer must not be on the stack of an agent's walk
    pub(in crate::ruby) fn place_frames(
        &self,
        memory: &impl Memory,
        (thread, root): (u64, &Root),
        names: &Names,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        const KEPT_AT_EACH_END: usize = MAX_ENTRIES / 2 - 1;
        let mut depth = 0;
        self.walk(memory, thread, &mut |_| depth += 1)?;
        let left_out = KEPT_AT_EACH_END..depth.max(KEPT_AT_EACH_END) - KEPT_AT_EACH_END;

        let (mut entries, mut count, mut index) = ([Entry::GAP; MAX_ENTRIES], 0, 0);
        let mut failure = None;
        let Walked { innermost, has_caller } = self.walk(memory, thread, &mut |call| {
            let entry = match left_out.contains(&index) {
                true => (index == left_out.start).then_some(Ok(Entry::GAP)),
                false => Some(self.entry(memory, call.frame, names)),
            };
            match entry {
                Some(Ok(entry)) if count < MAX_ENTRIES - 1 => {
                    (entries[count], count) = (entry, count + 1)
                }
                Some(Err(error)) if index > 0 => failure = Some(error),
                _ => {}
            }
            index += 1;
        })?;
        if let Some(error) = failure {
            return Err(error);
        } else if count != 0 {
            entries[count] = Entry::NO_CALLER;
            let entries = entries[..count + usize::from(!has_caller)].iter().copied();
            RubyStack { entries, innermost }.place(self.module, root, out);
        }
        Ok(())
    }

    fn code_at(memory: &impl Memory, code: u64) -> Option<Code> {
        match kind_of(memory, code)? {
            METHOD => Some(Code::Native(definition_of(memory, code)?.0)),
            _ => body_of(memory, code).map(Code::Ruby),
        }
    }
}

impl HeapFrames for Machine {
    /// The JIT compiler's code runs frames too.
    fn is_evaluator(&self, frame: Frame) -> bool {
        matches!(frame, Frame::Generated(_))
            || matches!(frame, Frame::Native { module, .. } if module == self.module)
    }

    fn calls(
        &self,
        memory: &dyn Memory,
        tid: u32,
        hint: u64,
        visit: &mut dyn FnMut(Call),
    ) -> Result<Option<u64>, WalkError> {
        let Some(thread) = self.thread(&memory, tid, hint) else { return Ok(None) };
        self.walk(&memory, thread, visit).map(|_| Some(thread))
    }

    fn describe(
        &self,
        memory: &dyn Memory,
        call: Call,
        names: &Names,
    ) -> Result<Option<Frame>, WalkError> {
        self.entry(&memory, call.frame, names).map(|entry| Some(entry.frame(None)))
    }

    fn code_addresses(&self, code: u64) -> [u64; 2] {
        [code, code.wrapping_add(16)]
    }

    fn name_addresses(&self, memory: &dyn Memory, code: u64) -> [Option<u64>; 2] {
        [(&memory).at(code, 16), None]
    }

    fn code_hash(&self, memory: &dyn Memory, code: u64) -> Option<u64> {
        self.hash(&memory, Self::code_at(&memory, code)?)
    }

    fn lock_holder(&self, memory: &dyn Memory) -> Option<u32> {
        self.main_holder(&memory)
    }
}
