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
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use softstep_runtimes::{Call, HeapFrames, Loaded};
use softstep_unwind::{Memory, Registers};

use super::blocks::{Blocks, Copying, word_in};
use super::confirmation::confirm;
use super::lasting_code::{LastingCode, Uncopied};
use crate::time::monotonic_ns;
use crate::{procfs, sys};

/// A snapshot that preempted its thread was begun within this time of the sample.
const PROMPT_NS: u64 = 200_000;

/// The part of a sample that says what to copy.
#[derive(Clone)]
pub struct Moment {
    /// The recorder's id for the thread.
    pub tid: u32,
    pub time_ns: u64,
    pub registers: Registers,
    /// How much of the stack the kernel copied.
    pub stack_bytes: u64,
}

impl Moment {
    pub fn sp(&self) -> u64 {
        self.registers.sp()
    }
}

/// What a snapshot knows of a thread's frames in one interpreter.
pub struct CopiedCalls {
    /// The bias of the interpreter's module.
    bias: u64,
    /// For [`softstep_runtimes::Subject::hint`].
    pub hint: u64,
    /// Leaf first.
    pub calls: Vec<Call>,
    /// False if the thread was running, so that these are only the outer calls, which held still.
    pub is_whole: bool,
    uncopied: Vec<Uncopied>,
}

pub struct Snapshot {
    tid: u32,
    taken_ns: u64,
    /// Whether the thread was off its CPU all the while.
    was_still: bool,
    pub was_asleep: bool,
    interpreters: Vec<CopiedCalls>,
    /// The thread's own stack, and then those that it has switched from, by their addresses.
    stacks: Vec<(u64, Vec<u8>)>,
    blocks: Blocks,
}

/// What one runtime keeps for a thread, to save searching for it again.
#[derive(Clone, Copy, Default)]
struct Hints {
    calls: u64,
    /// Whether the last search did not find the thread in the interpreter.
    is_absent: bool,
    other_stack: u64,
}

/// What is kept of one thread between samples.
struct Thread {
    own_tid: u32,
    stat: Option<File>,
    /// By the bias of a runtime's module.
    hints: Mutex<FxHashMap<u64, Hints>>,
    /// The blocks that its last snapshot needed.
    likely: Mutex<Vec<u64>>,
}

#[derive(Default)]
struct Shared {
    /// Those for which a walk has needed a snapshot.
    runtimes: Arc<[Loaded]>,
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

    /// Whether an address is in the copy of a stack that the thread had left, or just past its end.
    pub fn has_other_stack_at(&self, sp: u64) -> bool {
        self.stacks.iter().skip(1).any(|(start, it)| sp.wrapping_sub(*start) <= it.len() as u64)
    }

    /// `None` if the thread has no frames in that runtime, or they could not be read.
    pub fn calls_in(&self, runtime: &Loaded) -> Option<&CopiedCalls> {
        self.interpreters.iter().find(|copied| copied.bias == runtime.module().bias)
    }
}

impl Thread {
    fn new(tid: u32) -> Self {
        Self {
            own_tid: procfs::innermost_id(tid).unwrap_or(tid),
            // The file of the same name one level up adds up all threads of the process.
            stat: File::open(format!("/proc/{tid}/task/{tid}/stat")).ok(),
            hints: Mutex::default(),
            likely: Mutex::default(),
        }
    }

    /// Whether it is runnable, and the CPU that it was last given to.
    fn scheduling(&self) -> Option<(bool, usize)> {
        let mut buffer = [0; 1024];
        let length = self.stat.as_ref()?.read_at(&mut buffer, 0).ok()?;
        procfs::scheduling(&buffer[..length])
    }

    /// The lock is not held meanwhile, since a copier must never wait for another thread's reads.
    fn with_hints<T>(&self, runtime: &Loaded, work: impl FnOnce(&mut Hints) -> T) -> T {
        let bias = runtime.module().bias;
        let mut hints = lock(&self.hints).get(&bias).copied().unwrap_or_default();
        let result = work(&mut hints);
        lock(&self.hints).insert(bias, hints);
        result
    }

    /// Its calls in an interpreter. A thread that had none is searched for again only if they are
    /// known to be needed.
    fn read_calls(
        &self,
        memory: &Copying,
        runtime: &Loaded,
        is_needed: bool,
    ) -> Option<CopiedCalls> {
        let (frames, mut calls) = (runtime.heap_frames()?, Vec::new());
        let hint = self.with_hints(runtime, |hints| {
            if hints.is_absent && !is_needed {
                return None;
            }
            let found = frames.calls(memory, self.own_tid, hints.calls, &mut |it| calls.push(it));
            let found = found.ok()?;
            (hints.calls, hints.is_absent) = (found.unwrap_or(0), found.is_none());
            found
        })?;
        let bias = runtime.module().bias;
        Some(CopiedCalls { bias, hint, calls, is_whole: true, uncopied: Vec::new() })
    }

