//! Writes the sample of one block, and later reports its free.

use softstep_spool::{BLOCK_ID_BITS, Block, Frame, Measure, Record, Spool};

use super::countdown::Countdown;
use super::{check_runtimes, interval};
use crate::capture::{Origin, Sampler, Thread};
use crate::link::{self, Urgency};
use crate::sys::signal::Blocked;
use crate::{arch, slots, sys};

/// A [`Held`] keeps its weight in this unit, which is exact enough for choosing intervals.
const WEIGHT_UNIT: u64 = 1 << 10;
const GENERATION_SHIFT: u32 = 56;
const MAX_WEIGHT: u64 = (1 << (GENERATION_SHIFT - BLOCK_ID_BITS)) - 1;
/// This allows for a thread that loses its CPU while it holds a block of a flood.
const MAX_TRANSIENT_NS: u64 = 250_000_000;

/// A block whose sample has been written, and whose free has not. It is the block's id, above that
/// its weight, and in the top byte the low bits of its [generation](link::generation).
#[derive(Clone, Copy)]
pub struct Held(u64);

impl Held {
    /// It is never 0.
    pub fn to_word(self) -> u64 {
        self.0
    }

    pub fn from_word(word: u64) -> Self {
        Self(word)
    }

    fn new(id: u64, weight: u64) -> Self {
        let generation = u64::from(link::generation()) << GENERATION_SHIFT;
        Self(generation | (weight / WEIGHT_UNIT).min(MAX_WEIGHT) << BLOCK_ID_BITS | id)
    }

    fn weight(self) -> u64 {
        (self.0 >> BLOCK_ID_BITS & MAX_WEIGHT) * WEIGHT_UNIT
    }

    /// Notes that it is the calling thread's latest sample, and stands for a stretch of a flood.
    pub(super) fn mark_as_flood(self) {
        Countdown::own().latest_of_flood.set(self.0);
    }

    /// Reports that the block has been freed. That cannot fail, and has no effect in a forked child.
    pub fn release(self) {
        interval::note_released(self.weight());
        // In a later recorder's spool its id may be another block's.
        let is_current = (self.0 >> GENERATION_SHIFT) as u8 == link::generation() as u8;
        let Some(spool) = link::spool().filter(|_| is_current) else { return };
        let (own, now_ns) = (Countdown::own(), sys::time::now_ns());
        // The blocks of a flood that end this soon were live one after another. With any life at all,
        // their sample would read as a spike of all of them together.
        let is_transient = own.latest_of_flood.get() == self.0
            && now_ns.saturating_sub(own.latest_ns.get()) < MAX_TRANSIENT_NS;
        let time_ns = if is_transient { own.latest_ns.get() } else { now_ns };
        spool.free_block(link::author(time_ns), self.0 & ((1 << BLOCK_ID_BITS) - 1));
    }
}

/// Writes a sample, with the calling thread's stack above `leaf`, for a block that stands for `weight`
/// bytes.
#[inline(never)]
pub(super) fn sample_weighted(size: u64, weight: u64, leaf: Option<Frame>) -> Option<Held> {
    let spool = link::spool().filter(|_| interval::is_wanted_now())?;
    let origin = Origin {
        registers: arch::own_registers(),
        context: None,
        leaf,
        time_ns: sys::time::now_ns(),
    };
    let (errno, backlog) = (sys::errno(), spool.allocation_backlog());
    let held = with_thread(|thread, blocked| {
        interval::note_allocated(weight, origin.time_ns);
        // SAFETY: the state is the calling thread's, and this frame is live until the end.
        unsafe { write(thread, blocked, spool, &origin, Block { id: 0, size }, weight) }
    });
    if spool.allocation_backlog() > backlog {
        link::notify(Urgency::Now);
    }
    sys::set_errno(errno);
    held
}

/// Writes a sample that stands for one object, whatever its size. The program has asked for exact
/// counts, so it waits for the recorder where it would otherwise outrun that.
#[inline(never)]
pub fn count_object() {
    /// In sixteenths of the spool. It is less than what makes other samples back off.
    const MAX_BACKLOG: u64 = 3;
    let Some(spool) = link::spool() else { return };
    let errno = sys::errno();
    if spool.allocation_backlog() >= MAX_BACKLOG {
        // If the recorder has gone, so has the profile.
        let _ = link::await_outputs();
    }
    let (registers, time_ns) = (arch::own_registers(), sys::time::now_ns());
    let origin = Origin { registers, context: None, leaf: None, time_ns };
    let measure = Measure::Allocated(Block::COUNTED);
    with_thread(|thread, blocked| {
        // SAFETY: the state is the calling thread's, and this frame is live until the end.
        unsafe {
            Sampler::run(thread, blocked, measure, |it| _ = it.capture(spool, &origin, measure, 1))
        };
        Some(())
    });
    sys::set_errno(errno);
}

/// Runs `work` with signals blocked, and with the calling thread's state outside its private stack. A
/// thread that has none, because it is ending or has yet to be found, is lent some.
fn with_thread<T>(work: impl FnOnce(&Thread, &Blocked) -> Option<T>) -> Option<T> {
    let blocked = Blocked::all()?;
    if let Some(thread) = Thread::current() {
        let is_free = !thread.private_stack.is_in_use() && thread.slot.is_caller();
        return is_free.then(|| work(thread, &blocked))?;
    }
    if !link::is_caller() || slots::has_own_name() {
        return None;
    }
    let (thread, id) = (Thread::claim().ok()?, &Countdown::own().stateless_id);
    let generation = u64::from(link::generation()) << GENERATION_SHIFT;
    thread.lend(Some(id.get() ^ generation).filter(|id| id >> GENERATION_SHIFT == 0).unwrap_or(0));
    let result = work(thread, &blocked);
    id.set(thread.slot.id() | generation);
    link::emit(Record::ThreadEnded { thread: thread.slot.id() });
    // SAFETY: it has had neither a clock nor an alternate stack, and nothing refers to it any more.
    unsafe { thread.release() };
    result
}

/// # Safety
/// As for [`Sampler::run`] and [`Sampler::capture`].
unsafe fn write(
    thread: &Thread,
    blocked: &Blocked,
    spool: Spool,
    origin: &Origin,
    block: Block,
    weight: u64,
) -> Option<Held> {
    let image = link::author(0).image;
    let Some(id) = spool.claim_block(image) else {
        spool.count_dropped_sample(Measure::Allocated(block), weight);
        return None;
    };
    let (measure, mut is_stored) = (Measure::Allocated(Block { id, ..block }), false);
    // SAFETY: as the caller promises.
    unsafe {
        Sampler::run(thread, blocked, measure, |sampler| {
            let captured = sampler.capture(spool, origin, measure, weight);
            is_stored = captured.is_stored;
            Countdown::own().latest_ns.set(captured.time_ns);
            Countdown::own().latest_of_flood.set(0);
            check_runtimes(&thread.private_stack);
        });
    }
    if !is_stored {
        spool.abandon_block(image, id);
        return None;
    }
    let held = Held::new(id, weight);
    interval::note_held(held.weight());
    Some(held)
}
