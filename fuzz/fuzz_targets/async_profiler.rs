//! async-profiler's options. Whatever the agent accepts, the recorder must be able to follow.

#![no_main]

use softstep_abi::async_profiler::Options;
use softstep_formats::{async_profiler, folded};
use softstep_profile::Profile;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(options) = Options::parse(text) {
        assert!(options.period_ns() > 0);
        options.warnings().for_each(drop);
        options.chosen_threads().into_iter().flatten().for_each(drop);
        let profile =
            Profile::from_stored(folded::read("main;work 12\nmain;rest 3\n", None).unwrap());
        async_profiler::write(profile, text, Some(text), &mut std::io::sink()).unwrap();
    }
});
