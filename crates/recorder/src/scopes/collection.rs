//! The profile of one scope in one process, as it grows in memory.

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{self, Begin, Event, Sample, State};

use crate::spool_folder::random_id;
use crate::transcript::{Modules, Stacks, Stretch, Transcript, Unnamed, functions};

/// Past this many samples, or at once for a format that has no times, like samples are merged.
const MAX_TIMED_SAMPLES: usize = 1 << 20;

/// A profile that lacks only its names, and what it takes to find those.
pub struct Draft {
    pub recording: StoredRecording,
    pub unnamed: Unnamed,
    pub modules: Modules,
}

pub struct Collection {
    recording: StoredRecording,
    start_ns: u64,
    keeps_times: bool,
    stacks: Stacks,
    /// The ids of the images, threads and label sets that it has described.
    described: FxHashSet<u64>,
    /// The place of each kind of sample, once they are merged.
    merged: FxHashMap<(u64, State, u64, u64), usize>,
}

impl Collection {
    /// Its times count from `start_ns`.
    pub fn new(begin: Begin, start_ns: u64, keeps_times: bool) -> Self {
        let mut recording = StoredRecording::new(random_id());
        recording.push(Event::Begin(begin));
        Self {
            recording,
            start_ns,
            keeps_times,
            stacks: Stacks::default(),
            described: FxHashSet::default(),
            merged: FxHashMap::default(),
        }
    }

    fn push(&mut self, mut event: Event) {
        let (start, end) = match &mut event {
            Event::Process(event::Process { start_ns, end_ns, parent, cpu_ns, .. }) => {
                (*parent, *cpu_ns) = (None, None);
                (Some(start_ns), end_ns.as_mut())
            }
            Event::Image(event::Image { start_ns: time_ns, .. })
            | Event::ThreadName { time_ns, .. }
            | Event::End { time_ns } => (Some(time_ns), None),
            _ => (None, None),
        };
        start
            .into_iter()
            .chain(end)
            .for_each(|time_ns| *time_ns = time_ns.saturating_sub(self.start_ns));
        self.recording.push(event);
    }

    pub fn describe_image(&mut self, image: u64, transcript: &Transcript) {
        if self.described.insert(image) {
            let process = transcript.tree.process_record(image).cloned().map(Event::Process);
            let image = transcript.tree.image_record(image).cloned().map(Event::Image);
            process.into_iter().chain(image).for_each(|event| self.push(event));
        }
    }

    pub fn add(&mut self, stretch: &Stretch, transcript: &Transcript) {
        let mut events = Vec::new();
        self.describe_image(stretch.image, transcript);
        if self.described.insert(stretch.thread) {
            events.extend(transcript.threads.describe(stretch.thread));
        }
        if self.described.insert(stretch.labels) {
            events.extend(transcript.labels.describe(stretch.labels));
        }
        let stack = self.stacks.intern(stretch, transcript.code(), &mut events);
        events.into_iter().for_each(|event| self.push(event));

        let sample = Sample {
            time_ns: stretch.time_ns.saturating_sub(self.start_ns),
            ..stretch.to_sample(stack)
        };
        let samples = &mut self.recording.samples;
        if !self.keeps_times || samples.len() >= MAX_TIMED_SAMPLES {
            let place = *self
                .merged
                .entry((sample.thread, sample.state, sample.labels, stack))
                .or_insert(samples.len());
            if let Some(like) = samples.get_mut(place) {
                *like =
                    Sample { weight_ns: like.weight_ns.saturating_add(sample.weight_ns), ..sample };
                return;
            }
        }
        samples.push(sample);
    }

    /// The profile so far.
    pub fn draft(&self, end_ns: u64, transcript: &Transcript) -> Draft {
        let mut recording = self.recording.clone();
        let unnamed = self.stacks.unnamed().clone();
        let modules = transcript.modules.subset(unnamed.native.keys().copied());
        let known = unnamed.native.keys().filter_map(|&key| modules.get(key));
        known.for_each(|known| recording.push(Event::Module(known.record.clone())));
        // A runtime may name a function after its first sample.
        let lines = self.recording.events.iter().flat_map(|event| match event {
            Event::Name { lines, .. } => &lines[..],
            _ => &[],
        });
        for id in FxHashSet::from_iter(lines.map(|line| line.function)) {
            let function = transcript.functions.get(id).cloned();
            recording.push(Event::Function(function.unwrap_or_else(|| functions::placeholder(id))));
        }
        recording.push(Event::End { time_ns: end_ns.saturating_sub(self.start_ns) });
        Draft { recording, unnamed, modules }
    }
}
