//! A thread's clocks: a CPU timer and a perf event, or whichever of them it can have.

mod allowance;
mod pause;
mod switches;
mod weights;

use core::cell::Cell;
use core::sync::atomic::{
    AtomicBool,
    Ordering::{Relaxed, SeqCst},
};

use libc::{c_int, c_long, siginfo_t};
use softstep_arch::system_call::{FORK, VFORK};
use softstep_spool::{Control, Limit};
use switches::Switches;
pub use weights::Throttle;
use weights::Weights;

use crate::arch::Context;
use crate::slots;
use crate::slots::{ClockHandles, Slot};
use crate::sys::signal::Blocked;
use crate::sys::timer::{self, Expiry, Purpose, rounded_ns};
use crate::sys::{self, Errno, perf};
use crate::{link, loader, scopes};

/// If the tree's allowance has no perf event to spare, a main thread has only its timer for this long.
const PERF_DEFERRAL_NS: u64 = 8_000_000;
/// How long a timer is first put off when its tick has made the kernel restart a `fork`.
const FIRST_BACK_OFF_NS: u64 = 8_000_000;
/// gVisor polls each timer once a period, even while its thread sleeps, so only this many threads of
/// a process have a period that is shorter than its tick.
const FAST_THREADS_IN_GVISOR: usize = 16;

/// What holds for all of the process's clocks, and for a forked child's too.
struct Limits {
    is_perf_denied: AtomicBool,
    has_io_uring_library: AtomicBool,
}

static LIMITS: Limits =
    Limits { is_perf_denied: AtomicBool::new(false), has_io_uring_library: AtomicBool::new(false) };

/// Which clock a signal is from.
#[derive(Clone, Copy)]
pub enum Tick {
    Perf,
    Timer {
        expiries: u64,
    },
    /// No sample is due. See [`request_reconfiguration`].
    Reconfigure,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Perf {
    #[default]
    Off,
    /// To be opened once the timer has counted this much more.
    Deferred {
        remaining_ns: u64,
    },
    /// Not open, because the thread is expected to end before this precise time, when its next
    /// sample would be due.
    Withheld {
        due_ns: u64,
    },
    /// Open with a random period, so that brief threads are seen in proportion. A period cannot
    /// be changed without a descriptor, so the first tick opens the event again.
    First {
        period_ns: u64,
    },
    Steady,
    /// Closed while the thread does little but switch.
    Paused,
}

/// The state of one thread's clocks. Only that thread touches it.
pub struct Clocks {
    slot: &'static Slot,
    /// The period that the thread's own scopes ask for, or 0.
    pub scope_period_ns: Cell<u64>,
    /// Whether the thread has an alternate stack on which a tick can be delivered.
    pub has_signal_stack: Cell<bool>,
    /// 0 while they are stopped.
    period_ns: Cell<u64>,
    perf: Cell<Perf>,
    /// The descriptor numbers that the last two events' signals name. A tick of the older one may still
    /// be on its way.
    descriptors: Cell<[Option<c_int>; 2]>,
    weights: Cell<Weights>,
    switches: Cell<Switches>,
    /// The thread's precise CPU time when the weights began.
    origin_ns: Cell<Option<u64>>,
    last_tick_ns: Cell<u64>,
    last_timer_tick_ns: Cell<u64>,
    /// How far off the timer's next expiry was put, if it was.
    back_off_ns: Cell<u64>,
    waits_in_io_uring: Cell<bool>,
    /// Whether the timer leaves out time in the kernel, for that reason or because Linux is old.
    user_time_only: Cell<bool>,
    /// The thread's id once it has asked to be traced. A forked child has another, and is not.
    traced_tid: Cell<Option<u32>>,
    pub throttle: Cell<Throttle>,
}

/// Where a sandbox forbids it, the recorder is told, and corrects the weights in the agent's place.
fn precise_cpu_ns() -> Option<u64> {
    let cpu_ns = sys::time::read(libc::CLOCK_THREAD_CPUTIME_ID);
    if cpu_ns.is_none() {
        link::emit_limit(Limit::NoPreciseClock);
    }
    cpu_ns
}

/// Makes another thread set its clocks to the rate that is wanted now, by a one-shot timer on its user
/// time. That fires only when the thread next runs its own code, so a sleeper is never woken.
pub fn request_reconfiguration(slot: &Slot) {
    let (tid, ClockHandles { reconfigure_timer: timer, ticks_disabled, .. }) =
        (slot.tid(), &slot.clocks);
    let takes_ticks = || tid != 0 && slot.tid() == tid && !ticks_disabled.load(SeqCst);
    if takes_ticks() && (timer.exists() || timer.create(tid, slot.index(), Purpose::Reconfigure)) {
        // The thread may have ended meanwhile.
        if !(takes_ticks() && timer.set(1, 0)) {
            timer.delete();
        }
    }
}

/// The same for every thread, once after each pause.
pub fn resume_all(control: &Control) {
    if pause::take_end(control) {
        slots::in_use().for_each(request_reconfiguration);
    }
}

/// Like [`request_reconfiguration`], for a slot whose thread has not begun to use it.
pub fn request_start(slot: &Slot) {
    slot.clocks.ticks_disabled.store(false, SeqCst);
    request_reconfiguration(slot);
}

/// Keeps all timers to user time if the program links to liburing.
///
/// A timer that fires in the kernel cuts a wait in `io_uring_enter` short, and liburing makes
/// that call where no wrapper sees it.
pub fn avoid_io_uring_library() {
    let is_loaded = loader::permanent().any(|entry| entry.symbol("io_uring_queue_init").is_some());
    LIMITS.has_io_uring_library.store(is_loaded, Relaxed);
}

impl Clocks {
    pub fn new(slot: &'static Slot) -> Self {
        Self {
            slot,
            scope_period_ns: Cell::default(),
            has_signal_stack: Cell::default(),
            period_ns: Cell::default(),
            perf: Cell::default(),
            descriptors: Cell::default(),
            weights: Cell::default(),
            switches: Cell::default(),
            origin_ns: Cell::default(),
            last_tick_ns: Cell::default(),
            last_timer_tick_ns: Cell::default(),
            back_off_ns: Cell::default(),
            waits_in_io_uring: Cell::default(),
            user_time_only: Cell::default(),
            traced_tid: Cell::default(),
            throttle: Cell::default(),
        }
    }

