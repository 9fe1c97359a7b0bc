//! speedscope's JSON.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(stored) = softstep_formats::speedscope::read(text) {
        softstep_fuzz::exercise(stored);
    }
});
