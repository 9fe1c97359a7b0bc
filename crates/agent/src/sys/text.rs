//! Numbers as text, without `core::fmt` and its size.

fn digits(mut number: u64, base: u64, buffer: &mut [u8; 20]) -> &[u8] {
    let mut start = buffer.len();
    while start == buffer.len() || number != 0 {
        start -= 1;
        buffer[start] = b"0123456789abcdef"[(number % base) as usize];
        number /= base;
    }
    &buffer[start..]
}

pub fn decimal(number: u64, buffer: &mut [u8; 20]) -> &[u8] {
    digits(number, 10, buffer)
}

pub fn hexadecimal(number: u64, buffer: &mut [u8; 20]) -> &[u8] {
    digits(number, 16, buffer)
}
