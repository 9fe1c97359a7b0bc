//! What the agent knows about the process that it is in, and its line to the recorder.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use softstep_launch::arguments::kept;
use softstep_launch::environment::MAX_SPOOL_PATH;
use softstep_launch::kernel::calls::{MAP_OWN, READ_WRITE};
use softstep_launch::search::{MAX_PATH, join};
use softstep_spool::{
    Author, Control, Limit, MAX_BYTES, Obstacle, Record, Spool, UNNAMED_NAMESPACE,
};

use crate::launch::Strings;
use crate::path::Path;
use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, call, mapping};
use crate::thread::Thread;
use crate::{loader, recorder, scopes, x86_64};

/// Under a limit on address space, only the start of the spool is mapped: this part of the limit,
/// or the least that holds lanes.
const ADDRESS_SPACE_SHARE: u64 = 64;
const LEAST_BYTES: usize = 260 << 10;

static SPOOL_ADDRESS: AtomicUsize = AtomicUsize::new(0);
static SPOOL_BYTES: AtomicUsize = AtomicUsize::new(0);
static WHOLE_BYTES: AtomicUsize = AtomicUsize::new(0);
static SPOOL_PATH: Path<MAX_SPOOL_PATH> = Path::new();
#[unsafe(link_section = ".bss.tables")]
static PROGRAM_PATH: Path<MAX_PATH> = Path::new();
static IMAGE: AtomicU64 = AtomicU64::new(0);
static PID: AtomicU32 = AtomicU32::new(0);
static NAMESPACE: AtomicU64 = AtomicU64::new(0);
static LOADED_NS: AtomicU64 = AtomicU64::new(0);
/// Why this image is not sampled, as one more than an [`Obstacle`]; or 0.
static DECLINED: AtomicU8 = AtomicU8::new(0);
static HAS_LOCKED_MEMORY: AtomicBool = AtomicBool::new(false);
static LIMITS_TOLD: AtomicU32 = AtomicU32::new(0);

/// Maps the spool, and announces this image with its arguments.
///
/// # Safety
/// No other thread may be doing the same, and no spool may be attached yet.
pub unsafe fn attach(blocked: &Blocked, path: &CStr, arguments: Strings) -> sys::Result<()> {
    let (address, bytes, holder) = file::unobserved(blocked, Inherit::Nothing, || {
        let file = Descriptor::open_to_write(path)?;
        let whole = file.status()?.st_size as usize;
        WHOLE_BYTES.store(whole, Relaxed);
        let share = (sys::limit(libc::RLIMIT_AS) / ADDRESS_SPACE_SHARE) as usize;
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
    SPOOL_PATH.get_or_fill(|buffer| _ = join(buffer, &[path.to_bytes()]));
    if !name_at_exec().starts_with(b"/") {
        // That name is no use once the program has changed folder.
        program_path();
    }
    // Only in its own namespace does the recorder, which holds that lock, have its own id.
    let control = spool.control();
    sys::filters::note_tried(control.tried_filters.load(Relaxed));
    let is_beside_recorder = holder.is_some_and(|pid| pid == control.recorder_pid.load(Relaxed));
    NAMESPACE.store(if is_beside_recorder { control.namespace.load(Relaxed) } else { 0 }, Relaxed);
    LOADED_NS.store(sys::time::now_ns(), Relaxed);
    announce(spool, None, arguments.bytes());
    SPOOL_BYTES.store(bytes, Relaxed);
    SPOOL_ADDRESS.store(address, SeqCst);
    decline_if_not_asked(spool, true);
    Ok(())
}

/// The path that `exec` was given, which may be that of a script.
fn name_at_exec() -> &'static [u8] {
    match loader::auxiliary(libc::AT_EXECFN) {
        0 => b"",
        // SAFETY: the kernel put this C string on the first stack.
        name => unsafe { CStr::from_ptr(name as *const _) }.to_bytes(),
    }
}

/// # Safety
/// The memory must be mapped, writable and aligned for as long as the result is used.
unsafe fn spool_at(address: usize, bytes: usize) -> Option<Spool<'static>> {
    // SAFETY: as the caller promises; atomics may be changed by anyone.
    let words = unsafe { core::slice::from_raw_parts(address as *const AtomicU64, bytes / 8) };
    Spool::over_start(words, WHOLE_BYTES.load(Relaxed))
}

