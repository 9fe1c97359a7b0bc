//! Tells the agents' threads that a pause has ended.
//!
//! A signal that is simply sent could cut a sleep short. So each thread gets a perf event on its user
//! time, which fires once, when it next runs its own code.

use std::fs::{self, File};
use std::io;

use softstep_spool::RECONFIGURE_SIGNATURE;

use crate::machine::kernel_version;
use crate::sys;

#[derive(Default)]
pub struct Resumption {
    events: Vec<File>,
    has_failed: bool,
}

/// Whether the kernel has all that this needs besides perf events.
pub fn can_signal() -> bool {
    // An event must not outlast `exec`, since the next program may have no agent.
    kernel_version() >= (5, 13) && fs::exists("/proc/self/timers").unwrap_or(false)
}

/// The threads that wait for the signal. Each has a timer, for the case that none comes.
fn waiting_threads(timers: &str) -> Vec<u32> {
    let value = format!("{}/{RECONFIGURE_SIGNATURE:016x}", libc::SIGURG);
    let waiting = timers.split("ID: ").filter(|timer| timer.contains(&value));
    waiting.filter_map(|timer| timer.split_once("/tid.")?.1.lines().next()?.parse().ok()).collect()
}

impl Resumption {
    /// Gives a notice the first time that a process refuses.
    pub fn signal(&mut self, pids: impl Iterator<Item = u32>) -> Option<String> {
        let mut signal_process = |pid: u32| -> io::Result<()> {
            for tid in waiting_threads(&fs::read_to_string(format!("/proc/{pid}/timers"))?) {
                match sys::perf::signal_once(tid, libc::SIGURG) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    event => self.events.push(event?),
                }
            }
            Ok(())
        };
        let has_gone =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT));
        let failures = pids
            .filter_map(|pid| Some((pid, signal_process(pid).err().filter(|it| !has_gone(it))?)));
        let (pid, error) =
            failures.last().filter(|_| !std::mem::replace(&mut self.has_failed, true))?;
        Some(format!(
            "process {pid} could not be told that a pause had ended ({error}), so up to 10 s of its CPU time \
             after that have no samples; record with --clock timer"
        ))
    }

    /// Closes the events, of which those of sleepers have yet to fire.
    pub fn cancel(&mut self) {
        self.events.clear();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_agents_waiting_timers_count() {
        let timer = |id, signal, notify| {
            format!("ID: {id}\nsignal: {signal}\nnotify: {notify}\nClockID: -9\n")
        };
        let timers = [
            timer(0, "23/736f667473746571", "signal/tid.70"),
            timer(1, "23/736f667473746570", "signal/tid.71"),
            timer(2, "14/0000000000000000", "signal/pid.70"),
            timer(3, "23/736f667473746571", "signal/tid.72"),
        ];
        assert_eq!(super::waiting_threads(&timers.concat()), [70, 72]);
    }
}
