//! Shows softstep the blocks of an allocator that is linked into the program.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::sync::atomic::Ordering::Acquire;

use softstep_abi::table::Table;

use crate::agent;

/// Wraps a global allocator, such as jemalloc or mimalloc, so that its blocks are in memory profiles.
/// Rust's default allocator needs no wrapper.
///
/// ```
/// use std::alloc::System as MyAllocator;
///
/// #[global_allocator]
/// static ALLOCATOR: softstep::SampledAllocator<MyAllocator> = softstep::SampledAllocator(MyAllocator);
/// ```
///
/// Until `softstep record --memory` or a [`Profiler`](crate::Profiler) asks for allocations, each call
/// goes straight on.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampledAllocator<A>(pub A);

#[inline]
fn sampling_agent() -> Option<&'static Table> {
    agent::loaded().filter(|table| table.samples_allocations.load(Acquire))
}

/// Runs `allocate`, which gives a block of this size in the place of `old`, or null.
#[inline]
fn counted<F: FnMut() -> *mut u8>(old: *mut u8, size: usize, mut allocate: F) -> *mut u8 {
    unsafe extern "C" fn call<F: FnMut() -> *mut u8>(allocate: *mut c_void) -> *mut u8 {
        // SAFETY: it is the closure that was passed below, which nothing else is using.
        unsafe { (*allocate.cast::<F>())() }
    }
    match sampling_agent() {
        Some(table) => {
            // The recorder looks for this text, before it says that the program's allocator is unseen.
            std::hint::black_box(b"softstep sampled allocator");
            // SAFETY: the agent samples allocations, and calls that function once with that argument.
            unsafe { (table.allocate)(old, size, call::<F>, (&raw mut allocate).cast()) }
        }
        None => allocate(),
    }
}

// SAFETY: each call is passed on once and unchanged, and its result is returned.
unsafe impl<A: GlobalAlloc> GlobalAlloc for SampledAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        counted(std::ptr::null_mut(), layout.size(), || unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        counted(std::ptr::null_mut(), layout.size(), || unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as the caller promises.
        counted(block, size, || unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some(table) = sampling_agent() {
            (table.free)(block);
        }
        // SAFETY: as the caller promises.
        unsafe { self.0.dealloc(block, layout) }
    }
}
