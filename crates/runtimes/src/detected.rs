//! The runtimes that have been found in one process.
//!
//! A runtime is found when a walk first meets its module. So a process that has none pays one load
//! for each sample, and one that loads an interpreter late needs no hook in `dlopen`.
//!
//! Any number of signal handlers share the table. None ever waits: each only tries to borrow a slot, and
//! passes over one that another is changing.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use atomic_refcell::{AtomicRef, AtomicRefCell};
use softstep_unwind::{Memory, Module};

use crate::list::Loaded;
use crate::process::{Process, is_same, is_still_loaded};
use crate::runtime::{Retry, Unsupported};

/// How many runtimes a process can have at one time. The slot of one that was unloaded is reused.
const MAX_LOADED: usize = 8;
/// How many can be starting up at one time.
const MAX_PENDING: usize = 2;
/// A runtime's tables are ready within a few samples of its first, or never.
const MAX_ATTEMPTS: u32 = 50;
const TOO_MANY: &str = "a process has more than 8 language runtimes loaded at once, so the later \
                        ones have native stacks only";

/// Like `Option`, but an empty one is all zeroes, so the table takes no room in the agent's file.
#[repr(u8)]
enum Slot<T> {
    Empty,
    Full(T),
}

impl<T> Slot<T> {
    fn get(&self) -> Option<&T> {
        if let Self::Full(value) = self { Some(value) } else { None }
    }
}

/// A module whose runtime is still starting.
#[derive(Clone, Copy)]
struct Pending {
    module: Module,
    reason: Unsupported,
    attempts: u32,
}

/// Keeps a runtime in its slot.
struct Held<'a>(AtomicRef<'a, Slot<Loaded>>);

/// The runtimes of one process. An empty table is all zeroes.
#[repr(C)] // the counts share a page with the first slot
pub struct Runtimes {
    /// No later slot has ever been used.
    used: AtomicUsize,
    generation: AtomicU32,
    may_have_pending: AtomicBool,
    pending: [AtomicRefCell<Slot<Pending>>; MAX_PENDING],
    loaded: [AtomicRefCell<Slot<Loaded>>; MAX_LOADED],
}

impl Default for Runtimes {
    fn default() -> Self {
        Self::new()
    }
}

impl Runtimes {
    /// An empty table.
    pub const fn new() -> Self {
        Self {
            used: AtomicUsize::new(0),
            generation: AtomicU32::new(0),
            may_have_pending: AtomicBool::new(false),
            pending: [const { AtomicRefCell::new(Slot::Empty) }; _],
            loaded: [const { AtomicRefCell::new(Slot::Empty) }; _],
        }
    }

    /// How many runtimes have ever been added. A walk during which it grows may have passed frames
    /// of the new one without knowing them.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    /// The modules of those that are in the table.
    pub fn modules(&self) -> impl Iterator<Item = Module> {
        self.held().filter_map(|held| Some(*held.0.get()?.module()))
    }

    /// Looks for a runtime in a module that a walk has met. False if it should be asked again.
    #[cold]
    pub fn detect(&self, module: &Module, memory: &impl Memory, process: &dyn Process) -> bool {
        let is_its = |slot: AtomicRef<Slot<Pending>>| {
            slot.get().is_some_and(|pending| is_same(&pending.module, module))
        };
        if self.with(module, |_| ()).is_some()
            || self.pending.iter().filter_map(|slot| slot.try_borrow().ok()).any(is_its)
        {
            return true;
        }
        match Loaded::detect(module, memory, process) {
            Ok(None) => true,
            Ok(Some(loaded)) => self.add(loaded, process),
            Err(Unsupported { message, retry: Retry::Never }) => {
                process.warn(message);
                true
            }
            Err(reason) => {
                let mut slots = self.pending.iter().filter_map(|slot| slot.try_borrow_mut().ok());
                let Some(mut slot) = slots.find(|slot| slot.get().is_none()) else { return false };
                *slot = Slot::Full(Pending { module: *module, reason, attempts: 0 });
                self.may_have_pending.store(true, Release);
                true
            }
        }
    }

    /// Tries again with the runtimes that were still starting. Call it before each walk.
    #[inline]
    pub fn detect_pending(&self, memory: &impl Memory, process: &dyn Process) {
        if self.may_have_pending.load(Relaxed) {
            self.retry_all(memory, process);
        }
    }

    #[cold]
    fn retry_all(&self, memory: &impl Memory, process: &dyn Process) {
        self.may_have_pending.swap(false, Acquire);
        for slot in &self.pending {
            let is_settled = slot.try_borrow_mut().is_ok_and(|mut slot| {
                let pending = slot.get().and_then(|&pending| self.retry(pending, memory, process));
                *slot = pending.map_or(Slot::Empty, Slot::Full);
                pending.is_none()
            });
            self.may_have_pending.fetch_or(!is_settled, Release);
        }
    }

