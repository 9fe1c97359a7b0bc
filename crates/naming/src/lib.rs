//! Internal to softstep: adds the names of native frames to a recording.
//!
//! A [`Namer`] symbolizes addresses and turns the results into events. The recorder gives it the
//! files that it has held open. [`name_frames`] and [`improve_names`] do the same for a stored
//! recording, from the files that are on this machine now.

mod namer;
mod stored;

pub use namer::{FUNCTION_ID_LIMIT, Modules, Namer, Progress, Site, SourceFiles};
pub use stored::{improve_names, name_frames};
