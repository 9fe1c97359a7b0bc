//! Finds V8's builtins: the interpreter and some 2,000 routines, compiled by V8 itself into its file.
//!
//! No exported symbol marks them, but they are the one large stretch of code without unwind rules.
//! To keep calls short, an isolate may also run a copy of them that lies beside its generated code.

use core::ops::Range;

use softstep_elf::EhFrameHeader;
use softstep_unwind::{Memory, Module};

use crate::process::Process;

/// Where an entry of `.eh_frame` has the length of its function.
const FUNCTION_BYTES: Range<usize> = 12..16;
const MIN_BYTES: u64 = 1 << 20;
const ALIGNMENT: u64 = 32;
/// So many bytes tell code from padding, and one place in the builtins from all others.
const SAMPLE_BYTES: usize = 256;

/// Virtual addresses in V8's file.
#[derive(Clone)]
pub struct Text {
    /// From the first function to the last.
    pub all: Range<u64>,
    pub builtins: Range<u64>,
}

impl Text {
    pub fn read(module: &Module, process: &dyn Process) -> Option<Self> {
        let header = process.constants(module, module.eh_frame_hdr)?;
        let mut index = EhFrameHeader::parse(module.eh_frame_hdr, header)?.index(header)?;
        let mut neighbours = index.clone().zip(index.clone().skip(1));
        let builtins = neighbours.find_map(|([start, entry], [next, _])| {
            (next.checked_sub(start)? >= MIN_BYTES).then_some(())?;
            let length = process.constants(module, entry)?.get(FUNCTION_BYTES)?;
            let gap = start + u64::from(u32::from_le_bytes(*length.first_chunk()?))..next;
            // Code that is aligned for huge pages leaves a gap too.
            let middle = sample(module, process, &gap)?;
            middle.iter().any(|&byte| byte != middle[0]).then_some(gap)
        })?;
        Some(Self { all: index.next()?[0]..index.next_back()?[0], builtins })
    }

    /// What was added to the addresses of the builtins, if this one is in a copy of them.
    pub fn bias_of_copy(
        &self,
        (module, process): (&Module, &dyn Process),
        memory: &impl Memory,
        address: u64,
    ) -> Option<u64> {
        let (first, block) =
            (self.builtins.start.next_multiple_of(ALIGNMENT), address & !(ALIGNMENT - 1));
        let length = self.builtins.end.checked_sub(first)? as usize;
        let original = process.constants(module, first)?.get(..length)?;
        let (word, expected) = (memory.word(block)?, sample(module, process, &self.builtins)?);
        let blocks = original.as_chunks::<{ ALIGNMENT as usize }>().0.iter();
        let mut candidates = (first..).step_by(ALIGNMENT as usize).zip(blocks);
        candidates.find_map(|(file_address, bytes)| {
            bytes.starts_with(&word.to_le_bytes()).then_some(())?;
            let bias = block.wrapping_sub(file_address);
            let words = (middle(&self.builtins).wrapping_add(bias)..).step_by(8);
            let mut pairs = words.zip(expected.as_chunks().0);
            pairs
                .all(|(at, &bytes)| memory.word(at) == Some(u64::from_le_bytes(bytes)))
                .then_some(bias)
        })
    }
}

fn middle(range: &Range<u64>) -> u64 {
    range.start.midpoint(range.end) & !7
}

fn sample<'a>(module: &Module, process: &'a dyn Process, range: &Range<u64>) -> Option<&'a [u8]> {
    process.constants(module, middle(range))?.get(..SAMPLE_BYTES)
}
