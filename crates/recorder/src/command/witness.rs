//! Tells a signal that was sent to the whole process group, and so has reached the command
//! already, from one that was sent to softstep alone. The kernel does not say which it was, so a
//! small process sits in the group and is asked whether it got one too.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::c_int;

use crate::sys::process;
use crate::sys::signal::Set;

const PATIENCE: Duration = Duration::from_secs(1);

pub struct Witness(Option<UnixStream>);

impl Witness {
    /// It inherits a mask that blocks everything. Its name keeps `pkill softstep` off it.
    pub fn start() -> Self {
        let stream = process::spawn_orphan(c"signal-witness", answer).ok();
        Self(stream.filter(|stream| stream.set_read_timeout(Some(PATIENCE)).is_ok()))
    }

    /// The kernel signals a group's newest members first, so the witness has it by now or never.
    pub fn saw(&self, signal: c_int) -> bool {
        let mut reply = [0];
        self.0.as_ref().is_some_and(|mut stream| {
            let asked =
                stream.write_all(&[signal as u8]).and_then(|()| stream.read_exact(&mut reply));
            asked.is_ok() && reply == [signal as u8]
        })
    }
}

impl Drop for Witness {
    /// Waits for it to go, so that nothing of softstep's outlives the run.
    fn drop(&mut self) {
        if let Some(mut stream) = self.0.as_ref() {
            let _ = stream.shutdown(Shutdown::Write).and_then(|()| stream.read(&mut [0]));
        }
    }
}

fn answer(mut stream: &UnixStream) {
    let mut signal = [0];
    while stream.read_exact(&mut signal).is_ok() {
        let was_pending = Set::of([signal[0].into()]).take(Duration::ZERO).is_some();
        let _ = stream.write_all(if was_pending { &signal } else { &[0] });
    }
}
