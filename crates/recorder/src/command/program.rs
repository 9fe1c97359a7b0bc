//! The first program of a tree, and the environment that carries the agent into it.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::Access;
use rustix::process::{getegid, geteuid, getgid, getuid};
use softstep_launch::environment::{self, Change, PRELOAD, Wanted};
use softstep_launch::kernel::calls::word_to_text;
use softstep_launch::program::{self, Executable, Kind};
use softstep_launch::search::{self, MAX_PATH};
use softstep_spool::Obstacle;

/// The way into a program.
#[derive(Clone, Copy)]
pub struct Entrance<'a> {
    /// The agent's file.
    pub agent: &'a Path,
    /// The spool's file.
    pub spool: &'a Path,
    /// The calls that a sandbox forbids the agent.
    pub refused: u64,
}

/// A command that is ready to be run.
pub struct Program {
    pub(super) arguments: Vec<CString>,
    pub(super) variables: Vec<CString>,
    /// What is expected to keep the agent out.
    pub obstacle: Option<Obstacle>,
}

fn c_string(bytes: impl Into<Vec<u8>>) -> CString {
    CString::new(bytes).expect("arguments and variables hold no NUL")
}

impl Program {
    /// Prepares a command, which must not be empty. With no entrance it runs as it is.
    pub fn new(command: &[OsString], entrance: Option<Entrance>) -> Self {
        let arguments: Vec<CString> =
            command.iter().map(|word| c_string(word.as_bytes())).collect();
        let entries = std::env::vars_os()
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let mut entries: Vec<Vec<u8>> = entries.collect();
        let obstacle = match entrance {
            Some(entrance) => enter(&arguments[0], entrance, &mut entries),
            None => Some(Obstacle::Unreachable),
        };
        Self { arguments, variables: entries.into_iter().map(c_string).collect(), obstacle }
    }

    pub(super) fn name(&self) -> OsString {
        OsStr::from_bytes(self.arguments[0].to_bytes()).into()
    }
}

fn enter(name: &CStr, entrance: Entrance, entries: &mut Vec<Vec<u8>>) -> Option<Obstacle> {
    let search_path = std::env::var_os("PATH");
    let is_runnable =
        |path: &CStr| rustix::fs::access(path, Access::EXEC_OK).is_ok() && as_path(path).is_file();
    let mut buffer = [0; MAX_PATH];
    let path = search::find(
        name.to_bytes(),
        search_path.as_deref().map(OsStr::as_bytes),
        &mut buffer,
        is_runnable,
    );
    let kind = path
        .and_then(Opened::open)
        .map_or(Kind::Ordinary, |file| program::inspect(file, &mut [0; _]));

    // A process has room for one agent, so that of a softstep around this one has to go.
    let preloads = environment::value_of(entries.iter().map(Vec::as_slice), PRELOAD)
        .unwrap_or_default()
        .to_vec();
    let leave = |agent| Wanted { agent, ..Wanted::default() };
    for outer in preloads.split(|byte| b": ".contains(byte)) {
        if softstep_embed::is_agent_path(OsStr::from_bytes(outer).as_ref()) {
            edit(entries, leave(outer));
        }
    }
    if kind != Kind::Foreign {
        let mut refused = [0; 16];
        let wanted = Wanted {
            agent: entrance.agent.as_os_str().as_bytes(),
            spool: Some(entrance.spool.as_os_str().as_bytes()),
            refused: word_to_text(entrance.refused, &mut refused),
            scope: b"",
            address_sanitizer: kind == Kind::SharedAddressSanitizer,
        };
        edit(entries, wanted);
    }
    kind.obstacle()
}

fn edit(entries: &mut Vec<Vec<u8>>, wanted: Wanted) {
    let before = std::mem::take(entries);
    let changes = environment::changes(before.iter().map(Vec::as_slice), wanted);
    let changes = changes.iter().flatten();
    entries.extend(
        before
            .iter()
            .filter(|entry| !changes.clone().any(|change| change.replaces(entry)))
            .cloned(),
    );
    entries.extend(changes.filter_map(Change::entry).map(|parts| parts.concat()));
}

fn as_path(path: &CStr) -> &Path {
    OsStr::from_bytes(path.to_bytes()).as_ref()
}

/// A program's file.
struct Opened(File);

impl Executable for Opened {
    fn open(path: &CStr) -> Option<Self> {
        fs::metadata(as_path(path)).ok().filter(fs::Metadata::is_file)?;
        File::open(as_path(path)).ok().map(Self)
    }

    fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let length = self.0.read_at(buffer, offset).unwrap_or(0);
        &buffer[..length]
    }

    fn gains_privileges(&self) -> bool {
        let users = (getuid().as_raw(), geteuid().as_raw());
        let groups = (getgid().as_raw(), getegid().as_raw());
        let has_capabilities =
            || rustix::fs::fgetxattr(&self.0, "security.capability", &mut [0u8; 0]).is_ok();
        self.0.metadata().is_ok_and(|found| {
            program::changes_identity(found.mode(), (found.uid(), found.gid()), users, groups)
        }) || (users.0 != 0 && has_capabilities())
    }
}
