//! The profile of one scope in one process, as it grows in memory.

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{
    self, Begin, Event, Lifetime, Measure, Resident, Sample, State,
};

use super::blocks::{Blocks, LiveBlock};
use crate::events::{EventBuilder, Modules, PendingSample, Stacks, Unnamed, functions};
use crate::procfs;
use crate::spool_folder::random_id;

/// Past this many samples, or at once for a format that has no times, like samples are merged.
const MAX_TIMED_SAMPLES: u64 = 1 << 20;
/// The count of allocations in a merged sample is then within 2%.
const SIZE_BITS: u32 = 7;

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
    /// The samples that are merged, and where among them each thread, state, label set, pair of stacks,
    /// size, object and measure is.
    merged: Vec<Sample>,
    places: FxHashMap<(u64, State, [u64; 6]), usize>,
    pub blocks: Blocks,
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
            blocks: Blocks::default(),
        }
    }

    pub fn push(&mut self, mut event: Event) {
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
        let stacks = self.stacks.intern(sample, builder.code(), &mut events);
        events.into_iter().for_each(|event| self.push(event));

        let sample = Sample {
            time_ns: sample.time_ns.saturating_sub(self.start_ns),
            ..sample.to_sample(stacks)
        };
        let is_stored = self.keeps_times && self.recording.samples.len() < MAX_TIMED_SAMPLES;
        if is_stored {
            self.recording.samples.push(sample);
        }
        if sample.id != 0 {
            self.blocks.add(LiveBlock { sample, is_stored });
        } else if !is_stored {
            self.merge(sample);
        }
    }

    /// Notes the end of a block, if it has that block's sample.
    pub fn free(&mut self, lifetime: Lifetime) {
        match self.blocks.remove(lifetime.allocation) {
            Some(LiveBlock { is_stored: true, .. }) => {
                let freed_ns = lifetime.freed_ns.map(|ns| ns.saturating_sub(self.start_ns));
                self.recording.lifetimes.push(Lifetime { freed_ns, ..lifetime });
            }
            // With no id, a sample counts as allocated and never as live.
            Some(LiveBlock { sample, .. }) => self.merge(Sample { id: 0, ..sample }),
            None => {}
        }
    }

    /// The same for a free after the scope has stopped, which counts from [`Self::resume`] on.
    pub fn defer_free(&mut self, lifetime: Lifetime) {
        if self.blocks.has(lifetime.allocation) {
            self.blocks.later_frees.push(lifetime);
        }
    }

    pub fn resume(&mut self) {
        std::mem::take(&mut self.blocks.later_frees).into_iter().for_each(|it| self.free(it));
    }

    fn merge(&mut self, sample: Sample) {
        // Sizes that agree in their first bits are alike, or each size would have a sample.
        let spare_bits = (sample.size >> SIZE_BITS).checked_ilog2().map_or(0, |bits| bits + 1);
        let size = sample.size >> spare_bits << spare_bits;
        let Sample { thread, state, labels, stack, task_stack, object, measure, .. } = sample;
        let key = (thread, state, [labels, stack, task_stack, size, object, measure.into()]);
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
        recording.samples.extend(self.merged.iter().copied().chain(self.blocks.unstored()));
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
