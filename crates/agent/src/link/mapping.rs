//! This process's mapping of the spool.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use softstep_arch::page;
use softstep_launch::environment::MAX_SPOOL_PATH;
use softstep_launch::kernel::calls::{MAP_OWN, READ_WRITE};
use softstep_launch::search::join;
use softstep_spool::Watches;
use softstep_spool::{Control, MAX_BYTES, Spool};

use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::once::OnceCell;
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, call, mapping};

/// Under a limit on address space, only the start of the spool is mapped: the limit divided by this,
/// or else the least that holds lanes.
const ADDRESS_SPACE_DIVISOR: u64 = 64;
const LEAST_BYTES: usize = 292 << 10;

/// A forked child inherits the mapping, and so all of this.
struct Mapping {
    /// 0 until the spool is attached.
    address: AtomicUsize,
    bytes: AtomicUsize,
    /// The length of the spool's file.
    whole_bytes: AtomicUsize,
    has_locked_memory: AtomicBool,
    path: OnceCell<[u8; MAX_SPOOL_PATH]>,
}

static MAPPING: Mapping = Mapping {
    address: AtomicUsize::new(0),
    bytes: AtomicUsize::new(0),
    whole_bytes: AtomicUsize::new(0),
    has_locked_memory: AtomicBool::new(false),
    path: OnceCell::new(),
};

/// Maps a spool, and lets `announce` write to it before any other thread can. That is also given the
/// id, in this PID namespace, of the process that holds the spool's record lock.
///
/// # Safety
/// No other thread may be doing the same, and no spool may be attached yet.
pub(super) unsafe fn attach(
    blocked: &Blocked,
    path: &CStr,
    announce: impl FnOnce(Spool, Option<u64>),
) -> sys::Result<Spool<'static>> {
    let (address, bytes, holder) = file::unobserved(blocked, Inherit::Nothing, || {
        let file = Descriptor::open_to_write(path)?;
        let whole = file.status()?.st_size as usize;
        MAPPING.whole_bytes.store(whole, Relaxed);
        let share = (sys::limit(libc::RLIMIT_AS) / ADDRESS_SPACE_DIVISOR) as usize;
        let bytes = whole.min(MAX_BYTES).min(share.max(LEAST_BYTES + whole / 1024));
        // The lock lives as long as any copy of the mapping, which tells the recorder whether
        // anything in the tree is still alive.
        // SAFETY: it takes no pointer.
        let _ = unsafe { call!(Lock, file.number(), libc::LOCK_SH | libc::LOCK_NB) };
        Ok((mapping::map_shared(&file, bytes)?, bytes, file.lock_holder()))
    })?;
    // SAFETY: the mapping was just made, and is dropped only if it is not kept.
    let spool = unsafe {
        match spool_at(address, bytes).filter(|spool| spool.control().is_ours()) {
            Some(spool) => spool,
            None => return mapping::unmap(address, bytes).and(Err(Errno(libc::EINVAL))),
        }
    };
    MAPPING.path.text_or_fill(|buffer| _ = join(buffer, &[path.to_bytes()]));
    announce(spool, holder);
    MAPPING.bytes.store(bytes, Relaxed);
    MAPPING.address.store(address, SeqCst);
    Ok(spool)
}

/// # Safety
/// The memory must be mapped, writable and aligned for as long as the result is used.
unsafe fn spool_at(address: usize, bytes: usize) -> Option<Spool<'static>> {
    // SAFETY: as the caller promises; atomics may be changed by anyone.
    let words = unsafe { core::slice::from_raw_parts(address as *const AtomicU64, bytes / 8) };
    Spool::over_start(words, MAPPING.whole_bytes.load(Relaxed))
}

/// The spool's control page, which is quicker to find than its lanes.
#[inline]
pub fn control() -> Option<&'static Control> {
    // SAFETY: an attached spool begins with it, is never unmapped, and moves only while there is
    // one thread.
    unsafe { (MAPPING.address.load(Acquire) as *const Control).as_ref() }
}

pub fn spool() -> Option<Spool<'static>> {
    let address = Some(MAPPING.address.load(Acquire)).filter(|&address| address != 0)?;
    // SAFETY: an attached spool is never unmapped, and moves only while there is one thread.
    unsafe { spool_at(address, MAPPING.bytes.load(Relaxed)) }
}

/// The spool's table of watched channels, which is quicker to find too.
#[inline]
pub fn watches() -> Option<Watches<'static>> {
    let address = Some(MAPPING.address.load(Acquire)).filter(|&address| address != 0)?;
    let words = MAPPING.bytes.load(Relaxed) / 8;
    // SAFETY: as for `spool`; atomics may be changed by anyone.
    let words = unsafe { core::slice::from_raw_parts(address as *const AtomicU64, words) };
    Watches::over(words, MAPPING.whole_bytes.load(Relaxed))
}

/// Runs `lock`, which is `mlockall`, and unlocks the spool afterwards. If there is no other thread,
/// the spool is also shrunk meanwhile, so that it does not count against the limit on locked memory.
pub fn without_spool<T>(_: &Blocked, lock: impl FnOnce() -> T) -> T {
    MAPPING.has_locked_memory.store(true, Relaxed);
    let (address, bytes) = (MAPPING.address.load(Acquire), MAPPING.bytes.load(Relaxed));
    if address == 0 {
        return lock();
    }
    // SAFETY: with one thread and no signals, nothing uses the spool while it is short. A shared
    // mapping of a file grows back over the same pages.
    unsafe {
        let is_short = file::is_alone() && call!(Remap, address, bytes, page::bytes()).is_ok();
        let result = lock();
        let _ = call!(Unlock, address, if is_short { page::bytes() } else { bytes });
        if is_short {
            let grown = call!(Remap, address, page::bytes(), bytes, libc::MREMAP_MAYMOVE);
            MAPPING.address.store(grown.unwrap_or(0), Release);
        }
        result
    }
}

/// Whether the program has asked for all its memory to be locked.
pub fn has_locked_memory() -> bool {
    MAPPING.has_locked_memory.load(Relaxed)
}

/// Handles a fault at this address, and says whether it could. A fault in the spool means that its
/// file has been truncated, so private memory is put in its place and marked as finished.
pub fn replace_spool_at(fault_address: usize) -> bool {
    let (address, bytes) = (MAPPING.address.load(Acquire), MAPPING.bytes.load(Relaxed));
    let flags = MAP_OWN | libc::MAP_FIXED;
    // SAFETY: the memory is the agent's, and any contents are valid for a spool.
    let is_replaced = (address..address + bytes).contains(&fault_address)
        && unsafe { call!(MapOver, address, bytes, READ_WRITE, flags, usize::MAX, 0) }.is_ok();
    if let Some(control) = control().filter(|_| is_replaced) {
        control.finished.store(1, Relaxed);
    }
    is_replaced
}

pub fn spool_path() -> &'static CStr {
    MAPPING.path.text().unwrap_or_default()
}
