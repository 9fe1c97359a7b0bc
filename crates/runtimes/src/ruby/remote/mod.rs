//! Reads a Ruby that has no agent, through its memory alone.
//!
//! Ruby exports neither its machine nor its table of symbols, and the sizes of its structures change
//! with the C library and from one patch release to the next. So those two are found among the
//! library's variables by their shape, and only the first fields of each structure are relied on.

mod frames;
mod lines;
mod names;
mod objects;

mod threads;

use core::ops::Range;

use softstep_unwind::{Memory, Module};

use super::layout::{RACTOR_OFFSET, VERSIONS};
use crate::process::Process;
use crate::read::Fields;
use crate::runtime::{Retry, Unsupported};

/// In the machine.
const FIRST_RACTOR_OFFSET: u64 = 8;
const MAIN_RACTOR_OFFSET: u64 = 32;
const MAIN_THREAD_OFFSET: u64 = 40;
/// In a thread.
const MACHINE_OFFSET: u64 = 32;

const UNKNOWN_VERSION: &str = "a Ruby has native frames only; softstep knows CRuby 3.1 to 4.0";

/// An interpreter that has started.
#[derive(Clone)]
pub(super) struct Machine {
    version: [i32; 2],
    /// The address of its `rb_vm_t`.
    address: u64,
    /// Where a Ractor has the head of its list of threads.
    threads_offset: u64,
    /// That of the variable which holds the names of all symbols, if it has been found.
    symbols: Option<u64>,
    /// The key of its module, and the addresses of that one's code.
    module: u64,
    code: Range<u64>,
}

impl Machine {
    /// `variables` are the addresses of the module's.
    pub fn find(
        module: &Module,
        variables: Range<u64>,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Self, Unsupported> {
        let unknown = |retry| Unsupported { message: UNKNOWN_VERSION, retry };
        let read_version = |at| Some([memory.u32_at(at, 0)? as i32, memory.u32_at(at, 4)? as i32]);
        let version = process.symbol(module, "ruby_api_version").and_then(read_version);
        let version = version.filter(|it| VERSIONS.contains(it)).ok_or(unknown(Retry::Never))?;
        // This class is defined once the machine and the symbols are there.
        let class = process.symbol(module, "rb_cRubyVM").ok_or(unknown(Retry::Never))?;
        if memory.word(class) == Some(0) {
            return Err(unknown(Retry::WhenSet(class)));
        }
        let pointers = || {
            let places = (variables.start.next_multiple_of(8)..variables.end).step_by(8);
            let words = places.filter_map(|place| Some((place, memory.word(place)?)));
            words.filter(|&(_, word)| objects::is_pointer(word))
        };
        let found = pointers().find(|&(_, word)| is_machine(memory, word) == Some(true));
        let (_, address) = found.ok_or(unknown(Retry::Soon))?;
        let threads_offset =
            Self::find_threads_offset(memory, address).ok_or(unknown(Retry::Soon))?;
        let code = module.start..module.end;
        let machine =
            Self { version, address, threads_offset, symbols: None, module: module.key, code };
        let symbols = pointers().find(|&(_, word)| machine.is_table_of_symbols(memory, word));
        Ok(Self { symbols: symbols.map(|(place, _)| place), ..machine })
    }
}

/// A machine's main thread points back to it, and to its main Ractor.
fn is_machine(memory: &impl Memory, address: u64) -> Option<bool> {
    let thread = memory.at(address, MAIN_THREAD_OFFSET).filter(|&it| objects::is_pointer(it))?;
    let ractor = memory.at(address, MAIN_RACTOR_OFFSET).filter(|&it| objects::is_pointer(it))?;
    let first = memory.at(address, FIRST_RACTOR_OFFSET)?;
    Some(
        first.wrapping_sub(ractor) < threads::RACTOR_BYTES
            && memory.at(thread, MACHINE_OFFSET)? == address
            && memory.at(thread, RACTOR_OFFSET)? == ractor,
    )
}
