//! Go, from 1.18 on. Its code has no `.eh_frame`, so its frames are found by its own function table.

mod arch;
mod function;
mod table;
#[cfg(test)]
mod tests;
mod thread;

use core::ops::Range;

pub use function::{Function, InlinedCall};
use softstep_unwind::{Extent, Memory, Registers};
pub use table::{Module, Table};
use thread::Thread;

use crate::process::{Marks, Process, ProcessMemory};
use crate::runtime::{Runtime, ThreadView, Unsupported};

/// The runtime's record of its module is in the first section from Go 1.26 on, and before that in
/// the second.
pub const MARKS: Marks = Marks { note_owner: b"Go\0", sections: &[".go.module", ".noptrdata"] };
/// Each candidate for that record may cost the reading of a segment.
pub const MAX_CANDIDATES: usize = 64;

/// A Go program or library, by the virtual addresses of its file.
#[derive(Clone)]
pub struct Go {
    table: u64,
    /// Its first function.
    text: u64,
}

impl Go {
    fn table<'a>(
        &self,
        module: &softstep_unwind::Module,
        process: &'a dyn Process,
    ) -> Option<Table<'a>> {
        Table::parse(process.constants(module, self.table)?, self.text)
    }
}

impl Runtime for Go {
    const LANGUAGE: &str = "Go";
    const MERGES_FRAMES: bool = false;
    type ThreadState = ();

    fn detect(
        module: &softstep_unwind::Module,
        _: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        let mut found = None;
        process.search_variables(module, &MARKS, &mut |variables, bias| {
            let in_file = |record: Module| Self {
                table: record.table.wrapping_sub(bias),
                text: record.text.wrapping_sub(bias),
            };
            let mut candidates = Module::candidates(variables).take(MAX_CANDIDATES).map(in_file);
            found = candidates.find(|go| go.table(module, process).is_some());
            found.is_some()
        });
        Ok(found)
    }

    fn frame_extent(
        &self,
        module: &softstep_unwind::Module,
        process: &dyn Process,
        file_address: u64,
    ) -> Option<Extent> {
        self.table(module, process)?.frame(file_address)
    }

    fn switch_stack(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        file_address: u64,
        at: &Registers,
    ) -> Option<(Registers, bool)> {
        let table = self.table(thread.module, thread.process)?;
        arch::caller(&table, (file_address, thread.module.bias), thread.memory, at)
    }

    /// The hint is the address of the thread's record.
    fn other_stack(
        &self,
        memory: &impl Memory,
        tid: u32,
        registers: &Registers,
        hint: &mut u64,
    ) -> Option<Range<u64>> {
        // C code uses the register for its own ends.
        let named =
            arch::goroutine_register(registers, memory).and_then(|it| Thread::of(memory, it));
        let thread = named.into_iter().chain([Thread(*hint)]).find(|it| it.has_id(memory, tid))?;
        *hint = thread.0;
        thread.stack_left(memory, registers.sp())
    }
}