/// The spool's control page, which is quicker to find than its lanes.
#[inline]
pub fn control() -> Option<&'static Control> {
    // SAFETY: an attached spool begins with it, is never unmapped, and moves only while there is
    // one thread.
    unsafe { (SPOOL_ADDRESS.load(Acquire) as *const Control).as_ref() }
}

pub fn spool() -> Option<Spool<'static>> {
    let address = Some(SPOOL_ADDRESS.load(Acquire)).filter(|&address| address != 0)?;
    // SAFETY: an attached spool is never unmapped, and moves only while there is one thread.
    unsafe { spool_at(address, SPOOL_BYTES.load(Relaxed)) }
}

/// Runs `lock`, which locks all of the process's memory, so that the spool is not locked and, if
/// there is no other thread, does not count against the limit either.
pub fn without_spool<T>(_: &Blocked, lock: impl FnOnce() -> T) -> T {
    HAS_LOCKED_MEMORY.store(true, Relaxed);
    let (address, bytes) = (SPOOL_ADDRESS.load(Acquire), SPOOL_BYTES.load(Relaxed));
    if address == 0 {
        return lock();
    }
    // SAFETY: with one thread and no signals, nothing uses the spool while it is short. A shared
    // mapping of a file grows back over the same pages.
    unsafe {
        let is_short = file::is_alone() && call!(Remap, address, bytes, x86_64::PAGE_BYTES).is_ok();
        let result = lock();
        let _ = call!(Unlock, address, if is_short { x86_64::PAGE_BYTES } else { bytes });
        if is_short {
            let grown = call!(Remap, address, x86_64::PAGE_BYTES, bytes, libc::MREMAP_MAYMOVE);
            SPOOL_ADDRESS.store(grown.unwrap_or(0), Release);
        }
        result
    }
}

/// Whether the program has asked for all its memory to be locked.
pub fn has_locked_memory() -> bool {
    HAS_LOCKED_MEMORY.load(Relaxed)
}

/// For a fault at this address. If that is in the spool, its file has been truncated: private
/// memory takes its place, which says that the recording is over. Returns whether it did.
pub fn replace_spool_at(fault_address: usize) -> bool {
    let (address, bytes) = (SPOOL_ADDRESS.load(Acquire), SPOOL_BYTES.load(Relaxed));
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
    SPOOL_PATH.get().unwrap_or_default()
}

/// It is looked up when first needed: a first visit to `/proc` is a twentieth of a brief process.
pub fn program_path() -> &'static [u8] {
    // Where the loader was itself run as the program, the link names the loader.
    let has_own_loader = loader::auxiliary(libc::AT_BASE) != 0;
    let read = |buffer: &mut [u8; MAX_PATH]| {
        let _ = file::read_link(c"/proc/self/exe", &mut buffer[..MAX_PATH - 1]);
    };
    let link = has_own_loader.then(|| PROGRAM_PATH.get_or_fill(read)).flatten();
    let link = link.map(CStr::to_bytes).filter(|link| !link.is_empty());
    link.map_or_else(name_at_exec, |link| link.strip_suffix(b" (deleted)").unwrap_or(link))
}

/// When the program was loaded.
pub fn loaded_ns() -> u64 {
    LOADED_NS.load(Relaxed)
}

pub fn pid() -> u32 {
    PID.load(Relaxed)
}

/// False in a `vfork` child, and in any other process that has this memory without the agent
/// having been told.
pub fn is_caller() -> bool {
    sys::pid().is_none_or(|caller| caller == pid())
}

/// Notes which process this memory belongs to.
pub fn note_pid() {
    PID.store(sys::pid().unwrap_or(0), Relaxed);
}

/// Announces the copy of the program that `fork` has just made.
pub fn enter_copy(image: Option<u64>) {
    note_pid();
    if let Some(spool) = spool() {
        announce(spool, image, core::iter::empty());
        decline_if_not_asked(spool, false);
    }
}