    pub fn slot(&self) -> &'static Slot {
        self.slot
    }

    /// The period that the recording of the tree asks of this thread unless it is paused, or 0.
    #[inline]
    fn tree_period_ns(&self, control: &Control) -> u64 {
        let is_left_out = control.options().main_thread_only && !self.slot.is_main_thread();
        if is_left_out { 0 } else { control.period_ns.load(Relaxed) }
    }

    /// The period that they should have now, or 0.
    #[inline]
    fn wanted_period_ns(&self, control: &Control) -> u64 {
        let for_tree_ns = if control.is_paused() { 0 } else { self.tree_period_ns(control) };
        match scopes::shortest([
            for_tree_ns,
            scopes::process_period_ns(),
            self.scope_period_ns.get(),
        ]) {
            0 => 0,
            _ if !link::is_sampled() || control.is_over() => 0,
            period_ns if self.slot.index() >= FAST_THREADS_IN_GVISOR && sys::is_gvisor() => {
                rounded_ns(period_ns.max(control.tick_ns.load(Relaxed)))
            }
            period_ns => rounded_ns(period_ns.max(control.shortest_period_ns.load(Relaxed))),
        }
    }

    /// What a signal is, if it is one of the agent's.
    #[inline]
    pub fn recognise(clocks: Option<&Self>, info: &siginfo_t) -> Option<Tick> {
        match perf::descriptor(info) {
            Some(number) => clocks?.descriptors.get().contains(&Some(number)).then_some(Tick::Perf),
            None if pause::is_resumption(info) => Some(Tick::Reconfigure),
            None => timer::recognise(info).map(|expiry| match expiry {
                Expiry::Periodic { count } => Tick::Timer { expiries: count },
                Expiry::Reconfigure => Tick::Reconfigure,
            }),
        }
    }

