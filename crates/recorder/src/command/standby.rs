//! A process that takes softstep's place if that is killed.
//!
//! It is a forked copy that only waits, in a session of its own, so it costs a program nothing and
//! outlives a kill of the whole process group. The agent could not do this job: it runs only while
//! its program does, and a sandbox may kill the program for starting another.

use std::ffi::CString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::sys::process;

/// The option that the subcommand is run again with. Its value is the spool's folder.
pub const TAKE_OVER: &str = "take-over";
const PATIENCE: Duration = Duration::from_secs(1);

/// Dismisses that process when it is dropped.
pub struct Standby(Option<UnixStream>);

impl Standby {
    /// Call it before any thread is started. Its name keeps `pkill softstep` off it.
    pub fn start(folder: &Path) -> Self {
        let mut arguments = Vec::from_iter(std::env::args_os());
        let option = format!("--{TAKE_OVER}");
        if arguments.get(2).is_none_or(|first| *first != *option) {
            arguments.splice(2..2, [option.into(), folder.into()]);
        }
        let arguments = arguments.into_iter().map(|word| CString::new(word.into_vec()));
        let arguments = arguments.collect::<Result<Vec<_>, _>>().expect("arguments hold no NUL");
        let has_died = |mut stream: &UnixStream| stream.read_exact(&mut [0]).is_err();
        let stream = process::spawn_standby(c"record-standby", &arguments, has_died).ok();
        Self(stream.filter(|stream| stream.set_read_timeout(Some(PATIENCE)).is_ok()))
    }
}

impl Drop for Standby {
    /// Waits for it to go, so that nothing of softstep's outlives the run.
    fn drop(&mut self) {
        if let Some(mut stream) = self.0.as_ref() {
            let _ = stream.write_all(&[0]).and_then(|()| stream.read(&mut [0]));
        }
    }
}
