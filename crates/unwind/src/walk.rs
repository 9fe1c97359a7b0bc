//! The walk from a thread's registers to its first frame.

use softstep_arch::registers::{INSTRUCTION_POINTER, STACK_POINTER};
use softstep_spool::{End, Frame};

use crate::arch::{self, Action, Recovery, Rule};
use crate::cache::Key;
use crate::eh_frame::{Context, Function};
use crate::{Extent, Module, Registers, RuleCache, Target};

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
/// How much of that a program's entry point uses.
const ENTRY_BYTES: u64 = 64;

/// How a frame came to be suspended, which decides the address that stands for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Suspension {
    /// It is at the next instruction to run.
    Interrupted,
    /// It is at a return address, which may be past the function's end or on the next line.
    Calling,
}

/// A frame that the walk may have to come back to.
#[derive(Clone, Copy)]
struct Suspended {
    pc: u64,
    sp: u64,
    suspension: Suspension,
}

/// Where a frame's unwind rules lead.
enum Step {
    To(Suspension),
    /// They claim that it is the first.
    NoCaller,
    /// Only the runtime that generated its code knows.
    AskRuntime,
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
    let (mut stack_changes, mut was_in_place) = (0, false);
    // The frame whose unwind rules led to the present one. They may have been wrong.
    let mut callee = None;
    for _ in 0..MAX_STEPS {
        let (pc, sp) = (walker.registers.pc(), walker.registers.sp());
        let address = pc.wrapping_sub(u64::from(suspension == Suspension::Calling));
        if !module.contains(address) {
            module = target.module(address).unwrap_or_default();
        }
        let file_address = module.contains(address).then(|| address.wrapping_sub(module.bias));
        let rule = file_address.and_then(|at| walker.cached(&module, at));
        let is_ordinary = rule.is_some_and(|rule| !matches!(rule.action(), Action::Unknown));
        let step = if let Some(callee) = callee.take()
            && !is_ordinary
            && !arch::is_return_address(target, pc)
        {
            walker.back_up(callee)
        } else if let Some(file_address) = file_address {
            visit(Frame::Native { module: module.key, address: file_address }, &walker.registers);
            let step = match walker.step(rule, &module, file_address) {
                Err(End::BadUnwindInfo) => walker.step_recovering(&module, file_address),
                step => step,
            };
            let frame = Suspended { pc, sp, suspension };
            match step {
                Ok(Step::To(Suspension::Calling)) => {
                    callee = Some(frame);
                    Ok(Suspension::Calling)
                }
                Ok(Step::To(interrupted)) => Ok(interrupted),
                Ok(Step::NoCaller) => walker.check_root(frame),
                Ok(Step::AskRuntime) => match walker.pass_generated(suspension, &mut visit) {
                    Some(passed) => passed.map(|()| Suspension::Calling),
                    None => walker.guess(suspension),
                },
                Err(End::NoUnwindInfo) => walker.guess(suspension),
                Err(end) => Err(end),
            }
        } else if let Some(passed) = walker.pass_generated(suspension, &mut visit) {
            passed.map(|()| Suspension::Calling)
        } else {
            visit(Frame::Generated(address), &walker.registers);
            walker.guess(suspension)
        };
        suspension = match step {
            Ok(suspension) => suspension,
            Err(End::Root) => return walker.root(),
            Err(end) => return end,
        };
        // Generated code may run in its caller's frame, but two such steps in a row lead nowhere.
        let is_in_place = walker.registers.sp() == sp;
        stack_changes += usize::from(walker.registers.sp() < sp || is_in_place && was_in_place);
        was_in_place = is_in_place;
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

    #[inline]
    fn cached(&self, module: &Module, file_address: u64) -> Option<Rule> {
        self.cache.get(Key::new(module.key, file_address)).map(Rule::from_bits)
    }

    /// Moves to the caller by the module's unwind information.
    #[inline]
    fn step(&mut self, cached: Option<Rule>, module: &Module, address: u64) -> Result<Step, End> {
        match cached {
            Some(rule) => self.follow(rule, module, address),
            None => self.step_uncached(module, address),
        }
    }

    #[inline]
    fn follow(&mut self, rule: Rule, module: &Module, file_address: u64) -> Result<Step, End> {
        match rule.action() {
            Action::Return if self.target.has_red_zone() => {
                rule.apply(&mut self.registers, self.target)?
            }
            Action::Return => {
                let callee = self.registers.clone();
                rule.apply(&mut self.registers, self.target)?;
                self.registers.keep_popped(&callee);
            }
            Action::Undefined => return Ok(Step::NoCaller),
            Action::First => return Err(End::Root),
            Action::Switching => return self.switch_stack(module, file_address),
            Action::Generated => return Ok(Step::AskRuntime),
            Action::Unknown => return Err(End::NoUnwindInfo),
            Action::FramePointer => {
                let caller = arch::by_frame_pointer(self.target, &self.registers);
                self.registers = caller.ok_or(End::NoUnwindInfo)?;
            }
        }
        Ok(Step::To(Suspension::Calling))
    }

    #[inline(never)]
    fn switch_stack(&mut self, module: &Module, file_address: u64) -> Result<Step, End> {
        let is_interrupted;
        (self.registers, is_interrupted) =
            self.target.switch_stack(module, file_address, &self.registers)?;
        Ok(Step::To(if is_interrupted { Suspension::Interrupted } else { Suspension::Calling }))
    }

    #[cold]
    #[inline(never)]
    fn step_uncached(&mut self, module: &Module, file_address: u64) -> Result<Step, End> {
        let rule = match Function::find(self.target, module, file_address) {
            None => self.rule_without_table(module, file_address),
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
                    return Ok(Step::To(match is_signal_frame {
                        true => Suspension::Interrupted,
                        false => Suspension::Calling,
                    }));
                };
                rule
            }
        };
        self.cache.insert(Key::new(module.key, file_address), rule.bits());
        self.follow(rule, module, file_address)
    }

    /// The rule for code that no unwind table describes, from its language or from its instructions.
    fn rule_without_table(&self, module: &Module, file_address: u64) -> Rule {
        let (target, address) = (self.target, file_address.wrapping_add(module.bias));
        let in_prologue = || arch::depth_in_prologue(target, address).map(Extent::Bytes);
        match target.extent(module, file_address).or_else(in_prologue) {
            Some(extent) => Rule::of(extent),
            None if arch::is_in_stub(target, address) => Rule::of(Extent::Bytes(0)),
            None if arch::has_frame_pointer(target, address) => Rule::FRAME_POINTER,
            None => Rule::UNKNOWN,
        }
    }

    /// Tries a failed step again, if it may have lacked only the frame pointer.
    #[cold]
    #[inline(never)]
    fn step_recovering(&mut self, module: &Module, file_address: u64) -> Result<Step, End> {
        let Self { target, cache, registers, .. } = self;
        let recovery = arch::recover_frame_pointer(*target, cache, module, file_address, registers);
        self.guessed |= recovery.ok_or(End::BadUnwindInfo)? == Recovery::Guessed;
        self.step(self.cached(module, file_address), module, file_address)
    }

    /// Goes back to a frame whose rules gave something that is no return address.
    #[cold]
    #[inline(never)]
    fn back_up(&mut self, callee: Suspended) -> Result<Suspension, End> {
        // Thread and coroutine libraries end a stack with null, or with a function to run next.
        let pc = self.registers.pc();
        let is_end = pc == 0 || arch::is_described(self.target, pc);
        self.registers.set(INSTRUCTION_POINTER, callee.pc);
        self.registers.set(STACK_POINTER, callee.sp);
        if is_end { self.check_root(callee) } else { self.guess_despite_rules(callee) }
    }

    /// Ends the walk at a frame that claims to be the first, unless its stack goes on.
    #[inline(never)]
    fn check_root(&mut self, frame: Suspended) -> Result<Suspension, End> {
        let (target, sp) = (self.target, frame.sp);
        let is_root = match (target.stack_limit(), target.first_stack_pointer()) {
            // A thread's `first` may have been noted a few frames after its true start.
            (_, Some(first)) if sp.wrapping_sub(first) <= START_UP_BYTES => true,
            (Some(limit), Some(first)) if (limit..first).contains(&sp) => first - sp <= ENTRY_BYTES,
            _ => {
                arch::is_outermost(target, frame.pc)
                    || !arch::has_frames_above(target, sp, u64::MAX)
            }
        };
        if is_root { Err(End::Root) } else { self.guess_despite_rules(frame) }
    }

    /// Guesses the caller of a frame whose rules are wrong.
    fn guess_despite_rules(&mut self, frame: Suspended) -> Result<Suspension, End> {
        let interrupted = frame.suspension == Suspension::Interrupted;
        self.registers = arch::guess_caller(self.target, &self.registers, interrupted)
            .map_err(|_| End::BadUnwindInfo)?;
        self.guessed = true;
        Ok(Suspension::Calling)
    }

    /// Moves to the caller of code that has no unwind information.
    #[inline(never)]
    fn guess(&mut self, suspension: Suspension) -> Result<Suspension, End> {
        let (first, sp) = (self.target.first_stack_pointer(), self.registers.sp());
        let interrupted = suspension == Suspension::Interrupted;
        let is_at_start = |first: u64| {
            first.abs_diff(sp) <= START_UP_BYTES && !arch::has_frames_above(self.target, sp, first)
        };
        if first.is_some_and(is_at_start) || !interrupted && arch::starts_thread(self.target, sp) {
            return Err(End::Root);
        }
        self.registers = arch::guess_caller(self.target, &self.registers, interrupted)?;
        self.guessed = true;
        Ok(Suspension::Calling)
    }
}
