//! The agent's reading of a seccomp filter, before the kernel has checked it.

#![no_main]

libfuzzer_sys::fuzz_target!(|steps: Vec<(u16, u8, u8, u32)>| {
    let step = |(code, jt, jf, k)| libc::sock_filter { code, jt, jf, k };
    softstep_launch::kernel::seccomp::refusals(&Vec::from_iter(steps.into_iter().map(step)));
});
