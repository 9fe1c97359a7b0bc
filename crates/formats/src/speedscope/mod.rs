//! speedscope's JSON: a list of frames, and a sampled or evented profile for each thread.

mod read;
mod write;

use serde::{Deserialize, Serialize};
use softstep_profile::model::{Measure, Mode};

pub use read::read;
pub(crate) use read::recognises;
pub use write::write;

/// What the weights stand for, which the format has no place for. softstep writes it under a key
/// of its own, as it does each profile's process and thread, and speedscope passes over those.
#[derive(Serialize, Deserialize)]
struct Meaning {
    mode: Mode,
    period_ns: u64,
    measure: Option<Measure>,
}
