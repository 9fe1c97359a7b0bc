//! softstep's own file: as it is, and as the payload of a block whose checksums hold.

#![no_main]

use softstep_fuzz::exercise;
use softstep_profile::file;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for bytes in [bytes, &sealed(bytes)] {
        if let Ok(stored) = file::read(bytes) {
            exercise(stored);
        }
    }
});

/// A block as `docs/file-format.md` describes it, in a Zstandard frame with no compression.
fn sealed(payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_le_bytes();
    let last_raw_block = ((payload.len() as u32) << 3 | 1).to_le_bytes();
    let stored = [&b"\x28\xb5\x2f\xfd\xa0"[..], &length, &last_raw_block[..3], payload].concat();
    let sizes = [stored.len() as u32, payload.len() as u32, crc32fast::hash(&stored)];
    let sizes = sizes.map(u32::to_le_bytes);
    let header = [&file::VERSION.to_le_bytes()[..], &[0; 24], sizes.as_flattened()].concat();
    [&b"\x89softstep\x1a"[..], &header, &crc32fast::hash(&header).to_le_bytes(), &stored].concat()
}
