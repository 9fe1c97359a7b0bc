//! What a keeper can see of its process's rights. It is for changes that no wrapper saw.

use core::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};

use libc::c_int;
use softstep_launch::kernel::calls::OPEN_READ;
use softstep_launch::search::join;

use super::raw::raw;
use crate::link;
use crate::sys::{self, text};

/// Room for the lines of a process's `status` up to its capabilities, with hundreds of groups.
const STATUS_BYTES: usize = 8 << 10;

/// The process's rights as they were when the keeper got its copy of them.
pub struct Rights {
    /// The process's `status`, in the keeper's own table.
    status: AtomicI32,
    /// Their [`credentials`] hash, or 0 if it could not be read.
    credentials: AtomicU64,
}

fn in_proc<'a>(name: &[u8], buffer: &'a mut [u8; 48]) -> &'a core::ffi::CStr {
    let mut digits = [0; 20];
    let parts = [b"/proc/", text::decimal(link::pid().into(), &mut digits), name];
    join(buffer, &parts).unwrap_or_default()
}

/// A hash of the ids, groups and capabilities that the process could not take back if it gave
/// them up. Its effective ids are left out, since servers switch those to and fro.
fn credentials(status: c_int) -> Option<u64> {
    let mut buffer = [0u8; STATUS_BYTES];
    // SAFETY: the kernel writes at most the buffer's length, and the offset is 0.
    let length = unsafe {
        raw(libc::SYS_pread64, [status as usize, buffer.as_mut_ptr() as usize, STATUS_BYTES])
    };
    let lines = buffer.get(..usize::try_from(length).ok()?)?.split(|&byte| byte == b'\n');
    Some(lines.fold(0, |hash, line| {
        let mut fields = line.split(|&byte| byte == b'\t');
        let [key, real, _, saved] = core::array::from_fn(|_| fields.next().unwrap_or_default());
        match key {
            b"Uid:" | b"Gid:" | b"Groups:" | b"CapPrm:" | b"CapBnd:" => {
                sys::mix(hash, sys::hash(&[real, saved]))
            }
            _ => hash,
        }
    }))
}

fn inode(path: &core::ffi::CStr) -> Option<(u64, u64)> {
    // SAFETY: zeroes are a valid `stat`, which the kernel fills; the path is a C string.
    unsafe {
        let mut found: libc::stat = core::mem::zeroed();
        let arguments = [libc::AT_FDCWD as usize, path.as_ptr() as usize, &raw mut found as usize];
        (raw(libc::SYS_newfstatat, arguments) == 0).then_some((found.st_dev, found.st_ino))
    }
}

impl Rights {
    pub const fn new() -> Self {
        Self { status: AtomicI32::new(0), credentials: AtomicU64::new(0) }
    }

    /// Call it in the task that starts the keeper, while the process is waiting for that.
    pub fn note(&self) {
        let mut buffer = [0; 48];
        let path = in_proc(b"/status", &mut buffer).as_ptr() as usize;
        // SAFETY: the path is a C string.
        let status =
            unsafe { raw(libc::SYS_openat, [libc::AT_FDCWD as usize, path, OPEN_READ as usize]) };
        self.status.store(status as c_int, SeqCst);
        self.credentials.store(credentials(status as c_int).unwrap_or(0), SeqCst);
    }

    pub fn have_changed(&self) -> bool {
        let root = inode(in_proc(b"/root", &mut [0; 48]));
        let before = Some(self.credentials.load(SeqCst)).filter(|&hash| hash != 0);
        credentials(self.status.load(SeqCst)).zip(before).is_some_and(|(now, before)| now != before)
            || root.zip(inode(c"/")).is_some_and(|(root, own)| root != own)
    }
}
