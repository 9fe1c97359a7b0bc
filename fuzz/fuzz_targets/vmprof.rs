//! vmprof's files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if softstep_formats::vmprof::recognises(bytes)
        && let Ok(stored) = softstep_formats::vmprof::read(bytes)
    {
        softstep_fuzz::exercise(stored);
    }
});
