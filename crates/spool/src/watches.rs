//! The table in which the wall observer says what it has seen threads sleep on.
//!
//! An agent reports a call that may wake a thread only if it finds the call's object here. So the
//! reports follow the observer's rate of polls, and not the program's rate of calls.
//!
//! ```text
//! | hash of the owner and the block: 52 bits | offset in the block: 8 | wants a stack: 1 | credits: 3 |
//! ```
//!
//! Places are grouped in blocks, and all of a block's entries lie in one bucket. A caller of
//! `pthread_cond_signal` therefore need not know which word of that object libc sleeps on.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BLOCK_BITS: u32 = 8;
const FLAG_BITS: u32 = 4;
const WANTS_STACK: u64 = 8;
const CREDITS: u64 = 7;
/// How many wake-ups an entry reports before the observer has to renew it.
const FULL_CREDITS: u64 = 4;
const BUCKET_WORDS: usize = 8;
const MAX_WORDS: usize = 8 << 10;
/// The table takes at most one part in this many of a spool.
const SPOOL_DIVISOR: usize = 128;

/// Owners that are no image.
const ANY_SHARER: u64 = u64::MAX;
const ANY_CLIENT: u64 = u64::MAX - 1;
const ANY_SENDER: u64 = u64::MAX - 2;
/// Keeps descriptors apart from addresses.
const DESCRIPTORS: u64 = 1 << 63;

/// How many words at the end of a spool of this size are the table. It is a power of two.
#[inline]
pub(crate) fn table_words(spool_bytes: usize) -> usize {
    1 << (spool_bytes / 8 / SPOOL_DIVISOR).clamp(BUCKET_WORDS, MAX_WORDS).ilog2()
}

#[inline]
fn mix(a: u64, b: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = u128::from(a.wrapping_mul(ODD) ^ b) * u128::from(ODD);
    (product >> 64) as u64 ^ product as u64
}

/// The id, which is never 0, of the lock or other object at an address in an image.
pub fn object_at(image: u64, address: u64) -> u64 {
    mix(image, address).max(1)
}

/// What one process does with its descriptor, and so may wake a thread at the other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// It writes, or closes.
    Write,
    /// It reads, which makes room, or closes.
    Read,
    /// Only its closing counts.
    Close,
}

/// Something through which a thread can be woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    owner: u64,
    place: u64,
}

impl Channel {
    /// How many channels there are for [signals](Self::signal).
    pub const SIGNALS: u32 = 8;

    /// A futex that is private to an image.
    #[inline]
    pub fn futex(image: u64, address: u64) -> Self {
        Self { owner: image, place: address }
    }

    /// A futex that processes share. Each may have mapped it elsewhere, so only its offset in the
    /// page is known.
    #[inline]
    pub fn shared_futex(address: u64, page_bytes: u64) -> Self {
        Self { owner: ANY_SHARER, place: address % page_bytes }
    }

    /// An action on a descriptor. The three actions on one descriptor are neighbouring places.
    #[inline]
    pub fn descriptor(image: u64, descriptor: u32, action: Action) -> Self {
        let place = DESCRIPTORS | u64::from(descriptor) << BLOCK_BITS | action as u64;
        Self { owner: image, place }
    }

    /// Connecting to the socket that listens on a port, given in network order, or on a Unix path.
    pub fn listener(name: impl IntoIterator<Item = u8>) -> Self {
        let hash = name.into_iter().fold(0, |hash, byte| mix(hash, u64::from(byte) + 1));
        Self { owner: ANY_CLIENT, place: hash >> 1 }
    }

    /// Sending a signal to a process, or with 0 to a group. Processes share a few such channels.
    pub fn signal(pid: u32) -> Self {
        Self { owner: ANY_SENDER, place: u64::from(pid % Self::SIGNALS) << BLOCK_BITS }
    }

    /// What the table, and the report of a wake-up, call it. It is never 0.
    #[inline]
    pub fn key(self) -> u64 {
        let block = mix(self.owner, self.place >> BLOCK_BITS) | 1 << 63;
        let (hash, offset) = (block >> (BLOCK_BITS + FLAG_BITS), self.place % (1 << BLOCK_BITS));
        ((hash << BLOCK_BITS) | offset) << FLAG_BITS
    }
}

/// A watched channel that a call is about to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// The channel's [key](Channel::key).
    pub key: u64,
    /// How far the channel's place is from the one that was asked about.
    pub offset: u64,
    /// Whether the caller is to report its stack too.
    pub wants_stack: bool,
}

/// A view of the table. Only the observer fills and empties its slots.
#[derive(Clone, Copy)]
pub struct Watches<'a>(&'a [AtomicU64]);

