//! Profile a program from inside, on x86-64 Linux. No `softstep` command is needed.
//!
//! ```
//! # fn work() { (0..20_000_000u64).for_each(|n| _ = std::hint::black_box(n)) }
//! let scope = softstep::Profiler::new().start()?;
//! {
//!     let _label = softstep::label("phase", "load")?;
//!     work();
//! }
//! let profile = scope.stop()?;
//! for function in profile.functions().iter().take(5) {
//!     println!("{:>10.1?} {}", function.own_time, function.name);
//! }
//! assert!(!profile.with_label("phase", "load").total().is_zero());
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Scopes overlap freely, on one thread or many, and also under `softstep record`.
//!
//! The first use loads softstep's agent, which borrows `SIGURG`, and starts a recorder on a thread.
//! A profile that must outlive a kill of the process needs `softstep record` instead.

mod agent;
mod allocator;
mod label;
mod profile;
mod scope;

pub use allocator::SampledAllocator;
pub use label::{Label, label};
pub use profile::{Allocations, Function, Profile};
pub use scope::{Profiler, Scope, ThisThread, WholeProcess};
