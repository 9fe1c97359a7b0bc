//! PHP's virtual machine and its JIT compiler on x86-64.

use core::ops::Range;

use softstep_unwind::Memory;

use crate::read::Fields;

/// r14 and r15, in which a build by gcc keeps the running frame and its op.
pub const FRAME_REGISTER: usize = 14;
pub const OP_REGISTER: usize = 15;

/// This far into `execute_ex`, its prologue is over and no epilogue has begun.
pub const EVALUATOR_BODY: u64 = 64;

/// None of the routines that compiled code shares is longer.
const MAX_STUB_BYTES: u64 = 1024;

/// The variables that some code loads words from. It is not decoded, so some may be none.
pub fn loaded_variables(memory: &impl Memory, code: Range<u64>) -> impl Iterator<Item = u64> {
    code.filter_map(|at| {
        // `mov REGISTER, [rip + OFFSET]`
        let [prefix, opcode, operands, offset @ .., _] = code_at(memory, at)?;
        let is_load = prefix & 0xfb == 0x48 && opcode == 0x8b && operands & 0xc7 == 0x05;
        is_load.then(|| relative(at.wrapping_add(7), offset))
    })
}

/// The function that was called from just before a return address, if the code names it.
pub fn callee(memory: &impl Memory, return_address: u64) -> Option<u64> {
    let before = |bytes| code_at(memory, return_address.checked_sub(bytes)?);
    match (before(12)?, before(8)?) {
        // `movabs rax, ADDRESS; call rax`
        ([0x48, 0xb8, ..], [.., 0xff, 0xd0]) => before(10).map(u64::from_le_bytes),
        (_, [_, _, _, 0xe8, offset @ ..]) => Some(relative(return_address, offset)),
        _ => None,
    }
}

/// How far compiled code has moved the stack pointer below that of `execute_ex`, in whose frame it
/// runs. Only the shared routines move it. From 8.3 the frame is found by rbp, and this is not needed.
pub fn stack_depth(memory: &impl Memory, pc: u64, sp: u64, compiled: &Range<u64>) -> u64 {
    // The way out of a trace has saved every register, and follows its call with `add rsp, BYTES`.
    if let Some([0x48, 0x81, 0xc4, bytes @ .., _]) = code_at(memory, pc) {
        return u32::from_le_bytes(bytes).into();
    }
    // The routines that assign are called, and then align the stack.
    let holds_return_address = |&offset: &u64| {
        let address = memory.at(sp, offset).filter(|address| compiled.contains(address));
        let stub = address.and_then(|address| callee(memory, address));
        stub.is_some_and(|stub| pc.wrapping_sub(stub) < MAX_STUB_BYTES)
    };
    [0, 8].into_iter().find(holds_return_address).map_or(0, |offset| offset + 8)
}

/// From aligned words, which are all that a copy of memory is sure to give.
fn code_at(memory: &impl Memory, address: u64) -> Option<[u8; 8]> {
    let (start, shift) = (address & !7, address % 8 * 8);
    let both = u128::from(memory.word(start)?) | u128::from(memory.at(start, 8)?) << 64;
    Some(((both >> shift) as u64).to_le_bytes())
}

fn relative(next_instruction: u64, offset: [u8; 4]) -> u64 {
    next_instruction.wrapping_add_signed(i32::from_le_bytes(offset).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeProcess;

    fn with_offset(opcode: &[u8], offset: i32) -> Vec<u8> {
        [opcode, &offset.to_le_bytes()].concat()
    }

    #[test]
    fn loads_and_both_kinds_of_call_are_recognised() {
        let mut process = FakeProcess::default();
        let code = process.allocate(256);
        process.write(code + 3, &with_offset(&[0x4c, 0x8b, 0x0d], 90));
        assert!(loaded_variables(&process, code..code + 64).eq([code + 100]));
        process.write(code + 100, &with_offset(&[0xe8], -65));
        process.write(code + 121, &[0x48, 0xb8, 1, 2, 3, 4, 5, 6, 0, 0, 0xff, 0xd0]);
        let found = [105, 133, 200].map(|offset| callee(&process, code + offset));
        assert_eq!(found, [Some(code + 40), Some(0x0605_0403_0201), None]);
    }

    #[test]
    fn only_the_shared_routines_are_below_the_evaluator_s_frame() {
        let mut process = FakeProcess::default();
        let (code, stack) = (process.allocate(4000), process.allocate(64));
        process.write(code + 30, &with_offset(&[0x48, 0x81, 0xc4], 256));
        process.write(code + 3000, &with_offset(&[0xe8], 100 - 3005));
        process.set(stack + 8, code + 3005);
        let depth = |pc, sp| stack_depth(&process, code + pc, stack + sp, &(code..code + 4000));
        assert_eq!([depth(30, 16), depth(100, 8), depth(140, 0)], [256, 8, 16]);
        assert_eq!([depth(3005, 16), depth(2000, 0)], [0, 0]);
    }
}
