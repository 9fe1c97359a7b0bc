//! What each record about a process means for the tree.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

use softstep_profile::file::event::{self, Ending, Event, Unfollowed};
use softstep_spool::{Control, Obstacle, Record, RecordEntry, UNNAMED_NAMESPACE};

use super::launch::{Launch, reason};
use super::{Address, Process, Tree};
use crate::procfs::arguments;
use crate::sys::process::Usage;
use crate::time::MILLISECOND;

/// A child that nobody announced is listed as not followed only if it used at least this much CPU
/// time. One that used less is usually a `vfork` child that found no program.
const NOTABLE_CPU_NS: u64 = 10 * MILLISECOND;
/// If a new process that nobody announced has used less CPU time than this, all of it is taken to
/// be the loading of its program.
const LONGEST_LOADING_NS: u64 = 50 * MILLISECOND;
const MAX_LINEAGE: usize = 8;

impl Tree {
    pub fn add(&mut self, record: &RecordEntry, control: &Control, events: &mut Vec<Event>) {
        let (image, time_ns) = (record.author.image, self.origin.since(record.author.time_ns));
        let author = self.by_image.get(&image).copied();
        let namespace = self.process_of(image).map_or(0, |process| process.record.namespace);
        let described = |forked: bool| event::Image {
            id: image,
            process: image,
            start_ns: time_ns,
            forked,
            command: arguments(&record.text),
            unfollowed: None,
        };
        match record.body {
            Record::Entered {
                pid,
                namespace,
                parent_pid,
                forked_from,
                cpu_ns,
                inherited_max_rss,
            } => {
                let image = described(forked_from.is_some());
                let namespace = match namespace {
                    _ if namespace == control.namespace.load(Relaxed) => 0,
                    _ if namespace & UNNAMED_NAMESPACE == 0 => namespace,
                    // A forked child that sees its parent is in the same one.
                    _ => match forked_from {
                        Some(original) if parent_pid != 0 => self.address_of(original),
                        Some(_) => None,
                        None => self.launched_at(pid, &image.command),
                    }
                    .map_or(namespace, |(namespace, _)| namespace),
                };
                let (id, address) = (image.id, (namespace, pid));
                let previous = self.at(address).and_then(|process| process.image.as_ref());
                let follows_program = previous.is_some_and(|image| !image.forked);
                let earlier_ns = match forked_from {
                    Some(original) => {
                        self.enter_copy(image, address, parent_pid, original, events);
                        Some(0)
                    }
                    None => self.enter_program(image, address, parent_pid, cpu_ns, events),
                };
                if let Some(process) =
                    self.by_image.get(&id).and_then(|id| self.processes.get_mut(id))
                {
                    process.inherit_max_rss(inherited_max_rss, follows_program);
                    let start_ns = cpu_ns.zip(earlier_ns).map_or(0, |(a, b)| a.saturating_sub(b));
                    process.causes.start_ns = process.causes.start_ns.saturating_add(start_ns);
                    process.causes.hides_kernel |= control.options().user_time_only;
                }
            }
            Record::Limited { limit } => {
                if let Some(process) = author.and_then(|id| self.change(id)) {
                    process.causes.note_limit(limit);
                }
            }
            Record::FoundFromOutside { pid, parent_pid, forked_from, earlier_cpu_ns } => {
                let image = described(forked_from.is_some());
                self.see(image, (pid, parent_pid), forked_from, earlier_cpu_ns, events);
            }
            Record::Nested { pid, image } => {
                _ = author.map(|id| self.nested.insert((id, pid), image))
            }
            Record::SampledFromOutside {} => self.cover(image, events),
            Record::Attached {} => {
                _ = author.map(|id| self.processes.entry(id).and_modify(|it| it.is_attached = true))
            }
            Record::Ended { cpu_ns } => _ = author.map(|id| self.see_end(id, time_ns, cpu_ns)),
            Record::Declined { obstacle } => self.decline(image, obstacle, events),
            Record::Launching { pid, obstacle, cpu_ns, inherited_max_rss, .. } => {
                let launch = Launch {
                    image: control.new_id(),
                    time_ns,
                    command: arguments(&record.text),
                    obstacle,
                    cpu_ns,
                    inherited_max_rss,
                    is_offered: false,
                    concurrent: Vec::new(),
                };
                self.expect(launch, (namespace, pid), author, events);
            }
            Record::LaunchFailed { pid, launched_ns } => {
                self.withdraw_launch((namespace, pid), self.origin.since(launched_ns));
            }
            Record::Exiting { status, cpu_ns, children_cpu_ns, max_rss, peak_resident_bytes } => {
                if let Some(id) = author {
                    self.exit(id, time_ns, status, cpu_ns, children_cpu_ns);
                    self.note_peak_at_exit(id, max_rss, peak_resident_bytes);
                }
            }
            Record::Reaped { pid, status, cpu_ns, kernel_ns, max_rss, .. } => {
                let id = self.child_of(author, (namespace, pid)).unwrap_or_else(|| {
                    self.add_unannounced(
                        control.new_id(),
                        (namespace, pid),
                        author,
                        time_ns,
                        cpu_ns,
                        events,
                    )
                });
                let usage = cpu_ns.zip(kernel_ns).map(|(cpu_ns, kernel_ns)| Usage {
                    cpu_ns,
                    kernel_ns,
                    max_rss,
                });
                self.reap(id, time_ns, ExitStatus::from_raw(status as i32), usage, events);
            }
            _ => {}
        }
    }

