//! The profile itself.

use std::ops::{AddAssign, Range, RangeInclusive};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::definitions::*;
use super::heap::{Block, Heap, HeapMeasure};
use super::samples::{Lifetime, Resident, Sample, SampleStream, Sums, Wait};
use super::sorted;
use crate::file::Unreadable;
use crate::file::event::{Measure, Mode, State, Unit};
use crate::table::Table;

/// Any number of recordings, joined, with the samples of one measure.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The wall-clock time of time zero, in nanoseconds since 1970, or 0 if unknown.
    pub unix_time_ns: u64,
    /// What the samples measure. Its period is the shortest of any recording, and is never 0.
    pub measure: Measure,
    /// What else the recordings measure, each once.
    pub other_measures: Vec<Measure>,
    /// The recordings.
    pub recordings: Table<RecordingId, Recording>,
    /// Every process, sampled or not.
    pub processes: Table<ProcessId, Process>,
    /// The programs that they ran.
    pub images: Table<ImageId, Image>,
    /// Their threads.
    pub threads: Table<ThreadId, Thread>,
    /// Their tasks.
    pub tasks: Table<TaskId, Task>,
    /// What their threads waited for, each once.
    pub objects: Table<ObjectId, Object>,
    /// Executables and libraries.
    pub modules: Table<ModuleId, Module>,
    /// The paths of source files, each once.
    pub files: Table<FileId, String>,
    /// Functions.
    pub functions: Table<FunctionId, Function>,
    /// Locations, each once.
    pub locations: Table<LocationId, Location>,
    /// The tree of stacks. Some may have no samples.
    pub stacks: Table<StackId, Stack>,
    /// Sets of labels, each once.
    pub label_sets: Table<LabelSetId, LabelSet>,
    /// The states that samples have, each once.
    pub states: Table<StateId, State>,
    /// Sentences about damage to the file and about unfinished recordings.
    pub warnings: Vec<String>,
    /// The samples of the measure that the profile was loaded for.
    pub(crate) stream: SampleStream,
    /// That measure, while one of the heap is shown in its place.
    pub(crate) set_aside: Option<Measure>,
    pub(crate) heap: Heap,
    pub(crate) sums: Sums,
    /// The threads from this one on are [tracks](crate::tasks::give_tracks) for tasks.
    pub(crate) first_track: Option<ThreadId>,
}

impl Profile {
    /// The unit of the samples' values.
    pub fn unit(&self) -> Unit {
        self.measure.unit
    }

    /// Whether the samples are of wall time, in any recording.
    pub fn is_wall(&self) -> bool {
        self.measure.mode == Some(Mode::Wall)
    }

    /// Whether the samples are [by task](crate::tasks::show).
    pub fn is_by_task(&self) -> bool {
        self.stream.is_by_task()
    }

    /// Whether a thread is only a [track](crate::tasks::give_tracks) for tasks.
    pub fn is_track(&self, thread: ThreadId) -> bool {
        self.first_track.is_some_and(|first| thread >= first)
    }

    /// Which time the samples are of, for the formats that hold nothing else.
    pub fn mode(&self) -> Mode {
        if self.is_wall() { Mode::Wall } else { Mode::Cpu }
    }

    /// The time from the start of the first recording to the end of the last.
    pub fn duration_ns(&self) -> u64 {
        let ends = self.recordings.values().map(|r| r.end_ns);
        ends.max().unwrap_or(0)
    }

    /// The sums that most reports need, for which no sample has to be read again.
    pub fn sums(&self) -> &Sums {
        &self.sums
    }

    /// The sum of the values of all samples.
    pub fn total(&self) -> u64 {
        self.sums.all.value
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.sums.all.samples == 0
    }

