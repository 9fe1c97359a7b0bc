//! Adding to a file that others may be adding to.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

/// Appends whole blocks to `file`, which should be open with `O_APPEND`, under an exclusive `flock`.
///
/// A failure may leave a torn block, which readers skip. Appending the same bytes again is always
/// safe. The lock is released on return, also if the caller held it through the same open file.
pub fn append_block(mut file: &File, block: &[u8]) -> io::Result<()> {
    // Where there are no locks, as on some network file systems, `O_APPEND` has to do.
    let locked = loop {
        match file.lock() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => break result.is_ok(),
        }
    };
    let written = match file.seek(SeekFrom::End(0)) {
        Err(error) if error.kind() != io::ErrorKind::NotSeekable => Err(error),
        Err(_) => file.write_all(block),
        Ok(length) => file.write_all(block).inspect_err(|_| {
            // Only under the lock is it certain that nothing whole lies past that length.
            let _ = locked && file.set_len(length).is_ok();
        }),
    };
    let unlocked = if locked { file.unlock() } else { Ok(()) };
    written.and(unlocked)
}
