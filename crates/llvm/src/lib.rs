//! Internal to softstep: LLVM's counters, and the profiles that its compilers take.
//!
//! An [`Instrumented`] file and a copy of its records give a [`Layout`], by which each process's
//! [`Memory`] is added to [`Counts`]. [`indexed`] stores those for `-fprofile-use`, and [`sample`]
//! writes an ordinary recording for `-fprofile-sample-use`.

mod arch;
mod bytes;
mod counts;
pub mod indexed;
mod instrumented;
mod raw;
pub mod sample;
mod version;

pub use counts::Counts;
pub use instrumented::Instrumented;
pub use raw::{Layout, Memory};

/// Why counts cannot be read or joined.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A structure contradicts itself.
    #[error("its {0} cannot be read: the file is damaged, or from an LLVM that is too new")]
    Damaged(&'static str),
    /// The counters' format is not one of those known.
    #[error(
        "its counters are in LLVM's raw format {0}, and softstep knows 8 to 10; \
         build with clang 14 to 22, or a rustc of their age"
    )]
    RawVersion(u32),
    /// Nothing says what the counters' format is.
    #[error("it is stripped, and the format of its counters cannot be told; keep its symbols")]
    NoVersion,
    /// The build asked for a kind of profile that softstep does not write.
    #[error("it was built with {0}, which softstep cannot save; build without that")]
    Unsupported(&'static str),
    /// Two kinds of instrumentation meet.
    #[error("one profile cannot hold both {0} and {1}; build everything with the same flags")]
    MixedKinds(String, String),
    /// A file is not what `-fprofile-use` takes.
    #[error("it is not an indexed LLVM profile")]
    NotIndexed,
    /// A file holds more than softstep could write back.
    #[error("it holds {0}, which softstep would lose; join the two with `llvm-profdata merge`")]
    Richer(&'static str),
}
