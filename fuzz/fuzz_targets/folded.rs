//! Folded stacks.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(stored) = softstep_formats::folded::read(text, None) {
        softstep_fuzz::exercise(stored);
    }
});
