//! What a recording has defined so far, so that any part of it can be made to stand alone.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::event::{Event, Language, Place, Sample, Stack};
use super::stored::StoredRecording;

/// The kind of thing that an event defines, and its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Begin,
    Measure(u32),
    Process(u64),
    Image(u64),
    Outside(u64),
    Thread(u64),
    ThreadName(u64),
    Module(u64),
    Function(u64),
    Location(u64),
    Name(u64),
    Labels(u64),
    Task(u64),
}

/// The latest definition of everything, and the samples that have not been taken yet.
#[derive(Default)]
pub struct Catalog {
    definitions: BTreeMap<Key, Event>,
    stacks: FxHashMap<u64, Stack>,
    /// Each thread's latest stack. The next sample of a sleeping thread may use it, at any later time.
    last_stacks: FxHashMap<u64, u64>,
    samples: Vec<Sample>,
}

impl Catalog {
    /// Takes note of the recording's next event.
    pub fn add(&mut self, event: Event) {
        let key = match event {
            Event::Sample(sample) => {
                self.last_stacks.insert(sample.thread, sample.stack);
                return self.samples.push(sample);
            }
            Event::Stack(stack) => {
                self.stacks.insert(stack.id, stack);
                return;
            }
            Event::Begin(_) => Key::Begin,
            Event::Process(ref process) => Key::Process(process.id),
            Event::Image(ref image) => Key::Image(image.id),
            Event::Outside { image, .. } => Key::Outside(image),
            Event::Thread(ref thread) => Key::Thread(thread.id),
            Event::ThreadName { thread, .. } => Key::ThreadName(thread),
            Event::Module(ref module) => Key::Module(module.id),
            Event::Function(ref function) => Key::Function(function.id),
            Event::Location { id, .. } => Key::Location(id),
            Event::Name { location, .. } => Key::Name(location),
            Event::Labels { id, .. } => Key::Labels(id),
            Event::Measure(ref measure) => Key::Measure(measure.id),
            Event::Task(ref task) => Key::Task(task.id),
            Event::Lifetime(_)
            | Event::Wait(_)
            | Event::Resident(_)
            | Event::Unsampled { .. }
            | Event::UnseenHeap { .. }
            | Event::Fingerprint(_)
            | Event::Totals(_)
            | Event::Notice(_)
            | Event::End { .. } => return,
        };
        self.definitions.insert(key, event);
    }

    /// How many definitions and stacks it holds.
    pub fn size(&self) -> usize {
        self.definitions.len() + self.stacks.len()
    }

    /// The samples since the last call, with all that they refer to, as a finished recording.
    pub fn take_samples(&mut self, end_ns: u64) -> StoredRecording {
        let samples = std::mem::take(&mut self.samples);
        let owners = FxHashSet::from_iter(samples.iter().map(|s| (s.thread, s.labels, s.task)));
        let roots = owners.iter().flat_map(|&(thread, labels, task)| {
            [Key::Thread(thread), Key::Labels(labels), Key::Task(task)]
        });
        let mut recording = self.gather(roots.collect(), samples.iter().map(|s| s.stack));
        recording.samples.extend(samples);
        recording.push(Event::End { time_ns: end_ns });
        recording
    }

    /// Forgets all that later events cannot refer to, and returns the rest, to open a new file.
    ///
    /// The writer promises to define anew any stack, and any location of machine code, that it
    /// uses again; only each thread's last stack is kept for it. Processes that ended before
    /// `past_ns`, threads that are not `alive` and label sets that are not `in_use` must not be
    /// referred to again.
    pub fn forget(
        &mut self,
        past_ns: u64,
        alive: impl Fn(u64) -> bool,
        in_use: impl Fn(u64) -> bool,
    ) -> Vec<Event> {
        let is_current = |process: u64| match self.definitions.get(&Key::Process(process)) {
            Some(Event::Process(process)) => process.end_ns.is_none_or(|ns| ns >= past_ns),
            _ => false,
        };
        let is_kept = |event: &Event| match event {
            Event::Process(process) => is_current(process.id),
            Event::Image(image) => is_current(image.process),
            Event::Thread(thread) => alive(thread.id),
            Event::Location { place, .. } => *place == Place::Symbolic,
            Event::Function(function) => {
                function.language.is_runtime() && function.language != Language::JIT
            }
            Event::Labels { id, .. } => in_use(*id),
            Event::Module(_) => true,
            _ => false,
        };
        let roots = self.definitions.iter().filter(|(_, event)| is_kept(event));
        let roots = roots.map(|(&key, _)| key).collect();
        self.last_stacks.retain(|&thread, _| alive(thread));
        let StoredRecording { mut events, stacks, .. } =
            self.gather(roots, self.last_stacks.values().copied());
        events.extend(stacks.iter().map(Event::Stack));
        (self.definitions, self.stacks) = Default::default();
        events.iter().for_each(|event| self.add(event.clone()));
        events
    }

    /// These definitions and stacks, and every other that they refer to.
    fn gather(&self, mut wanted: Vec<Key>, leaves: impl Iterator<Item = u64>) -> StoredRecording {
        let mut recording = StoredRecording::default();
        let mut seen = FxHashSet::default();
        for leaf in leaves {
            let callers = std::iter::successors(self.stacks.get(&leaf), |stack| {
                self.stacks.get(&stack.caller?)
            });
            let new = Vec::from_iter(callers.take_while(|stack| seen.insert(stack.id)));
            wanted.extend(new.iter().map(|stack| Key::Location(stack.location)));
            recording.stacks.extend(new.into_iter().rev().copied());
        }
        let opening = self.definitions.range(Key::Begin..=Key::Measure(u32::MAX));
        wanted.extend(opening.map(|(&key, _)| key));

        let mut keys = BTreeSet::new();
        while let Some(key) = wanted.pop() {
            match self.definitions.get(&key).filter(|_| keys.insert(key)) {
                Some(Event::Thread(thread)) => {
                    wanted.extend([Key::ThreadName(thread.id), Key::Image(thread.image)]);
                }
                Some(Event::Task(task)) => {
                    wanted.push(Key::Image(task.image));
                    wanted.extend(task.awaited_by.map(Key::Task));
                }
                Some(Event::Image(image)) => {
                    wanted.extend([Key::Process(image.process), Key::Outside(image.id)]);
                }
                Some(Event::Location { id, place }) => {
                    wanted.push(Key::Name(*id));
                    if let Place::Native { module, .. } = place {
                        wanted.push(Key::Module(*module));
                    }
                }
                Some(Event::Name { lines, .. }) => {
                    wanted.extend(lines.iter().map(|line| Key::Function(line.function)));
                }
                _ => {}
            }
        }
        recording.events.extend(keys.iter().map(|key| self.definitions[key].clone()));
        recording
    }
}
