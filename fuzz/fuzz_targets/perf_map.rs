//! The maps in which JIT compilers name their code.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let map = softstep_symbols::PerfMap::parse(bytes);
    for address in [0, 1, 0x1000, u64::MAX] {
        map.lookup(address);
    }
});
