//! Internal to softstep: launches a process tree and records it.
//!
//! The agents, and the recorder's own `sources`, write to the spool. A `Recording` reads it, has
//! `events` turn its entries into a profile's events, and passes the samples to the `sinks`: the file,
//! and the profiles that programs ask for themselves. [`record`] does that for a [`command`],
//! [`attach`] for a running process, and [`recover()`] for a spool whose recorder has died.

mod access;
pub mod checkup;
pub mod command;
pub mod dump;
mod error;
mod events;
pub mod machine;
mod mapped_file;
mod output;
mod pause;
pub mod pgo;
mod procfs;
mod record;
mod recording;
mod recover;
mod serve;
mod settings;
mod sinks;
mod sources;
mod spool_folder;
mod sys;
mod time;
mod well_known;

pub use error::Error;
pub use events::Progress;
pub use output::make_way;
pub use pause::set_paused;
pub use record::{ProgressListener, QuitSignals, Summary, attach, record, take_over};
pub use recover::recover;
pub use serve::Server;
pub use settings::{Continuous, Engine, MAX_RATE_HZ, Retention, Settings, Threads};
pub use softstep_spool::{Arguments, MAX_BYTES as MAX_SPOOL_BYTES, MIN_BYTES as MIN_SPOOL_BYTES};
pub use sources::jvm;
