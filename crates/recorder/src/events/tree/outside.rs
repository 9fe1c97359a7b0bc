//! What the tree asks of the outside engine, and hears from it.
//!
//! The engine is some milliseconds behind the agents, so its record of an event may arrive after an
//! agent's record of a later one.

use softstep_profile::file::event::{self, Event, Unfollowed};
use softstep_spool::{Obstacle, Record, RecordEntry};

use super::launch::{UNEXPECTED_AGENT_NS, reason};
use super::{Address, Tree};

/// What the engine is asked to do about an image.
#[derive(Clone, Copy, Debug)]
pub struct AttachRequest {
    pub kind: AttachReason,
    pub address: Address,
    pub image: u64,
    pub time_ns: u64,
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachReason {
    /// It is being started, and is not expected to have an agent.
    Starting,
    /// It is being started, and its agent is overdue.
    Silent,
    /// Its agent has given up.
    Declined,
    /// Its agent samples it, but is not told of the programs that it starts.
    SpawnsWithoutLibc,
    /// Its agent samples it, but not this thread, whose samples are to carry this id.
    SilentThread { tid: u32, thread: u64 },
}

/// Whether the engine is to sample what the agent will not, for this reason.
pub fn is_for_outside(obstacle: Obstacle) -> bool {
    !matches!(obstacle, Obstacle::OtherArchitecture | Obstacle::NotAsked | Obstacle::OtherRecorder)
}

impl Tree {
    /// The programs being started that the engine should know of, each once.
    pub fn take_attach_requests(&mut self, now_ns: u64) -> Vec<AttachRequest> {
        let due = self.launches.iter_mut().filter_map(|(&id, launch)| {
            let kind = match launch.obstacle {
                Some(obstacle) if is_for_outside(obstacle) => AttachReason::Starting,
                None if now_ns > launch.time_ns.saturating_add(UNEXPECTED_AGENT_NS) => {
                    AttachReason::Silent
                }
                _ => return None,
            };
            let (address, is_first) = (self.processes.get(&id)?.address(), id == self.first);
            let request = AttachRequest {
                kind,
                address,
                image: launch.image,
                time_ns: launch.time_ns,
                is_first,
            };
            (!std::mem::replace(&mut launch.is_offered, true)).then_some(request)
        });
        due.collect()
    }

    /// The request for the engine that follows from an agent's record, if any does.
    pub fn attach_request_from(&self, record: &RecordEntry) -> Option<AttachRequest> {
        let kind = match record.body {
            // For a running image that record comes from the engine itself.
            Record::Declined { obstacle: Obstacle::Privileged } => return None,
            Record::Declined { obstacle } if is_for_outside(obstacle) => AttachReason::Declined,
            Record::SpawnsWithoutLibc {} => AttachReason::SpawnsWithoutLibc,
            _ => return None,
        };
        self.request(kind, record.author.image, self.origin.since(record.author.time_ns))
    }

    pub(super) fn see(
        &mut self,
        mut image: event::Image,
        (pid, parent_pid): (u32, u32),
        forked_from: Option<u64>,
        earlier_cpu_ns: u64,
        events: &mut Vec<Event>,
    ) {
        let expected_image = self.launches.iter().find(|(_, launch)| launch.image == image.id);
        if let Some((&process, _)) = expected_image {
            return self.settle_launch(process, events);
        } else if self.by_image.contains_key(&image.id) {
            return;
        }
        let time_ns = image.start_ns;
        let known = self.at((0, pid)).map(|process| &process.record).filter(|known| {
            let was_there = known.end_ns.is_none_or(|end_ns| end_ns >= time_ns);
            if forked_from.is_some() { known.start_ns >= time_ns } else { was_there }
        });
        let known = known.map(|known| known.id);
        let parent = forked_from.and_then(|original| self.process_of(original));
        let parent = parent.or(self.at((0, parent_pid))).map(|parent| parent.record.id);
        image.process = known.unwrap_or(image.id);
        if known.is_none() {
            self.add_process(image.id, (0, pid), parent, time_ns);
        }
        let mut inherited_max_rss = None;
        let is_launched = |launch: &super::Launch| launch.time_ns <= time_ns;
        if self.launches.get(&image.process).is_some_and(is_launched)
            && let Some(launch) = self.launches.remove(&image.process)
        {
            (image.command, image.unfollowed) = (launch.command, launch.obstacle.map(reason));
            inherited_max_rss = launch.inherited_max_rss;
        }
        let Some(process) = self.change(image.process) else { return };
        let record = &mut process.record;
        (record.parent, record.parent_pid) = (record.parent.or(parent), parent_pid);
        record.start_ns = record.start_ns.min(time_ns);
        process.earlier_cpu_ns = earlier_cpu_ns;
        let later = process.image.take_if(|now| now.start_ns > time_ns);
        if later.is_none() {
            process.inherit_max_rss(inherited_max_rss, false);
        }
        self.add_image(image, events);
        later.into_iter().for_each(|later| self.set_image(later));
    }

    pub(super) fn cover(&mut self, id: u64, events: &mut Vec<Event>) {
        let process = self.by_image.get(&id).and_then(|process| self.processes.get_mut(process));
        let image = process.and_then(|it| it.image.as_mut()).filter(|now| now.id == id);
        let reason = image.and_then(|image| {
            let reason = image.unfollowed.take()?;
            events.push(Event::Image(image.clone()));
            Some(reason).filter(|&reason| reason != Unfollowed::Silent)
        });
        events.push(Event::Outside { image: id, reason });
        self.note_outside(id);
    }

    pub(super) fn note_outside(&mut self, image: u64) {
        let process = self.by_image.get(&image).and_then(|id| self.processes.get_mut(id));
        if let Some(process) =
            process.filter(|it| it.image.as_ref().is_some_and(|it| it.id == image))
        {
            process.is_outside = true;
        }
    }

    /// What a new engine must do to go on with an image that another has sampled, for this reason.
    pub fn attach_request_to_resume(
        &self,
        image: u64,
        reason: Option<Unfollowed>,
    ) -> Option<AttachRequest> {
        let has_agent = matches!(reason, Some(Unfollowed::Sandboxed | Unfollowed::Sanitizer));
        let kind = if has_agent { AttachReason::Declined } else { AttachReason::Starting };
        self.request(kind, image, self.origin.elapsed_ns())
    }

    pub fn request(&self, kind: AttachReason, image: u64, time_ns: u64) -> Option<AttachRequest> {
        let process = self.process_of(image).filter(|_| !self.has_ended(image))?;
        let (address, is_first) = (process.address(), process.record.id == self.first);
        Some(AttachRequest { kind, address, image, time_ns, is_first })
    }

    pub(super) fn see_end(&mut self, id: u64, time_ns: u64, cpu_ns: u64) {
        let Some(process) = self.change(id) else { return };
        process.record.end_ns.get_or_insert(time_ns);
        process.seen_cpu_ns = process.seen_cpu_ns.max(cpu_ns);
        self.pass_up_cpu_time(id);
    }
}
