//! The part of the control page by which agents learn that the recorder has opened their modules.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed, Ordering::SeqCst};

/// How the paths begin of the files that packages install, which nobody deletes or rebuilds from one
/// moment to the next.
const LASTING: &str = "/usr/ /lib/ /lib64/ /bin/ /sbin/ [";

/// Whether the file of a module with this path may be about to go.
pub fn is_transient(path: &[u8]) -> bool {
    !LASTING.split(' ').any(|start| path.starts_with(start.as_bytes()))
}

/// A file can be deleted as soon as its process has ended, so it has to be opened before that.
#[repr(C)]
pub struct Opening {
    /// Counts the transient modules that have been announced.
    pub asked: AtomicU32,
    /// The number of those whose files the recorder has tried to open. A futex.
    pub served: AtomicU32,
    /// One more than a `served` at which an agent gave up waiting, so that no other need wait.
    pub given_up: AtomicU32,
    /// Parts of the keys of some modules whose files the recorder has.
    held: [AtomicU32; 128],
}

impl Opening {
    fn place(&self, key: u64) -> (&AtomicU32, u32) {
        (&self.held[key as usize % self.held.len()], (key >> 32) as u32 | 1)
    }

    /// Whether the recorder is known to have this module's file.
    pub fn is_held(&self, key: u64) -> bool {
        let (place, mark) = self.place(key);
        place.load(Relaxed) == mark
    }

    /// Notes whether the recorder has this module's file.
    pub fn set_held(&self, key: u64, is_held: bool) {
        let (place, mark) = self.place(key);
        place.store(if is_held { mark } else { 0 }, Relaxed);
    }

    /// Whether the recorder has dealt with the module that took `asked` to this number.
    pub fn has_served(&self, request: u32) -> bool {
        self.served.load(SeqCst).wrapping_sub(request) as i32 >= 0
    }
}
