//! Where a thread's stack and thread-local data lie, relative to its registers.

use core::ops::Range;

/// How much a function may use below its stack pointer. Signal handlers leave that memory alone.
pub const RED_ZONE_BYTES: u64 = 128;

/// Where glibc and musl keep the kernel's id for a thread, as offsets from its `pthread_t`.
pub const TID_OFFSETS: [u64; 2] = [0x2d0, 0x30];

/// The `pthread_t` of the thread that has this thread pointer, in glibc and in musl.
pub const fn pthread_of(thread_pointer: u64) -> u64 {
    thread_pointer
}

/// The address of the thread-local word that is `index` words from the thread pointer, counting
/// from 0. The variables of the objects that were loaded at start-up lie there.
pub const fn static_tls_word(thread_pointer: u64, index: u64) -> u64 {
    thread_pointer.wrapping_sub(8 * (index + 1))
}

/// The memory that libc has allocated for a new thread's stack, given the size that was asked for.
/// libc puts the thread's control block at the top of that memory.
pub const fn stack_allocation(thread_pointer: u64, stack_bytes: u64) -> Range<u64> {
    thread_pointer.saturating_sub(stack_bytes)..thread_pointer
}

/// The size of a `pthread_mutex_t`, in glibc and in musl.
pub const MUTEX_BYTES: u64 = 40;
