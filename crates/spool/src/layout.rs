//! Where things are in a spool. The geometry follows from the size alone, so there is no header
//! that a reader would have to believe.

#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::AtomicU64;

use crate::Control;
use crate::watches::{self, Watches};

/// The smallest spool, in bytes.
pub const MIN_BYTES: usize = 8 << 10;
/// The largest spool, in bytes.
pub const MAX_BYTES: usize = 1 << 30;

const CONTROL_WORDS: usize = 128;
const CURSOR_WORDS: usize = size_of::<Cursors>() / 8;
/// Room for three of the deepest stacks.
const LONGEST_LANE_WORDS: usize = 8 << 10;
/// One lane in this many is for records.
const GROUP: usize = 4;
/// Each ring is followed by a part of the table of blocks, which is this many times shorter. So any
/// start of the spool has some of the table.
const RING_WORDS_PER_BLOCK_SLOT: usize = 8;

const _: () = assert!(size_of::<Control>() <= CONTROL_WORDS * 8);

/// The state of one lane, on a cache line of its own. Positions count words and never wrap.
#[repr(C)]
pub(crate) struct Cursors {
    /// The id of the image that is writing, or 0.
    pub holder: AtomicU64,
    /// The end of the last whole entry. Storing it is what makes an entry count.
    pub head: AtomicU64,
    /// The end of what is safely in the file. Room before it may be written again.
    pub tail: AtomicU64,
    /// What `tail` will be once the block that is being written is in the file.
    pub staged: AtomicU64,
    _padding: [AtomicU64; 4],
}

/// One ring of words.
#[derive(Clone, Copy)]
pub(crate) struct Lane<'a> {
    pub cursors: &'a Cursors,
    ring: &'a [AtomicU64],
}

impl Lane<'_> {
    pub fn capacity(&self) -> u64 {
        self.ring.len() as u64
    }

    pub fn word(&self, position: u64) -> &AtomicU64 {
        &self.ring[position as usize & (self.ring.len() - 1)]
    }
}

/// Samples have lanes apart from records, so that a flood of them never costs a name or a process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Record,
    Sample,
}

/// The words from the start of one ring to the start of the next.
fn stride(lane_words: usize) -> usize {
    lane_words + lane_words / RING_WORDS_PER_BLOCK_SLOT
}

/// A view of a spool's memory.
#[derive(Clone, Copy)]
pub struct Spool<'a> {
    control: &'a Control,
    cursors: &'a [Cursors],
    rings: &'a [AtomicU64],
    lane_words: usize,
    /// How many rings are mapped.
    usable: usize,
    watches: Option<Watches<'a>>,
}

impl<'a> Spool<'a> {
    /// Lays a spool over `words`, or gives `None` if their size is out of bounds.
    pub fn over(words: &'a [AtomicU64]) -> Option<Self> {
        Self::over_start(words, size_of_val(words))
    }

    /// The same for a writer that can afford to map only the start of a spool of `whole_bytes`.
    /// It uses the lanes that lie there, and gives `None` if those are too few.
    pub fn over_start(words: &'a [AtomicU64], whole_bytes: usize) -> Option<Self> {
        if !(MIN_BYTES..=MAX_BYTES).contains(&whole_bytes) {
            return None;
        }
        let rest_words = whole_bytes / 8 - CONTROL_WORDS - watches::table_words(whole_bytes);
        let most_slots = (rest_words / GROUP - CURSOR_WORDS) / (RING_WORDS_PER_BLOCK_SLOT + 1);
        let lane_words = LONGEST_LANE_WORDS.min(RING_WORDS_PER_BLOCK_SLOT << most_slots.ilog2());
        let lanes = rest_words / (stride(lane_words) + CURSOR_WORDS);
        let (control, rest) = words.split_at_checked(CONTROL_WORDS)?;
        let (cursors, rings) = rest.split_at_checked(lanes * CURSOR_WORDS)?;
        let usable = lanes.min(rings.len() / stride(lane_words));
        if usable < GROUP {
            return None;
        }
        // SAFETY: both types are `repr(C)` runs of atomic integers, for which any bits are valid
        // and eight-byte alignment is enough, and each slice was cut to hold what it is cast to.
        let (control, cursors) = unsafe {
            (
                &*control.as_ptr().cast::<Control>(),
                core::slice::from_raw_parts(cursors.as_ptr().cast::<Cursors>(), lanes),
            )
        };
        let watches = Watches::over(words, whole_bytes);
        Some(Self { control, cursors, rings, lane_words, usable, watches })
    }

    /// The control page.
    pub fn control(&self) -> &'a Control {
        self.control
    }

    /// The table of watched channels, if the whole spool is mapped.
    pub fn watches(&self) -> Option<Watches<'a>> {
        self.watches
    }

    pub(crate) fn lanes(&self, class: Class) -> Range<usize> {
        let (all_for_records, usable_for_records) =
            (self.cursors.len() / GROUP, self.usable / GROUP);
        let usable_for_samples = match self.usable == self.cursors.len() {
            true => self.usable - all_for_records,
            false => usable_for_records * (GROUP - 1),
        };
        match class {
            Class::Record => 0..usable_for_records,
            Class::Sample => all_for_records..all_for_records + usable_for_samples,
        }
    }

    /// The rings of the two classes are interleaved, so that any start of the spool has both.
    pub(crate) fn lane(&self, index: usize) -> Lane<'a> {
        let groups = self.cursors.len() / GROUP;
        let ring = match index.checked_sub(groups) {
            None => index * GROUP,
            Some(sample) if index < groups * GROUP => sample + sample / (GROUP - 1) + 1,
            Some(_) => index,
        };
        Lane {
            cursors: &self.cursors[index],
            ring: &self.rings[ring * stride(self.lane_words)..][..self.lane_words],
        }
    }

    /// The room for samples in the whole spool.
    pub(crate) fn sample_words(&self) -> u64 {
        ((self.cursors.len() - self.cursors.len() / GROUP) * self.lane_words) as u64
    }

    fn block_slots_per_ring(&self) -> usize {
        self.lane_words / RING_WORDS_PER_BLOCK_SLOT
    }

    /// How many slots of the table of blocks are mapped.
    pub(crate) fn block_slot_count(&self) -> usize {
        self.usable * self.block_slots_per_ring()
    }

    pub(crate) fn whole_block_slot_count(&self) -> usize {
        self.cursors.len() * self.block_slots_per_ring()
    }

    pub(crate) fn block_slot(&self, index: usize) -> Option<&'a AtomicU64> {
        let (ring, offset) =
            (index / self.block_slots_per_ring(), index % self.block_slots_per_ring());
        (ring < self.usable)
            .then(|| &self.rings[ring * stride(self.lane_words) + self.lane_words + offset])
    }

    /// Those slots, in the order of their indices.
    #[cfg(feature = "reader")]
    pub(crate) fn block_slots(self) -> impl Iterator<Item = &'a AtomicU64> {
        let parts = self.rings.chunks_exact(stride(self.lane_words)).take(self.usable);
        parts.flat_map(move |part| &part[self.lane_words..])
    }
}