    /// The samples, in no particular order. Each call unpacks them again.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let of_heap = self.heap_measure().map(|measure| Box::new(self.heap.samples(measure)));
        let stored = of_heap.is_none().then(|| self.stream.samples());
        stored.into_iter().flatten().chain(of_heap.into_iter().flatten())
    }

    /// The samples in the order of a key, and like ones in the order of writing.
    pub fn samples_sorted_by<K: Ord>(
        &self,
        key: impl Fn(&Sample) -> K,
    ) -> impl Iterator<Item = Sample> {
        sorted::sorted_by(|| self.samples(), key, sorted::MAX_HELD)
    }

    /// The samples, thread by thread, and those of one thread in the order of time.
    pub fn samples_by_thread(&self) -> impl Iterator<Item = Sample> {
        self.samples_sorted_by(|sample| (sample.thread, sample.time_ns))
    }

    /// The lifetimes of the sampled allocations. Filters do not apply to them.
    pub fn lifetimes(&self) -> impl Iterator<Item = Lifetime> {
        self.stream.lifetimes()
    }

    /// The waits. Filters do not apply to them.
    pub fn waits(&self) -> impl Iterator<Item = Wait> {
        self.stream.waits()
    }

    /// The samples of the stored measure, whatever the filters. They lack the frames that are hidden.
    pub(crate) fn unfiltered_samples(&self) -> impl Iterator<Item = Sample> {
        self.stream.unfiltered_samples()
    }

    /// A sample that is not one of its own, without the frames that are hidden in those.
    pub(crate) fn with_frames_hidden(&self, sample: Sample) -> Sample {
        self.stream.with_frames_hidden(sample)
    }

    /// From now on these are the samples, and the filters so far are forgotten.
    pub(crate) fn replace_samples(&mut self, samples: Vec<Sample>) {
        self.stream.replace_samples(samples);
        self.sum_again();
    }

    /// The resident sizes, those of each process in the order of time. Filters do not apply to them.
    pub fn resident(&self) -> impl Iterator<Item = Resident> {
        self.stream.resident()
    }

    /// From now on each sample is replaced by what `step` returns, and left out for `None`. A step
    /// must not raise a value.
    pub fn map_samples(&mut self, step: impl Fn(Sample) -> Option<Sample> + Send + Sync + 'static) {
        let step = Arc::new(step);
        self.stream.add_step(step.clone());
        self.heap.add_step(step);
        self.sum_again();
    }

    pub(crate) fn sum_again(&mut self) {
        self.sums = Sums::default();
        let mut sums = Sums::sized_for(&self.stacks, &self.threads);
        self.samples().for_each(|sample| sums.add(&sample));
        self.sums = sums;
    }

    /// Fails if samples that were there when the profile was loaded have been missed since, so that
    /// whatever was made from them is wrong.
    pub fn check_unchanged(&self) -> Result<(), Unreadable> {
        self.stream.check_unchanged()
    }

    /// The path of a source file.
    pub fn path_of(&self, file: Option<FileId>) -> Option<&str> {
        file.map(|file| self.files[file].as_str())
    }

    /// One file for each function, for the formats that have no other: the one that declares it,
    /// or else that of one of its lines.
    pub fn function_files(&self) -> Table<FunctionId, Option<FileId>> {
        let mut files = self.functions.map(|function| function.declared_in);
        for line in self.locations.values().flat_map(|location| &location.lines) {
            files[line.function] = files[line.function].or(line.file);
        }
        files
    }

    /// A stack, and then each shorter one that it was called from.
    pub fn callers_from(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        std::iter::successors(Some(stack), |&stack| self.stacks[stack].caller)
    }

    /// Adds to each stack's value those of all the stacks that start with it.
    pub fn with_callees<T: Copy + AddAssign>(
        &self,
        mut values: Table<StackId, T>,
    ) -> Table<StackId, T> {
        for (id, stack) in self.stacks.iter().rev() {
            if let Some(caller) = stack.caller {
                let value = values[id];
                values[caller] += value;
            }
        }
        values
    }

    /// The locations of a stack, leaf first.
    pub fn locations_of(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        self.callers_from(stack).map(|stack| self.stacks[stack].location)
    }

    /// The frames of a stack, inlined ones included, leaf first.
    pub fn lines_of(&self, stack: StackId) -> impl Iterator<Item = &Line> {
        (self.locations_of(stack)).flat_map(|location| &self.locations[location].lines)
    }

    /// The image that a sample was taken in.
    pub fn image_of(&self, sample: &Sample) -> &Image {
        &self.images[self.threads[sample.thread].image]
    }

    /// The recording that a sample belongs to.
    pub fn recording_of(&self, sample: &Sample) -> &Recording {
        &self.recordings[self.processes[self.image_of(sample).process].recording]
    }

    /// Whether a sample says when it was taken. An imported one sits at the very start of its
    /// recording, where no real one can end.
    pub fn has_time(&self, sample: &Sample) -> bool {
        sample.time_ns > self.recording_of(sample).start_ns
    }

    /// The first command that was profiled, as a heading.
    pub fn title(&self) -> String {
        let command = self.recordings.values().map(|r| &r.command).find(|c| !c.is_empty());
        command.map_or("Profile".into(), |command| command.join(" "))
    }

    /// How many threads there were, as the kernel counts them. The table has a thread anew after
    /// each `exec`, and has none for a process that was never sampled.
    pub fn thread_count(&self) -> usize {
        let listed = self.threads.values().map(|it| (self.images[it.image].process, it.tid));
        let threads = FxHashSet::from_iter(listed);
        let with_threads = FxHashSet::from_iter(threads.iter().map(|&(process, _)| process));
        threads.len() + self.processes.len() - with_threads.len()
    }

    /// The process id of a process's parent, if that is known.
    pub fn parent_pid(&self, process: ProcessId) -> Option<u32> {
        let process = &self.processes[process];
        let pid = (process.parent).map_or(process.parent_pid, |id| self.processes[id].pid);
        (pid != 0).then_some(pid)
    }

    /// The last program that a process ran.
    pub fn last_image(&self, process: ProcessId) -> Option<&Image> {
        let last = self.processes[process].images.last();
        last.map(|&image| &self.images[image])
    }
}

