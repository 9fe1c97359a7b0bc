//! Why a library could not be loaded into a JVM.

use std::io;

use crate::access;

/// Each has its remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such process.
    #[error("{}", access::why_missing())]
    Missing,
    /// Its files may not be looked at.
    #[error("{}", access::why_denied(*.0))]
    Denied(u32),
    /// It takes requests only from its own user.
    #[error(
        "a JVM takes requests only from its own user and group, here {uid}:{gid}; run softstep as those (`docker exec --user {uid}:{gid}`, or runAsUser in Kubernetes), or as root with CAP_SETUID and CAP_SETGID"
    )]
    OtherUser {
        /// The JVM's.
        uid: u32,
        /// The JVM's.
        gid: u32,
    },
    /// It is another kind of program.
    #[error(
        "it is no HotSpot JVM, and nothing else can load softstep while it runs; start it under `softstep record`"
    )]
    NotHotSpot,
    /// It may be ready in a moment.
    #[error("the JVM is still starting; try again")]
    Starting,
    /// A signal to it would do something other than what is meant.
    #[error("the JVM was sent no signal, because {0}")]
    NotSignalled(&'static str),
    /// It has not done what was asked, in time.
    #[error(
        "the JVM did not answer; try again once it is not stopped, frozen or in a long collection"
    )]
    Silent,
    /// It has a softstep that samples for another recorder.
    #[error(
        "another softstep is recording in the JVM, or has started it; end that recording, or read its file"
    )]
    Busy,
    /// It has a softstep that cannot work with this one.
    #[error("the JVM has loaded another version of softstep; use that version, or restart it")]
    OtherVersion,
    /// In the JVM's own words.
    #[error("the JVM did not load the library: {0}")]
    Refused(String),
    /// The files could not be put where it sees them.
    #[error(
        "the JVM needs a folder that its user may write to and run programs from ({0}); mount one at /tmp: `--tmpfs /tmp:exec` in Docker, or an emptyDir in Kubernetes"
    )]
    NoFolder(String),
    /// The system refused something else.
    #[error("{0}")]
    System(#[from] io::Error),
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::System(errno.into())
    }
}

impl Error {
    /// Whether another try may succeed by itself.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Starting)
    }
}
