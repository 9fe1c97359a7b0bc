//! Under gVisor a CPU timer fires a little after its time, when the thread may have gone to sleep.
//! A wait that a tick has ended in this way is begun again, so that the program sees no `EINTR`.
//! A tick can also arrive while the thread asks the kernel for its signals, where it is hidden, or
//! while the thread sends itself the same signal, which is then sent again.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use libc::{c_int, c_long, siginfo_t};
use softstep_unwind::system_call_number;

use super::action::{self, entry_address};
use super::{TICK, TICK_SIGNAL, restart};
use crate::clock::Clocks;
use crate::memory::Reader;
use crate::process;
use crate::sys::signal::Blocked;
use crate::sys::{self, call, signal};
use crate::thread::Thread;
use crate::x86_64::Context;

/// The calls that fail whenever a handler runs, even one with `SA_RESTART`.
const NEVER_RESTARTED: &[c_long] = &[
    libc::SYS_pause,
    libc::SYS_rt_sigsuspend,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_select,
    libc::SYS_pselect6,
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_futex,
    libc::SYS_fcntl,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_io_getevents,
];

const INTERRUPTED: i64 = -libc::EINTR as i64;

const UNKNOWN: u8 = 2;
static IS_PRESENT: AtomicU8 = AtomicU8::new(UNKNOWN);

/// What is known of a thread's system calls.
#[derive(Default)]
pub struct Calls {
    /// The number that libc's `syscall` was given, and that function's address, while it runs.
    in_progress: Cell<Option<(c_long, usize)>>,
    /// Whether the kernel may still remember how to go on with a wait that is over.
    has_stale_restart: Cell<bool>,
}

#[inline]
pub fn is_present() -> bool {
    if IS_PRESENT.load(Relaxed) == UNKNOWN {
        let is_present =
            sys::time::claimed_tick_ns().is_some_and(softstep_launch::kernel::gvisor::is_gvisor);
        IS_PRESENT.store(is_present.into(), Relaxed);
    }
    IS_PRESENT.load(Relaxed) == 1
}

/// A time for a timer. Under gVisor it is in whole milliseconds.
#[inline]
pub fn rounded_ns(time_ns: u64) -> u64 {
    if is_present() { time_ns.next_multiple_of(1_000_000) } else { time_ns }
}

/// Runs `real`, a call of libc's `syscall`, whose code does not show which call it makes.
#[inline]
pub fn with_call_noted(number: c_long, function: usize, real: impl FnOnce() -> c_long) -> c_long {
    let thread = (IS_PRESENT.load(Relaxed) == 1).then(Thread::current).flatten();
    let Some(calls) = thread.map(|thread| &thread.calls) else { return real() };
    let outer = calls.in_progress.replace(Some((number, function)));
    let result = real();
    calls.in_progress.set(outer);
    result
}

/// A handler of the program's is about to run. If it has interrupted a system call, a tick that
/// comes as that handler returns must not take the outcome for its own doing.
pub fn note_handler(thread: Option<&Thread>, context: &mut Context) {
    if let Some(result) = context.call_result().filter(|_| is_present()) {
        context.hide_system_call();
        if let Some(thread) = thread.filter(|_| result == INTERRUPTED) {
            thread.calls.has_stale_restart.set(true);
        }
    }
}

/// For a signal that runs no handler of the program's: undoes what it did to a system call.
#[inline]
pub fn make_good(thread: Option<&Thread>, context: &mut Context) {
    match thread.zip(context.call_result()) {
        Some((thread, INTERRUPTED)) if is_present() => _ = resume(thread, context),
        Some((thread, 0)) if is_present() => send_again_if_swallowed(thread, context),
        _ => {}
    }
}

/// A thread can have each signal pending only once, so the one that it has just sent itself was
/// dropped if a tick came first.
#[cold]
fn send_again_if_swallowed(thread: &Thread, context: &Context) {
    let (pid, tid) = (process::pid(), thread.tid.get());
    if context.call_arguments().map(|it| it as u32) == [pid, tid, TICK_SIGNAL as u32]
        && action::current().has_handler()
        && number_of(&thread.calls, context, |number| number == libc::SYS_tgkill).is_some()
    {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call!(KillThread, pid, tid, TICK_SIGNAL) };
    }
}

