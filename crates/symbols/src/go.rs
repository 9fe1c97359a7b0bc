//! Finds a Go program's function table in its file, with no symbol to go by, and names by it.

use std::ops::Range;

use softstep_runtimes::go::{MARKS, MAX_CANDIDATES, Module, Table};

use crate::elf::Elf;
use crate::frame::Frame;
use crate::relocation::read_relocated;

/// Far deeper than the compiler inlines; a damaged tree can go round in circles.
const MAX_INLINING: usize = 256;
/// How many inlined calls are tried, to tell where they are all stored.
const TRIAL_CALLS: usize = 64;

/// The table of a Go program.
pub(crate) struct GoProgram {
    module: Module,
    bytes: Vec<u8>,
}

impl GoProgram {
    pub(crate) fn read(elf: &Elf) -> Option<Self> {
        Module::candidates(&read_relocated(elf, MARKS.sections)?).take(MAX_CANDIDATES).find_map(
            |module| {
                let program = Self { module, bytes: read_from(elf, module.table)? };
                program.table().is_some().then_some(program)
            },
        )
    }

    /// Its addresses are those of the file.
    fn table(&self) -> Option<Table<'_>> {
        Table::parse(&self.bytes, self.module.text)
    }

    /// The code of the function that holds an address.
    pub(crate) fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.table()?.function_at(address)?.extent())
    }

    /// For each address its frames, the innermost first; none for code that is not Go's.
    pub(crate) fn look_up(&self, elf: &Elf, addresses: &[u64]) -> Option<Vec<Vec<Frame>>> {
        let table = self.table()?;
        let explains_trials = |inlining: &Vec<u8>| {
            let functions = table.functions().filter(|it| it.inlined_calls().is_some());
            functions.take(TRIAL_CALLS).all(|function| function.inlined_call(0, inlining).is_some())
        };
        let mut candidates = self.module.inlining.iter().filter_map(|&at| read_from(elf, at));
        let inlining = candidates.find(explains_trials).unwrap_or_default();
        let frames = |&address: &u64| frames_at(&table, address, &inlining).unwrap_or_default();
        Some(addresses.iter().map(frames).collect())
    }
}

fn frames_at(table: &Table, mut address: u64, inlining: &[u8]) -> Option<Vec<Frame>> {
    let function = table.function_at(address)?;
    let frame = |name: &str, first_line, address| Frame {
        name: name.to_owned(),
        // The table has no file of declaration, and only `//line` puts a function in two.
        declared_in: function.file(address).map(str::to_owned),
        file: function.file(address).map(str::to_owned),
        line: function.line(address).unwrap_or(0),
        first_line,
        ..Frame::default()
    };
    let mut frames = Vec::new();
    while frames.len() < MAX_INLINING
        && let Some(call) = function.inlined_at(address, inlining)
    {
        frames.push(frame(call.name, call.first_line, address));
        address = call.site;
    }
    frames.push(frame(function.name()?, function.first_line(), address));
    Some(frames)
}

/// From a virtual address to the end of its section.
fn read_from(elf: &Elf, address: u64) -> Option<Vec<u8>> {
    let section = elf.sections.iter().find(|it| it.address != 0 && it.contains(address))?;
    let mut bytes = elf.read(section)?;
    bytes.drain(..bytes.len().min((address - section.address) as usize));
    Some(bytes)
}
