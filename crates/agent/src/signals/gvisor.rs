//! Under gVisor a CPU timer fires a little after its time, when the thread may have gone to sleep.
//! A wait that a tick has ended in this way is begun again, so that the program sees no `EINTR`.
//! A tick can also arrive while the thread asks the kernel for its signals, where it is hidden, or
//! while the thread sends itself the same signal, which is then sent again.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libc::{c_int, c_long, siginfo_t};
use softstep_arch::system_call::OLDER_WAITS;
use softstep_unwind::system_call_number;

use super::action::{self, is_agent_handler};
use super::{restart, tick_action};
use crate::arch::Context;
use crate::clock::Clocks;
use crate::link;
use crate::sys::memory::Reader;
use crate::sys::signal::{self, Blocked, TICK, TICK_SIGNAL};
use crate::sys::{self, call, is_gvisor};

/// The calls that fail whenever a handler runs, even one with `SA_RESTART`; with [`OLDER_WAITS`].
const NEVER_RESTARTED: &[c_long] = &[
    libc::SYS_rt_sigsuspend,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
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

/// The last answer of [`has_unseen_handler`].
struct HandlerCheck {
    answer: AtomicBool,
    valid_until_ns: AtomicU64,
}

static HANDLER_CHECK: HandlerCheck =
    HandlerCheck { answer: AtomicBool::new(false), valid_until_ns: AtomicU64::new(0) };

/// What is known of a thread's system calls.
#[derive(Default)]
pub struct SystemCalls {
    /// The number that libc's `syscall` was given, and that function's address, while it runs.
    in_progress: Cell<Option<(c_long, usize)>>,
    /// Whether the kernel may still remember how to go on with a wait that is over.
    has_stale_restart: Cell<bool>,
}

impl SystemCalls {
    /// Runs `real`, a call of libc's `syscall`, whose code does not show which call it makes.
    #[inline]
    pub fn with_call_noted(
        &self,
        number: c_long,
        function: usize,
        real: impl FnOnce() -> c_long,
    ) -> c_long {
        let outer = self.in_progress.replace(Some((number, function)));
        let result = real();
        self.in_progress.set(outer);
        result
    }
}

/// A handler of the program's is about to run. If it has interrupted a system call, a tick that
/// comes as that handler returns must not conclude that it has interrupted the call itself.
pub fn note_handler(calls: Option<&SystemCalls>, context: &mut Context) {
    if let Some(result) = context.call_result().filter(|_| is_gvisor()) {
        context.hide_system_call();
        if let Some(calls) = calls.filter(|_| result == INTERRUPTED) {
            calls.has_stale_restart.set(true);
        }
    }
}

/// For a signal that runs no handler of the program's: undoes what it did to a system call.
#[inline]
pub fn undo_interruption(calls: &SystemCalls, clocks: &Clocks, context: &mut Context) {
    match context.call_result() {
        Some(INTERRUPTED) if is_gvisor() => resume(calls, clocks, context),
        Some(0) if is_gvisor() => send_again_if_swallowed(calls, clocks.slot().tid(), context),
        _ => {}
    }
}

/// A thread can have each signal pending only once, so the one that it has just sent itself was
/// dropped if a tick came first.
#[cold]
fn send_again_if_swallowed(calls: &SystemCalls, tid: u32, context: &Context) {
    let pid = link::pid();
    if context.call_arguments().map(|it| it as u32) == [pid, tid, TICK_SIGNAL as u32]
        && tick_action::current().has_handler()
        && number_of(calls, context, |number| number == libc::SYS_tgkill).is_some()
    {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call!(KillThread, pid, tid, TICK_SIGNAL) };
    }
}

#[cold]
fn resume(calls: &SystemCalls, clocks: &Clocks, context: &mut Context) {
    if is_handler_due(context) || has_unseen_handler() {
        return;
    }
    let is_wait = |it| {
        NEVER_RESTARTED.contains(&it)
            || OLDER_WAITS.contains(&it)
            || restart::is_always_interruptible(it)
    };
    let number = number_of(calls, context, is_wait);
    // The number is unknown where libc makes every wait from one place. For the commonest kinds of
    // wait, the kernel then still remembers how to go on.
    let remembered = (!calls.has_stale_restart.get()).then_some(libc::SYS_restart_syscall);
    calls.has_stale_restart.set(number.is_some() || remembered.is_none());
    if let Some(number) = number.or(remembered) {
        context.begin_call_again(number);
        // The time that this handler has taken would otherwise wake the thread again.
        clocks.restart_timer();
    }
}

fn real_handler(signal: c_int) -> Option<usize> {
    action::exchange_real(signal, None)
        .ok()
        .filter(|real| real.has_handler())
        .map(|real| real.handler)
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
    let now_ns = sys::time::now_ns();
    if now_ns >= HANDLER_CHECK.valid_until_ns.load(Relaxed) {
        let mut handlers = (1..=STANDARD_SIGNALS).filter_map(real_handler);
        HANDLER_CHECK.answer.store(handlers.any(|handler| !is_agent_handler(handler)), Relaxed);
        HANDLER_CHECK.valid_until_ns.store(now_ns + VALID_NS, Relaxed);
    }
    HANDLER_CHECK.answer.load(Relaxed)
}

/// A signal that comes while a thread waits for its `CLONE_VFORK` child stays pending until it is
/// next unblocked. A tick that is left so would swallow all later ones.
#[inline]
pub fn after_clone(flags: c_int) {
    if flags & libc::CLONE_VFORK != 0 && is_gvisor() {
        drop(Blocked::all());
    }
}

/// Whether a wait for these signals may be handed a tick.
pub fn may_take_tick(signals: u64) -> bool {
    signals & TICK != 0 && tick_action::is_taken_over() && is_gvisor()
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
    calls: &SystemCalls,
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
