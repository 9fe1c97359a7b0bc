//! Builds one recording's processes, images and threads.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::build::Repairs;
use super::{Image, ImageId, Process, ProcessId, Profile, RecordingId, Thread, ThreadId};
use crate::file::StoredRecording;
use crate::file::event::{self, Event};

/// Maps a recording's stored ids to the model's, and invents what is undefined.
pub(super) struct Tasks {
    recording: RecordingId,
    start_ns: u64,
    processes: FxHashMap<u64, ProcessId>,
    images: FxHashMap<u64, ImageId>,
    threads: FxHashMap<u64, ThreadId>,
    unknown_process: Option<ProcessId>,
    unknown_image: Option<ImageId>,
}

impl Tasks {
    pub fn add(
        profile: &mut Profile,
        recording: RecordingId,
        stored: &StoredRecording,
        repairs: &mut Repairs,
    ) -> Self {
        let mut processes = BTreeMap::new();
        let mut images = BTreeMap::new();
        let mut threads = BTreeMap::new();
        let mut names = Vec::new();
        let mut outside = Vec::new();
        let mut unsampled = Vec::new();
        for event in &stored.events {
            match event {
                Event::Process(process) => _ = processes.insert(process.id, process),
                Event::Image(image) => _ = images.insert(image.id, image),
                Event::Thread(thread) => _ = threads.insert(thread.id, thread),
                Event::Outside { image, reason } => outside.push((image, *reason)),
                Event::Unsampled { process, cause, cpu_ns } => {
                    unsampled.push((process, *cause, *cpu_ns))
                }
                Event::ThreadName { thread, time_ns, name } => {
                    names.push((*thread, *time_ns, name))
                }
                _ => {}
            }
        }

        let mut tasks = Self {
            recording,
            start_ns: profile.recordings[recording].start_ns,
            processes: FxHashMap::default(),
            images: FxHashMap::default(),
            threads: FxHashMap::default(),
            unknown_process: None,
            unknown_image: None,
        };
        tasks.add_processes(profile, processes.into_values().collect());
        for (process, cause, cpu_ns) in unsampled {
            if let Some(&id) = tasks.processes.get(process) {
                profile.processes[id].unsampled.insert(cause, cpu_ns);
            }
        }
        tasks.add_images(profile, images.into_values().collect(), repairs);
        for (image, reason) in outside {
            if let Some(image) = tasks.images.get(image).map(|&id| &mut profile.images[id]) {
                (image.is_outside, image.outside_because) = (true, reason);
            }
        }
        for thread in threads.into_values() {
            let image = (tasks.images.get(&thread.image).copied())
                .unwrap_or_else(|| tasks.unknown_image(profile, repairs));
            tasks.add_thread(profile, thread.id, image, thread.tid);
        }
        names.sort_by_key(|&(_, time_ns, _)| time_ns);
        for (thread, time_ns, name) in names {
            let thread = tasks.thread(profile, thread, repairs);
            (profile.threads[thread].names).push((tasks.on_axis(time_ns), name.clone()));
        }
        tasks
    }

    pub fn thread(&mut self, profile: &mut Profile, id: u64, repairs: &mut Repairs) -> ThreadId {
        self.threads.get(&id).copied().unwrap_or_else(|| {
            let image = self.unknown_image(profile, repairs);
            self.add_thread(profile, id, image, 0)
        })
    }

    fn on_axis(&self, time_ns: u64) -> u64 {
        time_ns.saturating_add(self.start_ns)
    }

    fn add_processes(&mut self, profile: &mut Profile, mut stored: Vec<&event::Process>) {
        stored.sort_by_key(|process| process.start_ns);
        for process in &stored {
            let id = profile.processes.push(Process {
                recording: self.recording,
                pid: process.pid,
                namespace: process.namespace,
                parent: None,
                parent_pid: process.parent_pid,
                start_ns: self.on_axis(process.start_ns),
                end_ns: process.end_ns.map(|time_ns| self.on_axis(time_ns)),
                ending: process.ending,
                cpu_ns: process.cpu_ns,
                unsampled: BTreeMap::new(),
                images: Vec::new(),
            });
            self.processes.insert(process.id, id);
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
                start_ns: self.on_axis(image.start_ns),
                forked: image.forked,
                command: image.command.clone(),
                unfollowed: image.unfollowed,
                is_outside: false,
                outside_because: None,
            });
            profile.processes[process].images.push(id);
            self.images.insert(image.id, id);
        }
    }

    fn add_thread(&mut self, profile: &mut Profile, id: u64, image: ImageId, tid: u32) -> ThreadId {
        let thread = profile.threads.push(Thread { image, tid, names: Vec::new() });
        self.threads.insert(id, thread);
        thread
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
                start_ns: self.start_ns,
                end_ns: None,
                ending: None,
                cpu_ns: None,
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
                start_ns: self.start_ns,
                forked: false,
                command: Vec::new(),
                unfollowed: None,
                is_outside: false,
                outside_because: None,
            });
            profile.processes[process].images.push(image);
            image
        })
    }
}
