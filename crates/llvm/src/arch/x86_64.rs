//! Recognises a function that only returns a variable.

/// The address of each variable that an instruction loads just before a return, in code that starts
/// at `address`.
pub fn returned_variables(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    memchr::memchr_iter(0xc3, code).filter_map(move |at| {
        let relative = |end: usize, distance| {
            let end = address.wrapping_add(end as u64);
            end.wrapping_add_signed(i32::from_le_bytes(distance).into())
        };
        match code[..at] {
            // mov rax, [rip + distance]; ret
            [.., 0x48, 0x8b, 0x05, a, b, c, d] => Some(relative(at, [a, b, c, d])),
            // lea rax, [rip + distance] or mov rax, address; then mov rax, [rax]; ret
            [.., 0x48, 0x8d, 0x05, a, b, c, d, 0x48, 0x8b, 0] => {
                Some(relative(at - 3, [a, b, c, d]))
            }
            [.., 0x48, 0xc7, 0xc0, a, b, c, d, 0x48, 0x8b, 0] => {
                Some(u32::from_le_bytes([a, b, c, d]).into())
            }
            _ => None,
        }
    })
}
