//! A program with an allocator of its own asks for its allocations, with no softstep in front.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;

use softstep::{Profiler, SampledAllocator};

const MIB: usize = 1 << 20;
const LARGE: usize = 64 << 10;

/// Maps large blocks, where no wrapper of `malloc` sees them, and gets the others from `malloc`.
struct Own;

#[allow(unsafe_code)]
// SAFETY: each block goes back to where its size says that it came from.
unsafe impl GlobalAlloc for Own {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: as the caller promises. No test asks for more alignment than a page has.
        unsafe {
            match layout.size() {
                LARGE => libc::mmap(std::ptr::null_mut(), LARGE, access, flags, -1, 0).cast(),
                _ => System.alloc(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe {
            match layout.size() {
                LARGE => _ = libc::munmap(block.cast(), LARGE),
                _ => System.dealloc(block, layout),
            }
        }
    }
}

#[global_allocator]
static ALLOCATOR: SampledAllocator<Own> = SampledAllocator(Own);

#[inline(always)]
fn blocks(size: usize) -> Vec<Vec<u8>> {
    black_box(Vec::from_iter((0..768 * MIB / size).map(|_| Vec::with_capacity(size))))
}

#[inline(never)]
fn mapped_and_kept() -> Vec<Vec<u8>> {
    blocks(LARGE)
}

#[inline(never)]
fn from_malloc_and_dropped() -> Vec<Vec<u8>> {
    blocks(LARGE / 2)
}

#[test]
fn each_block_is_counted_once_on_whichever_thread() {
    let started = Barrier::new(2);
    let profile = thread::scope(|threads| {
        let old = threads.spawn(|| (started.wait(), mapped_and_kept()));
        let scope = Profiler::new().memory().start().unwrap();
        started.wait();
        let dropped = from_malloc_and_dropped();
        threads.spawn(|| drop(dropped)).join().unwrap();
        let _kept = old.join().unwrap();
        scope.stop().unwrap()
    });
    let rows = profile.allocations();
    for (name, expected) in [("mapped_and_kept", [768, 768]), ("from_malloc_and_dropped", [768, 0])]
    {
        let row = rows.iter().find(|row| row.function.ends_with(name)).unwrap();
        let found = [row.allocated_bytes, row.live_bytes].map(|bytes| bytes as usize / MIB);
        let is_near =
            |index: usize| found[index].abs_diff(expected[index]) <= expected[index] * 15 / 100;
        assert!(is_near(0) && is_near(1), "{name}: {found:?}");
    }
}