fn announce<'a>(
    spool: Spool,
    image: Option<u64>,
    arguments: impl Iterator<Item = &'a [u8]> + Clone,
) {
    let (pid, parent_pid, control) = (pid(), sys::parent_pid().unwrap_or(0), spool.control());
    let image = image.unwrap_or_else(|| control.new_id());
    let forked_from = Some(IMAGE.swap(image, Relaxed)).filter(|&image| image != 0);
    // A process that was forked into another PID namespace sees no parent.
    if forked_from.map_or(NAMESPACE.load(Relaxed) == 0, |_| parent_pid == 0) {
        // A sandbox may have no `/proc`.
        let namespace = file::status(c"/proc/self/ns/pid").map(|status| status.st_ino);
        NAMESPACE.store(namespace.unwrap_or(UNNAMED_NAMESPACE | image), Relaxed);
    }
    LIMITS_TOLD.store(0, Relaxed);
    let (namespace, cpu_ns) = (NAMESPACE.load(Relaxed), sys::time::process_cpu_ns());
    let record = Record::Entered { pid, namespace, parent_pid, forked_from, cpu_ns };
    write_record(spool, sys::time::now_ns(), record, kept(arguments, control.options().arguments));
    if control.options().wall {
        allow_observer(control);
    }
}

/// Where only ancestors may look at a process, the recorder has to be named.
pub fn allow_observer(control: &Control) {
    if let observer @ 1.. = control.observer_pid.load(Relaxed)
        && NAMESPACE.load(Relaxed) == control.namespace.load(Relaxed)
    {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call!(AllowObserver, libc::PR_SET_PTRACER, observer) };
    }
}

fn decline_if_not_asked(spool: Spool, is_new_program: bool) {
    let control = spool.control();
    let is_first = is_new_program && u64::from(pid()) == control.first_pid.load(Relaxed);
    if let Some(obstacle) = Obstacle::from_index(DECLINED.swap(0, Relaxed).wrapping_sub(1)) {
        decline(obstacle);
    } else if control.options().first_process_only && !is_first {
        decline(Obstacle::NotAsked);
    }
}

/// Stops sampling this image, and its forked copies, for good.
pub fn decline(obstacle: Obstacle) {
    if DECLINED.compare_exchange(0, obstacle as u8 + 1, Relaxed, Relaxed).is_ok() {
        emit(Record::Declined { obstacle });
        if obstacle != Obstacle::NotAsked {
            recorder::wake();
        }
    }
}

#[inline]
pub fn is_sampled() -> bool {
    DECLINED.load(Relaxed) == 0
}

#[inline]
pub fn author(time_ns: u64) -> Author {
    Author { image: IMAGE.load(Relaxed), time_ns }
}

pub fn emit(record: Record) -> bool {
    emit_with(record, core::iter::empty())
}

pub fn emit_with<'a>(record: Record, text: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    spool().is_some_and(|spool| write_record(spool, sys::time::now_ns(), record, text))
}

pub fn write_record<'a>(
    spool: Spool,
    time_ns: u64,
    record: Record,
    text: impl Iterator<Item = &'a [u8]> + Clone,
) -> bool {
    let is_stored = spool.write_record(author(time_ns), record, text);
    recorder::rouse(spool.control());
    is_stored
}

/// Says, once for each image, that sampling falls short in some way.
pub fn emit_limit(limit: Limit) {
    let bit = 1 << limit as u32;
    if LIMITS_TOLD.load(Relaxed) & bit == 0 && emit(Record::Limited { limit }) {
        LIMITS_TOLD.fetch_or(bit, Relaxed);
    }
}

/// Says that the process is about to exit.
pub fn emit_exit(status: libc::c_int) {
    crate::pgo::before_exit();
    if spool().is_some() && is_caller() {
        Thread::current().inspect(|thread| thread.mark_if_watched());
        sys::filters::look();
        emit(Record::Exiting {
            status: status as u8,
            cpu_ns: sys::time::process_cpu_ns(),
            children_cpu_ns: sys::time::children_cpu_ns(),
        });
        crate::module_files::await_recorder();
        scopes::await_at_exit();
    }
}
