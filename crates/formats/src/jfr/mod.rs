//! The JDK's Flight Recorder format, which async-profiler writes too.

mod allocations;
mod chunk;
mod cursor;
mod locks;
mod pools;
mod read;
mod schema;
mod series;
mod types;
mod value;
mod write;

use softstep_profile::model::{Function, Language};

pub use read::{read, recognises};
pub use write::write;
pub(crate) use write::{Contents, Time, write_contents};

const MAGIC: &[u8] = b"FLR\0";
const HEADER_BYTES: usize = 68;

/// The type ids that every file uses for the description of its types and for its constant pools.
const METADATA_EVENT: u64 = 0;
const CHECKPOINT_EVENT: u64 = 1;

/// async-profiler's descriptor for a function that is no Java method.
const NO_SIGNATURE: &str = "()L;";

/// The thread states, as async-profiler uses them.
mod state {
    /// A CPU clock took the sample. `jfrconv --cpu` counts only these, and `--wall` all others.
    pub const ON_CPU: &str = "STATE_DEFAULT";
    pub const RUNNABLE: &str = "STATE_RUNNABLE";
    pub const SLEEPING: &str = "STATE_SLEEPING";
}

/// A Java method, as the virtual machine spells it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Method<'a> {
    pub class: &'a str,
    pub name: &'a str,
    pub signature: &'a str,
}

impl<'a> Method<'a> {
    pub fn of(function: &'a Function) -> Option<Self> {
        let spelling = function
            .linkage_name
            .as_deref()
            .filter(|_| function.language == Some(Language::JAVA))?;
        let (path, signature) = spelling.split_at(spelling.rfind('(')?);
        // The name of a hidden class may hold a dot, and that of a method never does.
        let (class, name) = path.rsplit_once('.')?;
        Some(Self { class, name, signature })
    }
}

/// If a frame stands for the class of an object that was allocated, that class as Java spells it.
pub(crate) fn allocated_class(function: &Function) -> Option<&str> {
    function.name.strip_prefix("new ").filter(|_| function.language == Some(Language::JAVA))
}
