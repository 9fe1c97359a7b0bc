//! softstep from the outside: the built binary, run on real programs with known answers.
//!
//! Long runs are cut short unless `SOFTSTEP_TEST_FULL` is set.

mod accuracy;
mod annotate;
mod append;
mod asprof;
mod async_profiler;
mod attach;
mod causes;
mod command;
mod containers;
mod critical_path;
mod dump;
mod following;
mod foreign_suites;
mod gaps;
mod gauntlet_cases;
mod gperftools;
mod gperftools_heap;
mod gvisor;
mod jvm;
mod locks;
mod loss;
mod memory;
mod memory_runtimes;
mod mixed_runtimes;
mod names;
mod outside;
mod packages;
mod pgo;
mod python;
mod reading;
mod real_programs;
mod resident;
mod roots;
mod ruby;
mod scarcity;
mod scopes;
mod secrets;
mod support;
mod tasks;
mod terminal;
mod unfollowed;
mod unseen;
mod wall;
mod windows;
