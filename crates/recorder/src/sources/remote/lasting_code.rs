//! Decides which of an interpreter's code objects a snapshot must copy, with their names.
//!
//! A module's body, or what `eval` compiles, is freed as soon as it has run, and its memory is used
//! again before the walk. But copying all code would keep the program from its CPU twice as long.
//! So code that has lasted is left for the walk to read, which checks that it is still the same.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use softstep_runtimes::HeapFrames;
use softstep_unwind::Memory;

use super::blocks::Copying;

/// Code has lasted once this many snapshots in a row have found the same at its address.
const SIGHTINGS: i32 = 16;
/// It takes this many more at an address whose code has changed before a walk.
const PENALTY: i32 = 1024;
const MAX_KNOWN: usize = 1 << 16;
/// Most strings that name a function or a file are no longer, with their headers.
const USUAL_NAME_BYTES: u64 = 128;

/// What has been found at one address.
#[derive(Default)]
pub struct Sightings {
    pub hash: u64,
    count: i32,
}

impl Sightings {
    /// For code that has changed after it had lasted.
    pub fn of_changed(hash: u64) -> Self {
        Self { hash, count: -PENALTY }
    }

    pub fn add(&mut self, hash: u64) {
        let earlier = if self.hash == hash { self.count } else { self.count.min(0) };
        *self = Self { hash, count: earlier.saturating_add(1) };
    }

    pub fn has_lasted(&self) -> bool {
        self.count >= SIGHTINGS
    }
}

/// A code object's address, and the hash that it should still have.
pub type Uncopied = (u64, u64);

/// By address.
#[derive(Default)]
pub struct LastingCode(Mutex<FxHashMap<u64, Sightings>>);

impl LastingCode {
    fn known(&self) -> MutexGuard<'_, FxHashMap<u64, Sightings>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Copies those of these code objects that have not lasted, and gives the others.
    pub fn copy_new(
        &self,
        memory: &Copying,
        interpreter: &dyn HeapFrames,
        mut codes: Vec<u64>,
    ) -> Vec<Uncopied> {
        codes.sort_unstable();
        codes.dedup();
        let (mut uncopied, known) = (Vec::with_capacity(codes.len()), self.known());
        codes.retain(|&code| {
            let lasting = known.get(&code).filter(|known| known.has_lasted());
            lasting.map(|known| uncopied.push((code, known.hash))).is_none()
        });
        drop(known);

        memory.read_ahead(codes.iter().flat_map(|&code| interpreter.code_addresses(code)));
        let names = Vec::from_iter(
            codes.iter().flat_map(|&it| interpreter.name_addresses(memory, it)).flatten(),
        );
        memory.read_ahead(names.iter().flat_map(|&it| [it, it.wrapping_add(USUAL_NAME_BYTES)]));
        for code in codes {
            let Some(hash) = interpreter.code_hash(memory, code) else { continue };
            let mut all = self.known();
            if all.len() > MAX_KNOWN {
                all.clear();
            }
            all.entry(code).or_default().add(hash);
        }
        uncopied
    }

    /// Whether all this code is as it was.
    pub fn check(
        &self,
        memory: &impl Memory,
        interpreter: &dyn HeapFrames,
        codes: &[Uncopied],
    ) -> bool {
        let changed =
            codes.iter().filter(|&&(it, hash)| interpreter.code_hash(memory, it) != Some(hash));
        let changed = Vec::from_iter(changed.map(|&(it, hash)| (it, Sightings::of_changed(hash))));
        let is_same = changed.is_empty();
        self.known().extend(changed);
        is_same
    }
}
