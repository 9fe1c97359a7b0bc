//! The [`FiberRecord`] of each fiber that has labels, or that the wall observer is to see.
//!
//! Only the holder of the main Ractor's GVL changes the table. A tick may read it at any moment, so
//! nothing in it is ever unmapped.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use softstep_runtimes::ruby::FiberRecord;

use crate::sys::{self, mapping};

const BUCKETS: usize = 1 << 12;
/// So many records are mapped at a time.
const BATCH: usize = 64;
/// Each fiber takes two mappings, so few processes can have half as many.
const MAX_RECORDS: usize = 1 << 16;
/// A chain that changes under a tick may lead it into another.
const MAX_CHAIN: usize = 256;

#[repr(C)]
pub struct Fiber {
    pub record: FiberRecord,
    /// Stands for the frames that the record's entries were read from.
    pub place: AtomicU64,
    /// How many entries those are.
    pub depth: AtomicU64,
    next: AtomicPtr<Fiber>,
}

/// By the address of a fiber's execution context. All zeroes is an empty one.
pub struct FiberTable {
    buckets: [AtomicPtr<Fiber>; BUCKETS],
    free: AtomicPtr<Fiber>,
    mapped: AtomicUsize,
}

fn follow(link: &AtomicPtr<Fiber>) -> Option<&'static Fiber> {
    // SAFETY: a link is null, or points into memory that is never unmapped and holds only atomics.
    unsafe { link.load(Acquire).as_ref() }
}

fn prepend(list: &AtomicPtr<Fiber>, fiber: &'static Fiber) {
    fiber.next.store(list.load(Relaxed), Release);
    list.store(core::ptr::from_ref(fiber).cast_mut(), Release);
}

impl FiberTable {
    fn bucket(&self, context: u64) -> &AtomicPtr<Fiber> {
        &self.buckets[sys::mix(0, context) as usize % BUCKETS]
    }

    fn chain(&self, context: u64) -> impl Iterator<Item = &'static Fiber> {
        core::iter::successors(follow(self.bucket(context)), |it| follow(&it.next)).take(MAX_CHAIN)
    }

    /// It may be that of an earlier fiber, which was collected while it was suspended.
    #[inline]
    pub fn get(&self, context: u64) -> Option<&'static Fiber> {
        (self.mapped.load(Relaxed) != 0).then_some(())?;
        self.chain(context).find(|fiber| fiber.record.context.load(Relaxed) == context)
    }

    /// The same, or else a new one.
    pub fn get_or_add(&self, context: u64) -> Option<&'static Fiber> {
        self.get(context).or_else(|| {
            let fiber = follow(&self.free).or_else(|| self.map_more())?;
            self.free.store(fiber.next.load(Relaxed), Relaxed);
            fiber.record.context.store(context, Relaxed);
            prepend(self.bucket(context), fiber);
            Some(fiber)
        })
    }

    #[cold]
    fn map_more(&self) -> Option<&'static Fiber> {
        (self.mapped.load(Relaxed) < MAX_RECORDS).then_some(())?;
        let start = mapping::map_private(BATCH * size_of::<Fiber>()).ok()? as *const Fiber;
        self.mapped.fetch_add(BATCH, Relaxed);
        // SAFETY: the memory is new and is never unmapped, and all zeroes is a valid record.
        let fibers = unsafe { core::slice::from_raw_parts(start, BATCH) };
        fibers.iter().rev().for_each(|fiber| prepend(&self.free, fiber));
        follow(&self.free)
    }

    pub fn remove(&self, fiber: &'static Fiber) {
        let FiberRecord { context, id, count, label_owner, .. } = &fiber.record;
        let address = context.load(Relaxed);
        let mut links =
            [self.bucket(address)].into_iter().chain(self.chain(address).map(|it| &it.next));
        let Some(link) = links.find(|link| core::ptr::eq(link.load(Relaxed), fiber)) else {
            return;
        };
        link.store(fiber.next.load(Relaxed), Release);
        [id, count, label_owner, context, &fiber.place]
            .into_iter()
            .for_each(|it| it.store(0, Release));
        prepend(&self.free, fiber);
    }
}
