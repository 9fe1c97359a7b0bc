//! Reads a function's code to learn how far its frame pointer is above its stack pointer.

use super::instruction::{Instruction, Operand};

const RSP: u8 = 4;
const RBP: u8 = 5;
/// Both compilers keep the end of a stack-clash probing loop here.
const R11: u8 = 11;
/// The rest of a longer function is not read.
const MAX_CODE_BYTES: usize = 1 << 20;

/// How well the code foretells the distance, best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Regularity {
    /// The frame has one size wherever the code branches.
    #[default]
    Fixed,
    /// It has several, so reading the code in address order may mislead.
    Uneven,
    /// Its size depends on data (`alloca`), or there is no prologue to read.
    Dynamic,
}

/// The frame of one function at one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FrameShape {
    /// The frame pointer less the stack pointer, leaving out `alloca` and padding.
    pub depth: u32,
    /// The function aligns its stack to this power of two, with unknown padding.
    pub alignment_bits: u8,
    pub regularity: Regularity,
}

impl FrameShape {
    /// The shape just before the instruction at `offset` in a function's `code` runs.
    pub fn of(code: &[u8], offset: usize) -> Self {
        let mut sweep = Sweep::default();
        let (mut at, mut depth) = (0, None);
        // An `alloca` further down may have run already, so the sweep goes on to the end.
        loop {
            if at == offset {
                depth = sweep.depth;
            }
            let rest = code.get(at..).filter(|_| at < MAX_CODE_BYTES);
            let Some(instruction) = rest.and_then(Instruction::decode) else { break };
            sweep.run(instruction);
            at += instruction.length;
        }
        let regularity = if at < code.len() { Regularity::Uneven } else { Regularity::Fixed };
        match depth.and_then(|depth| u32::try_from(depth).ok()) {
            Some(depth) => Self {
                depth,
                alignment_bits: sweep.alignment_bits,
                regularity: regularity.max(sweep.regularity),
            },
            None => Self { regularity: Regularity::Dynamic, ..Self::default() },
        }
    }

    /// Never 0.
    pub fn bits(self) -> u64 {
        let flags = u64::from(self.alignment_bits) << 8 | (self.regularity as u64 + 1);
        u64::from(self.depth) << 32 | flags
    }

    pub fn from_bits(bits: u64) -> Self {
        let regularity = match bits as u8 {
            1 => Regularity::Fixed,
            2 => Regularity::Uneven,
            _ => Regularity::Dynamic,
        };
        Self { depth: (bits >> 32) as u32, alignment_bits: (bits >> 8) as u8 & 63, regularity }
    }
}

#[derive(Default)]
struct Sweep {
    /// `rbp - rsp`, while `rbp` points at the frame.
    depth: Option<i64>,
    /// The depth between statements, with which every block of the body starts.
    body: Option<i64>,
    /// The depth before the instructions that have only popped since, as an epilogue does.
    peak: Option<i64>,
    /// `rbp - r11`.
    probe_end: Option<i64>,
    is_probing: bool,
    alignment_bits: u8,
    regularity: Regularity,
}

impl Sweep {
    fn run(&mut self, instruction: Instruction) {
        use Operand::{Based, Register};
        let Instruction { opcode, reg, operand, immediate, has_rex, .. } = instruction;
        // Arithmetic and `mov` each have an opcode for either order of two registers.
        let (opcode, reg, operand) = match (opcode, operand) {
            (0x03 | 0x0b | 0x23 | 0x2b | 0x33 | 0x3b | 0x8b, Register(other)) => {
                (opcode - 2, other, Register(reg))
            }
            _ => (opcode, reg, operand),
        };
        match (opcode, reg, operand) {
            // mov rbp, rsp
            (0x89, RSP, Register(RBP)) => (self.depth, self.peak) = (Some(0), Some(0)),
            // pop rbp; leave
            (0x5d, _, Register(RBP)) | (0xc9, ..) => self.depth = None,
            // push; pop
            (0x50..=0x57 | 0x68 | 0x6a | 0x9c, ..) | (0xff, 6, _) => self.grow(8),
            (0x58..=0x5f | 0x8f | 0x9d, ..) => self.grow(-8),
            // add, sub and `and` of a constant to rsp
            (0x81 | 0x83, 0, Register(RSP)) => self.grow(-immediate),
            (0x81 | 0x83, 5, Register(RSP)) => self.grow(immediate),
            (0x81 | 0x83, 4, Register(RSP)) if self.depth.is_some() => {
                self.alignment_bits =
                    self.alignment_bits.max(immediate.trailing_zeros() as u8 & 63);
            }
            // mov spl, 0; xor spl, spl: gcc's ways to align to 256 bytes
            (0xb4, _, Register(RSP)) | (0x30, RSP, Register(RSP)) if has_rex => {
                self.alignment_bits = self.alignment_bits.max(8);
            }
            // lea rsp, [rsp + n]; lea rsp, [rbp + n]; mov rsp, rbp
            (0x8d, RSP, Based(RSP, distance)) => self.grow(-distance),
            (0x8d, RSP, Based(RBP, distance)) => self.depth = self.depth.and(Some(-distance)),
            (0x89, RBP, Register(RSP)) => self.depth = self.depth.and(Some(0)),
            // lea r11, [rsp + n]; mov r11, rsp; sub r11, n; and then cmp rsp, r11 ends the loop
            (0x8d, R11, Based(RSP, distance)) => self.probe_end = self.depth.map(|d| d - distance),
            (0x89, RSP, Register(R11)) => self.probe_end = self.depth,
            (0x81 | 0x83, 5, Register(R11)) => {
                self.probe_end = self.probe_end.map(|d| d + immediate)
            }
            (0x39, R11, Register(RSP)) | (0x39, RSP, Register(R11)) if self.probe_end.is_some() => {
                self.depth = self.probe_end.take();
                (self.peak, self.is_probing) = (self.depth, true);
            }
            // Anything else that sets rsp
            (0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x89 | 0xbc, _, Register(RSP))
            | (0x03 | 0x23 | 0x2b | 0x8b | 0x8d | 0x140..=0x14f, RSP, _) => {
                self.regularity = Regularity::Dynamic;
            }
            // A conditional jump
            (0x70..=0x7f | 0x180..=0x18f, ..) if self.is_probing => self.is_probing = false,
            (0x70..=0x7f | 0x180..=0x18f, ..) => self.end_block(),
            // jmp; ret: what follows is reached from elsewhere in the body
            (0xe9 | 0xeb | 0xc2 | 0xc3, ..) | (0xff, 4, _) => {
                self.end_block();
                self.depth = self.body.or(self.peak);
            }
            _ => {}
        }
    }

    fn grow(&mut self, bytes: i64) {
        self.depth = self.depth.map(|depth| depth + bytes);
        if bytes > 0 {
            self.peak = self.depth.or(self.peak);
        }
    }

    fn end_block(&mut self) {
        let Some(depth) = self.depth else { return };
        if depth != *self.body.get_or_insert(depth) {
            self.regularity = self.regularity.max(Regularity::Uneven);
            self.depth = self.body;
        }
    }
}
