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
    is_detached: AtomicBool,
    /// How much memory at `address` stays the agent's for later spools.
    detached_bytes: AtomicUsize,
    has_locked_memory: AtomicBool,
    path: OnceCell<[u8; MAX_SPOOL_PATH]>,
}

static MAPPING: Mapping = Mapping {
    address: AtomicUsize::new(0),
    bytes: AtomicUsize::new(0),
    whole_bytes: AtomicUsize::new(0),
    is_detached: AtomicBool::new(false),
    detached_bytes: AtomicUsize::new(0),
    has_locked_memory: AtomicBool::new(false),
    path: OnceCell::new(),
};

/// A spool's file that has been mapped, and not yet checked.
pub struct Mapped {
    address: usize,
    bytes: usize,
    /// The id, in this PID namespace, of the process that holds the file's record lock.
    pub(super) lock_holder: Option<u64>,
}

/// Maps a spool's file. It takes the place of one that was [detached](detach), since other threads may
/// still use that memory.
///
/// # Safety
/// No other thread may be doing the same, and no spool may be attached.
pub unsafe fn map(file: &Descriptor) -> sys::Result<Mapped> {
    let whole = file.status()?.st_size as usize;
    MAPPING.whole_bytes.store(whole, Relaxed);
    let share = (sys::limit(libc::RLIMIT_AS) / ADDRESS_SPACE_DIVISOR) as usize;
    let bytes = whole.min(MAX_BYTES).min(share.max(LEAST_BYTES + whole / 1024));
    // The lock lives as long as any copy of the mapping, which tells the recorder whether anything in
    // the tree is still alive.
    // SAFETY: it takes no pointer.
    let _ = unsafe { call!(Lock, file.number(), libc::LOCK_SH | libc::LOCK_NB) };
    let (address, bytes) = match MAPPING.address.load(Acquire) {
        0 => (mapping::map_shared(file, bytes)?, bytes),
        earlier => {
            let bytes = bytes.min(MAPPING.detached_bytes.load(Relaxed));
            let flags = libc::MAP_SHARED | libc::MAP_FIXED;
            // SAFETY: that much memory there is the agent's, and any contents are valid for a spool.
            (
                unsafe {
                    call!(MapSharedOver, earlier, bytes, READ_WRITE, flags, file.number(), 0)
                }?,
                bytes,
            )
        }
    };
    Ok(Mapped { address, bytes, lock_holder: file.lock_holder() })
}

/// The same for the file at a path, which is noted for the programs that this one runs.
///
/// # Safety
/// As for [`map`].
pub(super) unsafe fn map_path(blocked: &Blocked, path: &CStr) -> sys::Result<Mapped> {
    // SAFETY: as the caller promises.
    let work = || unsafe { map(&Descriptor::open_to_write(path)?) };
    file::unobserved(blocked, Inherit::Nothing, work)
        .inspect(|_| _ = MAPPING.path.text_or_fill(|buffer| _ = join(buffer, &[path.to_bytes()])))
}

/// Makes a mapped file the process's spool. `announce` writes to it first.
///
/// # Safety
/// As for [`map`], which must just have given `mapped`.
pub(super) unsafe fn attach(
    mapped: &Mapped,
    announce: impl FnOnce(Spool),
) -> sys::Result<Spool<'static>> {
    let Mapped { address, bytes, .. } = *mapped;
    // SAFETY: the mapping was just made, and is given up only if it is not kept.
    let spool = unsafe { spool_at(address, bytes) };
    let Some(spool) = spool.filter(|spool| spool.control().is_ours()) else {
        match MAPPING.address.load(Acquire) {
            // SAFETY: nothing else has seen it.
            0 => unsafe { mapping::unmap(address, bytes) }?,
            _ => detach(),
        }
        return Err(Errno(libc::EINVAL));
    };
    announce(spool);
    MAPPING.bytes.store(bytes, Relaxed);
    MAPPING.address.store(address, SeqCst);
    MAPPING.is_detached.store(false, SeqCst);
    Ok(spool)
}

/// Lets go of the spool's file. Private memory takes its place, and is marked as finished.
pub fn detach() {
    let bytes = MAPPING.bytes.load(Relaxed);
    let bytes = MAPPING.detached_bytes.fetch_max(bytes, Relaxed).max(bytes);
    replace_with_private_memory(MAPPING.address.load(Acquire), bytes);
    MAPPING.is_detached.store(true, SeqCst);
}

/// Whether there is a spool that has not been [detached](detach). It may be finished.
pub fn is_attached() -> bool {
    control().is_some() && !MAPPING.is_detached.load(SeqCst)
}

fn replace_with_private_memory(address: usize, bytes: usize) -> bool {
    let flags = MAP_OWN | libc::MAP_FIXED;
    // SAFETY: the memory is the agent's, and any contents are valid for a spool.
    let replace = || unsafe { call!(MapOver, address, bytes, READ_WRITE, flags, usize::MAX, 0) };
    let control = control().filter(|_| replace().is_ok());
    control.inspect(|control| control.finished.store(1, Relaxed)).is_some()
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
    (address..address + bytes).contains(&fault_address)
        && replace_with_private_memory(address, bytes)
}

pub fn spool_path() -> &'static CStr {
    MAPPING.path.text().unwrap_or_default()
}
