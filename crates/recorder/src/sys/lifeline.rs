//! A word of shared memory that the kernel marks when this process dies, however it dies.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::check;

/// Makes `word` a robust futex of the calling thread. That takes the place of libc's list of
/// robust mutexes, of which this program has none.
pub fn hold(word: &AtomicU32) -> io::Result<()> {
    // The list's head (first entry, distance to each entry's word, pending entry), and one entry.
    let list: &mut [usize; 4] = Box::leak(Box::default());
    let (head, entry) = (&raw const list[0] as usize, &raw const list[3] as usize);
    *list = [entry, (word.as_ptr() as usize).wrapping_sub(entry), 0, head];
    word.store(rustix::thread::gettid().as_raw_pid() as u32, SeqCst);
    // SAFETY: the list is never freed. The kernel touches the word only as the thread ends, and
    // only if it is still mapped and holds the thread's id.
    check(unsafe { libc::syscall(libc::SYS_set_robust_list, head, 3 * size_of::<usize>()) })
        .map(drop)
}