    pub(super) fn add_process(
        &mut self,
        id: u64,
        address: Address,
        parent: Option<u64>,
        time_ns: u64,
    ) {
        let (namespace, pid) = address;
        let parent_address = parent.and_then(|id| self.processes.get(&id)).map(Process::address);
        let record = event::Process {
            id,
            pid,
            namespace,
            parent,
            parent_pid: parent_address.map_or(0, |(_, pid)| pid),
            start_ns: time_ns,
            end_ns: None,
            ending: None,
            cpu_ns: None,
            peak_resident_bytes: None,
        };
        if let Some(parent) = parent.and_then(|id| self.processes.get_mut(&id)) {
            parent.resident.has_children = true;
        }
        if let Some((parent, _)) = parent.zip(parent_address).filter(|(_, at)| at.0 != namespace) {
            self.in_new_namespaces.entry(parent).or_default().push(id);
        }
        if let Some(before) = self.by_address.insert(address, id) {
            self.mark_gone(before, time_ns);
        }
        let mut process = Process::new(record);
        process.causes.was_paused = self.is_paused;
        self.processes.insert(id, process);
        self.changed.insert(id);
    }

    pub(super) fn add_image(&mut self, image: event::Image, events: &mut Vec<Event>) {
        events.push(Event::Image(image.clone()));
        self.set_image(image);
    }

    fn enter_copy(
        &mut self,
        mut image: event::Image,
        address: Address,
        parent_pid: u32,
        original: u64,
        events: &mut Vec<Event>,
    ) {
        self.originals.insert(image.id, self.family(original));
        let parent = self.process_of(original);
        let mut copy_of = parent.map_or(Vec::new(), Process::lineage_pids);
        copy_of.truncate(MAX_LINEAGE);
        image.command = parent
            .and_then(|parent| Some(parent.image.as_ref()?.command.clone()))
            .unwrap_or_default();
        self.add_process(
            image.process,
            address,
            parent.map(|parent| parent.record.id),
            image.start_ns,
        );
        if let Some(process) = self.change(image.process) {
            process.copy_of = copy_of;
            process.record.parent_pid = if process.record.parent.is_some() {
                process.record.parent_pid
            } else {
                parent_pid
            };
        }
        self.add_image(image, events);
    }

    /// The address of the process that is starting this program, and knows itself by this id.
    fn launched_at(&self, pid: u32, command: &[String]) -> Option<Address> {
        let launched = self.launches.iter().filter_map(|(id, launch)| {
            let address = self.processes.get(id)?.address();
            (address.1 == pid).then_some((launch.command == command, address))
        });
        launched.max().map(|(_, address)| address)
    }

    /// Returns the CPU time that the process had used before it began to load this program, if that
    /// is known. It has used `cpu_ns` now.
    fn enter_program(
        &mut self,
        mut image: event::Image,
        address: Address,
        parent_pid: u32,
        cpu_ns: Option<u64>,
        events: &mut Vec<Event>,
    ) -> Option<u64> {
        let known = self
            .at(address)
            .filter(|process| !process.has_ended())
            .map(|process| process.record.id);
        let mut earlier_ns = None;
        match known.or_else(|| self.move_into_namespace(&image, address, parent_pid)) {
            Some(id) => image.process = id,
            None => {
                let parent = self.at((address.0, parent_pid)).map(|parent| parent.record.id);
                self.add_process(image.process, address, parent, image.start_ns);
                earlier_ns = cpu_ns.filter(|&ns| ns < LONGEST_LOADING_NS).map(|_| 0);
            }
        }
        if self.launches.get(&image.process).is_some_and(|launch| launch.led_to(&image.command)) {
            earlier_ns = self.launches.remove(&image.process).and_then(|launch| launch.cpu_ns);
        }
        self.settle_launch(image.process, events);
        if let Some(process) = self.change(image.process) {
            process.copy_of.clear();
            if process.record.parent_pid == 0 {
                process.record.parent_pid = parent_pid;
            }
        }
        self.add_image(image, events);
        earlier_ns
    }

    /// A child that was spawned into a new PID namespace was announced under another id.
    fn move_into_namespace(
        &mut self,
        image: &event::Image,
        address: Address,
        parent_pid: u32,
    ) -> Option<u64> {
        let is_it = |(id, launch): &(&u64, &Launch)| {
            launch.command == image.command
                && self.processes.get(id).is_some_and(|process| process.image.is_none())
        };
        let (&id, _) = (parent_pid == 0).then(|| self.launches.iter().find(is_it))??;
        let record = &mut self.change(id)?.record;
        let before = (
            std::mem::replace(&mut record.namespace, address.0),
            std::mem::replace(&mut record.pid, address.1),
        );
        if let Some(parent) = record.parent {
            self.in_new_namespaces.entry(parent).or_default().push(id);
        }
        self.by_address.remove(&before);
        self.by_address.insert(address, id);
        Some(id)
    }

