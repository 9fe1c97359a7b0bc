//! async-profiler's options. Whatever the agent accepts, the recorder must be able to follow.

#![no_main]

use softstep_entry::async_profiler::Options;
use softstep_formats::{async_profiler, folded};
use softstep_profile::Profile;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(options) = Options::parse(text) {
        assert!(options.period_ns() > 0);
        let profile =
            Profile::from_stored(folded::read("main;work 12\nmain;rest 3\n", None).unwrap());
        async_profiler::write(profile, text, &mut std::io::sink()).unwrap();
    }
});
