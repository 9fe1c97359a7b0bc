//! The stack walker. The input is a module's tables and code, and a stack.

#![no_main]

use softstep_unwind::{DebugFrame, Memory, Module, Registers, RuleCache, Target, walk};

const BIAS: u64 = 0x1000;
/// An index with one entry, for address 0x100 and the FDE at 48. Then a CIE, and that FDE's
/// start, which the input's first bytes go on from.
const START: &[u8] = &[
    0, 0, 0, 0, 1, 3, 3, 3, 24, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 48, 0, 0, 0, // index, at 4
    20, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 3, 0x0c, 7, 8, 0x90, 1, 0,
    0, // CIE
    45, 0, 0, 0, 28, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, // FDE
];

/// The file, and its index as a `.debug_frame`.
struct Program(Vec<u8>, Vec<[u64; 2]>);

impl Memory for Program {
    fn word(&self, address: u64) -> Option<u64> {
        let bytes = self.0.get(address.checked_sub(BIAS)? as usize..)?;
        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }
}

impl Target for Program {
    fn module(&self, address: u64) -> Option<Module> {
        let end = BIAS + self.0.len() as u64;
        let module =
            Module { key: 1, start: BIAS, end, bias: BIAS, eh_frame_hdr: 4, unindexed_eh_frame: 0 };
        module.contains(address).then_some(module)
    }

    fn bytes_from(&self, _: &Module, file_address: u64) -> Option<&[u8]> {
        self.0.get(file_address as usize..)
    }

    fn debug_frame(&self, _: &Module) -> Option<DebugFrame<'_>> {
        Some(DebugFrame { bytes: &self.0, index: &self.1 })
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        None
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let cache = Box::<RuleCache>::default();
    let Some((&offset, rest)) = bytes.split_first() else { return };
    let (pc, sp) = (BIAS + 0x100 + u64::from(offset), BIAS + 0x200);
    let mut all = [sp + 32; 17];
    (all[7], all[16]) = (sp, pc);
    let mut file = if offset % 8 == 0 { rest.to_vec() } else { [START, rest].concat() };
    file.resize(file.len().max(0x300), 0);
    let mut room = vec![[0; 2]; DebugFrame::index_length(file.len())];
    let index = DebugFrame::new(&file, &mut room).index.to_vec();
    let program = Program(file, index);
    for registers in [Registers::all(all), Registers::at(pc, sp)] {
        walk(&program, &cache, registers, |_| {});
    }
});