/// The heap, which a recording with memory has beside its time.
impl Profile {
    /// Whether any recording sampled allocations.
    pub fn has_heap(&self) -> bool {
        self.heap.is_recorded()
    }

    /// The measure of the heap that the samples are of, if they are of one.
    pub fn heap_measure(&self) -> Option<HeapMeasure> {
        self.set_aside.as_ref().and(HeapMeasure::of(&self.measure))
    }

    /// From now on the samples are of this measure of the heap, or for `None` of time again. The
    /// filters stay. A profile without a heap has no samples of it.
    pub fn show_heap(&mut self, measure: Option<HeapMeasure>) {
        let stored = self.set_aside.take().unwrap_or_else(|| self.measure.clone());
        self.set_aside = measure.map(|_| stored.clone());
        let shown = measure.map_or(stored, HeapMeasure::measure);
        let others = &mut self.other_measures;
        others.push(std::mem::replace(&mut self.measure, shown));
        others.retain(|other| other.name != self.measure.name);
        others.sort_by_key(|other| HeapMeasure::of(other).map(|it| it as u8));
        others.dedup_by(|a, b| a.name == b.name);
        self.sum_again();
    }

    /// The sampled blocks that pass the filters, whatever their time, in no particular order.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.heap.blocks()
    }

    /// What one of the [blocks](Self::blocks) adds to a measure in the range of time.
    pub fn weigh(&self, block: &Block, measure: HeapMeasure) -> u64 {
        self.heap.weigh(block, measure).map_or(0, |sample| sample.value)
    }

    /// The range of time that the filters chose.
    pub fn range_ns(&self) -> RangeInclusive<u64> {
        self.heap.range_ns()
    }

    /// The window that `peak` is the mean of. It is often one nanosecond long, and is empty if the
    /// chosen processes held nothing in the range.
    pub fn peak_ns(&self) -> Range<u64> {
        self.heap.peak_ns().clone()
    }

    /// The sum of each stack, and at least 1 if it has samples of time or of the heap that are not
    /// shown now.
    pub fn by_stack_in_any_measure(&self) -> Table<StackId, u64> {
        let mut sums = self.sums.by_stack.clone();
        if self.has_heap() {
            for sample in self.stream.samples().chain(self.blocks().map(|block| block.sample)) {
                sums[sample.stack] = sums[sample.stack].max(1);
            }
        }
        sums
    }

    /// How many frees were recorded, whatever the filters.
    pub fn free_count(&self) -> u64 {
        self.heap.free_count()
    }

    /// For `live` and `peak`, all that was held at the time which the filters led to.
    pub fn whole_heap(&self) -> Option<u64> {
        let measure = self.heap_measure()?;
        matches!(measure, HeapMeasure::Live | HeapMeasure::Peak)
            .then(|| self.heap.without_steps().samples(measure).map(|it| it.value).sum())
    }

    /// The standard error of the total, for a measure of the heap.
    pub fn standard_error(&self) -> Option<f64> {
        self.heap_measure().map(|_| self.samples().map(|it| it.variance()).sum::<f64>().sqrt())
    }

    /// The total with what it is of, such as `12.0 ms of CPU time`.
    pub fn amount(&self) -> String {
        self.amount_of(self.total())
    }

    /// The same for a part of the total.
    pub fn amount_of(&self, value: u64) -> String {
        match self.heap_measure() {
            Some(measure) => measure.amount(value),
            None if self.is_wall() && self.is_by_task() => {
                format!("{} of wall time, summed over tasks and threads", self.unit().text(value))
            }
            None => self.measure.amount(value),
        }
    }
}
