//! Pauses and resumes a recording from another process.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::Error;
use crate::spool_folder::{Answer, PauseWish, SpoolFolder};

/// Pauses or resumes each recording that writes to a file. Once it has paused, the file holds all that
/// came before.
pub fn set_paused(path: &Path, is_paused: bool) -> Result<(), Error> {
    let wish = if is_paused { PauseWish::Open } else { PauseWish::None };
    let ask_all = || {
        let file = std::fs::metadata(path).ok()?;
        let answers = Vec::from_iter(
            SpoolFolder::writing_to((file.dev(), file.ino())).map(|it| it.ask_for_pause(wish)),
        );
        (!answers.is_empty()).then_some(answers)
    };
    // A file that keeps only the newest time may have been replaced just then.
    let answers =
        ask_all().or_else(ask_all).ok_or_else(|| Error::NotRecording { path: path.into() })?;
    if answers.iter().all(|&answer| answer == Answer::Done) {
        return Ok(());
    }
    let cause =
        io::Error::other("it does not answer, and will act once it runs again; is it stopped?");
    Err(Error::System { action: "reach the recorder", cause })
}