    /// Starts the clocks afresh, at the rate that is wanted now.
    pub fn start(&self, blocked: &Blocked) {
        if self.traced_tid.get() == Some(self.slot.tid()) {
            return;
        }
        let handles = &self.slot.clocks;
        handles.ticks_disabled.store(false, SeqCst);
        handles.reconfigure_timer.delete();
        let Some(control) = link::control() else { return };
        handles.event.close();
        let period_ns = self.wanted_period_ns(control);
        self.period_ns.set(period_ns);
        self.perf.set(Perf::Off);
        self.weights.take();
        self.switches.take();
        self.back_off_ns.set(0);
        if period_ns == 0 {
            // Time that still awaits a sample must not turn up in a later scope.
            self.throttle.take();
            let is_wanted = self.tree_period_ns(control) != 0 && link::is_sampled();
            if is_wanted && !control.is_over() && self.has_signal_stack.get() {
                pause::await_end(self.slot, control);
            }
            return handles.timer.delete();
        }
        resume_all(control);
        let now_ns = sys::time::now_ns();
        let random = sys::hash(&[&now_ns.to_le_bytes(), &self.slot.id().to_le_bytes()]);
        // The first period is random, so that brief threads are sampled in proportion. A timer that fires
        // at every kernel tick needs no more randomness: that tick comes at a random moment already.
        let takes_every_tick =
            !control.options().perf && period_ns <= control.tick_ns.load(Relaxed);
        let first_ns = if takes_every_tick { 1 } else { 1 + random % period_ns };
        // With no stack of the agent's own, a tick could overflow the program's.
        let has_stack = self.has_signal_stack.get();
        let has_timer = has_stack
            && (handles.timer.exists() || self.create_timer(control))
            && handles.timer.set(first_ns, period_ns);
        if has_stack && control.options().perf {
            let first_ns = first_ns.max(perf::SHORTEST_PERIOD_NS);
            let is_main_thread = self.slot.is_main_thread();
            // Without a timer there would be no later tick at which to open the event.
            if !has_timer
                || allowance::take(control, now_ns)
                || !is_main_thread && allowance::may_last(first_ns)
            {
                self.open_perf(blocked, Perf::First { period_ns: first_ns });
            } else if is_main_thread {
                self.perf.set(Perf::Deferred { remaining_ns: PERF_DEFERRAL_NS });
            } else {
                self.perf.set(Perf::Withheld { due_ns: first_ns });
            }
        }
        if !has_timer && self.perf.get() == Perf::Off {
            self.period_ns.set(0);
            return link::emit_limit(Limit::ThreadWithoutClock);
        } else if !has_timer {
            link::emit_limit(Limit::ThreadWithoutTimer);
        }
        self.origin_ns.set(precise_cpu_ns());
        self.last_tick_ns.set(now_ns);
        self.last_timer_tick_ns.set(now_ns);
    }

    /// Has the first sample stand for all the CPU time that the thread used before it had a clock.
    pub fn add_time_so_far(&self) {
        let mut throttle = self.throttle.get();
        throttle.carry(self.origin_ns.get().unwrap_or(0));
        self.throttle.set(throttle);
    }

    /// Stops them, for a thread that is ending, and notes how long it has lived.
    pub fn end(&self) {
        if self.period_ns.get() != 0 && self.perf.get() != Perf::Off {
            self.precise_ns()
                .inspect(|&ran_ns| allowance::note_lifetime(ran_ns, self.period_ns.get()));
        }
        self.stop();
    }

    fn create_timer(&self, control: &Control) -> bool {
        // On an old kernel no thread's kernel time is sampled, and the recorder says why.
        let is_kernel_old = control.options().user_time_only;
        let for_io_uring =
            self.waits_in_io_uring.get() || LIMITS.has_io_uring_library.load(Relaxed);
        if for_io_uring && !is_kernel_old {
            link::emit_limit(Limit::UserTimeOnly);
        }
        self.user_time_only.set(for_io_uring || is_kernel_old);
        let counts = match self.user_time_only.get() {
            true => Purpose::UserTime,
            false => Purpose::AllTime,
        };
        self.slot.clocks.timer.create(self.slot.tid(), self.slot.index(), counts)
    }

    fn open_perf(&self, blocked: &Blocked, state: Perf) {
        let period_ns =
            if let Perf::First { period_ns } = state { period_ns } else { self.period_ns.get() };
        let opened = match LIMITS.is_perf_denied.load(Relaxed) {
            true => Err(Errno(libc::EACCES)),
            false => self.slot.clocks.event.open(blocked, self.slot.tid(), period_ns),
        };
        self.perf.set(if opened.is_ok() { state } else { Perf::Off });
        match opened {
            Ok(number) => self.descriptors.set([Some(number), self.descriptors.get()[0]]),
            Err(error) => {
                LIMITS.is_perf_denied.fetch_or(error == Errno(libc::EACCES), Relaxed);
                link::emit_limit(match self.slot.clocks.timer.exists() {
                    true => Limit::ThreadWithoutPerf,
                    false => Limit::ThreadWithoutClock,
                });
            }
        }
    }

