//! Why some of a process's CPU time has no samples, as far as that is known.

use softstep_profile::file::event::{Event, Unsampled};
use softstep_spool::Limit;

use super::Tree;

#[derive(Clone, Copy, Default)]
pub struct Causes {
    /// Measured: the time from each `fork` or `exec` to the agent's start.
    pub start_ns: u64,
    /// Measured: the CPU time that it used after its agent had reported the exit.
    pub exit_ns: u64,
    /// Whether the kernel time of any thread goes unseen, and the most that is known of.
    pub hides_kernel: bool,
    pub kernel_ns: u64,
    pub lacks_clock: bool,
    is_traced: bool,
    has_silent_thread: bool,
    pub was_paused: bool,
    is_polled: bool,
}

impl Causes {
    pub fn note_limit(&mut self, limit: Limit) {
        match limit {
            Limit::UserTimeOnly | Limit::ThreadWithoutTimer | Limit::KernelHidden => {
                self.hides_kernel = true
            }
            Limit::ThreadWithoutClock => self.lacks_clock = true,
            Limit::Traced => self.is_traced = true,
            Limit::Polled => self.is_polled = true,
            Limit::ThreadWithoutPerf | Limit::Throttled | Limit::NoPreciseClock => {}
        }
    }

    pub fn events(&self, process: u64) -> impl Iterator<Item = Event> {
        let all_if = |applies: bool| if applies { u64::MAX } else { 0 };
        let bounds = [
            (Unsampled::StartAndExit, self.start_ns.saturating_add(self.exit_ns)),
            (Unsampled::KernelTime, self.kernel_ns.min(all_if(self.hides_kernel))),
            (Unsampled::NoClock, all_if(self.lacks_clock)),
            (Unsampled::Traced, all_if(self.is_traced)),
            (Unsampled::SilentThread, all_if(self.has_silent_thread)),
            (Unsampled::Paused, all_if(self.was_paused)),
            (Unsampled::BetweenPolls, all_if(self.is_polled)),
        ];
        let bounds = bounds.into_iter().filter(|&(_, cpu_ns)| cpu_ns > 0);
        bounds.map(move |(cause, cpu_ns)| Event::Unsampled { process, cause, cpu_ns })
    }
}

impl Tree {
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.processes
            .values_mut()
            .filter(|it| !it.has_ended())
            .for_each(|it| it.causes.was_paused = true);
    }

    /// A thread of this image has run, and its agent has taken no samples of it.
    pub fn note_silent_thread(&mut self, image: u64) {
        if let Some(process) = self.by_image.get(&image).copied().and_then(|id| self.change(id)) {
            process.causes.has_silent_thread = true;
        }
    }
}
