//! V8's `.cpuprofile`.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(stored) = softstep_formats::cpuprofile::read(text) {
        softstep_fuzz::exercise(stored);
    }
});
