//! Writes to the spool, for an outside engine, what an agent would.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use softstep_launch::arguments::kept;
use softstep_spool::{
    Author, End, Limit, Measure, Record, RecordEntry, SampleHeader, StackBuffer, State,
};

use crate::sources::announce::{self, ModuleFiles};
use crate::sources::remote::Findings;
use crate::spool_folder::SpoolFolder;
use crate::time::{Origin, monotonic_ns};

/// What is to be sampled.
#[derive(Clone, Copy)]
pub struct Policy {
    pub period_ns: u64,
    /// Whether there are no agents to leave anything to.
    pub covers_all: bool,
    pub follows_children: bool,
    pub is_wall: bool,
    /// Whether the agent may be loaded into a running JVM.
    pub enters_jvms: bool,
}

pub struct SpoolWriter<'a> {
    pub folder: &'a SpoolFolder,
    pub origin: Origin,
    pub policy: Policy,
    pub lacks_kernel_time: AtomicBool,
    has_denied_memory: AtomicBool,
    files: Mutex<ModuleFiles>,
}

impl<'a> SpoolWriter<'a> {
    pub fn new(folder: &'a SpoolFolder, origin: Origin, policy: Policy) -> Self {
        Self {
            folder,
            origin,
            policy,
            lacks_kernel_time: false.into(),
            has_denied_memory: false.into(),
            files: Mutex::default(),
        }
    }

    pub fn new_id(&self) -> u64 {
        self.folder.spool().control().new_id()
    }

    pub fn emit(&self, author: Author, record: Record, text: &[&[u8]]) {
        let spool = self.folder.spool();
        if let Record::FoundFromOutside { .. } = record {
            let words = text.iter().flat_map(|command| command.split_inclusive(|&byte| byte == 0));
            let words = words.map(|word| word.strip_suffix(b"\0").unwrap_or(word));
            spool.write_record(author, record, kept(words, spool.control().options().arguments));
        } else {
            spool.write_record(author, record, text.iter().copied());
        }
        if let Record::Mark { .. } = record {
            self.folder.notify();
        }
    }

    pub fn remark(&self, text: &str) {
        self.notice(false, text);
    }

    pub fn notice(&self, warning: bool, text: &str) {
        let author = Author { image: self.new_id(), time_ns: monotonic_ns() };
        self.emit(author, Record::Notice { warning }, &[text.as_bytes()]);
    }

    pub fn is_paused(&self) -> bool {
        self.folder.spool().control().is_paused()
    }

    /// Says, the first time, that a process's memory may not be read.
    pub fn note_denied_memory(&self, pid: u32) {
        if !self.has_denied_memory.swap(true, Relaxed) {
            self.remark(&format!(
                "the memory of some processes could not be read from outside, so they lack the frames of \
                 their languages; as for process {pid}, {}",
                crate::access::why_denied(pid)
            ));
        }
    }

    /// Says what the samples of an image will lack.
    pub fn note_coverage(&self, image: u64) {
        if self.lacks_kernel_time.load(Relaxed) {
            let author = Author { image, time_ns: monotonic_ns() };
            self.emit(author, Record::Limited { limit: Limit::KernelHidden }, &[]);
        }
    }

    pub fn emit_entry(&self, entry: &RecordEntry) {
        self.emit(entry.author, entry.body, &[&entry.text]);
    }

    /// Tells of the modules and functions that walks have met.
    pub fn announce(&self, author: Author, findings: &mut Findings) {
        let entries = announce::findings(author, findings, &mut self.files());
        entries.iter().for_each(|entry| self.emit_entry(entry));
    }

    pub fn files(&self) -> MutexGuard<'_, ModuleFiles> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write_sample(
        &self,
        author: Author,
        thread: u64,
        (periods, end): (u64, End),
        stack: &StackBuffer,
    ) {
        self.write_time(author, thread, (periods * self.policy.period_ns, end), stack);
    }

    pub fn write_time(
        &self,
        author: Author,
        thread: u64,
        (weight_ns, end): (u64, End),
        stack: &StackBuffer,
    ) {
        let header = SampleHeader {
            thread,
            measure: Measure::Time,
            value: weight_ns,
            state: State::Running,
            labels: 0,
            object: 0,
            refused: false,
            end,
        };
        self.folder.spool().write_sample(author, header, stack);
    }

    /// Nearly every record that the kernel loses is a sample.
    pub fn count_lost(&self, records: u64) {
        let control = self.folder.spool().control();
        control.dropped_samples.fetch_add(records, Relaxed);
        control.dropped_ns.fetch_add(records.saturating_mul(self.policy.period_ns), Relaxed);
    }
}