    /// Starts the clocks afresh if another rate is wanted now, unless they were stopped.
    pub fn adjust(&self, blocked: &Blocked) {
        let wanted_ns = link::control().map_or(0, |control| self.wanted_period_ns(control));
        if wanted_ns != self.period_ns.get() && !self.slot.clocks.ticks_disabled.load(Relaxed) {
            self.start(blocked);
        }
    }

    /// Puts the timer's next expiry a whole period off.
    pub fn restart_timer(&self) {
        self.slot.clocks.timer.set(self.period_ns.get(), self.period_ns.get());
    }

    pub fn stop(&self) {
        self.slot.clocks.ticks_disabled.store(true, SeqCst);
        self.period_ns.set(0);
        self.slot.clocks.close();
    }

    /// Runs a request to be traced. Every signal then stops the thread until its parent resumes
    /// it, which a parent may not be ready to do, so the clocks stay off if the request succeeds.
    pub fn stop_for_tracer(&self, request: impl FnOnce() -> c_long) -> c_long {
        let had_ticks = !self.slot.clocks.ticks_disabled.load(SeqCst);
        let before = self.traced_tid.replace(Some(self.slot.tid()));
        self.stop();
        let result = request();
        if result == 0 {
            link::emit_limit(Limit::Traced);
        } else {
            self.traced_tid.set(before);
            if had_ticks && let Some(blocked) = Blocked::all() {
                self.start(&blocked);
            }
        }
        result
    }

    /// From now on the timer never fires while the thread is in the kernel.
    pub fn count_user_time_only(&self) {
        self.waits_in_io_uring.set(true);
        if !self.user_time_only.replace(true)
            && self.period_ns.get() != 0
            && let Some(blocked) = Blocked::all()
        {
            self.stop();
            self.start(&blocked);
        }
    }

    /// The CPU time that a tick stands for, which may be none. It also keeps the clocks as they
    /// should be.
    #[inline]
    pub fn weigh(
        &self,
        blocked: &Blocked,
        control: &Control,
        tick: Tick,
        context: &Context,
        now_ns: u64,
    ) -> u64 {
        if let Tick::Reconfigure = tick {
            let handles = &self.slot.clocks;
            handles.reconfigure_timer.delete();
            // It has stopped them for a pause, or another thread has closed them.
            let has_none = !handles.timer.exists() && !handles.event.is_open();
            if has_none && !handles.ticks_disabled.load(Relaxed) {
                self.start(blocked);
                return 0;
            }
        }
        let period_ns = self.period_ns.get();
        if period_ns != self.wanted_period_ns(control) {
            self.adjust(blocked);
            return 0;
        }
        let mut weights = self.weights.get();
        let step_ns = control.tick_ns.load(Relaxed).max(period_ns);
        let gap_ns = now_ns.saturating_sub(self.last_tick_ns.replace(now_ns));
        let weight_ns = match tick {
            _ if period_ns == 0 => 0,
            Tick::Reconfigure => 0,
            Tick::Perf => {
                weights.give(self.weigh_perf_tick(blocked))
                    + self.spill(&mut weights, gap_ns, step_ns)
            }
            Tick::Timer { expiries } => {
                let counted_ns = self.count_timer_tick(expiries, context);
                weights.count(counted_ns);
                if self.perf.get() == Perf::Off {
                    weights.count_at_least(control.tick_ns.load(Relaxed));
                }
                // A tick that is long overdue was blocked, and so were the perf ticks.
                let was_blocked = counted_ns > step_ns.saturating_mul(2);
                let passed_ns = now_ns.saturating_sub(self.last_timer_tick_ns.replace(now_ns));
                // The timer's count is exact for a thread that has kept its CPU. One that loses it only
                // between kernel ticks looks the same, so the precise time is also read now and then.
                let has_kept_cpu = passed_ns < counted_ns + control.tick_ns.load(Relaxed) * 3 / 4;
                let needs_check = !has_kept_cpu || weights.is_check_due();
                let checked_ns =
                    || (needs_check && !self.user_time_only.get()).then(|| self.precise_ns())?;
                self.check_switch_rate(blocked, counted_ns, has_kept_cpu);
                match self.perf.get() {
                    Perf::Off | Perf::Paused => weights.settle_loosely(checked_ns(), step_ns),
                    Perf::Deferred { remaining_ns } => {
                        match remaining_ns.saturating_sub(counted_ns) {
                            0 => self.open_perf(blocked, Perf::Steady),
                            remaining_ns => self.perf.set(Perf::Deferred { remaining_ns }),
                        }
                        weights.settle_loosely(checked_ns(), step_ns)
                    }
                    Perf::Withheld { due_ns }
                        if let Some(ran_ns) = self.precise_ns().filter(|&ns| ns >= due_ns) =>
                    {
                        self.open_perf(blocked, Perf::Steady);
                        weights.settle(Some(ran_ns), period_ns / 2)
                    }
                    _ if was_blocked
                        || (context.left_the_kernel() && !self.user_time_only.get()) =>
                    {
                        weights.settle(self.precise_ns(), step_ns)
                    }
                    _ => self.spill(&mut weights, gap_ns, step_ns),
                }
            }
        };
        self.weights.set(weights);
        weight_ns
    }

