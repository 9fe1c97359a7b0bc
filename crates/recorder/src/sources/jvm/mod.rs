//! Has a running JVM load a library, by HotSpot's attach protocol. It works across mount and PID
//! namespaces, and for root across users.

mod error;
mod folder;
mod listener;
mod patience;

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use error::Error;
use folder::Folder;
use listener::{Listener, Readiness, is_with};
use patience::PATIENCE;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Gid, Uid, getegid, geteuid};
use softstep_abi::table::JOIN_OPTION;
use softstep_embed::Bundle;

use crate::procfs;
use crate::spool_folder::SpoolFolder;

/// HotSpot drops a request with a longer argument.
pub const MAX_ARGUMENT_BYTES: usize = 1024;
const MAX_REPLY_BYTES: u64 = 4096;
/// A library may take this long over a command, such as one that names all frames.
const LONGEST_COMMAND: Duration = Duration::from_secs(300);

fn libraries(pid: u32) -> Vec<PathBuf> {
    let mappings = procfs::mappings(procfs::living_thread(pid)).into_iter();
    mappings.filter(|it| it.is_executable).map(|it| it.path).collect()
}

fn has_jvm(libraries: &[PathBuf]) -> bool {
    libraries.iter().any(|path| path.ends_with("libjvm.so"))
}

/// Whether a process has loaded a JVM.
pub fn is_jvm(pid: u32) -> bool {
    has_jvm(&libraries(pid))
}

/// The newest JVM that has this among its arguments, as a class with or without its package or as a jar.
pub fn newest_named(name: Option<&str>) -> Option<u32> {
    let is_named = |pid: u32, name: &str| {
        let is_it = |word: &String| {
            word == name || [".", "/"].iter().any(|it| word.ends_with(&format!("{it}{name}")))
        };
        procfs::arguments(&procfs::command(pid)).iter().any(is_it)
    };
    let found = procfs::processes()
        .filter(|&pid| name.is_none_or(|name| is_named(pid, name)) && is_jvm(pid));
    found.max_by_key(|&pid| (procfs::start_time(pid), pid))
}

/// A running JVM.
pub struct Jvm {
    pid: u32,
    inner_pid: u32,
    uid: u32,
    gid: u32,
    root: Folder,
    libraries: Vec<PathBuf>,
}

