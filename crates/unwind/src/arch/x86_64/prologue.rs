//! Tells from its code that a function with no unwind information keeps a frame pointer, as all of
//! Chromium's do. A step by that pointer is then no guess.
//!
//! Nothing says where such a function starts, so the code is read from the nearest prologue on, for
//! any sign that another function has begun.

use super::instruction::{Instruction, Operand};
use crate::Memory;

/// `push rbp; mov rbp, rsp`.
const PROLOGUE: [u8; 4] = [0x55, 0x48, 0x89, 0xe5];
const RSP: u8 = 4;
const RBP: u8 = 5;
const FUNCTION_ALIGNMENT: u64 = 16;
/// How far back to look for the prologue.
const REACH: u64 = 16 << 10;

/// How far above the stack pointer the return address is, if the next instruction to run is part of
/// such a prologue at the start of a function.
pub(crate) fn depth_in_prologue(memory: &impl Memory, address: u64) -> Option<u32> {
    let start = address & !(FUNCTION_ALIGNMENT - 1);
    let is_in_prologue =
        address - start <= 1 && memory.word(start)?.to_le_bytes().starts_with(&PROLOGUE);
    is_in_prologue.then_some(8 * (address - start) as u32)
}

/// Whether `rbp` is the frame pointer of the function at `address`, which is that of the next
/// instruction to run or lies inside a call.
pub(crate) fn has_frame_pointer(memory: &impl Memory, address: u64) -> bool {
    let body = after_nearest_prologue(memory, address);
    body.is_some_and(|body| leads_to(memory, body, address) == Some(true))
}

fn decode(memory: &impl Memory, at: u64) -> Option<Instruction> {
    let words = [memory.word(at)?, memory.word(at + 8).unwrap_or(0)].map(u64::to_le_bytes);
    Instruction::decode(words.as_flattened())
}

fn after_nearest_prologue(memory: &impl Memory, address: u64) -> Option<u64> {
    let set_pointer = &PROLOGUE[1..];
    // Each word has six places at which that instruction could start.
    for back in (8..REACH).step_by(6) {
        let at = address.checked_sub(back)?;
        let code = memory.word(at)?.to_le_bytes();
        if let Some(offset) = code.windows(set_pointer.len()).rposition(|it| it == set_pointer) {
            let at = at + offset as u64;
            return follows_push(memory, at).then_some(at + set_pointer.len() as u64);
        }
    }
    None
}

/// Whether `push rbp` is the last change of the stack before a place. gcc puts other work between.
fn follows_push(memory: &impl Memory, place: u64) -> bool {
    const MOST_BETWEEN: u64 = 32;
    let is_harmless = |&Instruction { opcode, reg, operand, .. }: &Instruction| {
        let moves_stack = matches!(opcode, 0x50..=0x5f | 0x68 | 0x6a | 0xc2 | 0xc3 | 0xcc | 0xe8..=0xeb)
            || opcode == 0xff && reg > 1
            || operand == Operand::Register(RSP)
            || matches!(opcode, 0x8b | 0x8d) && reg == RSP;
        !moves_stack
    };
    let leads_here = |mut at: u64| {
        while at < place
            && let Some(next) = decode(memory, at).filter(is_harmless)
        {
            at += next.length as u64;
        }
        at == place
    };
    let starts = (1..=MOST_BETWEEN).filter_map(|back| place.checked_sub(back));
    starts
        .filter(|&at| memory.word(at).is_some_and(|it| it as u8 == PROLOGUE[0]))
        .any(|at| leads_here(at + 1))
}

