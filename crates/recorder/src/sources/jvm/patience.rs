//! How long a JVM, or another softstep that talks to it, is waited for.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(10);

/// Tries until it succeeds, or for this long.
pub fn retry<T>(patience: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < patience => {
                std::thread::sleep(Duration::from_millis(1) + start.elapsed() / 8)
            }
            outcome => return outcome,
        }
    }
}

pub fn await_lock(file: &File) -> io::Result<()> {
    retry(PATIENCE, || file.try_lock().ok()).ok_or(io::ErrorKind::TimedOut.into())
}
