//! A word by which agents learn of the recorder's death.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// What the kernel leaves in a robust futex whose owner has died.
const OWNER_DIED: u32 = 1 << 30;

/// A robust futex. It is 0 unless a recorder has taken it.
#[repr(transparent)]
pub struct Lifeline(pub AtomicU32);

impl Lifeline {
    /// Whether a recorder has taken it, and is alive.
    pub fn is_held(&self) -> bool {
        let word = self.0.load(Relaxed);
        word != 0 && word & OWNER_DIED == 0
    }

    /// Whether a recorder has taken it, and has died.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.0.load(Relaxed) & OWNER_DIED != 0
    }
}
