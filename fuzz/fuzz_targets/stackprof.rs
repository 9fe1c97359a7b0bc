//! stackprof's dumps.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(stored) = softstep_formats::stackprof::read(bytes) {
        softstep_fuzz::exercise(stored);
    }
});
