//! The text of `perf script`.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    softstep_formats::perf_script::recognises(text);
    if let Ok(stored) = softstep_formats::perf_script::read(text) {
        softstep_fuzz::exercise(stored);
    }
});
