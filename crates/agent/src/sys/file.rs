//! Files, and the only way in which the agent may hold a descriptor.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libc::c_int;
use softstep_arch::system_call::read_link_arguments;
use softstep_launch::kernel::calls::{
    CLONE_COPYING_HELPER, CLONE_HELPER, CLONE_HELPER_PROCESS, OPEN_READ, OPEN_WRITE, set_of,
};

use super::gate::{self, Permit};
use super::signal::Blocked;
use super::{Call, Errno, Result, call};
use crate::arch;

/// What decides how [`unobserved`] hides the agent's descriptors.
struct Helpers {
    /// Set once the program shares its descriptors with another process.
    table_is_shared: AtomicBool,
    /// Set for a program that may put a filter on all its threads at any instant, unseen.
    needs_process: AtomicBool,
    /// When a helper task last began or ended.
    last_active_ns: AtomicU64,
}

static HELPERS: Helpers = Helpers {
    table_is_shared: AtomicBool::new(false),
    needs_process: AtomicBool::new(false),
    last_active_ns: AtomicU64::new(0),
};

pub fn note_shared_table() {
    HELPERS.table_is_shared.store(true, Relaxed);
}

/// For a program that has many threads and makes its system calls without libc.
pub fn note_raw_system_calls() {
    HELPERS.needs_process.store(true, Relaxed);
}

/// Whether the calling thread is certain to be the only one.
pub fn is_alone() -> bool {
    if HELPERS.needs_process.load(Relaxed) || gate::check_for_filter() {
        // Slower, but no deny-list holds it. The folder has two links, and one for each thread.
        return status(c"/proc/self/task").is_ok_and(|folder| folder.st_nlink == 3);
    }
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
    if !HELPERS.table_is_shared.load(Relaxed) && is_alone() {
        match work() {
            Err(Errno(libc::EMFILE)) => {}
            result => return result,
        }
    }
    let _permit = Permit::new(set_of(&[Call::Helper, Call::HelperExit, Call::Futex]))?;
    HELPERS.last_active_ns.store(super::time::now_ns(), Relaxed);
    let may_close_range = !(gate::are_filters_untried() && gate::check_for_filter());
    let mut result = None;
    if inherit == Inherit::Nothing && may_close_range {
        // SAFETY: the helper is a task of the agent's own.
        in_helper(CLONE_HELPER, &mut || result = unsafe { own_table() }.ok().map(|()| work()));
    }
    if result.is_none() {
        // A copy holds the program's files open for a moment, so it is the second choice.
        in_helper(CLONE_COPYING_HELPER, &mut || result = Some(work()));
    }
    HELPERS.last_active_ns.store(super::time::now_ns(), Relaxed);
    result.unwrap_or(Err(Errno(libc::EAGAIN)))
}

/// Runs `work` in a thread that is made with these flags, if one can be made. The caller has blocked
/// signals, and holds the permit.
fn in_helper(flags: c_int, work: &mut dyn FnMut()) {
    // A filter for all threads can arrive between the check for one and a call that it kills for.
    // It cannot reach another process, so the work is done in one. That process is made by a helper
    // thread: the kernel makes no thread where a child would be the first of a new PID namespace.
    let mut in_process = || {
        let Ok(_permit) = Permit::new(Call::HelperProcess.bit()) else { return };
        // SAFETY: as below. The wait takes no pointer, and is for the agent's own child.
        unsafe {
            if let pid @ 1.. = arch::run_in_task(CLONE_HELPER_PROCESS, work) {
                let _ =
                    gate::call_permitted(Call::Wait, [pid as usize, 0, libc::__WCLONE as usize]);
            }
        }
    };
    // SAFETY: the flags share memory, the wait is permitted, and signals are blocked.
    unsafe {
        match HELPERS.needs_process.load(Relaxed) {
            true => arch::run_in_task(flags, &mut in_process),
            false => arch::run_in_task(flags, work),
        }
    };
}

/// Whether a helper task may still be counting against a limit on tasks.
pub fn has_helper() -> bool {
    const LINGERING_NS: u64 = 50_000_000;
    super::time::now_ns().saturating_sub(HELPERS.last_active_ns.load(Relaxed)) < LINGERING_NS
}

/// Gives the calling task an empty table of descriptors.
///
/// # Safety
/// The task must be one of the agent's own, and hold no descriptor.
pub unsafe fn own_table() -> Result<()> {
    // SAFETY: it parts this task from the program's table before it closes anything.
    unsafe { call!(CloseRange, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) }.map(drop)
}

/// An open file, closed on drop. Make one only inside [`unobserved`].
pub struct Descriptor(c_int);

impl Descriptor {
    /// # Safety
    /// The agent must have just opened it, and nothing else may close it.
    pub unsafe fn own(number: usize) -> Self {
        Self(number as c_int)
    }

    pub fn open_to_read(folder: c_int, path: &CStr) -> Result<Self> {
        // SAFETY: the path is a C string, and the descriptor is new.
        unsafe { Ok(Self::own(call!(OpenRead, folder, path.as_ptr(), OPEN_READ)?)) }
    }

    pub fn open_to_write(path: &CStr) -> Result<Self> {
        // SAFETY: the path is a C string, and the descriptor is new.
        unsafe { Ok(Self::own(call!(OpenWrite, libc::AT_FDCWD, path.as_ptr(), OPEN_WRITE)?)) }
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
        let _ = unsafe { gate::call_permitted(Call::Close, [self.0 as usize]) };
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

/// The number, in this radix, that follows `key` in a file of `/proc`. Call it only inside
/// [`unobserved`].
pub fn number_after(path: &CStr, key: &[u8], radix: u32) -> Option<u64> {
    // Small, since this may be a thread's own stack. Reads overlap by more than a key and a number.
    const STEP: usize = 448;
    let (file, mut buffer) = (Descriptor::open_to_read(libc::AT_FDCWD, path).ok()?, [0; STEP + 64]);
    for offset in (0..).step_by(STEP) {
        let text = read_at(file.0, offset, &mut buffer);
        if let Some(at) = text.windows(key.len()).take(STEP).position(|window| window == key) {
            let word = text[at + key.len()..].trim_ascii().split(u8::is_ascii_whitespace).next()?;
            return u64::from_str_radix(str::from_utf8(word).ok()?, radix).ok();
        } else if text.len() <= STEP {
            break;
        }
    }
    None
}

pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let arguments =
        read_link_arguments(path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len());
    // SAFETY: the path is a C string, and the kernel writes at most the buffer's length.
    let length = unsafe { gate::call_checked(Call::ReadLink, arguments) }?;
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
