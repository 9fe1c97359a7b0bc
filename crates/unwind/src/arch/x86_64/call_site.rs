//! Tells a return address from other words on a stack, by the instruction before it.

use crate::Memory;

const LOWEST_CODE_ADDRESS: u64 = 0x1000;
const USER_ADDRESS_LIMIT: u64 = 1 << 56;
const STUB_BYTES: u64 = 16;
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// A call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    /// To this address.
    Direct(u64),
    /// Through a register or memory.
    Indirect,
}

/// Whether the bytes before an address are those of a call.
pub fn follows_call(memory: &impl Memory, address: u64) -> bool {
    call_before(memory, address).is_some()
}

/// The call that `address` would be the return address of.
pub(crate) fn call_before(memory: &impl Memory, address: u64) -> Option<Call> {
    if !(LOWEST_CODE_ADDRESS..USER_ADDRESS_LIMIT).contains(&address) {
        return None;
    }
    let code = memory.word(address - 8)?.to_le_bytes();
    if let [.., 0xe8, a, b, c, d] = code {
        let distance = i32::from_le_bytes([a, b, c, d]);
        return Some(Call::Direct(address.wrapping_add_signed(distance.into())));
    }
    let is_indirect = |length: usize| indirect_call_length(&code[8 - length..]) == Some(length);
    [2, 3, 4, 6, 7].into_iter().any(is_indirect).then_some(Call::Indirect)
}

/// Whether the next instruction to run is on the way through a PLT stub whose function is bound. The
/// return address is then on top of the stack. lld gives its stubs no unwind rules.
pub(crate) fn is_in_stub(memory: &impl Memory, address: u64) -> bool {
    let start = address & !(STUB_BYTES - 1);
    let code = [start, start + 8].map(|at| memory.word(at).unwrap_or(0).to_le_bytes());
    match (code.as_flattened(), address - start) {
        // jmp [rip + distance]; push index; jmp to the loader
        ([0xff, 0x25, _, _, _, _, 0x68, _, _, _, _, 0xe9, ..], 0) => true,
        // endbr64; jmp [rip + distance], with or without `bnd`
        (code, 0 | 4) => {
            matches!(code.strip_prefix(ENDBR64), Some([0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..]))
        }
        _ => false,
    }
}

/// Where the PLT stub at `address` leads, if that is one.
pub(crate) fn stub_destination(memory: &impl Memory, address: u64) -> Option<u64> {
    let has_landing_pad = memory.word(address)?.to_le_bytes().starts_with(ENDBR64);
    let jump = address.checked_add(if has_landing_pad { ENDBR64.len() as u64 } else { 0 })?;
    // jmp [rip + distance], with or without `bnd`
    let (length, distance) = match memory.word(jump)?.to_le_bytes() {
        [0xff, 0x25, a, b, c, d, ..] => (6, [a, b, c, d]),
        [0xf2, 0xff, 0x25, a, b, c, d, _] => (7, [a, b, c, d]),
        _ => return None,
    };
    memory.word(jump.wrapping_add_signed(length + i64::from(i32::from_le_bytes(distance))))
}

/// The length of the `call r/m64` that `code` starts with.
fn indirect_call_length(code: &[u8]) -> Option<usize> {
    let &[0xff, operand, ref rest @ ..] = code else { return None };
    let (mode, opcode, base) = (operand >> 6, operand >> 3 & 7, operand & 7);
    let has_index_byte = mode != 3 && base == 4;
    let base = if has_index_byte { rest.first()? & 7 } else { base };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    (opcode == 2).then_some(2 + usize::from(has_index_byte) + displacement)
}
