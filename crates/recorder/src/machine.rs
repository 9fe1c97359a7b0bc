//! What this machine allows.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;

use softstep_launch::environment::REFUSED;
use softstep_launch::kernel::calls::{Call, FILTER_TALLY, word_from_text};
use softstep_spool::{Control, Options};

use crate::procfs;
use crate::sys::probe;
use crate::time::{SECOND, is_gvisor, tick_ns};

/// Ends a sentence about what the outside engine samples.
pub(crate) const NO_KERNEL_TIME: &str =
    "not their time in the kernel; that needs root, or kernel.perf_event_paranoid at 1 or less";

/// Past this rate a thread would do little but take signals.
const FASTEST_CLOCK_HZ: u64 = 10_000;

/// The agent's calls that the recorder has not made itself, and that a sandbox may kill it for.
const UNCOMMON_CALLS: &[Call] = &[
    Call::PerfOpen,
    Call::TimerCreate,
    Call::TimerSet,
    Call::TimerDelete,
    Call::CloseRange,
    Call::Unshare,
    Call::Remap,
    Call::Unlock,
    Call::Attribute,
    Call::QueueToThread,
    Call::QueueToProcess,
    Call::Pending,
    Call::Usage,
    Call::Users,
    Call::Groups,
    Call::Resolution,
    Call::SeccompMode,
];

/// What was found.
pub struct Machine {
    /// An open perf event, or why there can be none and the remedy. The first event on a machine
    /// takes milliseconds to open, and holding this one spares the agents that.
    perf: Result<OwnedFd, String>,
    /// The length of the kernel's tick.
    pub tick_ns: u64,
    /// Whether the kernel keeps CPU timers out of system calls.
    pub defers_timers: bool,
    /// The calls that a sandbox around this process forbids.
    pub refused: u64,
}

impl Machine {
    /// Looks, and tries perf events only if they are wanted. It may fork.
    pub fn examine(wants_perf: bool) -> Self {
        let refused = fatal_calls();
        let perf = if !wants_perf {
            Err("they were not asked for".into())
        } else if refused & Call::PerfOpen.bit() != 0 {
            Err(why_no_perf(&io::ErrorKind::PermissionDenied.into()))
        } else {
            probe::open_perf_event().map_err(|error| why_no_perf(&error))
        };
        // gVisor claims to be Linux 4.4. Its timers interrupt any wait, which the agent makes good.
        let defers_timers = kernel_version() >= (5, 9) || is_gvisor();
        Self { perf, tick_ns: tick_ns(), defers_timers, refused }
    }

    /// Why perf events cannot be used, and the remedy.
    pub fn perf_refusal(&self) -> Option<&str> {
        self.perf.as_ref().err().map(String::as_str)
    }

    /// The shortest period of a clock. The kernel would silently drop ticks past its own limit.
    pub fn shortest_period_ns(&self) -> u64 {
        let kernel_hz = procfs::setting("kernel/perf_event_max_sample_rate");
        let kernel_hz = kernel_hz.filter(|_| self.perf.is_ok()).map_or(u64::MAX, |hz| hz as u64);
        SECOND / (kernel_hz / 2).clamp(1, FASTEST_CLOCK_HZ)
    }

    /// The options that follow from this alone.
    pub(crate) fn options(&self) -> Options {
        Options {
            perf: self.perf.is_ok(),
            user_time_only: !self.defers_timers,
            ..Options::default()
        }
    }

    /// Tells the agents what they need to know of this.
    pub(crate) fn describe_to(&self, control: &Control) {
        control.shortest_period_ns.store(self.shortest_period_ns(), Relaxed);
        control.tick_ns.store(self.tick_ns, Relaxed);
        if procfs::setting("kernel/yama/ptrace_scope") == Some(1) {
            control.observer_pid.store(std::process::id().into(), Relaxed);
        }
        control.tried_filters.store(seccomp_filters(), Relaxed);
        control.recorder_pid.store(std::process::id().into(), Relaxed);
        control.namespace.store(procfs::own_namespace(), Relaxed);
    }
}

/// The kernel's major and minor version.
pub fn kernel_version() -> (u32, u32) {
    let name = rustix::system::uname();
    let release = name.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

fn has_seccomp_filter() -> bool {
    procfs::status_line("self", "Seccomp").is_some_and(|mode| mode != "0")
}

/// Before Linux 5.9 they are not counted.
fn seccomp_filters() -> u32 {
    let count = procfs::status_line("self", "Seccomp_filters").and_then(|text| text.parse().ok());
    count.unwrap_or_else(|| has_seccomp_filter().into())
}

/// A filter that is in place already cannot be read, so its verdicts are found by trying.
fn fatal_calls() -> u64 {
    let inherited = std::env::var_os(String::from_utf8_lossy(REFUSED).as_ref());
    let inherited = inherited.and_then(|text| word_from_text(text.as_encoded_bytes()));
    // The agents are told of the filters around this process by their number.
    let mut refused = inherited.unwrap_or(0) & !FILTER_TALLY;
    let mut untried = if has_seccomp_filter() { UNCOMMON_CALLS } else { &[] };
    while !untried.is_empty()
        && let Ok(survived) = probe::calls_survived(untried)
        && let Some(fatal) = untried.get(survived)
    {
        refused |= fatal.bit();
        untried = &untried[survived + 1..];
    }
    refused
}

fn why_no_perf(error: &io::Error) -> String {
    match procfs::setting("kernel/perf_event_paranoid") {
        None if is_gvisor() => "gVisor has none".into(),
        None if procfs::shows_settings() => {
            "this kernel has none; use one that is built with CONFIG_PERF_EVENTS".into()
        }
        Some(level @ 3..) if !rustix::process::geteuid().is_root() => format!(
            "kernel.perf_event_paranoid is {level}; run `sysctl kernel.perf_event_paranoid=2` as root"
        ),
        _ if has_seccomp_filter() => {
            "a seccomp filter refuses perf_event_open; allow it (in Docker, --cap-add PERFMON)"
                .into()
        }
        None => format!(
            "perf_event_open failed: {error}; check that kernel.perf_event_paranoid, which this \
             /proc hides, is at most 2"
        ),
        _ => format!("perf_event_open failed: {error}; check the security policy and `ulimit -n`"),
    }
}