    fn copy_other_stack(
        &self,
        memory: &Copying,
        runtime: &Loaded,
        moment: &Moment,
    ) -> Option<(u64, Vec<u8>)> {
        let addresses = self.with_hints(runtime, |hints| {
            runtime.other_stack(memory, self.own_tid, &moment.registers, &mut hints.other_stack)
        });
        read(memory.memory, addresses?)
    }
}

impl Snapshots {
    pub fn new(memory: File) -> Self {
        Self { memory, lasting_code: LastingCode::default(), shared: Mutex::default() }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        lock(&self.shared)
    }

    /// From now on, snapshots hold what this runtime needs.
    pub fn include(&self, runtime: &Loaded) {
        let (known, bias) = (&mut self.shared().runtimes, runtime.module().bias);
        let place = |loaded: &Loaded| (loaded.module().key, loaded.module().bias);
        if known.iter().all(|other| place(other) != place(runtime)) {
            let others = known.iter().filter(|other| other.module().bias != bias);
            *known = others.chain([runtime]).cloned().collect();
        }
    }

    pub fn forget_thread(&self, tid: u32) {
        self.shared().threads.remove(&tid);
    }

    /// Takes one for a sample that has just been made, and keeps it for [`Self::after`].
    pub fn take_at_once(&self, moment: &Moment) {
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
    pub fn after(&self, moment: &Moment) -> Option<Arc<Snapshot>> {
        let is_its = |it: &&Arc<Snapshot>| it.tid == moment.tid && it.taken_ns >= moment.time_ns;
        let waiting = self.shared().waiting.iter().find(is_its).cloned();
        waiting.or_else(|| self.take(moment, true).map(Arc::new))
    }

    /// Whether the code that a snapshot has not copied is still the same.
    pub fn has_same_code(
        &self,
        copied: &CopiedCalls,
        memory: &impl Memory,
        frames: &dyn HeapFrames,
    ) -> bool {
        self.lasting_code.check(memory, frames, &copied.uncopied)
    }

    fn thread(&self, tid: u32) -> Arc<Thread> {
        let known = self.shared().threads.get(&tid).cloned();
        known.unwrap_or_else(|| {
            let thread = Arc::new(Thread::new(tid));
            self.shared().threads.insert(tid, thread.clone());
            thread
        })
    }

    fn take(&self, moment: &Moment, is_needed: bool) -> Option<Snapshot> {
        let (taken_ns, switches) = (monotonic_ns(), sys::scheduler::own_switches());
        let runtimes = self.shared().runtimes.clone();
        let (thread, copying) = (self.thread(moment.tid), Copying::new(&self.memory, moment.tid));
        copying.read_ahead(std::mem::take(&mut *lock(&thread.likely)));
        let mut found = Vec::from_iter(runtimes.iter().filter_map(|runtime| {
            Some((
                runtime,
                runtime.heap_frames()?,
                thread.read_calls(&copying, runtime, is_needed)?,
            ))
        }));
        let other_stacks =
            runtimes.iter().filter_map(|it| thread.copy_other_stack(&copying, it, moment));
        let other_stacks = Vec::from_iter(other_stacks);
        let used = copying.used();
        for (_, frames, copied) in &mut found {
            let codes = copied.calls.iter().map(|call| call.code).collect();
            copied.uncopied = self.lasting_code.copy_new(&copying, *frames, codes);
        }
        let own = moment.sp()..moment.sp().saturating_add(moment.stack_bytes);
        let own = (found.len() + other_stacks.len() > 0).then(|| read(&self.memory, own));
        // No thread but this one has run on this CPU meanwhile.
        let scheduling = own.is_some().then(|| thread.scheduling()).flatten();
        let was_still = scheduling.is_some_and(|(_, cpu)| cpu == rustix::thread::sched_getcpu())
            && sys::scheduler::own_switches() == switches;

        for (runtime, _, copied) in found.iter_mut().filter(|_| !was_still) {
            copied.is_whole = confirm(&mut copied.calls, || {
                let memory = Copying::new(&self.memory, moment.tid);
                memory.read_ahead(used.iter().copied());
                Some(thread.read_calls(&memory, runtime, is_needed)?.calls)
            });
        }
        *lock(&thread.likely) = used;
        Some(Snapshot {
            tid: moment.tid,
            taken_ns,
            was_still,
            was_asleep: scheduling.is_none_or(|(is_runnable, _)| !is_runnable),
            interpreters: found.into_iter().map(|(.., copied)| copied).collect(),
            stacks: [own??].into_iter().chain(other_stacks).collect(),
            blocks: copying.finish(),
        })
    }
}
