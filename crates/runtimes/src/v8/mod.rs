//! V8, as Node.js has it, read through memory alone.
//!
//! No code of V8's is run and no isolate is needed, so one reader serves the main thread and every
//! worker, at any instruction, in a collection, and from another process.

mod arch;
mod builtins;
mod bytecodes;
mod code;
mod frame;
mod function;
mod heap;
mod layout;
mod lines;
mod optimised;
mod positions;
mod routines;
mod safepoints;
mod string;
#[cfg(test)]
mod tests;
mod text;
mod walk;

use softstep_spool::Frame;
use softstep_unwind::{Extent, Memory, Module, Registers};

use builtins::Text;
use heap::Heap;
use layout::Layout;
use routines::{KnownCopy, Routines};

use crate::process::{Process, ProcessMemory};
use crate::read::Fields;
use crate::runtime::{Retry, Runtime, Step, ThreadView, Unsupported};

const VERSION_SYMBOLS: [&str; 2] =
    ["_ZN2v88internal7Version6major_E", "_ZN2v88internal7Version6minor_E"];
const UNKNOWN_VERSION: &str = "a Node.js is of a version or a build that softstep does not know, so \
                               it has native stacks only; 18 to 26 are known, without compressed pointers";

/// V8 in one executable or library.
#[derive(Clone)]
pub struct V8 {
    layout: Layout,
    text: Text,
}

impl V8 {
    #[inline]
    fn routines<'a, M>(&'a self, thread: &'a ThreadView<Self, M>) -> Routines<'a, M> {
        Routines {
            heap: Heap {
                memory: thread.memory,
                layout: &self.layout,
                names: thread.names(),
                tid: thread.subject.tid.into(),
            },
            text: &self.text,
            module: thread.module,
            process: thread.process,
            copy: thread.state,
        }
    }
}

impl Runtime for V8 {
    const LANGUAGE: &str = "JavaScript";
    const READS_CHANGING_MEMORY: bool = true;
    const MERGES_FRAMES: bool = false;
    type ThreadState = KnownCopy;

    fn detect(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        let constant = |name: &str| memory.u32_at(process.symbol(module, name)?, 0);
        let [Some(major), Some(minor)] = VERSION_SYMBOLS.map(constant) else { return Ok(None) };
        let read = || {
            let layout = Layout::new((major, minor), constant)?;
            Some(Some(Self { layout, text: Text::read(module, process)? }))
        };
        read().ok_or(Unsupported { message: UNKNOWN_VERSION, retry: Retry::Never })
    }

    #[inline]
    fn owns_code(&self, thread: &ThreadView<Self, impl ProcessMemory>, address: u64) -> bool {
        self.routines(thread).is_known_outside_modules(address)
    }

    fn step(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        at: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Step {
        self.routines(thread).pass(at, is_interrupted, visit)
    }

    fn frame_extent(&self, _: &Module, _: &dyn Process, file_address: u64) -> Option<Extent> {
        self.text.builtins.contains(&file_address).then_some(Extent::Generated)
    }
}
