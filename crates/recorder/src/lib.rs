//! Internal to softstep: launches a process tree and records it.
//!
//! [`record`] runs a [`command`] with the agent in it. A `Recording` moves what the agents put in
//! the spool through the `transcript`, which turns it into events, to the `journal`, which stores
//! those. [`recover()`] does the same for a spool whose recorder has died. The `wall` observer adds
//! the time that threads wait, the `outside` engine samples where there is no agent, and `scopes`
//! writes the profiles that programs ask for themselves.

pub mod checkup;
pub mod command;
mod continuous;
mod error;
mod journal;
pub mod machine;
mod mapped_file;
mod output;
mod outside;
pub mod pgo;
mod procfs;
mod record;
mod recording;
mod recover;
mod remote;
mod scopes;
mod serve;
mod settings;
mod silent_threads;
mod spool_folder;
mod sys;
mod time;
mod transcript;
mod wall;
mod well_known;

pub use continuous::Continuous;
pub use error::Error;
pub use output::make_way;
pub use record::{Audience, Summary, attach, record, take_over};
pub use recover::recover;
pub use serve::Server;
pub use settings::{Engine, MAX_RATE_HZ, Settings, Threads};
pub use softstep_spool::{Arguments, MAX_BYTES as MAX_SPOOL_BYTES, MIN_BYTES as MIN_SPOOL_BYTES};
pub use transcript::Progress;
