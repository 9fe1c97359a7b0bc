//! This image: its identity, its announcement to the recorder, and whether it is sampled.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use softstep_launch::arguments::kept;
use softstep_spool::{Control, Obstacle, Record, Spool, UNNAMED_NAMESPACE};

use super::mapping;
use super::mapping::Mapped;
use super::notify::{Urgency, notify};
use super::writer::{self, emit, emit_at};
use crate::loader::{self, Strings};
use crate::sys::signal::Blocked;
use crate::sys::{self, call, file, gate};

struct Image {
    is_active: AtomicBool,
    is_joined: AtomicBool,
    pid: AtomicU32,
    /// The inode of its PID namespace.
    namespace: AtomicU64,
    loaded_ns: AtomicU64,
    /// What `ru_maxrss` was when the image began, or `u64::MAX` if that is unknown.
    inherited_max_rss: AtomicU64,
    /// Why it is not sampled, as one more than an [`Obstacle`]; or 0.
    declined: AtomicU8,
}

static IMAGE: Image = Image {
    is_active: AtomicBool::new(false),
    is_joined: AtomicBool::new(false),
    pid: AtomicU32::new(0),
    namespace: AtomicU64::new(0),
    loaded_ns: AtomicU64::new(0),
    inherited_max_rss: AtomicU64::new(0),
    declined: AtomicU8::new(0),
};

/// Whether this copy of the agent does anything but pass calls on.
#[inline]
pub fn is_active() -> bool {
    IMAGE.is_active.load(Relaxed)
}

/// Makes this copy active, and says whether it had not been.
pub fn mark_active() -> bool {
    !IMAGE.is_active.swap(true, Relaxed)
}

/// Maps the spool, and announces this image with its arguments.
///
/// # Safety
/// No other thread may be doing the same, and no spool may be attached yet.
pub unsafe fn attach(blocked: &Blocked, path: &CStr, arguments: Strings) -> sys::Result<()> {
    // SAFETY: as the caller promises.
    let mapped = unsafe { mapping::map_path(blocked, path) }?;
    let introduce = |spool: Spool| {
        if !loader::name_at_exec().starts_with(b"/") {
            // A relative name is no use once the program has changed folder.
            loader::program_path();
        }
        let control = spool.control();
        gate::note_tried_filters(control.tried_filters.load(Relaxed));
        // The recorder holds the lock. It has its own id only as seen from its own namespace.
        let is_beside_recorder = mapped.lock_holder == Some(control.recorder_pid.load(Relaxed));
        let namespace = if is_beside_recorder { control.namespace.load(Relaxed) } else { 0 };
        IMAGE.namespace.store(namespace, Relaxed);
        IMAGE.loaded_ns.store(sys::time::now_ns(), Relaxed);
        announce(spool, None, arguments.bytes());
    };
    // SAFETY: as the caller promises.
    decline_if_not_asked(unsafe { mapping::attach(&mapped, introduce) }?, true);
    Ok(())
}

/// Writes from now on to the spool of a recorder that has found this process running, and knows it as
/// this image.
///
/// # Safety
/// As for [`mapping::attach`].
pub unsafe fn join(mapped: &Mapped, image: u64) -> sys::Result<()> {
    let introduce = |spool: Spool| {
        writer::begin_image(image);
        IMAGE.is_joined.store(true, Relaxed);
        IMAGE.loaded_ns.store(sys::time::now_ns(), Relaxed);
        emit_at(spool, sys::time::now_ns(), Record::Attached {}, core::iter::empty());
    };
    // SAFETY: as the caller promises.
    unsafe { mapping::attach(mapped, introduce) }.map(drop)
}

/// Whether the spool is one that the agent has [joined](join).
pub fn is_joined() -> bool {
    IMAGE.is_joined.load(Relaxed)
}

/// Lets go of the spool. Another may take its place.
pub fn leave() {
    mapping::detach();
    writer::begin_image(0);
    IMAGE.is_joined.store(false, Relaxed);
}

