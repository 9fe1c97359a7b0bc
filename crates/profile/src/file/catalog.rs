//! What a recording has defined so far, so that any part of it can be made to stand alone.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::event::{Begin, Fingerprint, Notice};
use super::event::{Event, Language, Lifetime, Measure, Place, Sample, Stack, UnseenHeap};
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
    Object(u64),
}

/// The latest definition of everything, the samples that have not been taken yet, and the blocks
/// that were live when the last ones were.
#[derive(Default)]
pub struct Catalog {
    definitions: BTreeMap<Key, Event>,
    stacks: FxHashMap<u64, Stack>,
    /// Each thread's latest stack. The next sample of a sleeping thread may use it, at any later time.
    last_stacks: FxHashMap<u64, u64>,
    unseen_heaps: FxHashMap<u64, Vec<UnseenHeap>>,
    notices: Vec<Notice>,
    /// By file.
    fingerprints: BTreeMap<String, Fingerprint>,
    samples: Vec<Sample>,
    lifetimes: Vec<Lifetime>,
    /// By id.
    carried: BTreeMap<u64, Sample>,
}

impl Catalog {
    /// Takes note of the recording's next event.
    pub fn add(&mut self, event: Event) {
        let key = match event {
            Event::Sample(sample) if sample.measure == Measure::CARRIED_ID => {
                self.carried.insert(sample.id, sample);
                return;
            }
            Event::Sample(sample) => {
                if !matches!(sample.measure, Measure::ALLOCATED_ID | Measure::SUSPENDED_ID) {
                    self.last_stacks.insert(sample.thread, sample.stack);
                }
                return self.samples.push(sample);
            }
            Event::Lifetime(lifetime) => return self.lifetimes.push(lifetime),
            Event::UnseenHeap { image, heap } => {
                let heaps = self.unseen_heaps.entry(image).or_default();
                heaps.retain(|&known| known != heap);
                return heaps.push(heap);
            }
            Event::Stack(stack) => {
                self.stacks.insert(stack.id, stack);
                return;
            }
            Event::Notice(notice) => {
                self.notices.retain(|known| *known != notice);
                return self.notices.push(notice);
            }
            Event::Fingerprint(new) => {
                self.fingerprints.insert(new.file.clone(), new);
                return;
            }
            // The parts that are taken from it keep the recording's own times.
            Event::Begin(begin) => {
                let begin = Event::Begin(Begin { kept_from_ns: None, ..begin });
                self.definitions.insert(Key::Begin, begin);
                return;
            }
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
            Event::Object(ref object) => Key::Object(object.id),
            Event::Wait(_)
            | Event::Resident(_)
            | Event::Unsampled { .. }
            | Event::Totals(_)
            | Event::End { .. } => return,
        };
        self.definitions.insert(key, event);
    }

    /// How many definitions and stacks it holds.
    pub fn size(&self) -> usize {
        self.definitions.len() + self.stacks.len()
    }

    /// The samples and frees since the last call, and the blocks that were live then, with all that
    /// they refer to, as a finished recording.
    pub fn take_samples(&mut self, end_ns: u64) -> StoredRecording {
        let mut samples = self.carried_in_order();
        samples.append(&mut self.samples);
        let lifetimes = std::mem::take(&mut self.lifetimes);
        let mut roots = owners(&samples);
        roots.extend(self.carry(&samples, &lifetimes));
        let mut recording = self.gather(roots, samples.iter().flat_map(stacks_of));
        recording.samples.extend(samples);
        recording.lifetimes.extend(lifetimes);
        recording.events.extend(self.notices.iter().cloned().map(Event::Notice));
        recording.push(Event::End { time_ns: end_ns });
        recording
    }

    fn carried_in_order(&self) -> Vec<Sample> {
        let mut carried = Vec::from_iter(self.carried.values().copied());
        carried.sort_by_key(|sample| sample.time_ns);
        carried
    }

    /// Keeps the blocks among these samples that are still live. Returns the images whose start has
    /// freed any of the others.
    fn carry(&mut self, samples: &[Sample], lifetimes: &[Lifetime]) -> BTreeSet<Key> {
        let images = self.definitions.range(Key::Image(0)..=Key::Image(u64::MAX));
        let mut images = Vec::from_iter(images.filter_map(|(_, event)| match event {
            Event::Image(image) => Some((image.process, image.start_ns, image.id)),
            _ => None,
        }));
        images.sort_unstable();
        let execs = images.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        let successors = FxHashMap::from_iter(execs.map(|pair| (pair[0].2, pair[1].2)));
        let freed = lifetimes.iter().filter(|lifetime| lifetime.freed_ns.is_some());
        let freed = FxHashSet::from_iter(freed.map(|lifetime| lifetime.allocation));

        let (mut live, mut freeing_images) = (BTreeMap::new(), BTreeSet::new());
        for block in samples.iter().filter_map(Sample::carried) {
            let Some(image) = self.image_of(block.thread) else { continue };
            if let Some(&successor) = successors.get(&image) {
                freeing_images.insert(Key::Image(successor));
            } else if !freed.contains(&block.id) && self.is_running(image) {
                live.insert(block.id, block);
            }
        }
        self.carried = live;
        freeing_images
    }

