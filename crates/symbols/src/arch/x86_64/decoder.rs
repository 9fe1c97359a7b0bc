//! Instructions, in Intel's syntax.

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind};

use crate::instruction::{Branch, Decoded};

/// The instructions of `code`, which lies at `address`.
pub(crate) fn decode(code: &[u8], address: u64) -> Vec<Decoded> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(8);
    let describe = |instruction: Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        Decoded { address: instruction.ip(), text, branch: branch(&instruction) }
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(describe).collect()
}

fn branch(instruction: &Instruction) -> Option<Branch> {
    if instruction.op0_kind() == OpKind::NearBranch64 {
        return Some(Branch::To(instruction.near_branch_target()));
    }
    let is_indirect = matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp)
        && instruction.is_ip_rel_memory_operand();
    is_indirect.then(|| Branch::Through(instruction.ip_rel_memory_address()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_say_where_they_go() {
        let code = [0x48, 0x8b, 0x47, 0x10, 0x75, 0xfa, 0xff, 0x15, 0x10, 0, 0, 0, 0xff, 0xd0];
        let decoded = decode(&code, 0x1000);
        assert_eq!(
            Vec::from_iter(decoded.iter().map(|it| (it.address, &*it.text, it.branch))),
            [
                (0x1000, "mov     rax, [rdi+0x10]", None),
                (0x1004, "jne     0x1000", Some(Branch::To(0x1000))),
                (0x1006, "call    qword ptr [0x101c]", Some(Branch::Through(0x101c))),
                (0x100c, "call    rax", None),
            ]
        );
    }
}
