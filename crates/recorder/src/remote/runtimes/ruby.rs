//! A sleeper's Ruby frames, from the note that it left as it gave up the GVL.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use softstep_runtimes::ruby::{
    Entry, HALLMARK, Heading, MAX_ENTRIES, NOTES_SYMBOL, RELEASED, Root, WANTING, Weaver,
};
use softstep_spool::{End, StackBuffer};
use softstep_unwind::Module;

use super::{Inspected, NativeFrame, Woven};

/// More than an agent has threads. Past this many they are forgotten and found again.
const MAX_THREADS: u64 = 1 << 14;

#[derive(Default)]
pub struct Ruby {
    is_present: bool,
    directory: Option<u64>,
    /// By thread id: where its note is, and its native root.
    threads: FxHashMap<u32, (u64, Root)>,
}

impl Ruby {
    pub fn meet(&mut self, process: &impl Inspected, module: &Module) {
        self.is_present |= process.symbol(module, HALLMARK).is_some();
    }

    fn find_note(&mut self, process: &impl Inspected, tid: u32) -> Option<u64> {
        if self.directory.is_none() {
            self.directory = process.agents().iter().find_map(|agent| {
                process.word(process.symbol(agent, NOTES_SYMBOL)?).filter(|&address| address != 0)
            });
        }
        let directory = self.directory?;
        let count = process.word(directory)?.min(MAX_THREADS);
        let mut listings = (0..count).map(|index| directory.wrapping_add(8 + 16 * index));
        process.word(listings.find(|&at| process.word(at) == Some(tid.into()))?.wrapping_add(8))
    }

    pub fn weave(
        &mut self,
        process: &impl Inspected,
        tid: u32,
        (native, end): (&[NativeFrame], End),
        stack: &mut StackBuffer,
    ) -> Option<Woven> {
        // The note of a running thread is of another moment than its sample.
        let is_readable = self.is_present && process.window().is_none();
        let note = is_readable.then(|| self.find_note(process, tid))??;
        if self.threads.len() as u64 > MAX_THREADS {
            self.threads.clear();
        }
        let (address, root) = self.threads.entry(tid).or_default();
        *address = note;
        let word = |offset: usize| process.word(note.wrapping_add(offset as u64));
        let lock =
            word(offset_of!(Heading, lock)).filter(|&lock| matches!(lock, RELEASED | WANTING))?;
        let count = (word(offset_of!(Heading, count))? as usize).min(MAX_ENTRIES);
        let entries = (0..count).map(|index| word(size_of::<Heading>() + 8 * index).map(Entry));
        let entries = entries.collect::<Option<Vec<_>>>()?;
        let awaits_lock = lock == WANTING;
        if entries.is_empty() {
            native.iter().for_each(|native| stack.push(native.frame));
            return Some(Woven::new(end, awaits_lock));
        }
        let code = offset_of!(Heading, interpreter);
        let (innermost, code) =
            (word(offset_of!(Heading, innermost))?, [word(code)?, word(code + 8)?]);
        let mut weaver =
            Weaver::new(innermost, code, entries.iter().copied(), |frame| stack.push(frame));
        native.iter().for_each(|native| weaver.push(native.frame, native.pc, native.sp));
        Some(Woven::new(weaver.finish(end, root), awaits_lock))
    }

    /// When a thread that has been walked began to wait for the GVL, if it is waiting.
    pub fn wanted_ns(&self, tid: u32, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let &(note, _) = self.threads.get(&tid)?;
        let word = |offset: usize| word(note.wrapping_add(offset as u64));
        (word(offset_of!(Heading, lock))? == WANTING)
            .then(|| word(offset_of!(Heading, wanted_ns)))?
    }
}
