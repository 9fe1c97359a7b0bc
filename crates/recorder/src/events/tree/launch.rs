//! Programs that have been started, and whose agents have not announced them yet. If none ever
//! does, the program is listed as not followed, with the obstacle that its launcher predicted.

use std::mem;

use softstep_profile::file::event::{self, Event, Unfollowed};
use softstep_spool::Obstacle;

use super::{Address, Tree};
use crate::procfs;
use crate::time::{MILLISECOND, SECOND};
use crate::well_known::is_loader;

/// How long to wait for a program's agent: where none is expected, and where one is.
pub const UNEXPECTED_AGENT_NS: u64 = 100 * MILLISECOND;
const EXPECTED_AGENT_NS: u64 = 30 * SECOND;

pub struct Launch {
    /// The id that its image gets.
    pub image: u64,
    pub time_ns: u64,
    pub command: Vec<String>,
    pub obstacle: Option<Obstacle>,
    /// The process's CPU time when its last clock stopped, if that is known.
    pub cpu_ns: Option<u64>,
    /// The most that the program's `ru_maxrss` begins at, if that is known.
    pub inherited_max_rss: Option<u64>,
    /// Whether the outside engine has been told of it.
    pub is_offered: bool,
    /// Earlier launches by the process's other threads, which are still in `exec`.
    pub concurrent: Vec<Launch>,
}

pub fn reason(obstacle: Obstacle) -> Unfollowed {
    match obstacle {
        Obstacle::Static => Unfollowed::Static,
        Obstacle::OtherArchitecture => Unfollowed::OtherArchitecture,
        Obstacle::Privileged => Unfollowed::Privileged,
        Obstacle::Sanitizer => Unfollowed::Sanitizer,
        Obstacle::Unreachable => Unfollowed::AgentUnreachable,
        Obstacle::Sandboxed => Unfollowed::Sandboxed,
        Obstacle::NotAsked => Unfollowed::NotAsked,
        Obstacle::OtherRecorder => Unfollowed::OtherRecorder,
        Obstacle::EnvironmentFull => Unfollowed::EnvironmentFull,
    }
}

impl Launch {
    /// An agent also reports in from a sanitizer's build, only to decline, and from behind the loader.
    /// Such a program would be listed twice if it were given up on while it loads.
    fn expects_agent(&self) -> bool {
        match self.obstacle {
            None | Some(Obstacle::Sanitizer) => true,
            Some(Obstacle::Static) => self.runs_loader(),
            Some(_) => false,
        }
    }

    /// The loader looks like a static program, but loads the agent all the same.
    fn runs_loader(&self) -> bool {
        self.command.first().is_some_and(|program| is_loader(program.as_ref()))
    }

    /// Whether the program that an agent has announced is this one. Otherwise this one had no
    /// agent, and has gone on to run the other.
    pub fn led_to(&self, command: &[String]) -> bool {
        let Some((_, arguments)) = self.command.split_first() else { return true };
        match self.obstacle {
            None => true,
            Some(Obstacle::Static) => self.runs_loader(),
            Some(_) => command.len() > arguments.len() && command.ends_with(arguments),
        }
    }
}

impl Tree {
    /// The recorder has started its own child.
    pub fn expect_first(
        &mut self,
        id: u64,
        pid: u32,
        command: Vec<String>,
        obstacle: Option<Obstacle>,
    ) {
        self.first = id;
        self.add_process(id, (0, pid), None, 0);
        let is_offered = obstacle.is_some();
        let inherited_max_rss =
            procfs::resident_size(std::process::id()).and_then(|it| it.peak_bytes);
        let launch = Launch {
            image: id,
            time_ns: 0,
            command,
            obstacle,
            cpu_ns: Some(0),
            inherited_max_rss,
            is_offered,
            concurrent: Vec::new(),
        };
        self.launches.insert(id, launch);
    }

    pub(super) fn expect(
        &mut self,
        mut launch: Launch,
        address: Address,
        author: Option<u64>,
        events: &mut Vec<Event>,
    ) {
        let id = match self.at(address) {
            // A spawned child may report in before its parent has announced it.
            Some(known) if known.record.start_ns > launch.time_ns => return,
            Some(known) if !known.has_ended() || Some(known.record.id) == author => known.record.id,
            _ => {
                self.add_process(launch.image, address, author, launch.time_ns);
                launch.image
            }
        };
        // The image that has announced both is still there, so the earlier one has not succeeded.
        if Some(id) == author
            && let Some(mut earlier) = self.launches.remove(&id)
        {
            launch.concurrent = mem::take(&mut earlier.concurrent);
            launch.concurrent.push(earlier);
        }
        self.settle_launch(id, events);
        self.launches.insert(id, launch);
    }

    /// Forgets the launch of that time, which has failed.
    pub(super) fn withdraw_launch(&mut self, address: Address, time_ns: u64) {
        let Some(&id) = self.by_address.get(&address) else { return };
        let Some(mut newest) = self.launches.remove(&id) else { return };
        let mut pending = mem::take(&mut newest.concurrent);
        pending.push(newest);
        if let Some(index) = pending.iter().position(|launch| launch.time_ns == time_ns) {
            pending.remove(index);
        }
        if let Some(newest) = pending.pop() {
            self.launches.insert(id, Launch { concurrent: pending, ..newest });
        }
    }

    /// Gives up on the program that a process is starting, if there is one.
    pub(super) fn settle_launch(&mut self, process: u64, events: &mut Vec<Event>) {
        if let Some(Launch { image, time_ns, command, obstacle, inherited_max_rss, .. }) =
            self.launches.remove(&process)
        {
            if let Some(process) = self.processes.get_mut(&process) {
                process.inherit_max_rss(inherited_max_rss, false);
            }
            let unfollowed = Some(obstacle.map_or(Unfollowed::Silent, reason));
            let image = event::Image {
                id: image,
                process,
                start_ns: time_ns,
                forked: false,
                command,
                unfollowed,
            };
            self.add_image(image, events);
        }
    }

    /// Gives up on each program whose agent is overdue at `now_ns`.
    pub fn settle_launches(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        let overdue = self.launches.iter().filter(|(_, launch)| {
            let patience_ns =
                if launch.expects_agent() { EXPECTED_AGENT_NS } else { UNEXPECTED_AGENT_NS };
            launch.time_ns.saturating_add(patience_ns) <= now_ns
        });
        for process in Vec::from_iter(overdue.map(|(&process, _)| process)) {
            self.settle_launch(process, events);
        }
    }
}
