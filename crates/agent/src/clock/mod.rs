//! A thread's clocks: a CPU timer and a perf event, or whichever of them it can have.

mod allowance;
mod perf;
mod switches;
mod timer;
mod weights;

use core::cell::Cell;
use core::sync::atomic::{
    AtomicBool,
    Ordering::{Relaxed, SeqCst},
};

use libc::{c_int, c_long, siginfo_t};
use softstep_spool::{Control, Limit};
use switches::Switches;
pub use weights::Throttle;
use weights::Weights;

use crate::signals::gvisor;
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno};
use crate::thread::{Thread, registry};
use crate::x86_64::Context;
use crate::{loader, modules, process, scopes};

/// A first thread that the allowance has no event for has only its timer for this long.
const PERF_DEFERRAL_NS: u64 = 8_000_000;
/// The first pause of a timer whose tick made the kernel start a `fork` again.
const FIRST_BACK_OFF_NS: u64 = 8_000_000;
/// gVisor polls each timer once a period, even while its thread sleeps, so only this many threads of
/// a process have a period that is shorter than its tick.
const BRISK_THREADS_IN_GVISOR: usize = 16;

static PERF_IS_DENIED: AtomicBool = AtomicBool::new(false);
static USES_IO_URING: AtomicBool = AtomicBool::new(false);

/// A thread's timer and event, which any thread may stop.
pub struct Handles {
    timer: timer::Timer,
    event: perf::Event,
    /// Fires once, to make the thread look at what is wanted of it.
    knock: timer::Timer,
    /// Set while a tick would be shown to the program, or has no state to go to.
    is_deaf: AtomicBool,
}

impl Handles {
    pub const fn none() -> Self {
        Self {
            timer: timer::Timer::none(),
            event: perf::Event::none(),
            knock: timer::Timer::none(),
            is_deaf: AtomicBool::new(false),
        }
    }

    pub fn close(&self) {
        self.event.close();
        self.timer.delete();
        self.knock.delete();
    }

    /// For a forked child, which inherits neither.
    pub fn forget(&self) {
        self.event.take();
        self.timer.forget();
        self.knock.forget();
    }
}

#[derive(Clone, Copy)]
pub enum Tick {
    Perf,
    Timer { expiries: u64 },
    Knock,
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
    Resting,
}

#[derive(Default)]
pub struct Clocks {
    /// 0 while they are stopped.
    period_ns: Cell<u64>,
    perf: Cell<Perf>,
    /// What the last two events' signals name; a tick of the older may still be on its way.
    descriptors: Cell<[Option<c_int>; 2]>,
    weights: Cell<Weights>,
    switches: Cell<Switches>,
    /// The thread's precise CPU time when the weights began.
    origin_ns: Cell<Option<u64>>,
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

fn handles(thread: &Thread) -> &'static Handles {
    &registry::slot(thread.index).clocks
}

