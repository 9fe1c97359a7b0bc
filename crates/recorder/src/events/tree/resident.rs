//! Each process's resident size over time, and its peak.
//!
//! Sizes are read from `/proc`. A process may end at any time after the last look, so its peak also
//! comes from its agent's report at exit or, where it was killed or has no agent, from the
//! `ru_maxrss` of the wait for it. That figure also covers the memory that `exec` replaced and the
//! descendants that were waited for, so it counts only if it is higher than those can have been.

use softstep_profile::file::event;

use super::{Process, Tree};
use crate::procfs;
use crate::time::{MILLISECOND, SECOND};

/// One pass looks at no more processes than this, so that its cost is bounded.
const MAX_LOOKS: usize = 32;
/// In a larger tree, a process that has neither run nor changed waits this much longer for its turn.
const IDLE_DELAY_NS: u64 = 30 * SECOND;
/// A younger forked copy is likely to be about to run a program, and its size is just its parent's.
const YOUNG_COPY_NS: u64 = 100 * MILLISECOND;

/// The recorder's id for a process in another PID namespace.
#[derive(Clone, Copy, Default, PartialEq)]
enum OuterPid {
    #[default]
    NotSought,
    Found(u32),
    NotFound,
}

/// What is known of one process's resident size.
#[derive(Default)]
pub struct Residency {
    /// The size in its latest row.
    bytes: Option<u64>,
    looked_ns: u64,
    /// The time that had been sampled in it, if its size had not changed at the last look.
    sampled_when_steady_ns: Option<u64>,
    outer_pid: OuterPid,
    /// Whether the peak has risen since the process was last stored.
    pub has_new_peak: bool,
    /// The most that its `ru_maxrss` can have been when its program began, if that is known.
    pub inherited_max_rss: Option<u64>,
    /// The highest `ru_maxrss` of its descendants that have ended.
    descendants_max_rss: u64,
    /// Whether its own final `ru_maxrss` is known, so that its parent has been told of it.
    is_passed_up: bool,
    pub has_children: bool,
}

impl Process {
    fn raise_peak(&mut self, bytes: u64) {
        if Some(bytes) > self.record.peak_resident_bytes {
            (self.record.peak_resident_bytes, self.resident.has_new_peak) = (Some(bytes), true);
        }
    }

    /// Notes the `ru_maxrss` that a new image began with. Any rise is the previous program's peak.
    pub(super) fn inherit_max_rss(&mut self, max_rss: Option<u64>, follows_program: bool) {
        let before = std::mem::replace(&mut self.resident.inherited_max_rss, max_rss);
        if let Some((before, now)) = before.zip(max_rss)
            && follows_program
            && now > before
        {
            self.raise_peak(now);
        }
    }

    /// Those with lower figures are looked at first.
    fn turn_ns(&self) -> u64 {
        let is_idle = self.resident.sampled_when_steady_ns == Some(self.sampled_ns);
        self.resident.looked_ns + if is_idle { IDLE_DELAY_NS } else { 0 }
    }

    /// Finding one in another PID namespace takes a search of `/proc`, which uses up `may_search`.
    fn outer_pid(&mut self, may_search: &mut bool) -> Option<u32> {
        let (namespace, pid) = self.address();
        if namespace == 0 {
            return Some(pid);
        } else if self.resident.outer_pid == OuterPid::NotSought && std::mem::take(may_search) {
            self.resident.outer_pid =
                procfs::outer_pid(namespace, pid).map_or(OuterPid::NotFound, OuterPid::Found);
        }
        if let OuterPid::Found(pid) = self.resident.outer_pid { Some(pid) } else { None }
    }

    /// Reads its size, and gives that if it has changed.
    fn look(&mut self, now_ns: u64, may_search: &mut bool) -> Option<event::Resident> {
        let size = self.outer_pid(may_search).and_then(procfs::resident_size);
        if size.is_none() && self.resident.outer_pid != OuterPid::NotSought {
            // Nothing else would notice if another process took the id.
            self.resident.outer_pid = OuterPid::NotFound;
        }
        let new = size.map(|size| size.bytes).filter(|&bytes| Some(bytes) != self.resident.bytes);
        self.resident.bytes = new.or(self.resident.bytes);
        self.resident.looked_ns = now_ns;
        self.resident.sampled_when_steady_ns = new.is_none().then_some(self.sampled_ns);
        size.inspect(|size| self.raise_peak(size.peak_bytes.unwrap_or(0).max(size.bytes)));
        new.map(|bytes| event::Resident { process: self.record.id, time_ns: now_ns, bytes })
    }
}

