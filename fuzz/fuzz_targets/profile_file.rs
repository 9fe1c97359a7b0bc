//! softstep's own file: as it is, and inside a block of each version whose checksums hold.

#![no_main]

use softstep_fuzz::exercise;
use softstep_profile::file;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The first byte says how many of the next are the block's description.
    let parts = bytes.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into()));
    let (description, payload) = parts.unwrap_or_default();
    for bytes in [bytes, &sealed(1, &[], bytes), &sealed(file::VERSION, description, payload)] {
        if let Ok(stored) = file::read(bytes) {
            exercise(stored);
        }
    }
});

/// A block as `docs/file-format.md` describes it, in a Zstandard frame with no compression.
fn sealed(version: u32, description: &[u8], payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_le_bytes();
    let last_raw_block = ((payload.len() as u32) << 3 | 1).to_le_bytes();
    let stored =
        [description, &b"\x28\xb5\x2f\xfd\xa0"[..], &length, &last_raw_block[..3], payload]
            .concat();
    let sizes = [stored.len() as u32, payload.len() as u32, crc32fast::hash(&stored)];
    let sizes = sizes.map(u32::to_le_bytes);
    let header = [&version.to_le_bytes()[..], &[0; 24], sizes.as_flattened()].concat();
    [&b"\x89softstep\x1a"[..], &header, &crc32fast::hash(&header).to_le_bytes(), &stored].concat()
}