impl<'a> Watches<'a> {
    /// The table of a spool of `whole_bytes`, unless `words` are only that spool's start.
    #[inline]
    pub fn over(words: &'a [AtomicU64], whole_bytes: usize) -> Option<Self> {
        let end = whole_bytes / 8;
        words.get(end.checked_sub(table_words(whole_bytes))?..end).map(Self)
    }

    /// The slots in which a key may be.
    #[inline]
    pub fn bucket(self, key: u64) -> core::ops::Range<usize> {
        let hash = (key >> (BLOCK_BITS + FLAG_BITS)) as usize;
        let start = hash.wrapping_mul(BUCKET_WORDS) & (self.0.len() - 1);
        start..start + BUCKET_WORDS
    }

    /// Takes a credit from each entry for one of `places` places from `first` on, and visits it.
    /// They must not be more than a block.
    #[inline]
    pub fn claim(self, first: Channel, places: u64, mut visit: impl FnMut(Hit)) {
        let in_block = places.min((1 << BLOCK_BITS) - first.place % (1 << BLOCK_BITS));
        self.claim_in_block(first.key(), 0, in_block, &mut visit);
        if in_block < places {
            let next = Channel { place: first.place.wrapping_add(in_block), ..first };
            self.claim_in_block(next.key(), in_block, places - in_block, &mut visit);
        }
    }

    #[inline]
    fn claim_in_block(self, first: u64, skipped: u64, places: u64, visit: &mut impl FnMut(Hit)) {
        let bucket = &self.0[self.bucket(first)];
        // Nearly all are empty.
        if bucket.iter().fold(0, |all, slot| all | slot.load(Relaxed)) == 0 {
            return;
        }
        for slot in bucket {
            let word = slot.load(Relaxed);
            let offset = word.wrapping_sub(first) >> FLAG_BITS;
            // A lost race leaves this wake-up out. Another thread has reported one just then.
            if offset < places
                && word & CREDITS != 0
                && slot.compare_exchange(word, (word & !WANTS_STACK) - 1, Relaxed, Relaxed).is_ok()
            {
                let (key, wants_stack) = (word >> FLAG_BITS << FLAG_BITS, word & WANTS_STACK != 0);
                visit(Hit { key, offset: skipped + offset, wants_stack });
            }
        }
    }

    /// Puts a key into a slot of its bucket, with all its credits.
    pub fn arm(self, slot: usize, key: u64, wants_stack: bool) {
        let word = key | FULL_CREDITS | if wants_stack { WANTS_STACK } else { 0 };
        self.0[slot].store(word, Relaxed);
    }

    /// Gives a slot's key back the credits that it has used.
    #[inline]
    pub fn renew(self, slot: usize, key: u64) {
        if self.0[slot].load(Relaxed) & !WANTS_STACK != key | FULL_CREDITS {
            self.arm(slot, key, false);
        }
    }

    /// Empties a slot.
    pub fn disarm(self, slot: usize) {
        self.0[slot].store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Vec<AtomicU64> {
        Vec::from_iter((0..1 << 14).map(|_| AtomicU64::new(0)))
    }

    fn hits(watches: Watches, first: Channel, places: u64) -> Vec<(u64, bool)> {
        let mut found = Vec::new();
        watches.claim(first, places, |hit| found.push((hit.offset, hit.wants_stack)));
        found
    }

    #[test]
    fn a_word_is_found_from_the_start_of_its_object_and_from_nowhere_else() {
        for object in (0x7000..0x7100).step_by(8) {
            let words = table();
            let watches = Watches::over(&words, 8 << 14).unwrap();
            let key = Channel::futex(7, object + 40).key();
            watches.arm(watches.bucket(key).start, key, true);
            assert_eq!(hits(watches, Channel::futex(7, object), 40), []);
            assert_eq!(hits(watches, Channel::futex(7, object + 41), 48), []);
            assert_eq!(hits(watches, Channel::futex(8, object), 48), []);
            assert_eq!(hits(watches, Channel::futex(7, object), 48), [(40, true)]);
        }
    }

    #[test]
    fn an_entry_reports_a_few_wake_ups_until_it_is_renewed() {
        let words = table();
        let watches = Watches::over(&words, 8 << 14).unwrap();
        let channel = Channel::descriptor(7, 3, Action::Write);
        let slot = watches.bucket(channel.key()).end - 1;
        let flood = || Vec::from_iter((0..100).flat_map(|_| hits(watches, channel, 1)));
        watches.arm(slot, channel.key(), true);
        assert_eq!(flood(), [(0, true), (0, false), (0, false), (0, false)]);
        watches.renew(slot, channel.key());
        assert_eq!(flood().len(), 4);
        watches.renew(slot, channel.key());
        watches.disarm(slot);
        assert_eq!(flood(), []);
        assert!(Watches::over(&words[1..], 8 << 14).is_none());
    }
}
