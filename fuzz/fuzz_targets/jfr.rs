//! Flight Recorder files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(stored) = softstep_formats::jfr::read(bytes) {
        softstep_fuzz::exercise(stored);
    }
});
