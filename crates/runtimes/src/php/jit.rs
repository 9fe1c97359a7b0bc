//! Passes the code that opcache's JIT compiler has made.
//!
//! That code has no unwind information, but it has no frame either: `execute_ex` jumps to it, and it
//! runs in that function's frame. So the walker goes on as if the thread were in `execute_ex`.

use core::ops::Range;

use softstep_arch::page;
use softstep_arch::registers::{INSTRUCTION_POINTER, STACK_POINTER};
use softstep_unwind::{Memory, Module, Registers};

use super::arch;
use super::engine::Php;
use super::layout::extension;
use crate::process::Process;
use crate::read::Fields;

/// It reports the buffer's size, and is the one exported function that reads its bounds in every version.
const STATUS_FUNCTION: &str = "zend_jit_status";
const STATUS_FUNCTION_BYTES: u64 = 320;
const MAX_VARIABLES: usize = 8;
const MAX_EXTENSIONS: usize = 16;
/// The buffer is whole pages, and ends with two words that say how much of it is used.
const TRAILER_BYTES: u64 = 16;
/// Built by gcc, `execute_ex` holds every op's handler. A smaller one calls them, and then compiled
/// code has frames of its own.
const MIN_EVALUATOR_BYTES: u64 = 8 << 10;

/// The memory that holds compiled code.
#[derive(Clone, Copy, Default)]
pub(super) struct Buffer {
    start: u64,
    end: u64,
    /// The address of opcache's variable that has `start`.
    variable: u64,
}

impl Buffer {
    fn addresses(self) -> Range<u64> {
        self.start..self.end
    }

    /// A server may have unloaded PHP since the buffer was found.
    pub fn is_current(self, memory: &impl Memory) -> bool {
        self.start != 0 && memory.word(self.variable) == Some(self.start)
    }

    #[inline]
    pub fn holds(self, memory: &impl Memory, address: u64) -> bool {
        self.addresses().contains(&address) && self.is_current(memory)
    }

    /// Among the variables that the function at `status` reads.
    fn find(memory: &impl Memory, status: u64) -> Option<Self> {
        let mut variables = [(0, 0); MAX_VARIABLES];
        let code = status..status.checked_add(STATUS_FUNCTION_BYTES)?;
        let read =
            arch::loaded_variables(memory, code).filter_map(|at| Some((at, memory.word(at)?)));
        variables.iter_mut().zip(read).for_each(|(place, variable)| *place = variable);
        let is_aligned = |address: u64| address.is_multiple_of(page::MIN_BYTES as u64);
        let mut values = variables.into_iter().map(|(_, value)| value);
        let end = values.find(|value| is_aligned(value.wrapping_add(TRAILER_BYTES)))?;
        let used = memory.word(end).filter(|&used| used <= end)?;
        let is_start = |&(_, value): &(u64, u64)| is_aligned(value) && (1..=used).contains(&value);
        variables.into_iter().find(is_start).map(|(variable, start)| Self { start, end, variable })
    }
}

impl Php {
    /// `None` while there is none whose code [`Self::leave_compiled_code`] can pass.
    #[cold]
    pub(super) fn find_buffer(
        &self,
        memory: &impl Memory,
        process: &dyn Process,
        module: &Module,
    ) -> Option<Buffer> {
        let evaluator = &self.evaluator[0];
        (evaluator.end - evaluator.start >= MIN_EVALUATOR_BYTES).then_some(())?;
        // Before 8.5 opcache is a library of its own.
        let element = |at| memory.word(at).filter(|&element| element != 0);
        let extensions = core::iter::successors(element(self.zend_extensions), |&it| {
            element(it.wrapping_add(extension::NEXT))
        });
        let libraries = extensions
            .take(MAX_EXTENSIONS)
            .filter_map(|it| process.module_at(memory.at(it, extension::STARTUP)?));
        let mut modules = [*module].into_iter().chain(libraries);
        Buffer::find(memory, modules.find_map(|it| process.symbol(&it, STATUS_FUNCTION))?)
    }

    /// Moves from compiled code to the call of `execute_ex` in whose frame it runs.
    pub(super) fn leave_compiled_code(
        &self,
        memory: &impl Memory,
        module: &Module,
        buffer: Buffer,
        at: &mut Registers,
    ) {
        let depth = arch::stack_depth(memory, at.pc(), at.sp(), &buffer.addresses());
        let pc = module.bias.wrapping_add(self.evaluator[0].start + arch::EVALUATOR_BODY);
        let sp = at.sp().wrapping_add(depth);
        *at = at.clone().with(INSTRUCTION_POINTER, pc).with(STACK_POINTER, sp);
    }
}
