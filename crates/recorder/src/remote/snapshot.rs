//! Copies of the frames that a runtime keeps apart from the thread's own stack.
//!
//! The kernel copies only that stack at a sample. CPython's frames, and the goroutine for which Go
//! works on a system stack, lie elsewhere, and change within nanoseconds. So they are copied while
//! the thread is off its CPU, together with its stack. Where that stack is as the kernel copied it,
//! the two copies are of one moment.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use softstep_runtimes::cpython::{Call, Interpreter, States};
use softstep_runtimes::{go, is_thread};
use softstep_unwind::Memory;

use super::blocks::{Blocks, Copying, word_in};
use super::lasting_code::{LastingCode, Uncopied};
use crate::time::monotonic_ns;
use crate::{procfs, sys};

/// A goroutine's stack is copied up to this length, from its innermost frame on.
const MAX_GOROUTINE_BYTES: u64 = 1 << 20;
/// The frames of a thread that may be running count only if this many more reads agree.
const CONFIRMATIONS: usize = 8;
/// A snapshot that preempted its thread was begun within this time of the sample.
const PROMPT_NS: u64 = 200_000;
/// The note for a thread in which a runtime had nothing.
const NOTHING: u64 = u64::MAX;

/// The part of a sample that says what to copy.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The recorder's id for the thread.
    pub tid: u32,
    pub time_ns: u64,
    pub sp: u64,
    /// How much of the stack the kernel copied.
    pub stack_bytes: u64,
    /// The register in which Go keeps its goroutine.
    pub goroutine: u64,
}

/// What a snapshot knows of a thread's Python frames.
pub enum PythonFrames {
    All(States),
    /// The thread was running. These are the addresses of those that held still, leaf first.
    Outer(Vec<u64>),
}

pub struct Snapshot {
    tid: u32,
    taken_ns: u64,
    /// Whether the thread was off its CPU all the while.
    was_still: bool,
    pub was_asleep: bool,
    /// `None` if the thread has no Python frames, or they could not be read.
    pub python: Option<PythonFrames>,
    /// The thread's stack, and a goroutine's, by their addresses.
    stacks: Vec<(u64, Vec<u8>)>,
    blocks: Blocks,
    uncopied: Vec<Uncopied>,
}

/// What is kept of one thread between samples.
struct Thread {
    own_tid: u32,
    stat: Option<File>,
    /// The address of its CPython state, and of its record in Go's runtime; 0 while unknown.
    python: AtomicU64,
    go: AtomicU64,
    /// The blocks that its last snapshot needed.
    likely: Mutex<Vec<u64>>,
}

#[derive(Default)]
struct Shared {
    python: Option<Arc<Interpreter>>,
    has_go: bool,
    threads: FxHashMap<u32, Arc<Thread>>,
    /// In the order in which they were taken.
    waiting: VecDeque<Arc<Snapshot>>,
}

/// Takes the snapshots of one image, on any of the recorder's threads.
pub struct Snapshots {
    memory: File,
    lasting_code: LastingCode,
    shared: Mutex<Shared>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn read(memory: &File, addresses: Range<u64>) -> Option<(u64, Vec<u8>)> {
    let mut bytes = vec![0; addresses.end.checked_sub(addresses.start)? as usize];
    memory.read_exact_at(&mut bytes, addresses.start).ok().map(|()| (addresses.start, bytes))
}

impl PythonFrames {
    /// The frames on which further reads agree with the first. A read that failed tells only that
    /// the innermost ones are changing.
    fn agreed(
        states: States,
        first: &[Call],
        rereads: impl Iterator<Item = Option<Vec<Call>>>,
    ) -> Self {
        let (mut kept, mut is_whole, mut is_confirmed) = (first.len(), true, false);
        for calls in rereads {
            let Some(calls) = calls else {
                is_whole = false;
                continue;
            };
            let mut pairs = first.iter().rev().zip(calls.iter().rev());
            let same = pairs.clone().take_while(|(one, other)| one == other).count();
            // A frame that has only gone on to another instruction is the last that is the same.
            let has_gone_on =
                pairs.nth(same).is_some_and(|(a, b)| (a.frame, a.code) == (b.frame, b.code));
            kept = kept.min(same + usize::from(has_gone_on));
            (is_whole, is_confirmed) = (is_whole && calls.len() == first.len(), true);
        }
        if is_whole && kept == first.len() {
            return Self::All(states);
        }
        let outer = &first[first.len() - if is_confirmed { kept } else { 0 }..];
        Self::Outer(outer.iter().map(|call| call.frame).collect())
    }
}

impl Memory for Snapshot {
    fn word(&self, address: u64) -> Option<u64> {
        let in_stack =
            |(start, bytes): &(u64, Vec<u8>)| word_in(bytes, address.checked_sub(*start)?);
        self.blocks.word(address).or_else(|| self.stacks.iter().find_map(in_stack))
    }
}

impl Snapshot {
    /// Whether it took the thread's CPU at once after a sample at this time.
    pub fn is_prompt(&self, time_ns: u64) -> bool {
        self.was_still && self.taken_ns < time_ns + PROMPT_NS
    }

