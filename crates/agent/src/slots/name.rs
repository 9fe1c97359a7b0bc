//! Announces a thread to the recorder, with its name.

use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softstep_spool::Record;

use super::table::Slot;
use crate::{link, sys};

/// Counts the times that any thread was renamed, so that a sample need not ask for its name.
static RENAMINGS: AtomicU64 = AtomicU64::new(1);

pub fn note_renaming() {
    RENAMINGS.fetch_add(1, Relaxed);
}

/// The name of the agent's own threads, and of those of a recorder that runs inside the process.
pub const OWN_NAME: &core::ffi::CStr = c"softstep";

/// Whether the calling thread is one of those, and so is not to be sampled.
pub fn has_own_name() -> bool {
    sys::thread_name().starts_with(OWN_NAME.to_bytes_with_nul())
}

/// What the recorder has been told about one thread.
#[derive(Default)]
pub struct ThreadName {
    renamings_seen: Cell<u64>,
    announced: Cell<Option<[u8; 16]>>,
    /// Counts from when the kernel's name last changed until a runtime has given its own.
    pub samples_without_full_name: Cell<u16>,
}

impl ThreadName {
    /// Announces the calling thread if it is new or has been renamed. Says whether it had to ask the
    /// kernel for the name, and so has taken some time.
    #[inline]
    pub fn announce(&self, slot: &Slot) -> bool {
        let renamings = RENAMINGS.load(Relaxed);
        if self.renamings_seen.get() == renamings {
            return false;
        }
        let name = sys::thread_name();
        if self.announced.get() != Some(name) {
            let text = name.split(|&byte| byte == 0).next().unwrap_or_default();
            if !link::emit_with(Record::Thread { thread: slot.id(), tid: slot.tid() }, &[text]) {
                return true;
            }
            self.announced.set(Some(name));
            self.samples_without_full_name.set(0);
        }
        self.renamings_seen.set(renamings);
        true
    }

    pub fn is_announced(&self) -> bool {
        self.announced.get().is_some()
    }

    /// For a thread that is new to the recorder, as a forked child's is.
    pub fn forget_announcement(&self) {
        self.renamings_seen.set(0);
        self.announced.set(None);
    }
}
