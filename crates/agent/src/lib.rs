//! Internal to softstep: the library that is preloaded into profiled programs.
//!
//! It has no allocator, takes no lock on the way to a sample, and keeps no descriptor. Its modules
//! are layers, and each imports only those that are declared before it here. A test checks that.
//!
//! A module keeps its small variables in one static struct, and has an `after_fork` function if a
//! forked child must reset any of them. Large tables are statics of their own in `.bss.tables`, so
//! that a brief process does not touch their pages.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(test, allow(dead_code))]

// Assembly, and the registers of a signal's frame.
mod arch;

// System calls, checked memory reads, and a write-once cell.
mod sys;

// Loaded objects, libc's own functions, import patching, and the environment.
mod loader;

// The spool, and waking the recorder.
mod link;

// Each thread's id and memory.
mod slots;

// Which scopes are open.
mod scopes;

// A thread's labels.
mod labels;

// What makes a thread tick, and how much time a tick stands for.
mod clock;

// Hides the ticks from the program.
mod signals;

// Walks the calling thread's stack, with the frames of every runtime.
mod walk;

// Holds each thread's state, and writes one sample.
mod capture;

// What causes a sample, and the hooks that run inside interpreters.
mod events;

// Start, fork, exec and exit, and all that a program can ask for.
mod lifecycle;

// The symbols that the library exports.
mod exports;

/// A panic while sampling costs that sample, or the rest of its stack, and nothing else.
#[cfg_attr(feature = "standalone", panic_handler)]
#[cfg_attr(not(feature = "standalone"), allow(dead_code))]
fn panic(_: &core::panic::PanicInfo) -> ! {
    if let Some(thread) = capture::Thread::current() {
        thread.private_stack.abandon_attempt();
    }
    arch::trap()
}
