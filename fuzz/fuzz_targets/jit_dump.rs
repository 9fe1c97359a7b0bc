//! The dumps in which JIT compilers describe their code.

#![no_main]

use std::io::Write;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    if let Some(mut dump) = softstep_symbols::JitDump::new(file) {
        dump.read_on(1);
        for address in [0, 1, 0x1000, u64::MAX] {
            dump.frame(address, 1);
        }
    }
});