impl Jvm {
    /// That of a process, or of one of its threads.
    pub fn find(pid: u32) -> Result<Self, Error> {
        let pid = procfs::process_of(pid).ok_or(Error::Missing)?;
        let task = pid.to_string();
        let effective =
            |key| procfs::status_line(&task, key)?.split_whitespace().nth(1)?.parse().ok();
        let (uid, gid) = effective("Uid").zip(effective("Gid")).ok_or(Error::Missing)?;
        let root =
            Folder::root_of(procfs::living_thread(pid)).map_err(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => Error::Denied(pid),
                _ => Error::Missing,
            })?;
        let libraries = libraries(pid);
        let is_open_j9 = |path: &PathBuf| {
            path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"libj9vm"))
        };
        if !has_jvm(&libraries) || libraries.iter().any(is_open_j9) {
            return Err(Error::NotHotSpot);
        }
        Ok(Self {
            pid,
            inner_pid: procfs::innermost_id(pid).unwrap_or(pid),
            uid,
            gid,
            root,
            libraries,
        })
    }

    /// Whether the process is still there.
    pub fn is_running(&self) -> bool {
        procfs::is_running(self.pid, u64::MAX)
    }

    /// Runs `work` on a thread that has the JVM's user and group.
    fn as_its_user<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send,
    ) -> Result<T, Error> {
        let Self { uid, gid, .. } = *self;
        if (geteuid().as_raw(), getegid().as_raw()) == (uid, gid) {
            return work();
        }
        let as_user = move || {
            rustix::thread::set_thread_res_gid(None, Gid::from_raw(gid), None)
                .and_then(|()| rustix::thread::set_thread_res_uid(None, Uid::from_raw(uid), None))
                .map_err(|_| Error::OtherUser { uid, gid })?;
            work()
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, as_user)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn temporary_folder(&self) -> Result<Folder, Error> {
        self.root.folder("tmp").map_err(|error| Error::NoFolder(format!("/tmp: {error}")))
    }

    fn connect(&self) -> Result<UnixStream, Error> {
        let listener = Listener {
            pid: self.pid,
            inner_pid: self.inner_pid,
            folder: &self.temporary_folder()?,
        };
        if let Some(stream) = self.as_its_user(|| Ok(listener.connect()))? {
            return Ok(stream);
        }
        // Its own user may have less right to its memory.
        let has_launcher = self.libraries.iter().any(|path| path.ends_with("libjli.so"));
        let readiness = Readiness::of(self.pid, !has_launcher);
        self.as_its_user(|| listener.start(&readiness))
    }

    /// The path by which it can load a bundle's library. One of that name that it has loaded will do.
    pub fn provide(&self, bundle: Bundle) -> Result<PathBuf, Error> {
        let name = bundle.library_name();
        match self.libraries.iter().find(|path| path.ends_with(&name)) {
            Some(path) => Ok(path.clone()),
            None => self.as_its_user(|| Ok(self.root.install(bundle)?.path_of(name))),
        }
    }

    /// Has it load a library, unless it has, and call that with these options. Gives the library's status.
    pub fn load(&self, library: &Path, options: &[u8]) -> Result<i32, Error> {
        let mut stream = self.connect()?;
        request_load(&mut stream, library, options)?;
        read_status(&stream, LONGEST_COMMAND)
    }

    /// Makes an empty file in its `/tmp` that it may write to.
    pub fn temporary_file(&self) -> Result<TemporaryFile, Error> {
        let (folder, name) = (
            self.temporary_folder()?,
            format!(".softstep-{:016x}", crate::spool_folder::random_id() as u64),
        );
        self.as_its_user(|| {
            let made = folder.open(&name, OFlags::RDONLY | OFlags::CREATE | OFlags::EXCL);
            made.map_err(|error| Error::NoFolder(format!("/tmp: {error}")))
        })?;
        Ok(TemporaryFile { folder, name })
    }

    /// Loads the agent, which from then on writes to this spool as this image.
    pub(crate) fn hand_over(&self, spool: &SpoolFolder, image: u64) -> Result<(), Error> {
        const SOCKET: &str = "socket";
        let (spool_file, mut stream) = (spool.reopen()?, self.connect()?);
        let status = self.as_its_user(|| {
            let folder = self.root.install(Bundle::Agent)?;
            folder.remove(SOCKET);
            let server = UnixListener::bind(folder.reach(SOCKET))?;
            let options =
                [JOIN_OPTION.as_bytes(), folder.path_of(SOCKET).as_os_str().as_bytes()].concat();
            let status =
                request_load(&mut stream, &folder.path_of(Bundle::Agent.library_name()), &options)
                    .and_then(|()| self.send_spool(&server, &stream, (&spool_file, image)))
                    .and_then(|()| read_status(&stream, PATIENCE));
            folder.remove(SOCKET);
            status
        })?;
        match status {
            0 => Ok(()),
            libc::EBUSY => Err(Error::Busy),
            libc::EINVAL => Err(Error::OtherVersion),
            errno => Err(Error::Refused(format!(
                "its agent could not start: {}",
                io::Error::from_raw_os_error(errno)
            ))),
        }
    }

    /// Waits for the agent to ask for it, or for the JVM to answer without that.
    fn send_spool(
        &self,
        server: &UnixListener,
        request: &UnixStream,
        (spool, image): (&File, u64),
    ) -> Result<(), Error> {
        loop {
            let mut ends =
                [PollFd::new(server, PollFlags::IN), PollFd::new(request, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| poll(&mut ends, PATIENCE.try_into().ok().as_ref()))?
                == 0
            {
                return Err(Error::Silent);
            } else if ends[0].revents().is_empty() {
                return Ok(());
            }
            let (agent, _) = server.accept()?;
            if is_with(&agent, self.pid) {
                let (mut room, descriptors) =
                    ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [spool.as_fd()]);
                let mut rights = SendAncillaryBuffer::new(&mut room);
                rights.push(SendAncillaryMessage::ScmRights(&descriptors));
                sendmsg(
                    &agent,
                    &[IoSlice::new(&image.to_ne_bytes())],
                    &mut rights,
                    SendFlags::NOSIGNAL,
                )?;
                return Ok(());
            }
        }
    }
}

fn request_load(stream: &mut UnixStream, library: &Path, options: &[u8]) -> Result<(), Error> {
    let words = [b"1", &b"load"[..], library.as_os_str().as_bytes(), b"true", options, b""];
    Ok(stream.write_all(&words.join(&0))?)
}

fn read_status(stream: &UnixStream, patience: Duration) -> Result<i32, Error> {
    let mut reply = Vec::new();
    stream.set_read_timeout(Some(patience))?;
    stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply).map_err(|_| Error::Silent)?;
    status_in(&String::from_utf8_lossy(&reply))
}

/// The first line is the JVM's own status. JDK 8 then gives the library's as a bare number.
fn status_in(reply: &str) -> Result<i32, Error> {
    let (own, rest) = reply.split_once('\n').ok_or(Error::Silent)?;
    let status =
        rest.trim().trim_start_matches("return code: ").parse().ok().filter(|_| own == "0");
    status.ok_or_else(|| {
        Error::Refused(match Vec::from_iter(rest.split_whitespace()).join(" ") {
            text if text.is_empty() => format!("its status was {own}"),
            text => text,
        })
    })
}

/// A file in a JVM's `/tmp`, which is removed when this is dropped.
pub struct TemporaryFile {
    folder: Folder,
    name: String,
}

impl TemporaryFile {
    /// As the JVM sees it.
    pub fn path(&self) -> PathBuf {
        self.folder.path_of(&self.name)
    }

    /// Opens what has that name now.
    pub fn open(&self) -> io::Result<File> {
        let file = self.folder.open(&self.name, OFlags::RDONLY)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        self.folder.remove(&self.name);
    }
}