fn precise_cpu_ns() -> Option<u64> {
    sys::time::read(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The period that a thread's clocks should have now, or 0.
#[inline]
fn wanted_period_ns(thread: &Thread, control: &Control) -> u64 {
    let is_left_out = control.options().main_thread_only && thread.tid.get() != process::pid();
    let for_tree_ns = if is_left_out { 0 } else { control.period_ns.load(Relaxed) };
    match scopes::shortest([for_tree_ns, scopes::period_ns(thread)]) {
        0 => 0,
        _ if !process::is_sampled() || control.finished.load(Relaxed) != 0 => 0,
        period_ns if thread.index >= BRISK_THREADS_IN_GVISOR && gvisor::is_present() => {
            gvisor::rounded_ns(period_ns.max(control.tick_ns.load(Relaxed)))
        }
        period_ns => gvisor::rounded_ns(period_ns.max(control.shortest_period_ns.load(Relaxed))),
    }
}

/// Makes the thread in a slot set its clocks anew when it next runs its own code. A sleeper is
/// never woken by it.
pub fn knock(index: usize) {
    let slot = registry::slot(index);
    let (tid, Handles { knock, is_deaf, .. }) = (slot.tid.load(SeqCst), &slot.clocks);
    let is_heard = || tid != 0 && slot.tid.load(SeqCst) == tid && !is_deaf.load(SeqCst);
    if is_heard() && !knock.exists() && knock.create(tid, index, timer::Purpose::Knock) {
        // The thread may have ended meanwhile.
        if !(is_heard() && knock.set(1, 0)) {
            knock.delete();
        }
    }
}

/// For a slot whose thread has not begun to use it.
pub fn knock_first(index: usize) {
    registry::slot(index).clocks.is_deaf.store(false, SeqCst);
    knock(index);
}

/// A timer that fires in the kernel cuts a wait in `io_uring_enter` short, and liburing makes
/// that call where no wrapper sees it.
pub fn avoid_io_uring_library() {
    let is_loaded = loader::permanent().any(|entry| entry.symbol("io_uring_queue_init").is_some());
    USES_IO_URING.store(is_loaded, Relaxed);
}

impl Clocks {
    /// What a signal is, if it is one of the agent's.
    #[inline]
    pub fn recognise(clocks: Option<&Self>, info: &siginfo_t) -> Option<Tick> {
        match perf::descriptor(info) {
            Some(number) => clocks?.descriptors.get().contains(&Some(number)).then_some(Tick::Perf),
            None => timer::recognise(info),
        }
    }

    /// Starts the clocks afresh, at the rate that is wanted now.
    pub fn start(&self, thread: &Thread, blocked: &Blocked) {
        if self.traced_tid.get() == Some(thread.tid.get()) {
            return;
        }
        let handles = handles(thread);
        handles.is_deaf.store(false, SeqCst);
        handles.knock.delete();
        let Some(control) = process::control() else { return };
        handles.event.close();
        let period_ns = wanted_period_ns(thread, control);
        self.period_ns.set(period_ns);
        self.perf.set(Perf::Off);
        self.weights.take();
        self.switches.take();
        self.back_off_ns.set(0);
        if period_ns == 0 {
            // Time that still awaits a sample must not turn up in a later scope.
            self.throttle.take();
            return handles.timer.delete();
        }
        let now_ns = sys::time::now_ns();
        let random = modules::hash(&[&now_ns.to_le_bytes(), &thread.id().to_le_bytes()]);
        // The kernel's tick already comes at a random moment of a thread's life.
        let takes_every_tick =
            !control.options().perf && period_ns <= control.tick_ns.load(Relaxed);
        let first_ns = if takes_every_tick { 1 } else { 1 + random % period_ns };
        // With no stack of the agent's own, a tick could overflow the program's.
        let has_stack = thread.alternate_stack.is_installed();
        let has_timer = has_stack
            && (handles.timer.exists() || self.create_timer(thread, control))
            && handles.timer.set(first_ns, period_ns);
        if has_stack && control.options().perf {
            let first_ns = first_ns.max(perf::SHORTEST_PERIOD_NS);
            let is_first_thread = thread.tid.get() == process::pid();
            // Only a timer could have the event opened later.
            if !has_timer
                || allowance::take(control, now_ns)
                || !is_first_thread && allowance::may_last(first_ns)
            {
                self.open_perf(thread, blocked, Perf::First { period_ns: first_ns });
            } else if is_first_thread {
                self.perf.set(Perf::Deferred { remaining_ns: PERF_DEFERRAL_NS });
            } else {
                self.perf.set(Perf::Withheld { due_ns: first_ns });
            }
        }
        if !has_timer && self.perf.get() == Perf::Off {
            self.period_ns.set(0);
            return process::emit_limit(Limit::ThreadWithoutClock);
        } else if !has_timer {
            process::emit_limit(Limit::ThreadWithoutTimer);
        }
        self.origin_ns.set(precise_cpu_ns());
        self.last_timer_tick_ns.set(now_ns);
    }

    /// Has the first sample stand for all the CPU time that the thread used before it had a clock.
    pub fn add_time_so_far(&self) {
        let mut throttle = self.throttle.get();
        throttle.carry(self.origin_ns.get().unwrap_or(0));
        self.throttle.set(throttle);
    }

    /// For a thread that is ending.
    pub fn end(&self, thread: &Thread) {
        if self.period_ns.get() != 0 && self.perf.get() != Perf::Off {
            self.precise_ns()
                .inspect(|&ran_ns| allowance::note_lifetime(ran_ns, self.period_ns.get()));
        }
        self.stop(thread);
    }

    fn create_timer(&self, thread: &Thread, control: &Control) -> bool {
        // On an old kernel no thread's kernel time is sampled, and the recorder says why.
        let is_kernel_old = control.options().user_time_only;
        let for_io_uring = self.waits_in_io_uring.get() || USES_IO_URING.load(Relaxed);
        if for_io_uring && !is_kernel_old {
            process::emit_limit(Limit::UserTimeOnly);
        }
        self.user_time_only.set(for_io_uring || is_kernel_old);
        let counts = match self.user_time_only.get() {
            true => timer::Purpose::UserTime,
            false => timer::Purpose::AllTime,
        };
        handles(thread).timer.create(thread.tid.get(), thread.index, counts)
    }

    fn open_perf(&self, thread: &Thread, blocked: &Blocked, state: Perf) {
        let period_ns =
            if let Perf::First { period_ns } = state { period_ns } else { self.period_ns.get() };
        let opened = match PERF_IS_DENIED.load(Relaxed) {
            true => Err(Errno(libc::EACCES)),
            false => handles(thread).event.open(blocked, thread.tid.get(), period_ns),
        };
        self.perf.set(if opened.is_ok() { state } else { Perf::Off });
        match opened {
            Ok(number) => self.descriptors.set([Some(number), self.descriptors.get()[0]]),
            Err(error) => {
                PERF_IS_DENIED.fetch_or(error == Errno(libc::EACCES), Relaxed);
                process::emit_limit(match handles(thread).timer.exists() {
                    true => Limit::ThreadWithoutPerf,
                    false => Limit::ThreadWithoutClock,
                });
            }
        }
    }

    /// Starts the clocks afresh if another rate is wanted now, unless they were stopped.
    pub fn adjust(&self, thread: &Thread, blocked: &Blocked) {
        let wanted_ns = process::control().map_or(0, |control| wanted_period_ns(thread, control));
        if wanted_ns != self.period_ns.get() && !handles(thread).is_deaf.load(Relaxed) {
            self.start(thread, blocked);
        }
    }

    /// Puts the timer's next expiry a whole period off.
    pub fn restart_timer(&self, thread: &Thread) {
        handles(thread).timer.set(self.period_ns.get(), self.period_ns.get());
    }

    pub fn stop(&self, thread: &Thread) {
        handles(thread).is_deaf.store(true, SeqCst);
        self.period_ns.set(0);
        handles(thread).close();
    }

    /// Runs a request to be traced. Every signal then stops the thread until its parent resumes
    /// it, which a parent may not be ready to do, so the clocks stay off if the request succeeds.
    pub fn stop_for_tracer(&self, thread: &Thread, request: impl FnOnce() -> c_long) -> c_long {
        let was_listening = !handles(thread).is_deaf.load(SeqCst);
        let before = self.traced_tid.replace(Some(thread.tid.get()));
        self.stop(thread);
        let result = request();
        if result == 0 {
            process::emit_limit(Limit::Traced);
        } else {
            self.traced_tid.set(before);
            if was_listening && let Some(blocked) = Blocked::all() {
                self.start(thread, &blocked);
            }
        }
        result
    }

    /// From now on the timer never fires while the thread is in the kernel.
    pub fn count_user_time_only(&self, thread: &Thread) {
        self.waits_in_io_uring.set(true);
        if !self.user_time_only.replace(true)
            && self.period_ns.get() != 0
            && let Some(blocked) = Blocked::all()
        {
            self.stop(thread);
            self.start(thread, &blocked);
        }
    }

    /// The CPU time that a tick stands for, which may be none. It also keeps the clocks as they
    /// should be.
    #[inline]
    pub fn weigh(
        &self,
        thread: &Thread,
        blocked: &Blocked,
        control: &Control,
        tick: Tick,
        context: &Context,
        now_ns: u64,
    ) -> u64 {
        if let Tick::Knock = tick {
            handles(thread).knock.delete();
        }
        let period_ns = self.period_ns.get();
        if period_ns != wanted_period_ns(thread, control) {
            self.adjust(thread, blocked);
            return 0;
        }
        let mut weights = self.weights.get();
        let weight_ns = match tick {
            _ if period_ns == 0 => 0,
            Tick::Knock => 0,
            Tick::Perf => weights.give(self.weigh_perf_tick(thread, blocked)),
            Tick::Timer { expiries } => {
                let counted_ns = self.count_timer_tick(thread, expiries, context);
                weights.count(counted_ns);
                if self.perf.get() == Perf::Off {
                    weights.count_at_least(control.tick_ns.load(Relaxed));
                }
                let step_ns = control.tick_ns.load(Relaxed).max(period_ns);
                // A tick that is long overdue was blocked, and so were the perf ticks.
                let was_blocked = counted_ns > step_ns.saturating_mul(2);
                let passed_ns = now_ns.saturating_sub(self.last_timer_tick_ns.replace(now_ns));
                // The count is exact for a thread that has kept its CPU, but one that loses it
                // only between ticks looks the same.
                let has_kept_cpu = passed_ns < counted_ns + control.tick_ns.load(Relaxed) * 3 / 4;
                let is_in_doubt = !has_kept_cpu || weights.is_check_due();
                let checked_ns =
                    || (is_in_doubt && !self.user_time_only.get()).then(|| self.precise_ns())?;
                self.mind_switches(thread, blocked, counted_ns, has_kept_cpu);
                match self.perf.get() {
                    Perf::Off | Perf::Resting => weights.settle_loosely(checked_ns(), step_ns),
                    Perf::Deferred { remaining_ns } => {
                        match remaining_ns.saturating_sub(counted_ns) {
                            0 => self.open_perf(thread, blocked, Perf::Steady),
                            remaining_ns => self.perf.set(Perf::Deferred { remaining_ns }),
                        }
                        weights.settle_loosely(checked_ns(), step_ns)
                    }
                    Perf::Withheld { due_ns }
                        if let Some(ran_ns) = self.precise_ns().filter(|&ns| ns >= due_ns) =>
                    {
                        self.open_perf(thread, blocked, Perf::Steady);
                        weights.settle(Some(ran_ns), period_ns / 2)
                    }
                    _ if was_blocked
                        || (context.left_the_kernel() && !self.user_time_only.get()) =>
                    {
                        weights.settle(self.precise_ns(), step_ns)
                    }
                    _ if self.user_time_only.get() => 0,
                    _ => weights.spill(|| self.precise_ns(), step_ns),
                }
            }
        };
        self.weights.set(weights);
        weight_ns
    }

    #[inline]
    fn mind_switches(
        &self,
        thread: &Thread,
        blocked: &Blocked,
        counted_ns: u64,
        has_kept_cpu: bool,
    ) {
        let (mut switches, is_resting) = (self.switches.get(), self.perf.get() == Perf::Resting);
        switches.count(counted_ns);
        if is_resting || !has_kept_cpu && self.perf.get() == Perf::Steady {
            match (is_resting, switches.are_too_many(is_resting)) {
                (true, Some(false)) => self.open_perf(thread, blocked, Perf::Steady),
                (false, Some(true)) => {
                    handles(thread).event.close();
                    self.perf.set(Perf::Resting);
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
    fn weigh_perf_tick(&self, thread: &Thread, blocked: &Blocked) -> u64 {
        match self.perf.get() {
            Perf::Steady => self.period_ns.get(),
            Perf::First { period_ns: first_ns } => {
                let is_repeat = self.precise_ns().is_some_and(|ns| perf::is_repeat(first_ns, ns));
                handles(thread).event.close();
                let due_ns = first_ns + self.period_ns.get();
                let needs_event = is_repeat
                    || thread.tid.get() == process::pid()
                    || !handles(thread).timer.exists();
                match needs_event || allowance::may_last(due_ns) {
                    true => self.open_perf(thread, blocked, Perf::Steady),
                    false => self.perf.set(Perf::Withheld { due_ns }),
                }
                // No event counts the time since the overflow, which is a tenth of a brief thread's.
                let uncounted_ns = || self.precise_ns().map_or(0, |ns| ns.saturating_sub(first_ns));
                if is_repeat { 0 } else { self.period_ns.get() + uncounted_ns() }
            }
            Perf::Off | Perf::Resting | Perf::Deferred { .. } | Perf::Withheld { .. } => 0,
        }
    }

    /// The time that the timer has counted since its last tick. An old kernel starts `fork` again
    /// whenever a signal is pending at its end, so such a tick puts the next one further off.
    fn count_timer_tick(&self, thread: &Thread, expiries: u64, context: &Context) -> u64 {
        let (period_ns, back_off_ns) = (self.period_ns.get(), self.back_off_ns.take());
        let forks = [libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork, libc::SYS_vfork];
        if context.restarted_call().is_some_and(|(number, _)| forks.contains(&number)) {
            let longer_ns = back_off_ns.saturating_mul(2).max(FIRST_BACK_OFF_NS).max(period_ns);
            if handles(thread).timer.set(longer_ns, period_ns) {
                self.back_off_ns.set(longer_ns);
            }
        }
        (expiries - 1).saturating_mul(period_ns) + back_off_ns.max(period_ns)
    }
}
