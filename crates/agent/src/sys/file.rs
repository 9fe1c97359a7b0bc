//! Files, and the only way in which the agent may hold a descriptor.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libc::c_int;
use softstep_entry::calls::{CLONE_HELPER, OPEN_READ, OPEN_WRITE};

use super::gate::Permit;
use super::signal::Blocked;
use super::{Call, Errno, Result, call};
use crate::x86_64;

/// Set once the program shares its descriptors with another process.
static TABLE_IS_SHARED: AtomicBool = AtomicBool::new(false);
/// When a task of the agent's own last began or ended.
static HELPED_NS: AtomicU64 = AtomicU64::new(0);

pub fn note_shared_table() {
    TABLE_IS_SHARED.store(true, Relaxed);
}

/// Whether the calling thread is certain to be the only one.
pub fn is_alone() -> bool {
    // SAFETY: this changes nothing, and succeeds only in a process with one thread.
    unsafe { call!(Unshare, libc::CLONE_THREAD) }.is_ok()
}

/// Whether the work in [`unobserved`] needs the program's descriptors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inherit {
    Nothing,
    Descriptors,
}

/// Runs `work`, which may open descriptors, where the program cannot see them: in this thread if
/// it is alone, or else in a brief task with a table of its own. `work` may run twice.
pub fn unobserved<T>(
    _: &Blocked,
    inherit: Inherit,
    mut work: impl FnMut() -> Result<T>,
) -> Result<T> {
    let _permit = Permit::new(Call::Close.bit())?;
    if !TABLE_IS_SHARED.load(Relaxed) && is_alone() {
        match work() {
            Err(Errno(libc::EMFILE)) => {}
            result => return result,
        }
    }
    let _permit = Permit::new(Call::Helper.bit() | Call::HelperExit.bit() | Call::Futex.bit())?;
    let mut result = Err(Errno(libc::EAGAIN));
    let mut task = || result = own_table(inherit).and_then(|()| work());
    HELPED_NS.store(super::time::now_ns(), Relaxed);
    // SAFETY: the flags share memory, the wait is permitted, and `Blocked` shows that signals are.
    unsafe { x86_64::run_in_task(CLONE_HELPER, &mut task) };
    HELPED_NS.store(super::time::now_ns(), Relaxed);
    result
}

/// Whether such a task may still be counting against a limit on tasks.
pub fn has_helper() -> bool {
    const LINGERING_NS: u64 = 50_000_000;
    super::time::now_ns().saturating_sub(HELPED_NS.load(Relaxed)) < LINGERING_NS
}

/// Gives the calling task, which must be one of the agent's own, descriptors of its own.
pub fn own_table(inherit: Inherit) -> Result<()> {
    // SAFETY: both calls part this task from the program's table before they touch anything.
    unsafe {
        if inherit == Inherit::Descriptors
            || call!(CloseRange, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE).is_err()
        {
            call!(Unshare, libc::CLONE_FILES)?;
        }
    }
    Ok(())
}

/// An open file, closed on drop. Make one only inside [`unobserved`].
pub struct Descriptor(c_int);

impl Descriptor {
    /// Owns what a call has just opened.
    pub fn new(number: usize) -> Self {
        Self(number as c_int)
    }

    pub fn open_to_read(folder: c_int, path: &CStr) -> Result<Self> {
        // SAFETY: the path is a C string.
        unsafe { call!(OpenRead, folder, path.as_ptr(), OPEN_READ) }.map(Self::new)
    }

    pub fn open_to_write(path: &CStr) -> Result<Self> {
        // SAFETY: the path is a C string.
        unsafe { call!(OpenWrite, libc::AT_FDCWD, path.as_ptr(), OPEN_WRITE) }.map(Self::new)
    }

    pub fn number(&self) -> c_int {
        self.0
    }

    pub fn status(&self) -> Result<libc::stat> {
        status_at(self.0, c"")
    }

    /// The process that holds a record lock on the file, by its id in the caller's namespace.
    pub fn lock_holder(&self) -> Option<u64> {
        // SAFETY: zeroes are a valid lock on the whole file; the kernel reads and fills it.
        unsafe {
            let mut lock = libc::flock { l_type: libc::F_WRLCK as i16, ..core::mem::zeroed() };
            call!(FindLock, self.0, libc::F_GETLK, &raw mut lock).ok()?;
            u64::try_from(lock.l_pid).ok().filter(|&pid| pid != 0)
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own, and `unobserved` holds the permit.
        let _ = unsafe { super::gate::call_permitted(Call::Close, [self.0 as usize]) };
    }
}

/// The status of a path, or of `folder` itself if the path is empty.
pub fn status_at(folder: c_int, path: &CStr) -> Result<libc::stat> {
    // SAFETY: zeroes are a valid `stat`, which the kernel fills; the path is a C string.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        call!(Status, folder, path.as_ptr(), &raw mut status, libc::AT_EMPTY_PATH)?;
        Ok(status)
    }
}

pub fn status(path: &CStr) -> Result<libc::stat> {
    status_at(libc::AT_FDCWD, path)
}

/// Whether the real user may use a path in these ways, such as `W_OK`.
pub fn access(path: &CStr, ways: c_int) -> Result<()> {
    // SAFETY: the path is a C string.
    unsafe { call!(Access, libc::AT_FDCWD, path.as_ptr(), ways) }.map(drop)
}

pub fn is_regular(status: &libc::stat) -> bool {
    status.st_mode & libc::S_IFMT == libc::S_IFREG
}

pub fn read_at(descriptor: c_int, offset: u64, buffer: &mut [u8]) -> &[u8] {
    // SAFETY: the kernel writes at most the buffer's length.
    let length = unsafe { call!(ReadAt, descriptor, buffer.as_mut_ptr(), buffer.len(), offset) };
    &buffer[..length.unwrap_or(0)]
}

pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    // SAFETY: the path is a C string, and the kernel writes at most the buffer's length.
    let length = unsafe { call!(ReadLink, path.as_ptr(), buffer.as_mut_ptr(), buffer.len()) }?;
    Ok(&buffer[..length])
}

pub fn current_folder(buffer: &mut [u8]) -> Result<&[u8]> {
    // SAFETY: the kernel writes at most the buffer's length.
    let length = unsafe { call!(CurrentFolder, buffer.as_mut_ptr(), buffer.len()) }?;
    Ok(&buffer[..length.saturating_sub(1)])
}

/// Calls `visit` with each number that names an entry of a folder.
pub fn numbered_entries(folder: &Descriptor, mut visit: impl FnMut(u32)) -> Result<()> {
    const NAME_OFFSET: usize = 19;
    let mut buffer = [0u8; 4096];
    while let length @ 1.. =
        // SAFETY: the kernel writes at most the buffer's length.
        unsafe { call!(ReadFolder, folder.0, buffer.as_mut_ptr(), buffer.len()) }?
    {
        let mut rest = &buffer[..length];
        while let Some(&[low, high]) = rest.get(NAME_OFFSET - 3..NAME_OFFSET - 1) {
            let entry;
            (entry, rest) = rest.split_at(u16::from_ne_bytes([low, high]).into());
            let name = CStr::from_bytes_until_nul(&entry[NAME_OFFSET..]).unwrap_or_default();
            name.to_str().ok().and_then(|name| name.parse().ok()).into_iter().for_each(&mut visit);
        }
    }
    Ok(())
}
