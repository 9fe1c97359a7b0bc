//! The `jit-PID.dump` files in which JIT compilers say what code they made, where and when.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::frame::Frame;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_BYTES: usize = 40;
const RECORD_HEADER_BYTES: u64 = 16;
/// The flag for times that are the processor's counter.
const COUNTER_TIMES: u64 = 1;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const LINES: u32 = 2;

/// A longer name is cut.
const MAX_LOAD_BYTES: u64 = 16 << 10;
const MAX_LINES_BYTES: u64 = 16 << 20;
/// No function is larger. The index grows with the size that a record claims.
const MAX_CODE_BYTES: u64 = 64 << 20;
const MAX_PADDING_BYTES: usize = 8;
/// Code is indexed by blocks of addresses of this size.
const BLOCK_BYTES: u64 = 4096;
/// Once the index and the lines have this many entries, the rest of the file is left unread.
const MAX_ENTRIES: u64 = 1 << 24;
/// V8 gives the addresses of lines as if an ELF header came before the code.
const V8_SHIFT: u64 = 64;

#[derive(Debug)]
struct Line {
    /// From the start of the code.
    offset: u64,
    number: u32,
    file: Arc<str>,
}

/// One function at one place.
#[derive(Debug)]
struct Code {
    addresses: Range<u64>,
    /// On `CLOCK_MONOTONIC`, or 0 if the file has another clock.
    since_ns: u64,
    name: Arc<str>,
    lines: Arc<[Line]>,
}

/// A dump, which may still be growing.
#[derive(Debug)]
pub struct JitDump {
    file: Arc<File>,
    /// Where the next record starts.
    position: u64,
    has_counter_times: bool,
    code: Vec<Code>,
    /// By block: the code that reaches into it, oldest first.
    blocks: HashMap<u64, Vec<usize>>,
    /// By the compiler's own number for it.
    numbered: HashMap<u64, usize>,
    /// By address: the lines of code that is about to be loaded.
    lines: HashMap<u64, Vec<Line>>,
    entries: u64,
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Skipped> {
        self.0.split_off(..N).and_then(<[u8]>::first_chunk).copied().ok_or(Skipped::Short)
    }

