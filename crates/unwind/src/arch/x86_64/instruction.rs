//! Splits machine code into instructions, far enough to see what they do to the stack.

const LONGEST: usize = 15;

/// One instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Instruction {
    pub length: usize,
    /// The opcode's map in the high byte (0, or 1 after `0f`, and so on), and then its own byte.
    pub opcode: u16,
    /// The `reg` field: a register, or more of the opcode.
    pub reg: u8,
    pub operand: Operand,
    pub immediate: i64,
    /// With this prefix, byte register 4 is `spl` and not `ah`.
    pub has_rex: bool,
}

/// What the `r/m` field, or the opcode itself, names. Registers are numbered as in machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Operand {
    Register(u8),
    /// Memory at a register plus a displacement.
    Based(u8, i64),
    #[default]
    Other,
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn signed(&mut self, size: usize) -> Option<i64> {
        let bytes = self.0.split_off(..size)?;
        let sign = bytes.last().map_or(0, |&last| i64::from(last as i8) >> 8);
        Some(bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte)))
    }

    /// Reads a ModRM byte and the address that follows it.
    fn operands(&mut self, rex: u8) -> Option<(u8, Operand)> {
        let extended = |field: u8, bit: u8| field & 7 | (rex >> bit & 1) << 3;
        let byte = self.byte()?;
        let (mode, reg) = (byte >> 6, extended(byte >> 3, 2));
        if mode == 3 {
            return Some((reg, Operand::Register(extended(byte, 0))));
        }
        let scaled = if byte & 7 == 4 { Some(self.byte()?) } else { None };
        let base = extended(scaled.unwrap_or(byte), 0);
        let has_base = mode != 0 || base & 7 != 5;
        let has_index = scaled.is_some_and(|scaled| extended(scaled >> 3, 1) != 4);
        let displacement = self.signed(if has_base { [0, 1, 4][usize::from(mode)] } else { 4 })?;
        let is_based = has_base && !has_index;
        Some((reg, if is_based { Operand::Based(base, displacement) } else { Operand::Other }))
    }
}

impl Instruction {
    /// The instruction that `code` starts with.
    pub fn decode(code: &[u8]) -> Option<Self> {
        let code = &code[..code.len().min(LONGEST)];
        let mut cursor = Cursor(code);
        let (mut rex, mut short_operand, mut short_address) = (0, false, false);
        let (map, byte) = loop {
            match cursor.byte()? {
                byte @ 0x40..=0x4f => rex = byte,
                0x66 => short_operand = true,
                0x67 => short_address = true,
                0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0xf0 | 0xf2 | 0xf3 => {}
                0x0f => match cursor.byte()? {
                    0x38 => break (2, cursor.byte()?),
                    0x3a => break (3, cursor.byte()?),
                    byte => break (1, byte),
                },
                // VEX in two and three bytes, and EVEX.
                0xc5 => break (cursor.byte().map(|_| 1)?, cursor.byte()?),
                0xc4 => break ((cursor.signed(2)? as u8 & 0x1f).max(1), cursor.byte()?),
                0x62 => break ((cursor.signed(3)? as u8 & 0x07).max(1), cursor.byte()?),
                byte => break (0, byte),
            }
        };
        let opcode = u16::from_be_bytes([map, byte]);
        let (reg, operand) = match opcode {
            0x50..=0x5f | 0xb0..=0xbf => (0, Operand::Register(byte & 7 | (rex & 1) << 3)),
            _ if has_operand_byte(opcode) => cursor.operands(rex)?,
            _ => (0, Operand::Other),
        };
        let is_wide = rex & 8 != 0;
        let full = if short_operand && !is_wide { 2 } else { 4 };
        let immediate = cursor.signed(match opcode {
            0x00..=0x3f => [0, 0, 0, 0, 1, full, 0, 0][usize::from(byte & 7)],
            0x6a | 0x6b | 0x70..=0x80 | 0x83 | 0xa8 | 0xb0..=0xb7 | 0xc0 | 0xc1 | 0xc6 => 1,
            0xcd | 0xe0..=0xe7 | 0xeb | 0x10f | 0x170..=0x173 | 0x1a4 | 0x1ac | 0x1ba => 1,
            0x1c2 | 0x1c4..=0x1c6 | 0x300..=0x3ff => 1,
            0xf6 if reg & 7 < 2 => 1,
            0xc2 | 0xca => 2,
            0xc8 => 3,
            0xe8 | 0xe9 | 0x180..=0x18f => 4,
            0xa0..=0xa3 if short_address => 4,
            0xa0..=0xa3 => 8,
            0xb8..=0xbf if is_wide => 8,
            0x68 | 0x69 | 0x81 | 0xa9 | 0xb8..=0xbf | 0xc7 => full,
            0xf7 if reg & 7 < 2 => full,
            _ => 0,
        })?;
        let length = code.len() - cursor.0.len();
        Some(Self { length, opcode, reg, operand, immediate, has_rex: rex != 0 })
    }
}

fn has_operand_byte(opcode: u16) -> bool {
    match opcode {
        0x00..=0x3f => opcode & 7 < 4,
        0x63 | 0x69 | 0x6b | 0x80..=0x8f | 0xc0 | 0xc1 | 0xc6 | 0xc7 | 0xd0..=0xd3 => true,
        0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff => true,
        0x40..=0xff | 0x105..=0x109 | 0x10b | 0x10e | 0x130..=0x137 | 0x177 => false,
        0x180..=0x18f | 0x1a0..=0x1a2 | 0x1a8..=0x1aa | 0x1c8..=0x1cf => false,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// libc and libm hold every encoding from x87 to AVX-512.
    #[test]
    fn lengths_agree_with_objdump() {
        let libraries = ["/lib/x86_64-linux-gnu/libc.so.6", "/lib/x86_64-linux-gnu/libm.so.6"];
        let mut objdump = std::process::Command::new("objdump");
        let listing = objdump.args(["-d", "--insn-width=16"]).args(libraries).output().unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        let mut count = 0;
        for line in listing.lines() {
            let Some(hex) = line.split('\t').nth(1) else { continue };
            let bytes = hex.split_whitespace().map(|byte| u8::from_str_radix(byte, 16));
            let Ok(bytes) = bytes.collect::<Result<Vec<_>, _>>() else { continue };
            // objdump shows `fwait` as part of the instruction after it.
            let bytes = if let [0x9b, _, ..] = bytes[..] { &bytes[1..] } else { &bytes[..] };
            let decoded = Instruction::decode(bytes).map(|instruction| instruction.length);
            assert_eq!(decoded, Some(bytes.len()), "{line}");
            count += 1;
        }
        assert!(count > 100_000, "only {count} instructions");
    }
}
