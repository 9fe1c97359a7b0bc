//! The part of the control page that serves `softstep pgo`.

use core::sync::atomic::AtomicU32;

/// The most memory that one [`Record::Piece`](crate::Record::Piece) carries.
pub const PIECE_BYTES: usize = 1024;

/// Counters may not be dropped as samples may, so their senders wait for the recorder.
#[repr(C)]
pub struct Counting {
    /// The recorder holds this only if it wants counters, and not samples.
    pub lifeline: crate::Lifeline,
    /// A futex that counts the recorder's passes over the spool.
    pub passes: AtomicU32,
    /// How many more pieces may be sent before the next pass. It keeps room for other records.
    pub allowance: AtomicU32,
}

impl Counting {
    /// Whether a recorder wants counters, and is alive.
    pub fn is_listening(&self) -> bool {
        self.lifeline.is_held()
    }
}
