//! Internal to softstep: the library that is preloaded into profiled programs.
//!
//! It has no allocator, takes no lock and keeps no descriptor. [`start`] runs before the program,
//! [`clock`] makes each thread tick, [`handler`] turns a tick into a sample, [`signals`] hides the
//! ticks from the program, and [`interpose`] holds every function that stands in for one of libc's.
//! A program profiles itself through the [`api`], with [`scopes`] and [`labels`].

#![cfg_attr(not(test), no_std)]
#![cfg_attr(test, allow(dead_code))]

mod api;
#[cfg(feature = "async-profiler")]
mod async_profiler;
mod clock;
mod debug_frame;
#[cfg(feature = "gperftools")]
mod gperftools;
mod handler;
mod interpose;
mod labels;
mod late;
mod launch;
mod loader;
mod memory;
mod module_files;
mod modules;
mod path;
mod pgo;
mod process;
mod recorder;
mod runtimes;
mod sample;
mod sandbox;
mod scopes;
mod signals;
mod start;
mod sys;
mod text;
mod thread;
mod x86_64;

/// A panic while sampling costs that sample, or the rest of its stack, and nothing else.
#[cfg_attr(feature = "standalone", panic_handler)]
#[cfg_attr(not(feature = "standalone"), allow(dead_code))]
fn panic(_: &core::panic::PanicInfo) -> ! {
    if let Some(thread) = thread::Thread::current() {
        thread.abandon_attempt();
    }
    x86_64::trap()
}
