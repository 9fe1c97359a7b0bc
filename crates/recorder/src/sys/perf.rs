//! Perf events on other processes, and the rings that the kernel writes their records to.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::check;
use super::memory::SharedWords;

const HEAD: usize = std::mem::offset_of!(perf_event_mmap_page, data_head) / 8;
const TAIL: usize = std::mem::offset_of!(perf_event_mmap_page, data_tail) / 8;

/// Opens an event on one task, for while it runs on one CPU.
pub fn open(mut settings: perf_event_attr, tid: u32, cpu: u32) -> io::Result<File> {
    settings.size = size_of_val(&settings) as u32;
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the settings are as long as they say, and the descriptor that is returned is new.
    unsafe {
        let opened = perf_event_open(&mut settings, tid as i32, cpu as i32, -1, flags);
        Ok(File::from_raw_fd(check(opened)?))
    }
}

/// Opens an event that sends a thread one signal, as soon as that runs its own code.
pub fn signal_once(tid: u32, signal: libc::c_int) -> io::Result<File> {
    use perf_event_open_sys::bindings::{PERF_COUNT_SW_TASK_CLOCK, PERF_TYPE_SOFTWARE};
    use softstep_launch::kernel::calls::{F_SETOWN_EX, F_SETSIG};
    const PERIOD_NS: u64 = 50_000;
    const OWNER_IS_THREAD: libc::c_int = 0;
    let mut settings = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        config: PERF_COUNT_SW_TASK_CLOCK.into(),
        ..Default::default()
    };
    (settings.sample_period, settings.size) = (PERIOD_NS, size_of_val(&settings) as u32);
    settings.set_disabled(1);
    settings.set_exclude_kernel(1);
    settings.set_exclude_hv(1);
    settings.set_remove_on_exec(1);
    let owner = [OWNER_IS_THREAD, tid as libc::c_int];
    // SAFETY: the kernel reads the settings and the owner, and the descriptor is new.
    unsafe {
        let opened =
            perf_event_open(&mut settings, tid as i32, -1, -1, PERF_FLAG_FD_CLOEXEC.into());
        let event = File::from_raw_fd(check(opened)?);
        check(libc::fcntl(opened, F_SETOWN_EX, &raw const owner))?;
        check(libc::fcntl(opened, F_SETSIG, signal))?;
        check(libc::fcntl(opened, libc::F_SETFL, libc::O_ASYNC))?;
        check(ioctls::REFRESH(opened, 1))?;
        Ok(event)
    }
}

/// Sends an event's records to the ring of another, and returns the id that they will carry.
pub fn redirect(event: &File, owner: &File) -> io::Result<u64> {
    let mut id = 0;
    // SAFETY: both are open events, and the kernel writes one word.
    unsafe {
        check(ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()))?;
        check(ioctls::ID(event.as_raw_fd(), &mut id))?;
    }
    Ok(id)
}

/// The records of one CPU.
pub struct Ring {
    /// A page of control, and then the records.
    mapping: Arc<SharedWords>,
    bytes: usize,
    /// Holds a record that goes round the end.
    joined: Vec<u8>,
}

impl Ring {
    /// `bytes` must be a power of two, of a page or more.
    pub fn map(owner: &File, bytes: usize) -> io::Result<Self> {
        let mapping = SharedWords::map(owner, rustix::param::page_size() + bytes)?;
        Ok(Self { mapping: Arc::new(mapping), bytes, joined: Vec::new() })
    }

    pub fn preview(&self) -> Preview {
        Preview { mapping: self.mapping.clone(), bytes: self.bytes, next: 0 }
    }

    /// The oldest record, if there is one. It is whole unless `most` is less than its length.
    pub fn first(&mut self, most: usize) -> Option<&[u8]> {
        let words = self.mapping.words();
        let (head, tail) = (words[HEAD].load(Acquire), words[TAIL].load(Acquire));
        let waiting = Some(head.wrapping_sub(tail) as usize).filter(|&bytes| bytes >= 8)?;
        let (records, start) = (&words[words.len() - self.bytes / 8..], tail as usize % self.bytes);
        let length = (records[start / 8].load(Acquire) >> 48) as usize;
        let length = length.min(waiting).min(most).min(self.bytes);
        let before_end = length.min(self.bytes - start);
        // SAFETY: both parts lie in the mapping, between the tail and the head, where the kernel
        // writes nothing until the tail is moved; and that needs this borrow to have ended.
        let (front, back) = unsafe {
            let base = records.as_ptr().cast::<u8>();
            (
                std::slice::from_raw_parts(base.add(start), before_end),
                std::slice::from_raw_parts(base, length - before_end),
            )
        };
        if back.is_empty() {
            return Some(front);
        }
        self.joined.clear();
        [front, back].iter().for_each(|part| self.joined.extend_from_slice(part));
        Some(&self.joined)
    }

    /// Gives the room of the oldest record, which has this length, back to the kernel.
    pub fn pop(&mut self, length: usize) {
        self.mapping.words()[TAIL].fetch_add(length.max(8) as u64, Release);
    }
}

/// Lets another thread see a ring's records before they are taken out.
pub struct Preview {
    mapping: Arc<SharedWords>,
    bytes: usize,
    /// The position of the first record that it has not shown.
    next: u64,
}

impl Preview {
    /// Shows each new record, as a function from an index to a word and a count of words. One that
    /// is taken out meanwhile may be written over, so the words can be anything.
    pub fn show_new(&mut self, mut show: impl FnMut(&dyn Fn(usize) -> u64, usize)) {
        let words = self.mapping.words();
        let records = &words[words.len() - self.bytes / 8..];
        let head = words[HEAD].load(Acquire);
        let mut position = self.next.max(words[TAIL].load(Acquire));
        while position < head {
            let start = position as usize / 8;
            let word =
                |index: usize| records[start.wrapping_add(index) % records.len()].load(Relaxed);
            let length = (word(0) >> 48).max(8);
            show(&word, length as usize / 8);
            position += length;
        }
        self.next = head;
    }
}
