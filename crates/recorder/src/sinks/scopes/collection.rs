//! The profile of one scope in one process, as it grows in memory.

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{self, Begin, Event, Measure, Resident, Sample, State};

use crate::events::{EventBuilder, Modules, PendingSample, Stacks, Unnamed, functions};
use crate::procfs;
use crate::spool_folder::random_id;

/// Past this many samples, or at once for a format that has no times, like samples are merged.
const MAX_TIMED_SAMPLES: u64 = 1 << 20;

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
    /// The samples that are merged, and where among them each thread, state, label set and stack is.
    merged: Vec<Sample>,
    places: FxHashMap<(u64, State, u64, u64), usize>,
}

impl Collection {
    /// Its times count from `start_ns`.
    pub fn new(begin: Begin, measure: Measure, start_ns: u64, keeps_times: bool) -> Self {
        let mut recording = StoredRecording::new(random_id());
        recording.extend([Event::Begin(begin), Event::Measure(measure)]);
        Self {
            recording,
            start_ns,
            keeps_times,
            stacks: Stacks::default(),
            described: FxHashSet::default(),
            merged: Vec::new(),
            places: FxHashMap::default(),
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
            | Event::Resident(Resident { time_ns, .. })
            | Event::End { time_ns } => (Some(time_ns), None),
            _ => (None, None),
        };
        start
            .into_iter()
            .chain(end)
            .for_each(|time_ns| *time_ns = time_ns.saturating_sub(self.start_ns));
        self.recording.push(event);
    }

    pub fn describe_image(&mut self, image: u64, builder: &EventBuilder) {
        if self.described.insert(image) {
            let process = builder.tree.process_record(image).cloned().map(Event::Process);
            let image = builder.tree.image_record(image).cloned().map(Event::Image);
            process.into_iter().chain(image).for_each(|event| self.push(event));
        }
    }

    pub fn add(&mut self, sample: &PendingSample, builder: &EventBuilder) {
        let mut events = Vec::new();
        self.describe_image(sample.image, builder);
        if self.described.insert(sample.thread) {
            events.extend(builder.threads.describe(sample.thread));
        }
        if self.described.insert(sample.labels) {
            events.extend(builder.labels.describe(sample.labels));
        }
        let stack = self.stacks.intern(sample, builder.code(), &mut events);
        events.into_iter().for_each(|event| self.push(event));

        let sample = Sample {
            time_ns: sample.time_ns.saturating_sub(self.start_ns),
            ..sample.to_sample(stack)
        };
        if self.keeps_times && self.recording.samples.len() < MAX_TIMED_SAMPLES {
            return self.recording.samples.push(sample);
        }
        let key = (sample.thread, sample.state, sample.labels, stack);
        let place = *self.places.entry(key).or_insert(self.merged.len());
        match self.merged.get_mut(place) {
            Some(like) => {
                *like = Sample { value: like.value.saturating_add(sample.value), ..sample }
            }
            None => self.merged.push(sample),
        }
    }

    pub fn add_resident(&mut self, size: Resident) {
        if self.keeps_times && self.recording.resident.len() < MAX_TIMED_SAMPLES {
            self.push(Event::Resident(size));
        }
    }

    /// The profile so far.
    pub fn draft(&self, end_ns: u64, builder: &EventBuilder) -> Draft {
        let mut recording = self.recording.clone();
        recording.samples.extend(self.merged.iter().copied());
        Self::update_peak(&mut recording, builder);
        let unnamed = self.stacks.unnamed().clone();
        let modules = builder.modules.subset(unnamed.native.keys().copied());
        let known = unnamed.native.keys().filter_map(|&key| modules.get(key));
        known.for_each(|known| recording.push(Event::Module(known.record.clone())));
        // A runtime may name a function after its first sample.
        let lines = self.recording.events.iter().flat_map(|event| match event {
            Event::Name { lines, .. } => &lines[..],
            _ => &[],
        });
        for id in FxHashSet::from_iter(lines.map(|line| line.function)) {
            let function = builder.functions.get(id).cloned();
            recording.push(Event::Function(function.unwrap_or_else(|| functions::placeholder(id))));
        }
        recording.push(Event::End { time_ns: end_ns.saturating_sub(self.start_ns) });
        Draft { recording, unnamed, modules }
    }

    /// The process was described when the scope was opened, and may have grown since.
    fn update_peak(recording: &mut StoredRecording, builder: &EventBuilder) {
        let image = recording.events.iter().rev().find_map(|event| match event {
            Event::Image(image) => Some(image.id),
            _ => None,
        });
        let Some(image) = image else { return };
        let known = builder.tree.process_record(image).and_then(|it| it.peak_resident_bytes);
        let now = builder.tree.visible_pid(image).and_then(procfs::resident_size);
        let peak = known.max(now.and_then(|size| size.peak_bytes));
        for event in &mut recording.events {
            if let Event::Process(process) = event {
                process.peak_resident_bytes = process.peak_resident_bytes.max(peak);
            }
        }
    }
}