    /// Gives what is still pending.
    fn retry(
        &self,
        pending: Pending,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Option<Pending> {
        let Pending { module, reason, attempts } = pending;
        if let Retry::WhenSet(address) = reason.retry
            && memory.word(address) == Some(0)
        {
            return Some(pending);
        }
        if !is_still_loaded(&module, process) {
            return None;
        }
        match Loaded::detect(&module, memory, process) {
            Ok(found) => found.is_some_and(|it| !self.add(it, process)).then_some(pending),
            Err(reason) if reason.retry != Retry::Never && attempts < MAX_ATTEMPTS => {
                Some(Pending { module, reason, attempts: attempts + 1 })
            }
            Err(reason) => {
                process.warn(reason.message);
                None
            }
        }
    }

    /// False if a slot might be free at another time.
    fn add(&self, new: Loaded, process: &dyn Process) -> bool {
        if self.with(new.module(), |_| ()).is_some() {
            return true;
        }
        let mut is_contended = false;
        for (index, slot) in self.loaded.iter().enumerate() {
            let occupant = |slot: &Slot<Loaded>| slot.get().map(|loaded| *loaded.module());
            let before = slot.try_borrow().ok().map(|slot| occupant(&slot));
            if before.flatten().is_some_and(|module| is_still_loaded(&module, process)) {
                continue;
            }
            match slot.try_borrow_mut().ok().filter(|slot| Some(occupant(slot)) == before) {
                Some(mut slot) => *slot = Slot::Full(new),
                None => {
                    is_contended = true;
                    continue;
                }
            }
            self.used.fetch_max(index + 1, Release);
            self.generation.fetch_add(1, Release);
            return true;
        }
        if !is_contended {
            process.warn(TOO_MANY);
        }
        !is_contended
    }

    #[inline]
    fn held(&self) -> impl Iterator<Item = Held<'_>> {
        self.loaded
            .iter()
            .take(self.used.load(Acquire))
            .filter_map(|slot| slot.try_borrow().ok())
            .map(Held)
    }

    /// The first answer that any runtime gives.
    #[inline]
    pub fn find_map<T>(&self, mut ask: impl FnMut(&Loaded) -> Option<T>) -> Option<T> {
        self.held().find_map(|held| ask(held.0.get()?))
    }

    /// Works with the runtime in a module, if it holds one.
    pub fn with<T>(&self, module: &Module, work: impl FnOnce(&Loaded) -> T) -> Option<T> {
        let is_its = |held: &Held| held.0.get().is_some_and(|it| is_same(it.module(), module));
        self.held().find(is_its)?.0.get().map(work)
    }

    /// Visits each runtime once, in the order of merging. Two threads may have added the same one.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(&Loaded)) {
        let order = |loaded: &Loaded| (loaded.turn(), loaded.module().bias, loaded.module().key);
        let mut last = None;
        while let Some((next, held)) = (self.held())
            .filter_map(|held| Some((order(held.0.get()?), held)))
            .filter(|&(place, _)| Some(place) > last)
            .min_by_key(|&(place, _)| place)
        {
            held.0.get().map(&mut visit);
            last = Some(next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpython::testing::load_python;
    use crate::testing::FakeProcess;

    fn biases(runtimes: &Runtimes) -> Vec<u64> {
        let mut found = Vec::new();
        runtimes.for_each(|runtime| found.push(runtime.module().bias));
        found
    }

    #[test]
    fn an_interpreter_that_is_loaded_again_and_again_is_always_found() {
        let (mut process, runtimes) = (FakeProcess::default(), Runtimes::new());
        for _ in 0..3 * MAX_LOADED {
            let module = load_python(&mut process, 11);
            assert!(runtimes.detect(&module, &process, &process));
            assert!(runtimes.detect(&module, &process, &process));
            assert_eq!(biases(&runtimes), [module.bias]);
            process.unload(&module);
        }
        assert!(process.warnings.borrow().is_empty());
    }

    #[test]
    fn one_runtime_too_many_is_reported() {
        let (mut process, runtimes) = (FakeProcess::default(), Runtimes::new());
        for _ in 0..=MAX_LOADED {
            assert!(process.warnings.borrow().is_empty());
            let module = load_python(&mut process, 11);
            runtimes.detect(&module, &process, &process);
        }
        assert_eq!(biases(&runtimes).len(), MAX_LOADED);
        assert_eq!(*process.warnings.borrow(), [TOO_MANY]);
    }

    #[test]
    fn a_runtime_that_never_becomes_readable_is_reported_once() {
        let (mut process, runtimes) = (FakeProcess::default(), Runtimes::new());
        let module = process.load();
        process.export(&module, crate::jvm::Layout::SYMBOL, 0);
        assert!(runtimes.detect(&module, &process, &process));
        for attempt in 0..2 * MAX_ATTEMPTS {
            assert_eq!(process.warnings.borrow().len(), usize::from(attempt > MAX_ATTEMPTS));
            runtimes.detect_pending(&process, &process);
        }
        assert_eq!(runtimes.generation(), 0);
    }
}
