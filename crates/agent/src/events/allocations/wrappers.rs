//! The functions that stand in front of an allocator's own.
//!
//! Allocators differ only in where each argument is, so there is a pool of wrappers for each shape of
//! call. A wrapper passes four words on, which covers every form, and serves one function for good.
//! No wrapper has a destructor, so an exception of `operator new` passes through.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::blocks::{around, freed, run_out};
use super::countdown::passes;
use super::held;
use super::sample::Held;

type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> usize;

/// The wrappers for one shape of call.
pub struct Pool {
    wrappers: &'static [Function],
    /// By wrapper: the function that it calls, or 0 while it is unused.
    originals: &'static [AtomicUsize],
}

impl Pool {
    /// The wrapper for a function of this pool's shape, if one is left. A wrapper stands for itself.
    ///
    /// Nothing may call the result before the table of held blocks has been mapped.
    pub fn wrap(&self, function: usize) -> Option<usize> {
        let wrappers = || self.wrappers.iter().map(|&wrapper| wrapper as usize);
        let serves = |original: &AtomicUsize| {
            let found = original.compare_exchange(0, function, Relaxed, Relaxed);
            found.is_ok() || found == Err(function)
        };
        let assign = || wrappers().zip(self.originals).find(|(_, it)| serves(it)).map(|(it, _)| it);
        wrappers().find(|&wrapper| wrapper == function).or_else(assign)
    }
}

/// Defines each pool. A body is given the call's arguments, and a closure that makes the call.
macro_rules! pools {
    ($($(#[$doc:meta])* $name:ident [$($index:literal)*] = |$arguments:pat_param, $forward:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        pub static $name: Pool = {
            static ORIGINALS: [AtomicUsize; [$($index),*].len()] = [const { AtomicUsize::new(0) }; _];
            unsafe extern "C" fn wrapper<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize) -> usize {
                // SAFETY: `Pool::wrap` stored the function before it gave this wrapper out.
                let original = unsafe { core::mem::transmute::<usize, Function>(ORIGINALS[INDEX].load(Relaxed)) };
                let ($arguments, $forward) = ([a, b, c, d], Forward { original, arguments: [a, b, c, d] });
                $body
            }
            Pool { wrappers: &[$(wrapper::<$index>),*], originals: &ORIGINALS }
        };
    )*};
}

/// The program's call, on its way to the allocator.
#[derive(Clone, Copy)]
struct Forward {
    original: Function,
    arguments: [usize; 4],
}

impl Forward {
    #[inline(always)]
    fn call(self) -> usize {
        let [a, b, c, d] = self.arguments;
        // SAFETY: the program keeps that function's contract. Words that it does not take are ignored.
        unsafe { (self.original)(a, b, c, d) }
    }

    /// Makes the call by way of `slow`. Both are jumps, so the usual path needs no frame.
    #[inline(always)]
    fn call_through(
        self,
        slow: extern "C" fn(usize, usize, usize, usize, Function) -> usize,
    ) -> usize {
        let [a, b, c, d] = self.arguments;
        slow(a, b, c, d, self.original)
    }
}

#[cold]
#[inline(never)]
extern "C" fn allocate_sampled(
    size: usize,
    b: usize,
    c: usize,
    d: usize,
    original: Function,
) -> usize {
    let address = Forward { original, arguments: [size, b, c, d] }.call();
    run_out(address, size);
    address
}

/// Frees the block that the argument with this index names.
#[inline(always)]
fn free<const ADDRESS: usize>(forward: Forward) -> usize {
    #[cold]
    #[inline(never)]
    extern "C" fn free_sampled<const ADDRESS: usize>(
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        original: Function,
    ) -> usize {
        let forward = Forward { original, arguments: [a, b, c, d] };
        freed(forward.arguments[ADDRESS]);
        forward.call()
    }
    // SAFETY: no wrapper is called before the table has been mapped.
    match unsafe { held::may_hold(forward.arguments[ADDRESS]) } {
        false => forward.call(),
        true => forward.call_through(free_sampled::<ADDRESS>),
    }
}

/// Counts as a free and an allocation. `resize` gives the block's new address, or 0 if the old one lives
/// on. The old one leaves the table first, since another thread may be given its address at once.
///
/// # Safety
/// The table of held blocks must have been mapped.
#[inline(always)]
pub unsafe fn reallocate(old: usize, size: usize, resize: impl FnOnce() -> usize) -> usize {
    #[cold]
    #[inline(never)]
    fn settle(old: usize, value: u64, is_freed: bool) {
        match if is_freed { None } else { held::insert(old) } {
            Some(entry) => entry.fill(value),
            None => Held::from_word(value).release(),
        }
    }
    // SAFETY: as the caller promises.
    let value = unsafe { held::may_hold(old) }.then(|| held::take(old)).flatten();
    around(size, || {
        let address = resize();
        value.inspect(|&value| settle(old, value, address != 0 || size == 0));
        address
    })
}

pools! {
    /// `malloc(size, ..)` and `operator new`. These must not call another wrapper.
    ALLOCATE [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19] = |[size, ..], forward| {
        if passes(size) { forward.call() } else { forward.call_through(allocate_sampled) }
    };
    /// `valloc(size)`, which may.
    ALLOCATE_PAGES [0 1 2 3] = |[size, ..], forward| around(size, || forward.call());
    /// `calloc(count, size)`.
    ALLOCATE_ARRAY [0 1] = |[count, size, ..], forward| {
        around(count.saturating_mul(size), || forward.call())
    };
    /// `memalign(alignment, size)`, and CPython's `malloc(context, size)`.
    ALLOCATE_SECOND [0 1 2 3 4 5 6 7 8 9 10 11] = |[_, size, ..], forward| around(size, || forward.call());
    /// CPython's `calloc(context, count, size)`.
    ALLOCATE_ARRAY_SECOND [0 1 2 3 4 5 6 7] = |[_, count, size, _], forward| {
        around(count.saturating_mul(size), || forward.call())
    };
    /// `posix_memalign(place, alignment, size)`.
    ALLOCATE_INTO [0 1] = |[place, _, size, _], forward| {
        let mut error = 0;
        around(size, || {
            error = forward.call();
            // SAFETY: on success the allocator has just written that word.
            if error as i32 == 0 { unsafe { *(place as *const usize) } } else { 0 }
        });
        error
    };
    /// `realloc(address, size, ..)`.
    REALLOCATE [0 1 2 3] = |[old, size, ..], forward| {
        // SAFETY: no wrapper is called before the table has been mapped.
        unsafe { reallocate(old, size, || forward.call()) }
    };
    /// CPython's `realloc(context, address, size)`.
    REALLOCATE_SECOND [0 1 2 3 4 5 6 7] = |[_, old, size, _], forward| {
        // SAFETY: no wrapper is called before the table has been mapped.
        unsafe { reallocate(old, size.max(1), || forward.call()) }
    };
    /// jemalloc's `xallocx(address, size, ..)`, which gives the size that the block has now.
    RESIZE_IN_PLACE [0] = |[old, size, ..], forward| {
        let mut reached = 0;
        let resize = || {
            reached = forward.call();
            if reached >= size { old } else { 0 }
        };
        // SAFETY: no wrapper is called before the table has been mapped.
        unsafe { reallocate(old, size.max(1), resize) };
        reached
    };
    /// `free(address, ..)` and `operator delete`.
    FREE [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23] = |_, forward| free::<0>(forward);
    /// CPython's `free(context, address)`.
    FREE_SECOND [0 1 2 3 4 5 6 7] = |_, forward| free::<1>(forward);
}
