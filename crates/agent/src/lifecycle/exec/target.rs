//! Looks at the program that is about to be run, and at whether the agent can be reached from here.

use core::ffi::CStr;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{AT_FDCWD, c_int};
use softstep_launch::program::{self, Executable, Kind};
use softstep_launch::search::{self, MAX_PATH};
use softstep_spool::Obstacle;

use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::signal::Blocked;
use crate::sys::{self, Call, Errno, call, text};
use crate::{link, loader};

/// The device and inode of the agent's file. If a cleaner removes it, anyone may put another there.
static AGENT_FILE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

pub fn agent_path() -> &'static CStr {
    loader::permanent().find(|entry| entry.is_agent()).map_or(c"", |entry| entry.path())
}

pub fn remember_agent_file() {
    if let Ok(status) = file::status(agent_path()) {
        AGENT_FILE[0].store(status.st_dev, Relaxed);
        AGENT_FILE[1].store(status.st_ino, Relaxed);
    }
}

/// How a program is named.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// By a path from a folder's descriptor, or with an empty path by the descriptor itself.
    At(c_int, &'a CStr),
    /// By a name to look for in `PATH`.
    Search(&'a CStr),
}

/// What was found out.
#[derive(Clone, Copy, Default)]
pub struct Findings {
    pub kind: Kind,
    /// What would keep the agent from loading there without complaint, or from finding the spool.
    pub barrier: Option<Obstacle>,
}

/// Room for an inspection.
#[repr(C)]
pub struct Buffers {
    path: [u8; MAX_PATH],
    reads: program::Buffer,
}

/// A file that is to be run, opened by the agent or by the program.
struct Program {
    descriptor: c_int,
    _owned: Option<Descriptor>,
}

impl Program {
    fn open_at(folder: c_int, path: &CStr) -> Option<Self> {
        // Opening a device can have effects of its own.
        file::status_at(folder, path).ok().filter(file::is_regular)?;
        let owned =
            if path.is_empty() { None } else { Some(Descriptor::open_to_read(folder, path).ok()?) };
        Some(Self { descriptor: owned.as_ref().map_or(folder, Descriptor::number), _owned: owned })
    }
}

impl Executable for Program {
    fn open(path: &CStr) -> Option<Self> {
        Self::open_at(AT_FDCWD, path)
    }

    fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        file::read_at(self.descriptor, offset, buffer)
    }

    fn gains_privileges(&self) -> bool {
        let found = file::status_at(self.descriptor, c"").ok();
        let ids = sys::real_and_effective(Call::Users).zip(sys::real_and_effective(Call::Groups));
        let Some((status, (users, groups))) = found.zip(ids) else { return false };
        let has_capabilities = || {
            // SAFETY: the name is a C string, and with no buffer the kernel only gives the length.
            unsafe { call!(Attribute, self.descriptor, c"security.capability".as_ptr(), 0, 0) }
                .is_ok()
        };
        program::changes_identity(status.st_mode, (status.st_uid, status.st_gid), users, groups)
            || (users.0 != 0 && has_capabilities())
    }
}

fn is_runnable(path: &CStr) -> bool {
    file::access(path, libc::X_OK).is_ok()
        && file::status(path).is_ok_and(|status| file::is_regular(&status))
}

/// `None` if there is no such file, so that the call is bound to fail.
pub fn examine(
    blocked: &Blocked,
    target: Target,
    search_path: Option<&[u8]>,
    buffers: &mut Buffers,
) -> Option<Findings> {
    let (folder, path) = match target {
        Target::At(folder, path) => (folder, Some(path)),
        Target::Search(name) => {
            (AT_FDCWD, search::find(name.to_bytes(), search_path, &mut buffers.path, is_runnable))
        }
    };
    if path.is_some_and(|path| file::status_at(folder, path).err() == Some(Errno(libc::ENOENT))) {
        return None;
    }
    let names_descriptor =
        |path: &CStr| [&b"/proc/"[..], b"/dev/"].iter().any(|at| path.to_bytes().starts_with(at));
    let needs_descriptors = folder != AT_FDCWD || path.is_some_and(names_descriptor);
    let inherit = if needs_descriptors { Inherit::Descriptors } else { Inherit::Nothing };
    let findings = file::unobserved(blocked, inherit, || {
        let barrier = barrier()?;
        let program = path.and_then(|path| Program::open_at(folder, path));
        let kind =
            program.map_or(Kind::Ordinary, |program| program::inspect(program, &mut buffers.reads));
        Ok(Findings { kind, barrier })
    });
    Some(findings.unwrap_or_default())
}

fn barrier() -> sys::Result<Option<Obstacle>> {
    let reach = || {
        let agent = Descriptor::open_to_read(AT_FDCWD, agent_path())?.status()?;
        Descriptor::open_to_write(link::spool_path())?;
        Ok([agent.st_dev, agent.st_ino] == AGENT_FILE.each_ref().map(|part| part.load(Relaxed)))
    };
    match reach() {
        Ok(true) => Ok(None),
        Err(Errno(libc::ENOSYS)) => Ok(Some(Obstacle::Sandboxed)),
        Err(error @ Errno(libc::EMFILE | libc::ENFILE)) => Err(error),
        Ok(false) | Err(_) => Ok(Some(Obstacle::Unreachable)),
    }
}

/// The id of the process that one of the program's descriptors stands for.
pub fn pid_behind(descriptor: c_int) -> Option<u32> {
    let (mut digits, mut path) = ([0; 20], [0; 48]);
    let number = text::decimal(descriptor as u64, &mut digits);
    let path = search::join(&mut path, &[b"/proc/thread-self/fdinfo/", number])?;
    let read = || Ok(file::number_after(path, b"\nPid:", 10).map(|pid| pid as u32));
    file::unobserved(&Blocked::all()?, Inherit::Descriptors, read).ok()?
}
