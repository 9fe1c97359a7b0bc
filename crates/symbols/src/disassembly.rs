//! The instructions of the functions that hold some addresses.

use std::cell::LazyCell;
use std::ops::Range;

use crate::arch;
use crate::binary::{Absence, Binary};
use crate::demangle::demangle;
use crate::eh_frame::FunctionBounds;
use crate::elf::Elf;
use crate::frame::Frame;
use crate::go::GoProgram;
use crate::instruction::{Branch, Decoded};
use crate::relocation::{Pointee, Pointers};
use crate::symbolizer::Symbolizer;

/// A longer function is not disassembled. The largest in CPython and LLVM have about 100 KiB.
const MAX_FUNCTION_BYTES: u64 = 4 << 20;

/// A function's code, or a part of it that the compiler has moved away, such as `parse.cold`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disassembly {
    /// Its virtual addresses in the ELF file.
    pub extent: Range<u64>,
    /// In the order of their addresses.
    pub instructions: Vec<Instruction>,
}

/// One machine instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Its virtual address in the ELF file.
    pub address: u64,
    /// Its mnemonic and operands.
    pub text: String,
    /// Where it jumps to or what it calls, if that is known.
    pub target: Option<Target>,
    /// The functions that it is in, the innermost inlined one first.
    pub frames: Vec<Frame>,
}

/// Where a jump or a call leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// To this offset in the same [`Disassembly`].
    Offset(u64),
    /// To the function of this name.
    Function(String),
}

/// Why a binary's code cannot be read. Its text continues a sentence that starts with the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum NoCode {
    #[error("is not there")]
    Gone,
    #[error("may not be read by this user")]
    Denied,
    #[error("is not the build that was recorded")]
    Rebuilt,
}

impl Symbolizer {
    /// The code around these addresses, each part once. An address is left out if no symbol and no
    /// unwind table says where its function begins.
    pub fn disassemble(
        &self,
        binary: &Binary,
        addresses: &[u64],
    ) -> Result<Vec<Disassembly>, NoCode> {
        let elf = binary.elf().map_err(|absence| match absence {
            Absence::Gone => NoCode::Gone,
            Absence::Denied => NoCode::Denied,
            Absence::Rebuilt => NoCode::Rebuilt,
        })?;
        let decode = |extent: Range<u64>| {
            let instructions = arch::decode(&elf.read_at(extent.clone())?, extent.start);
            Some((extent, instructions))
        };
        let parts = Vec::from_iter(self.extents(binary, &elf, addresses).filter_map(decode));

        let pointers = LazyCell::new(|| Pointers::read(&elf));
        let pointee = |branch: Branch| match branch {
            Branch::To(address) => Some(Pointee::Address(address)),
            Branch::Through(slot) => pointers.at(slot),
        };
        // Each call of `name` reads the binary's tables again, so all addresses go in one.
        let mut wanted = Vec::new();
        for decoded in parts.iter().flat_map(|(_, instructions)| instructions) {
            let target = match decoded.branch.and_then(pointee) {
                Some(Pointee::Address(target)) => target,
                _ => decoded.address,
            };
            wanted.extend([decoded.address, target]);
        }
        let mut named = self.name(binary, &wanted).frames.into_iter();

        let mut describe = |extent: &Range<u64>, Decoded { address, text, branch }| {
            let (frames, mut at_target) = (named.next()?, named.next()?);
            let target = match branch.and_then(pointee) {
                Some(Pointee::Address(target)) if extent.contains(&target) => {
                    Some(Target::Offset(target - extent.start))
                }
                Some(Pointee::Address(_)) => at_target.pop().map(|it| Target::Function(it.name)),
                Some(Pointee::Import(name)) => {
                    Some(Target::Function(demangle(&name).unwrap_or(name)))
                }
                None => None,
            };
            Some(Instruction { address, text, target, frames })
        };
        let parts = parts.into_iter().map(|(extent, decoded)| Disassembly {
            instructions: decoded.into_iter().filter_map(|it| describe(&extent, it)).collect(),
            extent,
        });
        Ok(parts.collect())
    }

    fn extents(
        &self,
        binary: &Binary,
        elf: &Elf,
        addresses: &[u64],
    ) -> impl Iterator<Item = Range<u64>> + use<> {
        let symbols = self.symbol_table(binary, elf);
        let bounds = LazyCell::new(|| FunctionBounds::read(elf));
        let go = LazyCell::new(|| GoProgram::read(elf));
        let mut extents = Vec::from_iter(addresses.iter().filter_map(|&address| {
            (symbols.extent_at(address))
                .or_else(|| bounds.extent_at(address))
                .or_else(|| go.as_ref()?.extent_at(address))
        }));
        extents.sort_unstable_by_key(|extent| extent.start);
        extents.dedup_by_key(|extent| extent.start);
        extents.into_iter().filter(|extent| extent.end - extent.start <= MAX_FUNCTION_BYTES)
    }
}