/// Whether the frame that is in place at `at` still is at `address`.
fn leads_to(memory: &impl Memory, mut at: u64, address: u64) -> Option<bool> {
    let (mut is_after_exit, mut is_after_trap, mut is_in_epilogue) = (false, false, false);
    let mut is_after_call = false;
    // A function that touches no stack looks like one more block of the function before it, unless
    // that has a branch to there or beyond.
    let (mut may_be_in_leaf, mut furthest_branch) = (false, 0);
    loop {
        let Instruction { length, opcode, reg, operand, immediate, .. } = decode(memory, at)?;
        let is_trap = opcode == 0xcc;
        // No function starts with `nop`, or with the `ud2` that follows a failed check's trap.
        let is_padding = is_trap || matches!(opcode, 0x90 | 0x11f | 0x10b | 0x1b9);
        if is_after_exit && !is_padding && at.is_multiple_of(FUNCTION_ALIGNMENT) {
            // `endbr64`, a push, or room being made on the stack. Linkers pad with traps.
            let opens_frame = matches!(opcode, 0x11e | 0x50..=0x57)
                || matches!((opcode, reg, operand), (0x81 | 0x83, 5, Operand::Register(RSP)));
            if opens_frame || is_after_trap {
                return Some(false);
            }
            may_be_in_leaf |= at > furthest_branch && !is_after_call;
        }
        let is_call = matches!((opcode, reg), (0xe8, _) | (0xff, 2));
        if address < at + length as u64 {
            let is_sure = if address == at { !may_be_in_leaf } else { is_call };
            return Some(is_sure && !is_in_epilogue);
        }
        let target = (at + length as u64).wrapping_add_signed(immediate);
        // A jump to an aligned place may be to another function.
        let is_branch = matches!(opcode, 0x70..=0x7f | 0x180..=0x18f)
            || matches!(opcode, 0xe9 | 0xeb) && !target.is_multiple_of(FUNCTION_ALIGNMENT);
        if is_branch && target < at + REACH {
            furthest_branch = furthest_branch.max(target);
        }
        match (opcode, reg, operand) {
            (0x55, _, Operand::Register(RBP)) => return Some(false),
            (0x5d, _, Operand::Register(RBP)) | (0xc9, ..) => is_in_epilogue = true,
            (0xc2 | 0xc3 | 0xe9 | 0xeb | 0x10b, ..) | (0xff, 4, _) => {
                (is_after_exit, is_in_epilogue) = (true, false);
            }
            // A call may be of a function that never returns.
            _ => is_after_exit = is_call || is_trap || is_after_exit && is_padding,
        }
        (is_after_trap, is_after_call, at) = (is_trap, is_call, at + length as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x1000;
    const CALL: [u8; 5] = [0xe8, 0, 0, 0, 0];
    const WORK: [u8; 3] = [0x48, 0xff, 0xcf];
    const EPILOGUE: [u8; 2] = [0x5d, 0xc3];

    struct Code(Vec<u8>);

    impl Memory for Code {
        fn word(&self, address: u64) -> Option<u64> {
            let byte = |at: u64| at.checked_sub(START).and_then(|at| self.0.get(at as usize));
            let bytes = std::array::from_fn(|index| *byte(address + index as u64).unwrap_or(&0));
            Some(u64::from_le_bytes(bytes))
        }
    }

    /// For the place just after `before`, where work goes on; or within a call that ends it.
    fn has_frame_after(before: &[&[u8]]) -> bool {
        let before = before.concat();
        let address = START + before.len() as u64 - u64::from(before.ends_with(&CALL));
        has_frame_pointer(&Code([&before[..], &WORK].concat()), address)
    }

    #[test]
    fn the_body_of_a_function_has_its_frame() {
        assert!(has_frame_after(&[&PROLOGUE]));
        assert!(has_frame_after(&[&PROLOGUE[..1], &WORK, &PROLOGUE[1..]]));
        assert!(!has_frame_after(&[&PROLOGUE[..1], &[0x53], &PROLOGUE[1..]]));
        assert!(has_frame_after(&[&PROLOGUE, &WORK, &CALL]));
        assert!(has_frame_after(&[&PROLOGUE, &WORK, &EPILOGUE, &WORK]));
    }

    #[test]
    fn its_prologue_and_epilogue_have_none() {
        assert!(!has_frame_after(&[&PROLOGUE, &WORK, &EPILOGUE[..1]]));
        assert!(!has_frame_after(&[&PROLOGUE, &WORK, &EPILOGUE, &PROLOGUE[..1]]));
    }

    #[test]
    fn the_prologue_moves_the_return_address() {
        let depths = [0, 1, 4].map(|at| depth_in_prologue(&Code(PROLOGUE.into()), START + at));
        assert_eq!(depths, [Some(0), Some(8), None]);
    }

    #[test]
    fn the_next_function_does_not_inherit_it() {
        let padded = |byte| [&PROLOGUE[..], &EPILOGUE, &[byte; 10]].concat();
        assert!(!has_frame_after(&[&padded(0xcc), &WORK, &CALL]));
        assert!(!has_frame_after(&[&padded(0x90), &[0x53], &CALL]));
        assert!(!has_frame_after(&[&padded(0x90), &[0x48, 0x83, 0xec, 8], &CALL]));
        assert!(!has_frame_after(&[&padded(0x90), &WORK]));
        assert!(has_frame_after(&[&padded(0x90), &WORK, &CALL]));
        assert!(has_frame_after(&[&PROLOGUE, &[0x75, 10], &EPILOGUE, &[0x90; 8], &WORK]));
    }
}