impl Tree {
    /// Reads the sizes of the processes whose turn it is, and gives those that have changed.
    pub fn poll_resident(&mut self, now_ns: u64) -> Vec<event::Resident> {
        // One that is starting a program may still have its parent's memory.
        let is_settled = |process: &&Process| {
            let is_own = |image: &event::Image| {
                !image.forked || now_ns >= image.start_ns.saturating_add(YOUNG_COPY_NS)
            };
            process.gone_ns.is_none()
                && !process.has_ended()
                && !self.launches.contains_key(&process.record.id)
                && process.image.as_ref().is_some_and(is_own)
        };
        let settled = self.processes.values().filter(is_settled);
        let mut turns = Vec::from_iter(settled.map(|it| (it.turn_ns(), it.record.id)));
        if turns.len() > MAX_LOOKS {
            turns.select_nth_unstable(MAX_LOOKS);
            turns.truncate(MAX_LOOKS);
        }
        let mut may_search = true;
        let look = |(_, id)| self.processes.get_mut(&id)?.look(now_ns, &mut may_search);
        turns.into_iter().filter_map(look).collect()
    }

    /// From now on each size is stored again when it is next read, as a new file needs.
    pub fn forget_resident(&mut self) {
        self.processes.values_mut().for_each(|process| process.resident.bytes = None);
    }

    /// A process has reported its own end.
    pub(super) fn note_peak_at_exit(&mut self, id: u64, max_rss: Option<u64>, peak: Option<u64>) {
        if let Some((process, peak)) = self.change(id).zip(peak) {
            process.raise_peak(peak);
        }
        self.pass_up_max_rss(id, max_rss);
    }

    /// A process has been waited for, with this `ru_maxrss`.
    pub(super) fn note_peak_at_wait(&mut self, id: u64, max_rss: Option<u64>) {
        let Some(process) = self.processes.get(&id) else { return };
        let Residency {
            inherited_max_rss, descendants_max_rss, is_passed_up, has_children, ..
        } = process.resident;
        if let Some((max_rss, inherited)) = max_rss.zip(inherited_max_rss)
            && !is_passed_up
            && max_rss > inherited.max(descendants_max_rss)
            && !(has_children && self.may_have_waited_unseen(process))
            && let Some(process) = self.change(id)
        {
            process.raise_peak(max_rss);
        }
        self.pass_up_max_rss(id, max_rss);
    }

    /// Whether a child has gone whose `ru_maxrss` nobody has reported.
    fn may_have_waited_unseen(&self, parent: &Process) -> bool {
        let children =
            self.processes.values().filter(|it| it.record.parent == Some(parent.record.id));
        children.filter(|child| !child.resident.is_passed_up).any(|child| {
            let started_ns = self.origin.since_boot(child.record.start_ns);
            child.record.namespace != 0 || !procfs::is_running(child.record.pid, started_ns)
        })
    }

    fn pass_up_max_rss(&mut self, id: u64, max_rss: Option<u64>) {
        let Some((process, max_rss)) = self.processes.get_mut(&id).zip(max_rss) else { return };
        process.resident.is_passed_up = true;
        let (parent, most) = (process.record.parent, process.resident.descendants_max_rss);
        self.raise_descendants_max_rss(parent, max_rss.max(most));
    }

    /// A process is being forgotten. If its `ru_maxrss` is unknown, its parent's may be anything.
    pub(super) fn forget_max_rss(&mut self, process: &Process) {
        if !process.resident.is_passed_up {
            self.raise_descendants_max_rss(process.record.parent, u64::MAX);
        }
    }

    fn raise_descendants_max_rss(&mut self, id: Option<u64>, max_rss: u64) {
        if let Some(Process { resident, .. }) = id.and_then(|id| self.processes.get_mut(&id)) {
            resident.descendants_max_rss = resident.descendants_max_rss.max(max_rss);
        }
    }
}