#[cold]
fn resume(thread: &Thread, context: &mut Context) -> Option<()> {
    if is_handler_due(context) || has_unseen_handler() {
        return None;
    }
    let calls = &thread.calls;
    let is_wait = |it| NEVER_RESTARTED.contains(&it) || restart::INTERRUPTIBLE.contains(&it);
    let number = number_of(calls, context, is_wait);
    // Where libc makes every wait from one place, the kernel still knows the commonest kinds.
    let remembered = (!calls.has_stale_restart.get()).then_some(libc::SYS_restart_syscall);
    calls.has_stale_restart.set(number.is_some() || remembered.is_none());
    context.begin_call_again(number.or(remembered)?);
    // The time that this handler has taken would else wake the thread again.
    thread.clocks.restart_timer(thread);
    Some(())
}

fn real_handler(signal: c_int) -> Option<usize> {
    action::exchange_real(signal, None).filter(|real| real.has_handler()).map(|real| real.handler)
}

/// Whether a signal of the program's is about to be handled, and so would have ended the wait.
fn is_handler_due(context: &Context) -> bool {
    let deliverable = signal::pending() & !context.mask & !TICK;
    (1..=64).any(|number| deliverable & signal::bit(number) != 0 && real_handler(number).is_some())
}

/// Whether the program has a handler that may have just run without [`note_handler`]. Asking is
/// slow, so an answer stands for a while.
fn has_unseen_handler() -> bool {
    const STANDARD_SIGNALS: c_int = 31;
    const VALID_NS: u64 = 250_000_000;
    static VALID_UNTIL_NS: AtomicU64 = AtomicU64::new(0);
    static ANSWER: AtomicBool = AtomicBool::new(false);
    let now_ns = sys::time::now_ns();
    if now_ns >= VALID_UNTIL_NS.load(Relaxed) {
        let mut handlers = (1..=STANDARD_SIGNALS).filter_map(real_handler);
        ANSWER.store(handlers.any(|handler| handler != entry_address()), Relaxed);
        VALID_UNTIL_NS.store(now_ns + VALID_NS, Relaxed);
    }
    ANSWER.load(Relaxed)
}

/// A signal that comes while a thread waits for its `CLONE_VFORK` child stays pending until it is
/// next unblocked. A tick that is left so would swallow all later ones.
#[inline]
pub fn after_clone(flags: c_int) {
    if flags & libc::CLONE_VFORK != 0 && is_present() {
        drop(Blocked::all());
    }
}

/// Whether a wait for these signals may be handed a tick.
pub fn may_take_tick(signals: u64) -> bool {
    signals & TICK != 0 && action::is_taken_over() && is_present()
}

/// The signals that a `signalfd` is to get, of those asked for. A tick cannot be taken out of one,
/// so it keeps the tick's signal only if the program has picked that, and not nearly all.
pub fn for_signalfd(signals: u64) -> u64 {
    if may_take_tick(signals) && signals.count_ones() > u64::BITS / 2 {
        signals & !TICK
    } else {
        signals
    }
}

/// Waits through `real` for a signal that is no tick, and returns its number or else -1.
pub fn take_other_than_tick(info: &mut siginfo_t, real: impl Fn(&mut siginfo_t) -> c_int) -> c_int {
    loop {
        let signal = real(info);
        if signal != TICK_SIGNAL || Clocks::recognise(None, info).is_none() {
            return signal;
        }
    }
}

/// The signals that the program is to see as pending, of those that the kernel has shown. gVisor
/// also shows those that are not blocked, and so are about to be handled.
pub fn without_tick(pending: u64) -> u64 {
    let is_passing = may_take_tick(pending) && Blocked::all().is_some_and(|it| it.mask & TICK == 0);
    if is_passing { pending & !TICK } else { pending }
}

/// The number of the call that a thread has just made, if it is known and `is_plausible`.
fn number_of(
    calls: &Calls,
    context: &Context,
    is_plausible: impl Fn(c_long) -> bool,
) -> Option<c_long> {
    const SYSCALL_FUNCTION_BYTES: u64 = 64;
    let after = context.registers().pc();
    match calls.in_progress.get() {
        Some((number, start)) if after.wrapping_sub(start as u64) < SYSCALL_FUNCTION_BYTES => {
            is_plausible(number).then_some(number)
        }
        _ => system_call_number(&Reader::default(), after, |it| is_plausible(it.into()))
            .map(c_long::from),
    }
}
