//! Whether a source file still holds what ran.

use std::fmt;
use std::time::{Duration, SystemTime};

use softstep_profile::Profile;
use softstep_profile::model::Fingerprint;

/// Why a file's lines may not be those that were sampled. Its text continues a sentence that starts
/// with the file's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Its text differs from what the recorder read.
    Edited,
    /// The profile joins recordings of different versions of it.
    SeveralVersions,
    /// It is what the recorder read, but it was already newer than the code that ran.
    NewerThanCode,
    /// The recorder did not read it, and it is newer than the recording.
    NewerThanRecording,
}

impl Change {
    /// Judges a file by its fingerprints in the profile or, if it has none, by its time.
    pub fn of(
        profile: &Profile,
        fingerprints: &[&Fingerprint],
        checksum: u32,
        modified: Option<SystemTime>,
    ) -> Option<Self> {
        let matching = fingerprints.iter().filter(|it| it.checksum == checksum).count();
        if fingerprints.is_empty() {
            let began = SystemTime::UNIX_EPOCH + Duration::from_nanos(profile.unix_time_ns);
            (profile.unix_time_ns != 0 && modified > Some(began))
                .then_some(Self::NewerThanRecording)
        } else if matching == 0 {
            Some(Self::Edited)
        } else if matching < fingerprints.len() {
            Some(Self::SeveralVersions)
        } else {
            fingerprints.iter().any(|it| it.is_newer_than_code).then_some(Self::NewerThanCode)
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Edited => {
                "has changed since the recording, so costs may stand beside the wrong lines; \
                 record again, or give --source-path a copy of what ran"
            }
            Self::SeveralVersions => {
                "has changed since some of the profile's recordings, so their costs may stand \
                 beside the wrong lines"
            }
            Self::NewerThanCode => {
                "was written after the program was built or started, so it may not be what ran"
            }
            Self::NewerThanRecording => "is newer than the recording, and may have changed since",
        })
    }
}
