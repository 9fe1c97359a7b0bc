//! The heaps whose allocations have no samples.

use rustc_hash::FxHashMap;
use softstep_naming::Modules as _;
use softstep_profile::file::event::{self, Event};
use softstep_spool::UnseenHeap;
use softstep_symbols::Binary;

use super::Modules;

/// What an agent's report says in a recording.
pub fn unseen_heap(image: u64, heap: UnseenHeap) -> Event {
    let heap = match heap {
        UnseenHeap::StaticAllocator => event::UnseenHeap::StaticAllocator,
        UnseenHeap::Go => event::UnseenHeap::Go,
        UnseenHeap::PyPy => event::UnseenHeap::PyPy,
        UnseenHeap::V8 => event::UnseenHeap::V8,
        UnseenHeap::Php => event::UnseenHeap::Php,
        UnseenHeap::Java => event::UnseenHeap::Java,
        UnseenHeap::Ruby => event::UnseenHeap::Ruby,
        UnseenHeap::Malloc => event::UnseenHeap::Malloc,
    };
    Event::UnseenHeap { image, heap }
}

/// An agent sees a static allocator only if that is named `malloc`. Others are found in the file.
#[derive(Default)]
pub struct StaticAllocators {
    by_module: FxHashMap<u64, bool>,
}

impl StaticAllocators {
    /// Call it for each module that an image announces.
    pub fn check(&mut self, image: u64, module: u64, modules: &Modules) -> Option<Event> {
        let search = || modules.with_binary(module, Binary::has_static_allocator).unwrap_or(false);
        let has_one = *self.by_module.entry(module).or_insert_with(search);
        has_one.then(|| unseen_heap(image, UnseenHeap::StaticAllocator))
    }
}
