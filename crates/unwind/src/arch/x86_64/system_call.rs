//! Finds which system call a piece of code makes, once the register that held its number has been
//! overwritten by the result.

use super::instruction::{Instruction, Operand};
use crate::Memory;

/// How far before the `syscall` instruction the number may have been loaded.
const REACH: usize = 48;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const RAX: u8 = 0;

/// The number of the call that returns to `after`, if the code before it loads a constant that
/// `is_plausible` and then leaves it alone.
pub fn system_call_number(
    memory: &impl Memory,
    after: u64,
    is_plausible: impl Fn(u32) -> bool,
) -> Option<u32> {
    let mut code = [0; REACH];
    for (index, word) in code.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let address = after.checked_sub((REACH - 8 * index) as u64)?;
        *word = memory.word(address).unwrap_or(0).to_le_bytes();
    }
    let code = code.strip_suffix(&SYSCALL)?;
    (1..code.len()).rev().find_map(|start| {
        let (number, rest) = match code[start - 1..] {
            // With a REX prefix the register would be r8.
            [0x41..=0x4f, ..] if code[start - 1] & 1 == 1 => return None,
            [_, 0xb8, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
            [_, 0x31, 0xc0, ref rest @ ..] => (0, rest),
            _ => return None,
        };
        (is_plausible(number) && leaves_rax_alone(rest)).then_some(number)
    })
}

/// Whether code is whole instructions that only set up a call's arguments.
fn leaves_rax_alone(mut code: &[u8]) -> bool {
    while let Some(Instruction { length, opcode, reg, operand, .. }) = Instruction::decode(code) {
        let writes_rax = match opcode {
            0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x88 | 0x89 => operand == Operand::Register(RAX),
            0x80 | 0x81 | 0x83 | 0xb8..=0xbf | 0xc6 | 0xc7 => operand == Operand::Register(RAX),
            0x33 | 0x63 | 0x8b | 0x8d | 0x140..=0x14f => reg == RAX,
            _ => true,
        };
        if writes_rax {
            return false;
        }
        code = &code[length..];
    }
    code.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x1000;

    struct Code(Vec<u8>);

    impl Memory for Code {
        fn word(&self, address: u64) -> Option<u64> {
            let bytes = self.0.get(address.checked_sub(START)? as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*bytes))
        }
    }

    fn number(before: &[u8]) -> Option<u32> {
        let code = Code([&[0x90; REACH], before, &SYSCALL].concat());
        system_call_number(&code, START + code.0.len() as u64, |number| number < 300)
    }

    #[test]
    fn the_last_constant_in_rax_is_the_number() {
        assert_eq!(number(&[0xb8, 7, 0, 0, 0]), Some(7));
        assert_eq!(number(&[0xb8, 7, 0, 0, 0, 0x31, 0xc0]), Some(0));
        // xor r8d, r8d; mov r8d, 1; xor sil, 0x81
        let arguments = [0x45, 0x31, 0xc0, 0x41, 0xb8, 1, 0, 0, 0, 0x40, 0x80, 0xf6, 0x81];
        assert_eq!(number(&[&[0xb8, 202, 0, 0, 0], &arguments[..]].concat()), Some(202));
    }

    #[test]
    fn a_number_from_elsewhere_is_unknown() {
        // mov eax, edx; a call; and an earlier system call.
        for between in [&[0x89, 0xd0][..], &[0xe8, 0, 0, 0, 0], &SYSCALL] {
            assert_eq!(number(&[&[0xb8, 7, 0, 0, 0], between].concat()), None);
        }
    }
}
