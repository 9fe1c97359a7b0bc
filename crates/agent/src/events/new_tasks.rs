//! Tells the wall observer of greenlets and fibers, which their runtimes do not list.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use softstep_runtimes::new_tasks::{Kind, LENGTH, Ring, stamp};

use crate::capture::Thread;
use crate::sys::{self, mapping};

/// The observer finds it by its name, which is [`softstep_runtimes::new_tasks::SYMBOL`].
#[cfg_attr(not(test), unsafe(export_name = "softstep_new_tasks"))]
static RING: AtomicPtr<Ring> = AtomicPtr::new(core::ptr::null_mut());

/// The ring, which the first call maps. Until then the observer has to search for it at each poll.
pub fn ring() -> Option<&'static Ring> {
    if RING.load(Acquire).is_null() {
        let errno = sys::errno();
        // If two threads get here at once, the other's mapping is never touched.
        if let Ok(new) = mapping::map_private(size_of::<Ring>()) {
            let _ = RING.compare_exchange(core::ptr::null_mut(), new as *mut Ring, AcqRel, Acquire);
        }
        sys::set_errno(errno);
    }
    // SAFETY: it is null, or memory that began as zeroes, which are valid, and is never unmapped.
    unsafe { RING.load(Acquire).as_ref() }
}

/// For a task of the calling thread.
pub fn announce(kind: Kind, address: u64) {
    let Some((thread, ring)) = Thread::current().and_then(|it| Some((it, ring()?))) else { return };
    let number = ring.count.fetch_add(1, Relaxed);
    let [place, mark] = &ring.entries[number as usize % LENGTH];
    place.store(address, Relaxed);
    mark.store(stamp(number, kind, thread.slot.tid()), Release);
}