    fn decline(&mut self, image: u64, obstacle: Obstacle, events: &mut Vec<Event>) {
        let Some(process) = self.by_image.get(&image).and_then(|id| self.processes.get_mut(id))
        else {
            return;
        };
        let Some(image) = process.image.as_mut().filter(|now| now.id == image) else { return };
        image.unfollowed = Some(reason(obstacle));
        events.push(Event::Image(image.clone()));
    }

    fn exit(
        &mut self,
        id: u64,
        time_ns: u64,
        status: u8,
        cpu_ns: Option<u64>,
        children_cpu_ns: Option<u64>,
    ) {
        self.launches.remove(&id);
        let Some(process) = self.change(id) else { return };
        process.record.end_ns = Some(time_ns);
        process.record.ending = Some(Ending::Exited(status));
        process.record.cpu_ns = cpu_ns.map(|ns| ns.saturating_sub(process.earlier_cpu_ns));
        process.children_cpu_ns = children_cpu_ns.unwrap_or(process.children_cpu_ns);
        self.pass_up_cpu_time(id);
    }

    /// The child that a process knows by this id.
    fn child_of(&mut self, parent: Option<u64>, address: Address) -> Option<u64> {
        if let Some(child) = parent.and_then(|parent| self.nested.remove(&(parent, address.1))) {
            self.in_new_namespaces.get_mut(&parent?)?.retain(|&id| id != child);
            return self.processes.contains_key(&child).then_some(child);
        }
        let found = self.by_address.get(&address).copied();
        found.or_else(|| {
            let children = self.in_new_namespaces.get_mut(&parent?)?;
            let has_ended = |id: &u64| self.processes.get(id).is_none_or(Process::has_ended);
            let index = children.iter().position(has_ended).or(children.len().checked_sub(1))?;
            Some(children.remove(index))
        })
    }

    fn add_unannounced(
        &mut self,
        id: u64,
        address: Address,
        parent: Option<u64>,
        time_ns: u64,
        cpu_ns: Option<u64>,
        events: &mut Vec<Event>,
    ) -> u64 {
        self.add_process(id, address, parent, time_ns);
        let original = parent.and_then(|id| self.processes.get(&id)?.image.as_ref());
        let image = event::Image {
            id,
            process: id,
            start_ns: time_ns,
            forked: true,
            command: original.map(|image| image.command.clone()).unwrap_or_default(),
            unfollowed: cpu_ns
                .is_none_or(|ns| ns >= NOTABLE_CPU_NS)
                .then_some(Unfollowed::RawClone),
        };
        self.add_image(image, events);
        id
    }

    /// The recorder's own child has ended.
    pub fn reap_first(
        &mut self,
        time_ns: u64,
        status: ExitStatus,
        usage: Usage,
        events: &mut Vec<Event>,
    ) {
        self.reap(self.first, time_ns, status, Some(usage), events);
    }

    fn reap(
        &mut self,
        id: u64,
        time_ns: u64,
        status: ExitStatus,
        usage: Option<Usage>,
        events: &mut Vec<Event>,
    ) {
        self.settle_launch(id, events);
        self.mark_gone(id, time_ns);
        let Some(process) = self.change(id) else { return };
        let killed = status.signal().map(|signal| Ending::Killed(signal as u8));
        process.record.ending = killed.or(status.code().map(|code| Ending::Exited(code as u8)));
        if let Some(Usage { cpu_ns, kernel_ns, .. }) = usage {
            let at_exit_ns = process.record.cpu_ns;
            let cpu_ns = cpu_ns.saturating_sub(process.children_cpu_ns);
            let cpu_ns = cpu_ns.max(at_exit_ns.unwrap_or(process.seen_cpu_ns));
            process.record.cpu_ns = Some(cpu_ns);
            process.causes.exit_ns += cpu_ns - at_exit_ns.unwrap_or(cpu_ns);
            process.causes.kernel_ns = kernel_ns;
        }
        self.note_peak_at_wait(id, usage.and_then(|usage| usage.max_rss));
        self.pass_up_cpu_time(id);
    }

    /// A parent's figure will include this child's, which then has to be taken out again.
    pub(super) fn pass_up_cpu_time(&mut self, id: u64) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let all_ns = process.cpu_ns().saturating_add(process.children_cpu_ns);
        let more_ns = all_ns.saturating_sub(std::mem::replace(&mut process.passed_up_ns, all_ns));
        let Some(parent) = process.record.parent else { return };
        let Some(parent) = self.processes.get_mut(&parent).filter(|parent| !parent.has_ended())
        else {
            return;
        };
        parent.children_cpu_ns = parent.children_cpu_ns.saturating_add(more_ns);
    }

    pub(super) fn mark_gone(&mut self, id: u64, time_ns: u64) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        process.gone_ns.get_or_insert(time_ns);
        if !process.has_ended() {
            process.record.end_ns = Some(time_ns);
            self.changed.insert(id);
        }
    }
}
