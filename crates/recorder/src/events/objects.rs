//! The things that threads wait for. Each is stored with the first sample or wait that refers to it.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use softstep_profile::file::event::ObjectKind;

/// Past this many, the older ones are forgotten. A sleep that needs one again defines it again.
const GENERATION: usize = 1 << 14;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub id: u64,
    pub kind: ObjectKind,
    pub name: Option<String>,
    /// A module's key and a virtual address in its file, if it lies in a variable.
    pub variable: Option<(u64, u64)>,
    /// Otherwise its address in memory, if it has one.
    pub address: Option<u64>,
}

impl Object {
    /// One that is the same as any other with this kind and name.
    pub fn named(kind: ObjectKind, name: Option<String>) -> Self {
        let id = FxBuildHasher.hash_one((kind.word(), &name)).max(1);
        Self { id, kind, name, variable: None, address: None }
    }
}

#[derive(Default)]
pub struct Objects {
    newer: FxHashMap<u64, Object>,
    older: FxHashMap<u64, Object>,
}

impl Objects {
    pub fn add(&mut self, object: Object) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(object.id, object);
    }

    pub fn get(&self, id: u64) -> Option<&Object> {
        self.newer.get(&id).or_else(|| self.older.get(&id))
    }
}
