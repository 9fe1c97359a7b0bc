//! The size of a page. On some processors it depends on how the kernel was built, so code that
//! needs a constant must say which bound it means.

/// The smallest size that a page can have. If one byte of an aligned block of this size can be
/// read, then all of it can.
pub const MIN_BYTES: usize = 4096;

/// The largest size that a page can have. An offset that is a multiple of it is page-aligned on
/// every kernel.
pub const MAX_BYTES: usize = 4096;

/// The size of a page on the running kernel. It may be called in a signal handler.
#[inline]
pub fn bytes() -> usize {
    4096
}
