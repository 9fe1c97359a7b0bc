//! The function table of a Go program, from Go 1.18 on. Its runtime needs it, so `strip` leaves it.

use softstep_unwind::Extent;

use super::function::{Function, Pools, u32_at};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
/// Two zeroes, the shortest instruction's length, and a pointer's.
const AFTER_VERSION: u32 = u32::from_le_bytes([0, 0, 1, 8]);
const LONGEST_HEADER: u64 = 256;

// Words of the runtime's record of its module.
const TEXT: usize = 22;
const INLINING: [usize; 6] = [40, 38, 41, 42, 43, 39];

const IS_TOP_FRAME: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;
pub(super) const SIGNAL_HANDLER: &str = "runtime.sigtramp";
/// Later versions add to this name.
pub(super) const SIGNAL_RETURN: &str = "runtime.sigreturn";

/// The runtime's record of its module, which leads to the table.
#[derive(Clone, Copy, Debug)]
pub struct Module {
    /// The address of the table.
    pub table: u64,
    /// The address of the first function.
    pub text: u64,
    /// One of these is the address of the inlined calls. Its place moves between versions.
    pub inlining: [u64; INLINING.len()],
}

/// What the Go linker wrote about a program's functions.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    count: usize,
    text: u64,
    pools: Pools<'a>,
    functions: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    bytes.as_chunks().0.get(index).copied().map(u64::from_le_bytes)
}

impl Module {
    /// What looks like that record among a program's variables. [`Table::parse`] has the last word.
    pub fn candidates(variables: &[u8]) -> impl Iterator<Item = Self> {
        (0..variables.len() / 8).filter_map(|start| {
            let field = |index: usize| word(variables, start + index);
            // The names follow the table's header, as a slice that is full.
            let (table, names, length) = (field(0)?, field(1)?, field(2)?);
            let is_like = (1..LONGEST_HEADER).contains(&names.wrapping_sub(table))
                && length != 0
                && field(3) == Some(length);
            let inlining = is_like.then(|| INLINING.map(|index| field(index).unwrap_or(0)))?;
            Some(Self { table, text: field(TEXT)?, inlining })
        })
    }
}

impl<'a> Table<'a> {
    /// Reads the table that `bytes` start with, whose first function is at `text`.
    pub fn parse(bytes: &'a [u8], text: u64) -> Option<Self> {
        let version = u32_at(bytes, 0).filter(|version| [GO_1_18, GO_1_20].contains(version))?;
        u32_at(bytes, 4).filter(|&after| after == AFTER_VERSION)?;
        let part = |index| bytes.get(word(bytes, index)? as usize..);
        Some(Self {
            count: (word(bytes, 1)? as usize).min(bytes.len()),
            text,
            pools: Pools {
                has_start_lines: version == GO_1_20,
                names: part(4)?,
                units: part(5)?,
                files: part(6)?,
                values: part(7)?,
            },
            functions: part(8)?,
        })
    }

    /// The frame of the function that runs at an address.
    pub fn frame(&self, address: u64) -> Option<Extent> {
        let function = self.function_at(address)?;
        let bytes = u32::try_from(function.frame_bytes(address)?).ok()?;
        let name = function.name()?;
        let is_for_signals = name == SIGNAL_HANDLER || name.starts_with(SIGNAL_RETURN);
        let keeps_frame_pointer = bytes > 0 && ![SIGNAL_HANDLER, "runtime.mcall"].contains(&name);
        let switching = Extent::Switching { keeps_frame_pointer };
        Some(match function.flags()? {
            _ if is_for_signals => switching,
            flags if flags & IS_TOP_FRAME != 0 => Extent::First,
            flags if flags & WRITES_STACK_POINTER == 0 => Extent::Bytes(bytes),
            _ => switching,
        })
    }

    /// Every function.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.count).map_while(|index| self.function(index))
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        let start = |index: usize| self.text.checked_add(u32_at(self.functions, 8 * index)?.into());
        let record = self.functions.get(u32_at(self.functions, 8 * index + 4)? as usize..)?;
        Some(Function { pools: &self.pools, record, extent: start(index)?..start(index + 1)? })
    }

    /// The function that holds an address.
    pub fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let entries = self.functions.as_chunks::<8>().0.get(..self.count)?;
        let after = entries.partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        self.function(after.checked_sub(1)?).filter(|function| function.extent.contains(&address))
    }
}