    /// Whether the thread's stack had these bytes at this address.
    pub fn has_stack(&self, address: u64, bytes: &[u8]) -> bool {
        let own = self
            .stacks
            .first()
            .and_then(|(start, own)| own.get(address.checked_sub(*start)? as usize..));
        own.is_some_and(|own| own.starts_with(bytes))
    }

    /// Whether an address is in the copy of a goroutine's stack, or just past its end.
    pub fn has_goroutine_at(&self, sp: u64) -> bool {
        self.stacks.get(1).is_some_and(|(start, it)| sp.wrapping_sub(*start) <= it.len() as u64)
    }
}

impl Thread {
    fn new(tid: u32) -> Self {
        Self {
            own_tid: procfs::innermost_id(&tid.to_string()).unwrap_or(tid),
            // The file of the same name one level up adds up all threads of the process.
            stat: File::open(format!("/proc/{tid}/task/{tid}/stat")).ok(),
            python: 0.into(),
            go: 0.into(),
            likely: Mutex::default(),
        }
    }

    /// Whether it is runnable, and the CPU that it was last given to.
    fn whereabouts(&self) -> Option<(bool, usize)> {
        const CPU_FIELD: usize = 36;
        let mut buffer = [0; 1024];
        let length = self.stat.as_ref()?.read_at(&mut buffer, 0).ok()?;
        let after_name = buffer[..length].rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
        Some((fields.next()? == "R", fields.nth(CPU_FIELD - 1)?.parse().ok()?))
    }

    /// Its states and its frames, leaf first. A search for the states of a thread that had none is
    /// made only if they are known to be needed.
    fn survey_python(
        &self,
        memory: &Copying,
        interpreter: &Interpreter,
        is_needed: bool,
    ) -> Option<(States, Vec<Call>)> {
        let known = Some(self.python.load(Relaxed)).filter(|&it| it != NOTHING);
        let known = known.or(is_needed.then_some(0))?;
        let states = interpreter.states_of(memory, known, |it| is_thread(memory, it, self.own_tid));
        self.python.store(states.map_or(NOTHING, |states| states.innermost()), Relaxed);
        let (states, mut calls) = (states?, Vec::new());
        interpreter.survey(memory, &states, |call| calls.push(call)).map(|()| (states, calls))
    }

    /// The stack of the goroutine that it has left for another stack.
    fn copy_goroutine(&self, memory: &Copying, moment: Moment) -> Option<(u64, Vec<u8>)> {
        // C code uses the register for its own ends.
        let named = go::Thread::of(memory, moment.goroutine);
        let thread = (named.into_iter().chain([go::Thread(self.go.load(Relaxed))]))
            .find(|thread| thread.has_id(memory, self.own_tid))?;
        self.go.store(thread.0, Relaxed);
        let goroutine = thread.goroutine(memory)?;
        let stack = goroutine.stack(memory).filter(|stack| !stack.contains(&moment.sp))?;
        let system = thread.system(memory)?;
        let ((_, system_sp), (_, sp)) = (system.saved(memory)?, goroutine.saved(memory)?);
        // Only on the system stack is the saved pointer the present one.
        let is_saved = (system.stack(memory)?.start..=system_sp).contains(&moment.sp);
        let start = match is_saved && stack.contains(&sp) {
            true => sp,
            false => stack.start.max(stack.end.saturating_sub(MAX_GOROUTINE_BYTES)),
        };
        read(memory.memory, start..stack.end.min(start.saturating_add(MAX_GOROUTINE_BYTES)))
    }
}

impl Snapshots {
    pub fn new(memory: File) -> Self {
        Self { memory, lasting_code: LastingCode::default(), shared: Mutex::default() }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        lock(&self.shared)
    }

    pub fn include_python(&self, interpreter: &Arc<Interpreter>) {
        self.shared().python = Some(interpreter.clone());
    }

    pub fn include_go(&self) {
        self.shared().has_go = true;
    }

    pub fn forget_thread(&self, tid: u32) {
        self.shared().threads.remove(&tid);
    }

    /// Takes one for a sample that has just been made, and keeps it for [`Self::after`].
    pub fn take_at_once(&self, moment: Moment) {
        if let Some(snapshot) = self.take(moment, false) {
            self.shared().waiting.push_back(Arc::new(snapshot));
        }
    }

