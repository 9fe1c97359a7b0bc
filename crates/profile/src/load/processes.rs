//! Builds one recording's processes, images, threads and tasks.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::repairs::Repairs;
use crate::file::StoredRecording;
use crate::file::event::{self, Event};
use crate::model::Axis;
use crate::model::{
    Ids, Image, ImageId, Process, ProcessId, Profile, RecordingId, Task, Thread, ThreadId,
};

/// Maps a recording's stored ids to the model's, and invents what is undefined.
pub(super) struct Processes {
    recording: RecordingId,
    axis: Axis,
    processes: FxHashMap<u64, ProcessId>,
    images: FxHashMap<u64, ImageId>,
    unknown_process: Option<ProcessId>,
    unknown_image: Option<ImageId>,
}

impl Processes {
    pub fn add(
        profile: &mut Profile,
        recording: RecordingId,
        stored: &StoredRecording,
        ids: &mut Ids,
        repairs: &mut Repairs,
    ) -> Self {
        let mut processes = BTreeMap::new();
        let mut images = BTreeMap::new();
        let mut threads = BTreeMap::new();
        let mut tasks = BTreeMap::new();
        let mut names = Vec::new();
        let mut outside = Vec::new();
        let mut unsampled = Vec::new();
        let mut unseen_heaps = Vec::new();
        for event in &stored.events {
            match event {
                Event::Process(process) => _ = processes.insert(process.id, process),
                Event::Image(image) => _ = images.insert(image.id, image),
                Event::Thread(thread) => _ = threads.insert(thread.id, thread),
                Event::Task(task) => _ = tasks.insert(task.id, task),
                Event::Outside { image, reason } => outside.push((image, *reason)),
                Event::UnseenHeap { image, heap } => unseen_heaps.push((image, *heap)),
                Event::Unsampled { process, cause, cpu_ns } => {
                    unsampled.push((process, *cause, *cpu_ns))
                }
                Event::ThreadName { thread, time_ns, name } => {
                    names.push((*thread, *time_ns, name))
                }
                _ => {}
            }
        }

        let mut this = Self {
            recording,
            axis: ids.axis,
            processes: FxHashMap::default(),
            images: FxHashMap::default(),
            unknown_process: None,
            unknown_image: None,
        };
        this.add_processes(profile, processes.into_values().collect(), ids);
        for (process, cause, cpu_ns) in unsampled {
            if let Some(&id) = this.processes.get(process) {
                profile.processes[id].unsampled.insert(cause, cpu_ns);
            }
        }
        this.add_images(profile, images.into_values().collect(), repairs);
        for (image, reason) in outside {
            if let Some(image) = this.images.get(image).map(|&id| &mut profile.images[id]) {
                (image.is_outside, image.outside_because) = (true, reason);
            }
        }
        for (image, heap) in unseen_heaps {
            if let Some(image) = this.images.get(image).map(|&id| &mut profile.images[id])
                && !image.unseen_heaps.contains(&heap)
            {
                image.unseen_heaps.push(heap);
            }
        }
        for thread in threads.into_values() {
            let image = this.image(profile, thread.image, repairs);
            let id = profile.threads.push(Thread { image, tid: thread.tid, names: Vec::new() });
            ids.threads.insert(thread.id, id);
        }
        names.sort_by_key(|&(_, time_ns, _)| time_ns);
        for (thread, time_ns, name) in names {
            let thread = this.thread(profile, thread, ids, repairs);
            (profile.threads[thread].names).push((this.axis.place(time_ns), name.clone()));
        }
        this.add_tasks(profile, tasks, ids, repairs);
        this
    }

    pub fn thread(
        &mut self,
        profile: &mut Profile,
        id: u64,
        ids: &mut Ids,
        repairs: &mut Repairs,
    ) -> ThreadId {
        ids.threads.get(id).unwrap_or_else(|| {
            let image = self.unknown_image(profile, repairs);
            let thread = profile.threads.push(Thread { image, tid: 0, names: Vec::new() });
            ids.threads.insert(id, thread);
            thread
        })
    }

