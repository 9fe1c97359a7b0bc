//! The walk from a thread's registers to its first frame.

use softstep_spool::{End, Frame};

use crate::cache::Key;
use crate::eh_frame::{Context, Function};
use crate::x86_64::{self, Action, Recovery, Rule};
use crate::{Module, Registers, RuleCache, Target};

/// More frames than fit in a stack of 16 MiB.
const MAX_STEPS: usize = 1 << 20;
/// A step by a row that cannot be cached costs as much as a hundred others, and a broken row can
/// go on for ever without reading the stack.
const MAX_UNUSUAL_STEPS: usize = 1 << 13;
/// A walk goes down in memory only where the program changed stacks; more often than this, it
/// is going round in circles.
const MAX_STACK_CHANGES: usize = 256;
/// How much stack the code that starts a thread may use before it reaches the program.
const START_UP_BYTES: u64 = 256;

/// How a frame came to be suspended, which decides the address that stands for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Suspension {
    /// It is at the next instruction to run.
    Interrupted,
    /// It is at a return address, which may be past the function's end or on the next line.
    Calling,
}

/// Passes each frame of a stack to `visit`, leaf first, and says why there are no more.
pub fn walk(
    target: &impl Target,
    cache: &RuleCache,
    registers: Registers,
    mut visit: impl FnMut(Frame),
) -> End {
    walk_with_registers(target, cache, registers, |frame, _| visit(frame))
}

/// Like [`walk`], with each frame's registers.
pub fn walk_with_registers(
    target: &impl Target,
    cache: &RuleCache,
    registers: Registers,
    mut visit: impl FnMut(Frame, &Registers),
) -> End {
    let mut walker = Walker { target, cache, registers, guessed: false, unusual_steps: 0 };
    let mut suspension = Suspension::Interrupted;
    let mut module = Module::default();
    let mut stack_changes = 0;
    for _ in 0..MAX_STEPS {
        let (pc, sp) = (walker.registers.pc(), walker.registers.sp());
        let address = pc.wrapping_sub(u64::from(suspension == Suspension::Calling));
        if !module.contains(address) {
            module = target.module(address).unwrap_or_default();
        }
        let step = if module.contains(address) {
            let file_address = address.wrapping_sub(module.bias);
            visit(Frame::Native { module: module.key, address: file_address }, &walker.registers);
            match walker.step(&module, file_address) {
                Err(End::BadUnwindInfo) => walker.step_recovering(&module, file_address),
                step => step,
            }
        } else if let Some(passed) = walker.pass_generated(suspension, &mut visit) {
            passed.map(|()| Suspension::Calling)
        } else {
            visit(Frame::Generated(address), &walker.registers);
            Err(End::NoUnwindInfo)
        };
        let step = match step {
            Err(End::NoUnwindInfo) => walker.guess(suspension),
            step => step,
        };
        suspension = match step {
            // Some thread and coroutine libraries end a stack with a null return address.
            Ok(_) if walker.registers.pc() == 0 => return walker.root(),
            Ok(suspension) => suspension,
            Err(End::Root) => return walker.root(),
            Err(end) => return end,
        };
        stack_changes += usize::from(walker.registers.sp() <= sp);
        if stack_changes > MAX_STACK_CHANGES {
            return End::BadUnwindInfo;
        }
    }
    End::TooDeep
}

struct Walker<'a, T> {
    target: &'a T,
    cache: &'a RuleCache,
    registers: Registers,
    guessed: bool,
    unusual_steps: usize,
}

impl<T: Target> Walker<'_, T> {
    fn root(&self) -> End {
        if self.guessed { End::Guessed } else { End::Root }
    }

    #[inline(never)]
    fn pass_generated(
        &mut self,
        suspension: Suspension,
        visit: &mut impl FnMut(Frame, &Registers),
    ) -> Option<Result<(), End>> {
        let (first, is_interrupted) =
            (self.registers.clone(), suspension == Suspension::Interrupted);
        self.target
            .pass_generated(&mut self.registers, is_interrupted, &mut |frame| visit(frame, &first))
    }

    /// Moves to the caller by the module's unwind information.
    #[inline]
    fn step(&mut self, module: &Module, file_address: u64) -> Result<Suspension, End> {
        match self.cache.get(Key::new(module.key, file_address)) {
            Some(bits) => self.follow(Rule::from_bits(bits)),
            None => self.step_uncached(module, file_address),
        }
    }

    #[inline]
    fn follow(&mut self, rule: Rule) -> Result<Suspension, End> {
        match rule.action() {
            Action::Return if self.target.has_red_zone() => {
                rule.apply(&mut self.registers, self.target)?
            }
            Action::Return => {
                let callee = self.registers.clone();
                rule.apply(&mut self.registers, self.target)?;
                self.registers.keep_popped(&callee);
            }
            Action::Root => return Err(End::Root),
            Action::Unknown => return Err(End::NoUnwindInfo),
        }
        Ok(Suspension::Calling)
    }

    #[cold]
    #[inline(never)]
    fn step_uncached(&mut self, module: &Module, file_address: u64) -> Result<Suspension, End> {
        let rule = match Function::find(self.target, module, file_address) {
            None => self.target.extent(module, file_address).map_or(Rule::UNKNOWN, Rule::of),
            Some(function) => {
                let mut context = Context::new_in();
                let row = function.row(&mut context, file_address).ok_or(End::BadUnwindInfo)?;
                let is_signal_frame = function.is_signal_frame();
                let Some(rule) = Rule::from_row(row).filter(|_| !is_signal_frame) else {
                    self.unusual_steps += 1;
                    if self.unusual_steps > MAX_UNUSUAL_STEPS {
                        return Err(End::TooDeep);
                    }
                    self.registers = function.apply(row, &self.registers, self.target)?;
                    return Ok(match is_signal_frame {
                        true => Suspension::Interrupted,
                        false => Suspension::Calling,
                    });
                };
                rule
            }
        };
        self.cache.insert(Key::new(module.key, file_address), rule.bits());
        self.follow(rule)
    }

    /// Tries a failed step again, if it may have lacked only the frame pointer.
    #[cold]
    #[inline(never)]
    fn step_recovering(&mut self, module: &Module, file_address: u64) -> Result<Suspension, End> {
        let Self { target, cache, registers, .. } = self;
        let recovery =
            x86_64::recover_frame_pointer(*target, cache, module, file_address, registers);
        self.guessed |= recovery.ok_or(End::BadUnwindInfo)? == Recovery::Guessed;
        self.step(module, file_address)
    }

    /// Moves to the caller of code that has no unwind information.
    #[inline(never)]
    fn guess(&mut self, suspension: Suspension) -> Result<Suspension, End> {
        let (first, sp) = (self.target.first_stack_pointer(), self.registers.sp());
        let interrupted = suspension == Suspension::Interrupted;
        if first.is_some_and(|first| first.abs_diff(sp) <= START_UP_BYTES)
            || !interrupted && x86_64::starts_thread(self.target, sp)
        {
            return Err(End::Root);
        }
        self.registers = x86_64::guess_caller(self.target, &self.registers, interrupted)?;
        self.guessed = true;
        Ok(Suspension::Calling)
    }
}