    fn u32(&mut self) -> Result<u32, Skipped> {
        self.take().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Skipped> {
        self.take().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> &[u8] {
        let text = CStr::from_bytes_until_nul(self.0).map_or(self.0, CStr::to_bytes);
        self.0 = self.0.get(text.len() + 1..).unwrap_or_default();
        text
    }
}

/// Why a record was not used.
enum Skipped {
    /// It ends before its fields do.
    Short,
    /// Its fields contradict each other or earlier records.
    Malformed,
    /// It says nothing about the names of code.
    OtherKind,
    /// The index has no room for it.
    OverLimit,
}

impl JitDump {
    /// `None` unless the file has a dump's header.
    pub fn new(file: File) -> Option<Self> {
        let mut header = [0; HEADER_BYTES];
        file.read_exact_at(&mut header, 0).ok()?;
        let mut fields = Fields(&header);
        let (magic, _version, length) =
            (fields.u32().ok()?, fields.u32().ok()?, fields.u32().ok()?);
        (magic == MAGIC).then(|| Self {
            file: Arc::new(file),
            position: length.into(),
            has_counter_times: u64::from(header[32]) & COUNTER_TIMES != 0,
            code: Vec::new(),
            blocks: HashMap::new(),
            numbered: HashMap::new(),
            lines: HashMap::new(),
            entries: 0,
        })
    }

    /// Takes in the whole records that have been added. `now_ns` is on `CLOCK_MONOTONIC`.
    pub fn read_on(&mut self, now_ns: u64) {
        let file = self.file.clone();
        let length = file.metadata().map_or(0, |found| found.len());
        let mut reader = BufReader::new(&*file);
        if self.position < length && reader.seek(SeekFrom::Start(self.position)).is_ok() {
            while self.entries < MAX_ENTRIES
                && let Some((kind, since_ns, body)) = self.next_record(&mut reader, length, now_ns)
            {
                // A record that cannot be used is skipped, and those after it are still read.
                let _ = self.add(kind, Fields(&body), since_ns);
            }
        }
    }

    /// The kind, time and body of the next record, unless it is not all in the file yet.
    fn next_record(
        &mut self,
        reader: &mut BufReader<&File>,
        length: u64,
        now_ns: u64,
    ) -> Option<(u32, u64, Vec<u8>)> {
        const SLACK_NS: u64 = 60_000_000_000;
        let mut header = [0; RECORD_HEADER_BYTES as usize];
        reader.read_exact(&mut header).ok()?;
        let mut fields = Fields(&header);
        let (kind, size, time_ns) =
            (fields.u32().ok()?, u64::from(fields.u32().ok()?), fields.u64().ok()?);
        let rest =
            size.checked_sub(RECORD_HEADER_BYTES).filter(|_| self.position + size <= length)?;
        let wanted = rest.min(if kind == LINES { MAX_LINES_BYTES } else { MAX_LOAD_BYTES });
        let mut body = vec![0; wanted as usize];
        reader.read_exact(&mut body).ok()?;
        reader.seek_relative((rest - wanted) as i64).ok()?;
        self.position += size;
        let is_monotonic = !self.has_counter_times && time_ns < now_ns.saturating_add(SLACK_NS);
        Some((kind, if is_monotonic { time_ns } else { 0 }, body))
    }

    fn add(&mut self, kind: u32, mut fields: Fields, since_ns: u64) -> Result<(), Skipped> {
        if kind == LINES {
            return self.add_lines(fields);
        }
        let (_ids, start, _) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let _new_address = (kind == MOVE).then(|| fields.u64());
        let (size, number) = (fields.u64()?, fields.u64()?);
        let end = start.checked_add(size).filter(|_| (1..=MAX_CODE_BYTES).contains(&size));
        let addresses = start..end.ok_or(Skipped::Malformed)?;
        let (name, lines) = match kind {
            LOAD => {
                let mut lines = self.lines.remove(&start).unwrap_or_default();
                lines.sort_by_key(|line| line.offset);
                let first = lines.first().map_or(0, |line| line.offset);
                let reaches_past = lines.last().is_some_and(|line| line.offset > size);
                if first == V8_SHIFT || first > V8_SHIFT && reaches_past {
                    lines.iter_mut().for_each(|line| line.offset -= V8_SHIFT);
                }
                (String::from_utf8_lossy(fields.text()).into(), lines.into())
            }
            MOVE => {
                let moved = &self.code[*self.numbered.get(&number).ok_or(Skipped::Malformed)?];
                (moved.name.clone(), moved.lines.clone())
            }
            _ => return Err(Skipped::OtherKind),
        };
        let blocks = start / BLOCK_BYTES..addresses.end.div_ceil(BLOCK_BYTES);
        self.entries = Some(self.entries + (blocks.end - blocks.start))
            .filter(|&it| it <= MAX_ENTRIES)
            .ok_or(Skipped::OverLimit)?;
        blocks.for_each(|block| self.blocks.entry(block).or_default().push(self.code.len()));
        self.numbered.insert(number, self.code.len());
        self.code.push(Code { addresses, since_ns, name, lines });
        Ok(())
    }

    /// Node.js 20 often writes freed memory in place of a file's name. A NUL in that puts the rest of
    /// the table out of step, so such a table is left out whole.
    fn add_lines(&mut self, mut fields: Fields) -> Result<(), Skipped> {
        let (start, count) = (fields.u64()?, fields.u64()?);
        let (mut lines, mut file) = (Vec::new(), Arc::<str>::from(""));
        for _ in 0..count {
            let (address, number, _column) = (fields.u64()?, fields.u32()?, fields.u32()?);
            let name = fields.text();
            if name.iter().any(u8::is_ascii_control) {
                return Err(Skipped::Malformed);
            }
            // This byte stands for the name before.
            if name != b"\xff" && name != file.as_bytes() {
                file = String::from_utf8_lossy(name).into();
            }
            lines.push(Line { offset: address.saturating_sub(start), number, file: file.clone() });
        }
        if fields.0.len() > MAX_PADDING_BYTES {
            return Err(Skipped::Malformed);
        }
        self.entries += lines.len() as u64;
        self.lines.insert(start, lines);
        Ok(())
    }

    /// Which code was at an address at a time on `CLOCK_MONOTONIC`. Some compilers write the record
    /// only after the code has begun to run, so failing that it is the first that came later.
    pub fn find(&self, address: u64, time_ns: u64) -> Option<usize> {
        let block = self.blocks.get(&(address / BLOCK_BYTES))?.iter().copied();
        let mut there = block.filter(|&index| self.code[index].addresses.contains(&address));
        there.clone().rfind(|&index| self.code[index].since_ns <= time_ns).or_else(|| there.next())
    }

    /// The function and the line of that code.
    pub fn frame(&self, address: u64, time_ns: u64) -> Option<Frame> {
        let Code { addresses, name, lines, .. } = &self.code[self.find(address, time_ns)?];
        let before = lines.partition_point(|line| line.offset <= address - addresses.start);
        let line = lines.get(before.saturating_sub(1));
        (!name.is_empty()).then(|| Frame {
            name: crate::demangle::demangle(name).unwrap_or_else(|| name.to_string()),
            file: line.map(|line| line.file.to_string()).filter(|file| !file.is_empty()),
            line: line.map_or(0, |line| line.number),
            ..Frame::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const START: u64 = 0x1000;

    fn record(kind: u32, body: &[u8]) -> Vec<u8> {
        let size = (RECORD_HEADER_BYTES as usize + body.len()).next_multiple_of(8);
        let mut bytes =
            [&kind.to_le_bytes(), &(size as u32).to_le_bytes(), &[0; 8][..], body].concat();
        bytes.resize(size, 0);
        bytes
    }

    fn words(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|it| it.to_le_bytes()).collect()
    }

    fn dump_of(records: &[Vec<u8>]) -> JitDump {
        let header = words(&[MAGIC.into(), HEADER_BYTES as u64, 0, 0, 0]);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[header, records.concat()].concat()).unwrap();
        let mut dump = JitDump::new(file).unwrap();
        dump.read_on(0);
        dump
    }

    /// The frame in the second of a function's three lines, which are all said to be in this file.
    fn frame_with(file_name: &[u8]) -> (String, Option<String>, u32) {
        let line =
            |index: u64| [&words(&[START + 16 * index, 1 + index]), file_name, b"\0"].concat();
        let lines = [words(&[START, 3]), line(0), line(1), line(2)].concat();
        let load = [&words(&[0, START, START, 48, 0])[..], b"hot\0"].concat();
        let dump = dump_of(&[record(LINES, &lines), record(LOAD, &load)]);
        let Frame { name, file, line, .. } = dump.frame(START + 20, 0).unwrap();
        (name, file, line)
    }

    #[test]
    fn a_table_with_freed_memory_for_a_name_gives_no_lines() {
        assert_eq!(frame_with(b"/app/hot.js"), ("hot".into(), Some("/app/hot.js".into()), 2));
        for freed in [&b"T\xab\0\0\0\0\0\0\xa6\x8eD\xdc@P"[..], b"\xe3y\x01", b"\0\0\0\0\0\0\0\0"] {
            assert_eq!(frame_with(freed), ("hot".into(), None, 0), "{freed:?}");
        }
    }

    #[test]
    fn a_function_of_an_impossible_size_is_skipped() {
        let load = |size| record(LOAD, &words(&[0, START, START, size, 0, b'f'.into()]));
        let dump = dump_of(&[load(1 << 30), load(48)]);
        assert!(dump.frame(START + 20, 0).is_some() && dump.frame(START + 48, 0).is_none());
    }
}
