//! Sends memory to the recorder through the spool, which needs no descriptor and no path, and so
//! works after `chroot`, `setuid` or a sandbox. Unlike a sample, a piece waits for room.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use softstep_spool::{Control, PIECE_BYTES, Record};

use crate::link::{self, Urgency};
use crate::sys;

/// How often a sender checks whether the recorder is still there.
const POLL_NS: u64 = 20_000_000;

/// Whether a recorder wants counters, and is alive.
pub fn is_wanted() -> bool {
    link::spool().is_some_and(|spool| spool.control().counting.is_listening())
}

/// Parts of one module's memory.
pub struct Transfer {
    pub id: u64,
    /// How much has been sent.
    pub bytes: u64,
    bias: u64,
}

impl Transfer {
    pub fn new(bias: u64) -> Option<Self> {
        Some(Self { id: link::spool()?.control().new_id(), bytes: 0, bias })
    }

    /// Sends a range of the file's virtual addresses, but for pieces that are all zeroes.
    ///
    /// # Safety
    /// The range must be mapped.
    pub unsafe fn send(&mut self, range: &Range<u64>) {
        for address in range.clone().step_by(PIECE_BYTES) {
            let length = PIECE_BYTES.min((range.end - address) as usize);
            // Other threads may be counting, so it is copied whole words at a time.
            let mut copy = [0u8; PIECE_BYTES];
            let start = address.wrapping_add(self.bias) as *const u8;
            // SAFETY: as the caller promises, and the copy is long enough.
            unsafe { copy_words(start, &mut copy[..length]) };
            if is_all(&copy, 0) {
                continue;
            }
            let take = |left: u32| left.checked_sub(1);
            persist(|control| {
                control.counting.allowance.fetch_update(Relaxed, Relaxed, take).is_ok()
            });
            emit(Record::Piece { transfer: self.id, address }, &copy[..length]);
            self.bytes += length as u64;
        }
    }
}

/// # Safety
/// As many bytes as `to` holds must be readable at `from`.
unsafe fn copy_words(from: *const u8, to: &mut [u8]) {
    let whole = if from.cast::<u64>().is_aligned() { to.len() / 8 * 8 } else { 0 };
    // SAFETY: as the caller promises; words are read only where they are aligned.
    unsafe {
        for (index, word) in to[..whole].as_chunks_mut().0.iter_mut().enumerate() {
            *word = from.cast::<u64>().add(index).read_volatile().to_ne_bytes();
        }
        (whole..to.len()).for_each(|index| to[index] = from.add(index).read_volatile());
    }
}

pub fn is_all(bytes: &[u8], blank: u8) -> bool {
    bytes.iter().fold(0, |differences, byte| differences | byte ^ blank) == 0
}

/// Stores a record, however long that takes.
pub fn emit(record: Record, text: &[u8]) {
    persist(|control| {
        let is_stored = link::emit_with(record, &[text]);
        // It is not lost, so it must not count as dropped.
        control.dropped_records.fetch_sub((!is_stored).into(), Relaxed);
        is_stored
    });
}

/// Returns once the recorder has dealt with all that has been emitted.
pub fn await_recorder() {
    let mut first = None;
    // The pass that is under way may have begun too early.
    persist(|control| {
        let passes = control.counting.passes.load(SeqCst);
        passes.wrapping_sub(*first.get_or_insert(passes)) >= 2
    });
}

/// Tries after each of the recorder's passes, until `attempt` succeeds or the recorder has gone.
fn persist(mut attempt: impl FnMut(&Control) -> bool) {
    while let Some(control) = link::spool().map(|spool| spool.control()) {
        let passes = &control.counting.passes;
        let seen = passes.load(SeqCst);
        if !control.counting.is_listening() || attempt(control) {
            return;
        }
        link::notify(Urgency::Now);
        sys::time::sleep_on(passes, seen, POLL_NS);
    }
}
