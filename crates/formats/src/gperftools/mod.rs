//! The legacy format of gperftools' CPU profiler: a header, counted stacks of plain addresses, a
//! trailer, and the text of `/proc/self/maps`. It has no names, and describes one address space.
//! The heap profiler has a text format of the same kind.

mod heap;
mod read;
mod write;

use std::fs::{self, File};
use std::io::Read;

pub use heap::{read_heap, recognises_heap, write_heap};
pub use read::{read, recognises};
use softstep_elf::{self as elf, Header, Segment};
pub use write::{why_unfit, write};

/// Where a binary's parts lie in its file and in memory.
#[derive(Default)]
struct Layout {
    /// Whether it is always loaded at its own addresses.
    is_fixed: bool,
    loads: Vec<Segment>,
}

impl Layout {
    /// It has no parts if the file is not on this machine; then no reader can name it anyway.
    fn of(path: &str) -> Self {
        const HEAD_BYTES: u64 = 4096;
        const EXECUTABLE: [u8; 2] = [2, 0];
        let read = || {
            let mut head = Vec::new();
            fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
            File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
            let header = Header::parse(&head)?;
            let table = head
                .get(usize::try_from(header.segments_offset).ok()?..)?
                .get(..header.segments_bytes)?;
            let loads =
                elf::segments(table).filter(|segment| segment.kind == Segment::LOAD).collect();
            Some(Self { is_fixed: head[16..18] == EXECUTABLE, loads })
        };
        read().unwrap_or_default()
    }
}
