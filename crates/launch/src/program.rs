//! Looks at a program before it is run, to learn whether the agent can enter it.

use core::ffi::CStr;

use softstep_elf::{self as elf, Header, Segment};
use softstep_spool::Obstacle;

use crate::search::join;

/// The kernel reads this much of a `#!` line, and follows this many of them.
const SCRIPT_LINE_BYTES: usize = 256;
const SCRIPT_DEPTH: usize = 5;

/// Room for the reads that an inspection makes.
pub type Buffer = [u8; 8192];

/// A file that is about to be run.
pub trait Executable: Sized {
    /// Opens a regular file.
    fn open(path: &CStr) -> Option<Self>;
    /// Reads as much as there is at `offset`, and returns that part of `buffer`.
    fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8];
    /// Whether running it would put the loader in its secure mode.
    fn gains_privileges(&self) -> bool;
}

/// What a program is, as far as entering it goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// Nothing is known against it.
    #[default]
    Ordinary,
    /// It has no loader.
    Static,
    /// It is for another machine, whose loader would complain about the agent.
    Foreign,
    /// It runs with more privileges than its caller.
    Privileged,
    /// It links to AddressSanitizer's runtime, which refuses to start behind a preloaded library.
    SharedAddressSanitizer,
}

impl Kind {
    /// What keeps the agent from sampling such a program.
    pub fn obstacle(self) -> Option<Obstacle> {
        match self {
            Self::Ordinary => None,
            Self::Static => Some(Obstacle::Static),
            Self::Foreign => Some(Obstacle::OtherArchitecture),
            Self::Privileged => Some(Obstacle::Privileged),
            Self::SharedAddressSanitizer => Some(Obstacle::Sanitizer),
        }
    }
}

/// The kind of a program, or of its interpreter if it is a script.
pub fn inspect<E: Executable>(mut file: E, buffer: &mut Buffer) -> Kind {
    for _ in 0..SCRIPT_DEPTH {
        let (head, rest) = buffer.split_at_mut(size_of::<Buffer>() / 2);
        let head = file.read_at(0, head);
        if elf::is_elf(head) {
            return inspect_elf(&file, head, rest).unwrap_or_default();
        }
        match interpreter(head).and_then(|path| E::open(join(rest, &[path])?)) {
            Some(interpreter) => file = interpreter,
            None => break,
        }
    }
    Kind::Ordinary
}

fn interpreter(head: &[u8]) -> Option<&[u8]> {
    let line = head[..head.len().min(SCRIPT_LINE_BYTES)].strip_prefix(b"#!")?;
    let line = line.split(|&byte| byte == b'\n').next()?;
    line.split(|byte| b" \t\0".contains(byte)).find(|word| !word.is_empty())
}

fn inspect_elf(file: &impl Executable, head: &[u8], buffer: &mut [u8]) -> Option<Kind> {
    let Some(header) = Header::parse(head) else { return Some(Kind::Foreign) };
    let (table, buffer) = buffer.split_at_mut_checked(header.segments_bytes)?;
    let in_head = head.get(header.segments_offset as usize..).and_then(|at| at.get(..table.len()));
    let segments =
        elf::segments(in_head.unwrap_or_else(|| file.read_at(header.segments_offset, table)));
    let find = |kind| segments.clone().find(|segment| segment.kind == kind);

    if find(Segment::INTERPRETER).is_none() {
        // The loader itself, run as a program, looks like this too. The agent then announces
        // itself, and the recorder goes by that.
        return Some(Kind::Static);
    }
    if file.gains_privileges() {
        return Some(Kind::Privileged);
    }
    // The runtime has to be the first library, so no other is looked at.
    let entries = elf::dynamic_entries(file.read_at(find(Segment::DYNAMIC)?.offset, buffer));
    let value_of = |wanted| entries.clone().find(|&(tag, _)| tag == wanted).map(|(_, value)| value);
    let address = value_of(elf::STRING_TABLE)?.checked_add(value_of(elf::NEEDED)?)?;
    let offset =
        segments.clone().find_map(|load| load.offset.checked_add(load.locate(address)?))?;
    let mut name = [0; 16];
    let name = file.read_at(offset, &mut name);
    let is_runtime = name.starts_with(b"libasan.so") || name.starts_with(b"libclang_rt.asan");
    is_runtime.then_some(Kind::SharedAddressSanitizer)
}

/// Whether a process would run a file under an effective id that is not its real one. `owner` is
/// the file's user and group; `users` and `groups` are the process's real and effective ids.
pub fn changes_identity(
    mode: u32,
    owner: (u32, u32),
    users: (u32, u32),
    groups: (u32, u32),
) -> bool {
    let differs =
        |flag, owner, (real, effective)| real != if mode & flag != 0 { owner } else { effective };
    differs(libc::S_ISUID, owner.0, users) || differs(libc::S_ISGID, owner.1, groups)
}