    /// Samples come in order of time, so nothing from before this one will be asked for again.
    pub fn discard_before(&self, time_ns: u64) {
        let waiting = &mut self.shared().waiting;
        while waiting.pop_front_if(|oldest| oldest.taken_ns < time_ns).is_some() {}
    }

    /// The thread's first since a sample. If there is none, it is taken now.
    pub fn after(&self, moment: Moment) -> Option<Arc<Snapshot>> {
        let is_its = |it: &&Arc<Snapshot>| it.tid == moment.tid && it.taken_ns >= moment.time_ns;
        let waiting = self.shared().waiting.iter().find(is_its).cloned();
        waiting.or_else(|| self.take(moment, true).map(Arc::new))
    }

    /// Whether the code that a snapshot has not copied is still the same.
    pub fn has_same_code(
        &self,
        snapshot: &Snapshot,
        memory: &impl Memory,
        interpreter: &Interpreter,
    ) -> bool {
        self.lasting_code.check(memory, interpreter, &snapshot.uncopied)
    }

    fn take(&self, moment: Moment, is_needed: bool) -> Option<Snapshot> {
        let (taken_ns, switches) = (monotonic_ns(), sys::scheduler::own_switches());
        let (known, interpreter, has_go) = {
            let shared = self.shared();
            (shared.threads.get(&moment.tid).cloned(), shared.python.clone(), shared.has_go)
        };
        let thread = known.unwrap_or_else(|| {
            let thread = Arc::new(Thread::new(moment.tid));
            self.shared().threads.insert(moment.tid, thread.clone());
            thread
        });
        let copying = Copying::new(&self.memory, moment.tid);
        copying.read_ahead(std::mem::take(&mut *lock(&thread.likely)));
        let survey =
            |memory: &Copying| thread.survey_python(memory, interpreter.as_ref()?, is_needed);
        let python = survey(&copying);
        let goroutine = has_go.then(|| thread.copy_goroutine(&copying, moment)).flatten();
        let used = copying.used();
        let uncopied =
            interpreter.as_ref().zip(python.as_ref()).map(|(interpreter, (_, calls))| {
                self.lasting_code.copy_new(
                    &copying,
                    interpreter,
                    calls.iter().map(|it| it.code).collect(),
                )
            });
        let own = moment.sp..moment.sp.saturating_add(moment.stack_bytes);
        let own = (python.is_some() || goroutine.is_some()).then(|| read(&self.memory, own));
        // No thread but this one has run on this CPU meanwhile.
        let whereabouts = own.is_some().then(|| thread.whereabouts()).flatten();
        let was_still = whereabouts.is_some_and(|(_, cpu)| cpu == rustix::thread::sched_getcpu())
            && sys::scheduler::own_switches() == switches;

        let python = python.map(|(states, calls)| {
            let rereads = (0..if was_still { 0 } else { CONFIRMATIONS }).map(|_| {
                let memory = Copying::new(&self.memory, moment.tid);
                memory.read_ahead(used.iter().copied());
                survey(&memory).map(|(_, calls)| calls)
            });
            PythonFrames::agreed(states, &calls, rereads)
        });
        *lock(&thread.likely) = used;
        Some(Snapshot {
            tid: moment.tid,
            taken_ns,
            was_still,
            was_asleep: whereabouts.is_none_or(|(is_runnable, _)| !is_runnable),
            python,
            stacks: [own??].into_iter().chain(goroutine).collect(),
            blocks: copying.finish(),
            uncopied: uncopied.unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is a code object and a position, root first.
    fn agreed(reads: &[&[(u64, u32)]]) -> Option<Vec<u64>> {
        let mut reads = reads.iter().map(|frames| {
            let call = |(frame, &(code, position))| Call { frame, code, position };
            let mut calls = Vec::from_iter((0..).zip(*frames).map(call));
            calls.reverse();
            Some(calls).filter(|calls| !calls.is_empty())
        });
        let first = reads.next()??;
        match PythonFrames::agreed(States::default(), &first, reads) {
            PythonFrames::All(_) => None,
            PythonFrames::Outer(frames) => Some(frames),
        }
    }

    #[test]
    fn only_frames_that_hold_still_are_kept() {
        let first = &[(7, 1), (8, 1), (9, 1)][..];
        assert_eq!(agreed(&[first]), None);
        assert_eq!(agreed(&[first, &[(7, 1), (8, 1), (9, 2)]]), None);
        assert_eq!(agreed(&[first, first, &[(7, 1), (8, 2), (9, 1)]]), Some(vec![1, 0]));
        assert_eq!(agreed(&[first, &[(7, 1), (6, 1), (9, 1)]]), Some(vec![0]));
        assert_eq!(agreed(&[first, &[]]), Some(vec![]));
    }
}
