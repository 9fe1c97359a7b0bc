//! A thread's working memory for starting other programs.

use core::cell::Cell;

use crate::sys;
use crate::sys::mapping::Scratch;

/// A `vfork` child that mapped memory of its own would leave it behind in the parent at every `exec`,
/// so it borrows this from the thread that made it.
#[derive(Default)]
pub struct ExecScratch {
    scratch: Scratch,
    /// The task that is using it. A task finds its own id here only if it is in a signal handler
    /// that has interrupted that use.
    user: Cell<u32>,
}

impl ExecScratch {
    /// # Safety
    /// It must not be in use.
    pub unsafe fn release(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.scratch.release() };
    }

    /// Runs `work` with the calling thread's memory if it has some and that is free, or else with
    /// memory that is mapped for the occasion.
    pub fn lend<T>(own: Option<&Self>, work: impl FnOnce(&Scratch) -> T) -> T {
        let tid = sys::tid().unwrap_or(u32::MAX);
        let spare = Self::default();
        let lent = own.filter(|own| own.user.replace(tid) != tid).unwrap_or(&spare);
        let result = work(&lent.scratch);
        lent.user.set(0);
        // SAFETY: the work is over.
        unsafe { spare.release() };
        result
    }
}