    /// What else a tick in the thread's own code stands for. Without a timer that counts kernel time,
    /// that could not be told from a stall.
    #[inline]
    fn spill(&self, weights: &mut Weights, gap_ns: u64, step_ns: u64) -> u64 {
        let is_wanted = weights.may_spill(gap_ns, step_ns)
            && !self.user_time_only.get()
            && self.slot.clocks.timer.exists();
        let precise_ns = is_wanted.then(|| self.precise_ns()).flatten();
        precise_ns.map_or(0, |precise_ns| weights.spill(precise_ns, sys::time::sleeps, step_ns))
    }

    /// Closes the perf event while the thread switches too often, and opens it again afterwards.
    #[inline]
    fn check_switch_rate(&self, blocked: &Blocked, counted_ns: u64, has_kept_cpu: bool) {
        let (mut switches, is_paused) = (self.switches.get(), self.perf.get() == Perf::Paused);
        switches.count(counted_ns);
        if is_paused || !has_kept_cpu && self.perf.get() == Perf::Steady {
            match (is_paused, switches.are_too_many(is_paused)) {
                (true, Some(false)) => self.open_perf(blocked, Perf::Steady),
                (false, Some(true)) => {
                    self.slot.clocks.event.close();
                    self.perf.set(Perf::Paused);
                }
                _ => {}
            }
        }
        self.switches.set(switches);
    }

    fn precise_ns(&self) -> Option<u64> {
        precise_cpu_ns()?.checked_sub(self.origin_ns.get()?)
    }

    #[inline]
    fn weigh_perf_tick(&self, blocked: &Blocked) -> u64 {
        match self.perf.get() {
            Perf::Steady => self.period_ns.get(),
            Perf::First { period_ns: first_ns } => {
                let is_repeat = self.precise_ns().is_some_and(|ns| perf::is_repeat(first_ns, ns));
                self.slot.clocks.event.close();
                let due_ns = first_ns + self.period_ns.get();
                let needs_event =
                    is_repeat || self.slot.is_main_thread() || !self.slot.clocks.timer.exists();
                match needs_event || allowance::may_last(due_ns) {
                    true => self.open_perf(blocked, Perf::Steady),
                    false => self.perf.set(Perf::Withheld { due_ns }),
                }
                // No event counts the time since the overflow, which is a tenth of a brief thread's.
                let uncounted_ns = || self.precise_ns().map_or(0, |ns| ns.saturating_sub(first_ns));
                if is_repeat { 0 } else { self.period_ns.get() + uncounted_ns() }
            }
            Perf::Off | Perf::Paused | Perf::Deferred { .. } | Perf::Withheld { .. } => 0,
        }
    }

    /// The time that the timer has counted since its last tick. An old kernel starts `fork` again
    /// whenever a signal is pending at its end, so such a tick puts the next one further off.
    fn count_timer_tick(&self, expiries: u64, context: &Context) -> u64 {
        let (period_ns, back_off_ns) = (self.period_ns.get(), self.back_off_ns.take());
        let forks = [Some(libc::SYS_clone), Some(libc::SYS_clone3), FORK, VFORK];
        if context.restarted_call().is_some_and(|(number, _)| forks.contains(&Some(number))) {
            let longer_ns = back_off_ns.saturating_mul(2).max(FIRST_BACK_OFF_NS).max(period_ns);
            if self.slot.clocks.timer.set(longer_ns, period_ns) {
                self.back_off_ns.set(longer_ns);
            }
        }
        (expiries - 1).saturating_mul(period_ns) + back_off_ns.max(period_ns)
    }
}
