//! Why a recording did not start.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use crate::access;

/// A failure before the command ran. Once it runs, nothing is an error: the program always wins.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command could not be run.
    #[error("cannot run {}: {}", program.display(), remedy(cause))]
    Command {
        /// As the user named it.
        program: OsString,
        /// What `exec` said.
        cause: io::Error,
    },
    /// The profile could not be written.
    #[error("cannot write {}: {cause}; name another file with -o", path.display())]
    Output {
        /// As the user named it.
        path: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// Perf events were asked for by name.
    #[error("cannot use perf events: {0}; or leave out --clock perf")]
    Perf(String),
    /// Only perf events can do what was asked for.
    #[error(
        "cannot sample from outside without perf events: {0}; `softstep record -- CMD` needs none"
    )]
    Outside(String),
    /// A running process could not be sampled.
    #[error("cannot attach to process {pid}: {}", attach_remedy(*pid, cause))]
    Attach {
        /// As the user named it.
        pid: u32,
        /// What the kernel said.
        cause: io::Error,
    },
    /// A running process's memory may not be read.
    #[error("cannot read the memory of process {pid}: {}", access::why_denied(*pid))]
    Unreadable {
        /// The process.
        pid: u32,
    },
    /// No recording that the user may control is writing to a file.
    #[error("no recording of yours is writing to {}; name the file that `softstep record` was given", path.display())]
    NotRecording {
        /// As the user named it.
        path: PathBuf,
    },
    /// The system refused something else.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being tried.
        action: &'static str,
        /// Why it failed.
        cause: io::Error,
    },
}

fn remedy(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound => "it was not found; check its name, its #! line and PATH".into(),
        io::ErrorKind::PermissionDenied => "permission denied; is it an executable file?".into(),
        _ => cause.to_string(),
    }
}

fn attach_remedy(pid: u32, cause: &io::Error) -> String {
    match cause.raw_os_error() {
        Some(libc::ESRCH) => access::why_missing().into(),
        Some(libc::EACCES | libc::EPERM) => access::why_denied(pid),
        _ => cause.to_string(),
    }
}

impl Error {
    /// For `map_err`.
    pub fn trying_to(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }

    /// The status to exit with, as a shell or `env` would.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Command { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Command { .. } => 126,
            _ => 125,
        }
    }
}
