//! Where PyPy keeps each thread's stack of code ids, and where the agent keeps their names.

use softstep_unwind::Memory;

use crate::memo::mix;
use crate::names::Names;
use crate::read::{Fields, is_thread};

/// A word that the agent exports: the address of its [`Directory`], or 0.
pub const DIRECTORY_SYMBOL: &str = "softstep_pypy_directory";

/// The tag of a name's record, which goes on with the id, a length, and that much text.
pub const NAME_TAG: u8 = 2;
/// The bytes of such a record before its text.
pub const NAME_HEAD_BYTES: usize = 17;
/// How many names, and how many bytes of their records, are kept before the oldest are written over.
pub const KEPT_NAMES: usize = 1 << 18;
/// See [`KEPT_NAMES`].
pub const KEPT_BYTES: usize = 16 << 20;
/// The size of the profiler's buffers together. Each has a length and an offset, then its data.
pub const BUFFERS_BYTES: u64 = 20 * BUFFER_BYTES;
const BUFFER_BYTES: u64 = 8192;
const MAX_NAME_BYTES: usize = 1024;

/// An entry of a stack that is a code id.
pub(super) const INTERPRETED: u64 = 1;
/// One that stands for compiled code.
pub(super) const COMPILED: u64 = 3;
/// No kind of PyPy's: the stack could not be read any further.
pub(super) const UNREADABLE: u64 = u64::MAX;
const MAX_ENTRIES: usize = 1 << 17;

// A thread's record lies in its TLS, and all are linked in a ring.
const READY: u32 = 42;
const PREVIOUS: u64 = 16;
const NEXT: u64 = 24;
const MAX_RECORD_BYTES: u64 = 256;
const MAX_TLS_BYTES: u64 = 1 << 16;

/// Where things are in one process.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Directory {
    /// The one record in the ring that is no thread's.
    ring: u64,
    /// From a thread's record up to its `pthread_t`.
    below_pthread: u64,
    /// The place of the stack in a record.
    stack: u64,
    /// The profiler's buffers, in which the newest names wait.
    pub buffers: u64,
    /// [`KEPT_NAMES`] offsets of four bytes, by [`place_of`], into the records that follow them.
    pub kept: u64,
    /// Where PyPy's library begins.
    pub start: u64,
    /// Where it ends.
    pub end: u64,
}

/// Where the index holds the offset of a code id's record.
pub fn place_of(code: u64) -> usize {
    (code / 4) as usize % KEPT_NAMES
}

impl Directory {
    /// Works the layout out from a thread that is at least two calls deep in Python code.
    pub fn discover(memory: &impl Memory, pthread: u64) -> Option<Self> {
        let is_ready = |record| memory.u32_at(record, 0) == Some(READY);
        let previous = |&record: &u64| memory.at(record, PREVIOUS);
        let tls = (8..MAX_TLS_BYTES).step_by(8).map_while(|distance| pthread.checked_sub(distance));
        let own = tls
            .filter(|&record| is_ready(record))
            .find(|&record| memory.at(record, NEXT).as_ref().and_then(previous) == Some(record))?;
        let mut ring = core::iter::successors(Some(own), previous).take(MAX_ENTRIES);
        let stack = (NEXT + 8..MAX_RECORD_BYTES.min(pthread - own)).step_by(8).find(|&offset| {
            let top = memory.at(own, offset).unwrap_or(0);
            let is_entry = |&(kind, value): &(u64, u64)| {
                [INTERPRETED, COMPILED].contains(&kind) && value % 4 == 0
            };
            entries(memory, top).take(2).filter(is_entry).count() == 2
        })?;
        let ring = ring.find(|&record| !is_ready(record))?;
        Some(Self { ring, below_pthread: pthread - own, stack, ..Self::default() })
    }

    /// Reads the one that an agent has filled in.
    pub(super) fn read(memory: &impl Memory, address: u64) -> Option<Self> {
        let word = |index: u64| memory.at(address, 8 * index);
        let (ring, below_pthread, stack) = (word(0)?, word(1)?, word(2)?);
        Some(Self {
            ring,
            below_pthread,
            stack,
            buffers: word(3)?,
            kept: word(4)?,
            start: word(5)?,
            end: word(6)?,
        })
    }