/// Whether the recorder has this process's PID namespace.
pub fn is_beside_recorder(control: &Control) -> bool {
    IMAGE.namespace.load(Relaxed) == control.namespace.load(Relaxed)
}

/// When the program was loaded.
pub(super) fn loaded_ns() -> u64 {
    IMAGE.loaded_ns.load(Relaxed)
}

/// The process's `ru_maxrss`, and this image's own largest resident size.
pub fn peak_resident() -> (Option<u64>, Option<u64>) {
    let (max_rss, inherited) = (sys::resident::max_rss(), IMAGE.inherited_max_rss.load(Relaxed));
    (max_rss, max_rss.and_then(|max_rss| sys::resident::own_peak(max_rss, inherited)))
}

pub fn pid() -> u32 {
    IMAGE.pid.load(Relaxed)
}

/// False in a `vfork` child, and in any other process that has this memory without the agent
/// having been told.
pub fn is_caller() -> bool {
    sys::pid().is_none_or(|caller| caller == pid())
}

/// Notes which process this memory belongs to.
pub fn note_pid() {
    IMAGE.pid.store(sys::pid().unwrap_or(0), Relaxed);
}

/// Announces the child that `fork` has just made. Its parent may have chosen its id.
pub fn after_fork(image: Option<u64>) {
    note_pid();
    if let Some(spool) = mapping::spool().filter(|_| mapping::is_attached()) {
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
    let forked_from = writer::begin_image(image);
    // A process that was forked into another PID namespace sees no parent.
    if forked_from.map_or(IMAGE.namespace.load(Relaxed) == 0, |_| parent_pid == 0) {
        // A sandbox may have no `/proc`.
        let namespace = file::status(c"/proc/self/ns/pid").map(|status| status.st_ino);
        IMAGE.namespace.store(namespace.unwrap_or(UNNAMED_NAMESPACE | image), Relaxed);
    }
    let (namespace, cpu_ns) = (IMAGE.namespace.load(Relaxed), sys::time::process_cpu_ns());
    let inherited_max_rss = if forked_from.is_some() { Some(0) } else { sys::resident::max_rss() };
    IMAGE.inherited_max_rss.store(inherited_max_rss.unwrap_or(u64::MAX), Relaxed);
    let record =
        Record::Entered { pid, namespace, parent_pid, forked_from, cpu_ns, inherited_max_rss };
    emit_at(spool, sys::time::now_ns(), record, kept(arguments, control.options().arguments));
    if control.options().wall {
        allow_observer(control);
    }
}

/// Lets the recorder read this process where Yama allows that only to its ancestors.
pub fn allow_observer(control: &Control) {
    if let observer @ 1.. = control.observer_pid.load(Relaxed)
        && is_beside_recorder(control)
    {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call!(AllowObserver, libc::PR_SET_PTRACER, observer) };
    }
}

fn decline_if_not_asked(spool: Spool, is_new_program: bool) {
    let control = spool.control();
    let is_first = is_new_program && u64::from(pid()) == control.first_pid.load(Relaxed);
    if let Some(obstacle) = Obstacle::from_index(IMAGE.declined.swap(0, Relaxed).wrapping_sub(1)) {
        decline(obstacle);
    } else if control.options().first_process_only && !is_first {
        decline(Obstacle::NotAsked);
    }
}

/// Stops sampling this image, and its forked copies, for good.
pub fn decline(obstacle: Obstacle) {
    if IMAGE.declined.compare_exchange(0, obstacle as u8 + 1, Relaxed, Relaxed).is_ok() {
        emit(Record::Declined { obstacle });
        if obstacle != Obstacle::NotAsked {
            notify(Urgency::Now);
        }
    }
}

#[inline]
pub fn is_sampled() -> bool {
    IMAGE.declined.load(Relaxed) == 0
}
