//! What the user of a recording is told while it runs, and at its end.

use softstep_profile::Profile;

use crate::events::Progress;
use crate::sinks::journal::Journal;

/// Whoever is waiting for the recording.
pub trait ProgressListener: Sync {
    /// Frames are being named.
    fn naming(&self, progress: Progress);
    /// In a continuous recording, these are the samples of one more interval.
    fn interval(&self, _profile: &Profile, _span_ns: std::ops::Range<u64>) {}
    /// The recording is over. With a duration, the command may still be running.
    fn recorded(&self, summary: Summary);
}

/// How a recording went.
pub struct Summary<'a> {
    pub(super) journal: Option<&'a Journal>,
    /// Why the profile could not be written whole, and the remedy.
    pub failure: Option<String>,
}

impl Summary<'_> {
    /// This recording alone, unless it is too long to be worth loading.
    pub fn profile(&self) -> Option<Profile> {
        self.journal?.read_back().map(|recording| Profile::from_stored(recording.into()))
    }
}