    /// The `pthread_t` of the thread that has this id in its own PID namespace.
    pub(super) fn pthread_of(&self, memory: &impl Memory, tid: u32) -> Option<u64> {
        let next = |&record: &u64| memory.at(record, NEXT).filter(|&next| next != self.ring);
        let records = core::iter::successors(next(&self.ring), next).take(MAX_ENTRIES);
        let mut pthreads = records.map(|record| record.wrapping_add(self.below_pthread));
        pthreads.find(|&pthread| is_thread(memory, pthread, tid))
    }

    /// A thread's stack as kinds and values, leaf first.
    pub(super) fn stack(
        &self,
        memory: &impl Memory,
        pthread: u64,
    ) -> impl Iterator<Item = (u64, u64)> {
        let record = pthread.wrapping_sub(self.below_pthread);
        let is_ready = memory.u32_at(record, 0) == Some(READY);
        entries(memory, memory.at(record, self.stack).filter(|_| is_ready).unwrap_or(0))
    }

    /// The function's id for one of PyPy's code ids.
    #[inline]
    pub(super) fn function(&self, memory: &impl Memory, code: u64, names: &Names) -> Option<u64> {
        names.id(mix(names.salt, code), || define(memory, self.record_of(memory, code)?, names))
    }

    /// The address and length of the text that names a code id.
    fn record_of(&self, memory: &impl Memory, code: u64) -> Option<(u64, u64)> {
        let record_at = |at: u64| {
            memory.u8_at(at, 0).filter(|&tag| tag == NAME_TAG)?;
            Some((memory.at(at, 1)?, at.checked_add(NAME_HEAD_BYTES as u64)?, memory.at(at, 9)?))
        };
        let waiting = (0..BUFFERS_BYTES).step_by(BUFFER_BYTES as usize).flat_map(|offset| {
            let buffer = self.buffers.wrapping_add(offset);
            let length = memory.word(buffer).filter(|&length| length < BUFFER_BYTES).unwrap_or(0);
            let (start, end) = (buffer.wrapping_add(8), buffer.wrapping_add(8 + length));
            let within = move |at: u64| (start..end).contains(&at).then(|| record_at(at))?;
            core::iter::successors(within(start), move |&(_, text, length)| {
                within(text.checked_add(length)?)
            })
        });
        let kept = || {
            let offset = memory.u32_at(self.kept, 4 * place_of(code) as u64)?;
            record_at(self.kept.checked_add(4 * KEPT_NAMES as u64 + u64::from(offset))?)
        };
        let found = kept().into_iter().chain(waiting).find(|&(id, ..)| id == code);
        found.map(|(_, text, length)| (text, length))
    }
}

fn entries(memory: &impl Memory, top: u64) -> impl Iterator<Item = (u64, u64)> {
    let nodes = core::iter::successors(Some(top), |&node| memory.word(node));
    let nodes = nodes.take_while(|&node| node != 0).take(MAX_ENTRIES);
    nodes.map(|node| memory.at(node, 16).zip(memory.at(node, 8)).unwrap_or((UNREADABLE, 0)))
}

/// The text is `py:NAME:FIRST LINE:FILE`.
#[cold]
#[inline(never)]
fn define(memory: &impl Memory, (start, length): (u64, u64), names: &Names) -> Option<u64> {
    let mut buffer = [0; MAX_NAME_BYTES];
    let length =
        buffer.iter_mut().zip(memory.bytes(start, length)).map(|(to, byte)| *to = byte).count();
    let text = buffer[..length].strip_prefix(b"py:")?;
    let mut parts = text.splitn(3, |&byte| byte == b':');
    let (name, line, file) = (parts.next()?.len(), parts.next()?, parts.next()?.len());
    let first_line = str::from_utf8(line).ok()?.parse().unwrap_or(0);
    buffer[3 + name] = 0;
    buffer.copy_within(length - file..length, 4 + name);
    names.define(&buffer[3..4 + name + file], first_line)
}