    fn image_of(&self, thread: u64) -> Option<u64> {
        match self.definitions.get(&Key::Thread(thread)) {
            Some(Event::Thread(thread)) => Some(thread.image),
            _ => None,
        }
    }

    /// Whether an image's process has not ended.
    fn is_running(&self, image: u64) -> bool {
        let Some(Event::Image(image)) = self.definitions.get(&Key::Image(image)) else {
            return false;
        };
        let process = self.definitions.get(&Key::Process(image.process));
        matches!(process, Some(Event::Process(process)) if process.end_ns.is_none())
    }

    /// Forgets all that later events cannot refer to, and returns the rest, to open a new file. That
    /// includes the blocks that were live when samples were last taken.
    ///
    /// The writer promises to define anew any stack or location that it uses again; only each thread's
    /// last stack is kept for it. Processes that ended before `past_ns`, threads that are not `alive`,
    /// label sets that are not `in_use` and runtimes' functions that are not `callable` must not be
    /// referred to again.
    pub fn forget(
        &mut self,
        past_ns: u64,
        alive: impl Fn(u64) -> bool,
        in_use: impl Fn(u64) -> bool,
        callable: impl Fn(u64) -> bool,
    ) -> Vec<Event> {
        let is_current = |process: u64| match self.definitions.get(&Key::Process(process)) {
            Some(Event::Process(process)) => process.end_ns.is_none_or(|ns| ns >= past_ns),
            _ => false,
        };
        let is_kept = |event: &Event| match event {
            Event::Process(process) => is_current(process.id),
            Event::Image(image) => is_current(image.process),
            Event::Thread(thread) => alive(thread.id),

            Event::Function(function) => {
                function.language.is_runtime()
                    && function.language != Language::JIT
                    && callable(function.id)
            }
            Event::Labels { id, .. } => in_use(*id),
            Event::Module(_) => true,
            _ => false,
        };
        let roots = self.definitions.iter().filter(|(_, event)| is_kept(event));
        let carried = self.carried_in_order();
        let roots = roots.map(|(&key, _)| key).chain(owners(&carried)).collect();
        self.last_stacks.retain(|&thread, _| alive(thread));
        let leaves = self.last_stacks.values().copied().chain(carried.iter().flat_map(stacks_of));
        let StoredRecording { mut events, stacks, .. } = self.gather(roots, leaves);
        events.extend(stacks.iter().map(Event::Stack));
        events.extend(carried.into_iter().map(Event::Sample));
        (self.definitions, self.stacks, self.unseen_heaps) = Default::default();
        events.iter().for_each(|event| self.add(event.clone()));
        events.extend(self.notices.iter().cloned().map(Event::Notice));
        events.extend(self.fingerprints.values().cloned().map(Event::Fingerprint));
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
                Some(Event::Object(object)) => wanted.extend(object.variable.map(Key::Location)),
                Some(Event::Name { lines, .. }) => {
                    wanted.extend(lines.iter().map(|line| Key::Function(line.function)));
                }
                _ => {}
            }
        }
        recording.events.extend(keys.iter().map(|key| self.definitions[key].clone()));
        for &key in keys.range(Key::Image(0)..=Key::Image(u64::MAX)) {
            let Key::Image(image) = key else { continue };
            let heaps = self.unseen_heaps.get(&image).into_iter().flatten();
            recording.events.extend(heaps.map(|&heap| Event::UnseenHeap { image, heap }));
        }
        recording
    }
}

fn stacks_of(sample: &Sample) -> impl Iterator<Item = u64> + use<> {
    [sample.stack].into_iter().chain((sample.task != 0).then_some(sample.task_stack))
}

/// The threads, label sets, tasks and locks of these samples.
fn owners(samples: &[Sample]) -> Vec<Key> {
    let owners =
        FxHashSet::from_iter(samples.iter().map(|s| (s.thread, s.labels, s.task, s.object)));
    let keys = owners.into_iter().flat_map(|(thread, labels, task, object)| {
        [Key::Thread(thread), Key::Labels(labels), Key::Task(task), Key::Object(object)]
    });
    keys.collect()
}
