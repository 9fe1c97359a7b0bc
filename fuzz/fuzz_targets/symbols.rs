//! Symbol tables, DWARF and PLT stubs.

#![no_main]

use std::time::SystemTime;

use softstep_symbols::{Binary, Identity, Symbolizer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let identity =
        Identity { path: "[fuzz]".into(), build_id: Vec::new(), seen: SystemTime::now() };
    let binary = Binary::from_bytes(&identity, bytes.to_vec());
    let addresses = Vec::from_iter((0x400..0x1400).step_by(24).chain([0, u64::MAX]));
    let named = Symbolizer::new(Vec::new(), None).name(&binary, &addresses);
    assert!(named.frames.len() == addresses.len() && named.frames.iter().all(|it| !it.is_empty()));
});
