//! Connects to a JVM's attach listener, and starts that if it must.
//!
//! HotSpot starts it on `SIGQUIT` if a trigger file is there. In any other case that signal prints all
//! threads, or kills the process, so each of those is ruled out first.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::fs::OFlags;
use softstep_runtimes::jvm::Layout;

use super::error::Error;
use super::folder::Folder;
use super::patience::{PATIENCE, await_lock, retry};
use crate::sources::remote::{AddressSpace, Walker};
use crate::time::{Origin, SECOND};
use crate::{procfs, sys};

/// The first JDK that listens anew if its socket has been deleted.
const RESTARTING_VERSION: u64 = 14;
/// A JVM that is not ready after this long never will be.
const LONGEST_START_NS: u64 = 10 * SECOND;
/// How long a listener that someone else has asked for takes to start.
const OTHERS_START: Duration = Duration::from_millis(300);

/// What a JVM would do with the signal.
pub struct Readiness {
    version: Option<u64>,
    /// Whether it has been set up, as far as its memory shows.
    is_set_up: bool,
    is_attach_disabled: bool,
    /// A program that embeds a JVM may have put a handler of its own in its place, and nothing shows that.
    is_embedded: bool,
}

impl Readiness {
    /// Its flags are read from its memory, or where that is denied from how it was started.
    pub fn of(pid: u32, is_embedded: bool) -> Self {
        const FLAG: &str = "DisableAttachMechanism";
        let Some(mut space) = AddressSpace::open(pid) else {
            let text = [
                procfs::command(pid),
                std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default(),
            ]
            .concat();
            let is_attach_disabled = String::from_utf8_lossy(&text).contains(&format!("+{FLAG}"));
            return Self { version: None, is_set_up: true, is_attach_disabled, is_embedded };
        };
        let mut walker = Walker::default();
        walker.search_for_runtimes(&mut space);
        let layout = walker.with_runtimes(&space, |runtimes, process| {
            runtimes
                .modules()
                .find_map(|module| Layout::read(&space, |name| process.symbol(&module, name)))
        });
        Self {
            version: layout.as_ref().and_then(|it| it.version(&space)),
            is_set_up: layout.is_some(),
            is_embedded,
            is_attach_disabled: layout.and_then(|it| it.is_on(&space, FLAG)) == Some(true),
        }
    }
}

pub struct Listener<'a> {
    pub pid: u32,
    /// Its id in its own PID namespace.
    pub inner_pid: u32,
    /// Its `/tmp`.
    pub folder: &'a Folder,
}

impl Listener<'_> {
    fn socket_name(&self) -> String {
        format!(".java_pid{}", self.inner_pid)
    }

    /// `None` unless this very process listens.
    pub fn connect(&self) -> Option<UnixStream> {
        let socket = self.folder.open(&self.socket_name(), OFlags::PATH).ok()?;
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&socket));
        UnixStream::connect(path).ok().filter(|stream| is_with(stream, self.pid))
    }

    pub fn start(&self, readiness: &Readiness) -> Result<UnixStream, Error> {
        let name = format!(".attach_pid{}", self.inner_pid);
        let was_there = self.folder.open(&name, OFlags::PATH).is_ok();
        let trigger = self.folder.open(&name, OFlags::RDONLY | OFlags::CREATE);
        let trigger = trigger.map_err(|error| Error::NoFolder(format!("/tmp: {error}")))?;
        await_lock(&trigger).map_err(|_| Error::Busy)?;
        let patience = if was_there || self.has_listened() { OTHERS_START } else { Duration::ZERO };
        let stream = match retry(patience, || self.connect()) {
            Some(stream) => stream,
            None => {
                self.check(readiness).inspect_err(|_| self.folder.remove(&name))?;
                sys::signal::send(self.pid, libc::SIGQUIT);
                // On a failure the trigger stays, since the signal may still be pending.
                retry(PATIENCE, || self.connect()).ok_or(Error::Silent)?
            }
        };
        self.folder.remove(&name);
        Ok(stream)
    }

    /// The kernel lists a socket by the name that it was bound to, also once that has been deleted.
    fn has_listened(&self) -> bool {
        let sockets = std::fs::read(format!("/proc/{}/net/unix", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&sockets).contains(&format!("/{}.tmp", self.socket_name()))
    }

    fn check(&self, readiness: &Readiness) -> Result<(), Error> {
        let task = self.pid.to_string();
        let names = Vec::from_iter(
            procfs::threads(self.pid).map(|tid| procfs::thread_name(&tid.to_string())),
        );
        let has_thread = |name: &[u8]| names.iter().any(|it| it == name);
        let caught =
            procfs::status_line(&task, "SigCgt").and_then(|it| u64::from_str_radix(&it, 16).ok());
        let names_threads =
            readiness.version.map_or(has_thread(b"VM Thread"), |version| version > 8);
        // A child that it has only just forked looks like a JVM too, but has one thread.
        let is_ready = readiness.is_set_up
            && names.len() > 1
            && caught.ok_or(Error::Missing)? >> (libc::SIGQUIT - 1) & 1 == 1
            && (has_thread(b"Signal Dispatch") || !names_threads);
        let is_old = procfs::is_running(
            self.pid,
            Origin::now().since_boot(0).saturating_sub(LONGEST_START_NS),
        );
        let why = if readiness.is_attach_disabled {
            "it runs with -XX:+DisableAttachMechanism; start it without that, or under `softstep record`"
        } else if procfs::status_line(&task, "State")
            .is_some_and(|state| state.starts_with(['T', 't']))
        {
            "it is stopped; let it go on first"
        } else if self.has_listened()
            && (!is_ready || readiness.version.is_none_or(|it| it < RESTARTING_VERSION))
        {
            "its socket in /tmp has been deleted, and it would make no other; restart it, and keep cleaners away \
             from /tmp/.java_pid*"
        } else if readiness.is_embedded {
            if !is_ready && !is_old {
                return Err(Error::Starting);
            }
            "another program hosts it, and may use SIGQUIT itself; give the JVM -XX:+StartAttachListener"
        } else if is_ready {
            return Ok(());
        } else if is_old {
            "it would not catch SIGQUIT; start it with -XX:+StartAttachListener, or under `softstep record`"
        } else {
            return Err(Error::Starting);
        };
        Err(Error::NotSignalled(why))
    }
}

/// Whether a stream's other end is in this process.
pub fn is_with(stream: &UnixStream, pid: u32) -> bool {
    sys::socket::peer_pid(stream) == Some(pid)
}
