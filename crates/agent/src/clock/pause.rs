//! How a thread that has stopped its clocks for a pause learns of its end.
//!
//! A signal that is simply sent could cut a sleep short, so it must come from a clock on the thread's
//! own user time. Where the recorder has perf events it opens one for that. Elsewhere the thread
//! has a slow timer, at which it looks at the control page and takes no sample.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use libc::siginfo_t;
use softstep_spool::Control;

use crate::link;
use crate::slots::Slot;
use crate::sys::perf;
use crate::sys::timer::Purpose;

/// The user time between two looks, and so the most that a process runs on unsampled.
const LOOK_NS: u64 = 20_000_000;
/// The same where the recorder is to signal. It cannot if the process has become undumpable.
const LAST_RESORT_NS: u64 = 10_000_000_000;

/// Whether any thread has begun to wait since all were last told of an end.
static IS_AWAITED: AtomicBool = AtomicBool::new(false);

/// Has the calling thread, whose slot this is, get a signal once the pause has ended.
pub fn await_end(slot: &Slot, control: &Control) {
    IS_AWAITED.store(true, SeqCst);
    // There the watcher of unseen threads looks for all of them.
    if link::is_joined() && control.is_paused() {
        return;
    }
    let is_signalled = control.options().signals_resumption && link::is_beside_recorder(control);
    let timer = &slot.clocks.reconfigure_timer;
    if timer.exists() || timer.create(slot.tid(), slot.index(), Purpose::Reconfigure) {
        // The recorder looks for the timer only after it has ended the pause.
        timer.set(if is_signalled && control.is_paused() { LAST_RESORT_NS } else { LOOK_NS }, 0);
    }
}

/// True for the one caller that is to tell the process's threads that a pause has ended.
pub fn take_end(control: &Control) -> bool {
    IS_AWAITED.load(SeqCst) && !control.is_paused() && IS_AWAITED.swap(false, SeqCst)
}

/// Whether a signal is the recorder's, for the end of a pause.
#[inline]
pub fn is_resumption(info: &siginfo_t) -> bool {
    perf::is_last_overflow(info) && link::control().is_some_and(|it| it.pauses.load(SeqCst) != 0)
}