    fn image(&mut self, profile: &mut Profile, id: u64, repairs: &mut Repairs) -> ImageId {
        self.images.get(&id).copied().unwrap_or_else(|| self.unknown_image(profile, repairs))
    }

    fn add_processes(
        &mut self,
        profile: &mut Profile,
        mut stored: Vec<&event::Process>,
        ids: &mut Ids,
    ) {
        stored.sort_by_key(|process| process.start_ns);
        for process in &stored {
            let id = profile.processes.push(Process {
                recording: self.recording,
                pid: process.pid,
                namespace: process.namespace,
                parent: None,
                parent_pid: process.parent_pid,
                start_ns: self.axis.place(process.start_ns),
                end_ns: process.end_ns.map(|time_ns| self.axis.place(time_ns)),
                ending: process.ending,
                cpu_ns: process.cpu_ns,
                peak_resident_bytes: process.peak_resident_bytes,
                unsampled: BTreeMap::new(),
                images: Vec::new(),
            });
            self.processes.insert(process.id, id);
            ids.processes.insert(process.id, id);
        }
        for process in &stored {
            let parent = process.parent.and_then(|id| self.processes.get(&id));
            profile.processes[self.processes[&process.id]].parent = parent.copied();
        }
    }

    fn add_images(
        &mut self,
        profile: &mut Profile,
        mut stored: Vec<&event::Image>,
        repairs: &mut Repairs,
    ) {
        stored.sort_by_key(|image| image.start_ns);
        for image in stored {
            let process = (self.processes.get(&image.process).copied())
                .unwrap_or_else(|| self.unknown_process(profile, repairs));
            let id = profile.images.push(Image {
                process,
                start_ns: self.axis.place(image.start_ns),
                forked: image.forked,
                command: image.command.clone(),
                unfollowed: image.unfollowed,
                is_outside: false,
                outside_because: None,
                unseen_heaps: Vec::new(),
            });
            profile.processes[process].images.push(id);
            self.images.insert(image.id, id);
        }
    }

    fn add_tasks(
        &mut self,
        profile: &mut Profile,
        stored: BTreeMap<u64, &event::Task>,
        ids: &mut Ids,
        repairs: &mut Repairs,
    ) {
        let mut added = Vec::new();
        for task in stored.into_values() {
            let image = self.image(profile, task.image, repairs);
            let id = profile.tasks.push(Task {
                image,
                name: task.name.clone(),
                awaited_by: None,
                function: None,
            });
            ids.tasks.insert(task.id, Some(id));
            added.push((id, task.awaited_by));
        }
        for (id, awaited_by) in added {
            profile.tasks[id].awaited_by = awaited_by.and_then(|other| ids.tasks.get(other)?);
        }
    }

    fn unknown_process(&mut self, profile: &mut Profile, repairs: &mut Repairs) -> ProcessId {
        repairs.dangling_ids = true;
        *self.unknown_process.get_or_insert_with(|| {
            profile.processes.push(Process {
                recording: self.recording,
                pid: 0,
                namespace: 0,
                parent: None,
                parent_pid: 0,
                start_ns: self.axis.start_ns,
                end_ns: None,
                ending: None,
                cpu_ns: None,
                peak_resident_bytes: None,
                unsampled: BTreeMap::new(),
                images: Vec::new(),
            })
        })
    }

    fn unknown_image(&mut self, profile: &mut Profile, repairs: &mut Repairs) -> ImageId {
        let process = self.unknown_process(profile, repairs);
        *self.unknown_image.get_or_insert_with(|| {
            let image = profile.images.push(Image {
                process,
                start_ns: self.axis.start_ns,
                forked: false,
                command: Vec::new(),
                unfollowed: None,
                is_outside: false,
                outside_because: None,
                unseen_heaps: Vec::new(),
            });
            profile.processes[process].images.push(image);
            image
        })
    }
}
