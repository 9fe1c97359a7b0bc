//! The slow path: finds the row of unwind rules for an address, and applies one that is too
//! unusual to cache (signal frames, PLT stubs, realigned stacks).

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Evaluation, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Piece, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, UnwindTableRow, Value,
};
use softstep_arch::registers::{INSTRUCTION_POINTER, REGISTER_COUNT, STACK_POINTER};
use softstep_spool::End;

use crate::debug_frame::Bytes;
use crate::{Memory, Module, Registers, Target};

pub(crate) type Row = UnwindTableRow<usize, Storage>;
pub(crate) type Context = UnwindContext<usize, Storage>;

/// No real expression comes near this; a broken one could loop.
const MAX_EXPRESSION_STEPS: u32 = 256;

/// Fixed room for gimli.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Storage;

impl gimli::UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [Row; 4];
}

impl<'a> gimli::EvaluationStorage<Bytes<'a>> for Storage {
    type Stack = [Value; 16];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 1];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// The two sections have the same rules, in slightly different wrappings.
enum Section<'a> {
    Eh(EhFrame<Bytes<'a>>),
    Debug(gimli::DebugFrame<Bytes<'a>>),
}

/// The unwind information of one function.
pub(crate) struct Function<'a> {
    section: Section<'a>,
    bases: BaseAddresses,
    entry: FrameDescriptionEntry<Bytes<'a>>,
}

impl<'a> Function<'a> {
    /// The function around a virtual address of the module's file.
    pub fn find(target: &'a impl Target, module: &Module, file_address: u64) -> Option<Self> {
        Self::in_eh_frame(target, module, file_address).or_else(|| {
            // A language's own table also tells where its code changes stacks.
            let is_in_own_table = target.extent(module, file_address).is_some();
            let found = (!is_in_own_table).then(|| target.debug_frame(module))??;
            let (section, bases) = (Section::Debug(found.section()), BaseAddresses::default());
            Some(Self { entry: found.entry(file_address)?, section, bases })
        })
    }

    fn in_eh_frame(target: &'a impl Target, module: &Module, file_address: u64) -> Option<Self> {
        if module.eh_frame_hdr == 0 {
            let start = Some(module.unindexed_eh_frame).filter(|&start| start != 0)?;
            let bases = BaseAddresses::default().set_eh_frame(start);
            let section = EhFrame::new(target.bytes_from(module, start)?, LittleEndian);
            let entry = section.fde_for_address(&bases, file_address, EhFrame::cie_from_offset);
            return Some(Self { entry: entry.ok()?, section: Section::Eh(section), bases });
        }
        let bases = BaseAddresses::default().set_eh_frame_hdr(module.eh_frame_hdr);
        let header = EhFrameHdr::new(target.bytes_from(module, module.eh_frame_hdr)?, LittleEndian);
        let header = header.parse(&bases, 8).ok()?;
        let start = header.eh_frame_ptr().direct().ok()?;
        let bases = bases.set_eh_frame(start);
        let section = EhFrame::new(target.bytes_from(module, start)?, LittleEndian);
        let table = header.table()?;
        let entry = table.fde_for_address(&section, &bases, file_address, EhFrame::cie_from_offset);
        Some(Self { entry: entry.ok()?, section: Section::Eh(section), bases })
    }

    /// The virtual addresses that it covers.
    pub fn extent(&self) -> core::ops::Range<u64> {
        self.entry.initial_address()..self.entry.end_address()
    }

    /// Whether its "caller" was interrupted by a signal, and so is not at a return address.
    pub fn is_signal_frame(&self) -> bool {
        self.entry.is_signal_trampoline()
    }

    pub fn row<'c>(&self, context: &'c mut Context, file_address: u64) -> Option<&'c Row> {
        let Self { entry, bases, .. } = self;
        match &self.section {
            Section::Eh(it) => entry.unwind_info_for_address(it, bases, context, file_address),
            Section::Debug(it) => entry.unwind_info_for_address(it, bases, context, file_address),
        }
        .ok()
    }

    /// The caller's registers, by any row.
    pub fn apply(
        &self,
        row: &Row,
        callee: &Registers,
        memory: &impl Memory,
    ) -> Result<Registers, End> {
        let evaluate = |expression, pushed| self.evaluate(expression, pushed, callee, memory);
        let frame_address = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                callee.get(register.0.into(), memory)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = callee.clone();
        caller.forget_scratch();
        caller.set(STACK_POINTER, frame_address);
        for (register, rule) in row.registers() {
            let index = usize::from(register.0);
            if index >= REGISTER_COUNT {
                continue;
            }
            // A rule that fails matters only if a later frame needs that register.
            caller.forget(index);
            let _ = match *rule {
                RegisterRule::Offset(offset) => Ok(frame_address.wrapping_add_signed(offset))
                    .map(|address| caller.set_saved_at(index, address)),
                RegisterRule::Expression(expression) => evaluate(expression, Some(frame_address))
                    .map(|address| caller.set_saved_at(index, address)),
                RegisterRule::ValOffset(offset) => Ok(frame_address.wrapping_add_signed(offset))
                    .map(|value| caller.set(index, value)),
                RegisterRule::ValExpression(expression) => {
                    evaluate(expression, Some(frame_address)).map(|value| caller.set(index, value))
                }
                RegisterRule::SameValue => {
                    callee.get(index, memory).map(|value| caller.set(index, value))
                }
                RegisterRule::Register(other) => {
                    callee.get(other.0.into(), memory).map(|value| caller.set(index, value))
                }
                _ => Ok(()),
            };
        }
        for index in [STACK_POINTER, INSTRUCTION_POINTER] {
            let value = caller.get(index, memory)?;
            caller.set(index, value);
        }
        Ok(caller)
    }

    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
        pushed: Option<u64>,
        registers: &Registers,
        memory: &impl Memory,
    ) -> Result<u64, End> {
        let bad = |_| End::BadUnwindInfo;
        let code = match &self.section {
            Section::Eh(section) => expression.get(section),
            Section::Debug(section) => expression.get(section),
        };
        let code = code.map_err(bad)?.0;
        let mut evaluation = Evaluation::<_, Storage>::new_in(code, self.entry.cie().encoding());
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.map_err(bad)? {
                EvaluationResult::Complete => {
                    let value = evaluation.value_result().ok_or(End::BadUnwindInfo)?;
                    return value.to_u64(u64::MAX).map_err(bad);
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = registers.get(register.0.into(), memory)?;
                    evaluation.resume_with_register(Value::Generic(value))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let word = memory.word(address).ok_or(End::Unreadable)?;
                    evaluation
                        .resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * size)))
                }
                _ => return Err(End::BadUnwindInfo),
            };
        }
    }
}
