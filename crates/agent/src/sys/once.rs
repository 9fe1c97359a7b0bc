//! Cells that are written once. They never block, so a signal handler may use them.

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

const EMPTY: u8 = 0;
const FILLING: u8 = 1;
const FILLED: u8 = 2;

/// A value that whichever thread or handler comes first fills in. The others do not wait for it:
/// they find no value. If filling is cut short by a fault or a `fork`, the cell never gets one.
///
/// An empty cell is all zeroes, so it can lie in `.bss.tables`. Its value is never dropped.
#[repr(C)] // the stage shares a page with the value's first bytes
pub struct OnceCell<T> {
    stage: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: only the thread that has claimed the cell writes the value, and it is shared only after
// that thread has published it.
unsafe impl<T: Send + Sync> Sync for OnceCell<T> {}

impl<T> OnceCell<T> {
    pub const fn new() -> Self {
        Self { stage: AtomicU8::new(EMPTY), value: UnsafeCell::new(MaybeUninit::zeroed()) }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        let is_filled = self.stage.load(Acquire) == FILLED;
        // SAFETY: a filled cell holds a value, and is never written again.
        is_filled.then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }

    /// Stores the value, or gives it back if the cell is full or is being filled.
    pub fn set(&self, value: T) -> Result<(), T> {
        if !self.claim() {
            return Err(value);
        }
        // SAFETY: this thread has claimed the cell.
        unsafe { (*self.value.get()).write(value) };
        self.stage.store(FILLED, Release);
        Ok(())
    }

    /// Fills an empty cell in place, for a value that is too large to move. `fill` says whether it
    /// has finished. If not, the next caller finds the value as `fill` left it.
    ///
    /// # Safety
    /// All zeroes must be a valid `T`.
    #[inline]
    pub unsafe fn get_or_fill(&self, fill: impl FnOnce(&mut T) -> bool) -> Option<&T> {
        if self.stage.load(Relaxed) == EMPTY && self.claim() {
            // SAFETY: this thread has claimed the cell, which holds zeroes or what a `fill` left.
            let is_finished = fill(unsafe { (*self.value.get()).assume_init_mut() });
            self.stage.store(if is_finished { FILLED } else { EMPTY }, Release);
        }
        self.get()
    }

    fn claim(&self) -> bool {
        self.stage.compare_exchange(EMPTY, FILLING, Acquire, Relaxed).is_ok()
    }
}

/// A C string in a buffer.
impl<const BYTES: usize> OnceCell<[u8; BYTES]> {
    pub fn text(&self) -> Option<&CStr> {
        CStr::from_bytes_until_nul(self.get()?).ok()
    }

    /// `fill` is given a buffer of zeroes.
    pub fn text_or_fill(&self, fill: impl FnOnce(&mut [u8; BYTES])) -> Option<&CStr> {
        // SAFETY: any bytes are valid.
        unsafe {
            self.get_or_fill(|buffer| {
                fill(buffer);
                true
            })
        };
        self.text()
    }
}

/// A word that any thread may work out, because all get the same answer.
pub struct CachedWord {
    /// One more than the answer, or 0.
    stored: AtomicUsize,
}

impl CachedWord {
    pub const fn new() -> Self {
        Self { stored: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn get_or(&self, compute: impl FnOnce() -> usize) -> usize {
        #[cold]
        #[inline(never)]
        fn fill(stored: &AtomicUsize, compute: impl FnOnce() -> usize) -> usize {
            let answer = compute();
            stored.store(answer.wrapping_add(1), Relaxed);
            answer
        }
        self.get().unwrap_or_else(|| fill(&self.stored, compute))
    }

    #[inline]
    pub fn get(&self) -> Option<usize> {
        self.stored.load(Relaxed).checked_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_value_is_kept() {
        let cell = OnceCell::new();
        assert_eq!(cell.get(), None);
        assert_eq!((cell.set(1), cell.set(2), cell.get()), (Ok(()), Err(2), Some(&1)));
    }

    #[test]
    fn a_handler_that_interrupts_the_filling_finds_nothing_and_does_not_wait() {
        let cell = OnceCell::<[u8; 2]>::new();
        let text = cell.text_or_fill(|buffer| {
            buffer[0] = b'a';
            assert_eq!(cell.text_or_fill(|buffer| buffer[0] = b'b'), None);
        });
        assert_eq!(text, Some(c"a"));
    }

    #[test]
    fn unfinished_work_is_hidden_and_is_taken_up_again() {
        let cell = OnceCell::<u32>::new();
        let count_to_two = |count: &mut u32| {
            *count += 1;
            *count == 2
        };
        // SAFETY: zero is a valid integer.
        let answers = [(); 3].map(|()| unsafe { cell.get_or_fill(count_to_two) }.copied());
        assert_eq!(answers, [None, Some(2), Some(2)]);
    }
}
