//! A path that is written once, by whichever thread or signal handler needs it first.

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Release};

const EMPTY: u8 = 0;
const FILLING: u8 = 1;
const FILLED: u8 = 2;

#[repr(C)] // the stage shares a page with the first bytes
pub struct Path<const BYTES: usize> {
    stage: AtomicU8,
    bytes: UnsafeCell<[u8; BYTES]>,
}

// SAFETY: the bytes are written only by the one who has claimed them, and read only after that.
unsafe impl<const BYTES: usize> Sync for Path<BYTES> {}

impl<const BYTES: usize> Path<BYTES> {
    pub const fn new() -> Self {
        Self { stage: AtomicU8::new(EMPTY), bytes: UnsafeCell::new([0; BYTES]) }
    }

    pub fn get(&self) -> Option<&CStr> {
        // SAFETY: see `Sync`.
        let bytes = (self.stage.load(Acquire) == FILLED).then(|| unsafe { &*self.bytes.get() })?;
        CStr::from_bytes_until_nul(bytes).ok()
    }

    /// `None` while another is filling it. The buffer begins as zeroes.
    pub fn get_or_fill(&self, fill: impl FnOnce(&mut [u8; BYTES])) -> Option<&CStr> {
        if self.stage.compare_exchange(EMPTY, FILLING, Acquire, Acquire).is_ok() {
            // SAFETY: see `Sync`.
            fill(unsafe { &mut *self.bytes.get() });
            self.stage.store(FILLED, Release);
        }
        self.get()
    }
}
