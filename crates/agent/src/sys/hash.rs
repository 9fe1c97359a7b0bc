//! A hash for keys that identify modules, labels and names.

/// Folds a word into a hash.
#[inline]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// A quick hash with well-mixed bits. Nobody gains by making it collide.
pub fn hash(parts: &[&[u8]]) -> u64 {
    parts.iter().fold(1, |hash, part| {
        let (words, rest) = part.as_chunks::<8>();
        let tail = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let words = words.iter().map(|&word| u64::from_le_bytes(word));
        words.chain([tail, part.len() as u64]).fold(hash, mix)
    })
}
