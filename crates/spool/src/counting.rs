//! The part of the control page that serves `softstep pgo`.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The most memory that one [`Record::Piece`](crate::Record::Piece) carries.
pub const PIECE_BYTES: usize = 1024;

/// What the kernel leaves in a robust futex whose owner has died.
const OWNER_DIED: u32 = 1 << 30;

/// Counters may not be dropped as samples may, so their senders wait for the recorder.
#[repr(C)]
pub struct Counting {
    /// A robust futex that the recorder holds, or 0 if it wants samples and not counters.
    pub lifeline: AtomicU32,
    /// A futex that counts the recorder's passes over the spool.
    pub passes: AtomicU32,
    /// How many more pieces may be sent before the next pass. It keeps room for other records.
    pub allowance: AtomicU32,
}

impl Counting {
    /// Whether a recorder wants counters, and is alive.
    pub fn is_listening(&self) -> bool {
        let lifeline = self.lifeline.load(Relaxed);
        lifeline != 0 && lifeline & OWNER_DIED == 0
    }
}
