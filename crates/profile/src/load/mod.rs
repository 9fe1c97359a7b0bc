//! From stored events to the model. An id that nothing defines loses no samples: they are counted
//! under a marker or an unknown process, and a warning says so.

mod code;
mod heap;
mod measures;
mod processes;
mod repairs;

use std::sync::Arc;

use code::Code;
pub use measures::{MeasureError, choose as choose_measure, list as list_measures};
use processes::Processes;
use repairs::Repairs;

use crate::file::event::{self, Event};
use crate::file::{Rows, Stored, StoredRecording};
use crate::model::Axis;
use crate::model::{
    Function, HeapMeasure, Ids, Interner, LabelSet, LabelSetId, Location, Marker, Measure, Mode,
    Place, Profile, Recording, Sample, Source, Stack, StackId, State, StateId, Totals,
};

/// The limit on the sum of all values.
const MAX_TOTAL: u64 = i64::MAX.cast_unsigned();

impl Profile {
    /// Checks and joins the recordings of a file, for the main measure of the first.
    pub fn from_stored(stored: Stored) -> Self {
        let measure = stored.recordings.first().map(StoredRecording::main_measure);
        Self::with_measure(stored, measure.unwrap_or_default())
    }

    /// The same for a measure that [`choose_measure`] has returned.
    pub fn with_measure(stored: Stored, measure: Measure) -> Self {
        let first = stored.recordings.iter().find(|it| measures::allocations(it).is_some());
        let Some((first, of_heap)) = first.zip(HeapMeasure::of(&measure)) else {
            return Self::load(stored, measure, None);
        };
        let main = first.main_measure();
        let mut profile = Self::load(stored, main, Some(of_heap));
        profile.show_heap(Some(of_heap));
        profile
    }

    /// Loads the samples of a stored measure, and the heap. `wanted` is for the warnings.
    fn load(stored: Stored, measure: Measure, wanted: Option<HeapMeasure>) -> Self {
        let mut profile = Profile {
            unix_time_ns: stored.recordings.iter().filter_map(unix_time_ns).min().unwrap_or(0),
            warnings: stored.damage.iter().map(ToString::to_string).collect(),
            other_measures: measures::offered(&stored.recordings),
            measure,
            ..Profile::default()
        };
        profile.other_measures.retain(|other| other.name != profile.measure.name);
        let mut loader = Loader { profile, ..Loader::default() };
        loader.states.intern(State::Running);
        // The index of stacks is freed before the sums take their memory.
        let mut code = Code::default();
        let defined =
            Vec::from_iter(stored.recordings.into_iter().map(|it| loader.define(it, &mut code)));
        code.finish(&mut loader.profile);
        loader.grow_sums();
        defined.into_iter().for_each(|(source, processes)| loader.add_rows(source, processes));
        loader.finish(wanted)
    }
}

fn unix_time_ns(recording: &StoredRecording) -> Option<u64> {
    let begin = recording.begin().filter(|begin| begin.unix_time_ns != 0)?;
    Some(begin.unix_time_ns.saturating_add(begin.kept_from_ns.unwrap_or(0)))
}

#[derive(Default)]
struct Loader {
    profile: Profile,
    damaged_stack: Option<StackId>,
    label_sets: Interner<LabelSetId, LabelSet>,
    states: Interner<StateId, State>,
    repairs: Repairs,
    /// The recordings that have allocations, each with its room for their values.
    heap_sources: Vec<(Arc<Source>, u64)>,
    heap_total: u64,
    /// The sum of the samples so far, with those of suspended tasks.
    total: u64,
}

impl Loader {
    /// Adds a recording's definitions and stacks.
    fn define(&mut self, mut stored: StoredRecording, code: &mut Code) -> (Source, Processes) {
        let start_ns = unix_time_ns(&stored).map_or(0, |time| time - self.profile.unix_time_ns);
        let axis = Axis {
            start_ns,
            kept_from_ns: stored.begin().and_then(|it| it.kept_from_ns).unwrap_or(0),
        };
        let own = stored.measures().into_iter().find(|own| own.adds_to(&self.profile.measure));
        let measure = own.as_ref().map(|own| own.id);
        let described = describe(&stored, axis, own.unwrap_or_else(|| stored.main_measure()));
        let recording = self.profile.recordings.push(described);
        self.repairs.lost_begin |= stored.begin().is_none();

        let mut ids = Ids { axis, ..Ids::default() };
        let processes =
            Processes::add(&mut self.profile, recording, &stored, &mut ids, &mut self.repairs);
        code.add(&stored, &mut ids, &mut self.repairs);
        self.add_label_sets(&stored, &mut ids);
        self.repairs.unreadable_blocks += stored.stacks.failures().count();
        (stored.events, stored.stacks) = (Vec::new(), Rows::default());
        (Source { recording, rows: stored, measure, ids, room: 0, known_failures: 0 }, processes)
    }

    fn add_rows(&mut self, mut source: Source, mut processes: Processes) {
        source.room = MAX_TOTAL - self.total;
        let has_heap = self.profile.recordings[source.recording].allocation_interval.is_some();
        let heap_room = MAX_TOTAL - self.heap_total;
        if has_heap {
            self.check_heap(&mut source, &mut processes);
        }
        let (rows, ids) = (&source.rows, &mut source.ids);
        if let Some(measure) = source.measure {
            let mut room = source.room;
            for stored in rows.samples.of_measure(measure) {
                let sample = self.resolve(&stored, &mut room, ids, &mut processes);
                self.profile.sums.add(&sample);
            }
            for stored in rows.samples.of_measure(Measure::SUSPENDED_ID) {
                self.resolve(&stored, &mut room, ids, &mut processes);
            }
            self.total = MAX_TOTAL - room;
        }
        for wait in rows.waits.iter() {
            self.define_state(wait.state, ids);
            self.define_thread(wait.thread, ids, &mut processes);
            if let Some(waker) = wait.waker {
                self.define_thread(waker.thread, ids, &mut processes);
            }
            for stack in [wait.stack, wait.waker.map_or(0, |waker| waker.stack)] {
                if stack != 0 {
                    self.define_stack(stack, ids);
                }
            }
        }
        // Unpacking finds the blocks that are unreadable.
        rows.resident.iter().for_each(drop);
        self.grow_sums();
        source.known_failures = source.rows.failures().count();
        self.repairs.unreadable_blocks += source.known_failures;
        let source = Arc::new(source);
        self.heap_sources.extend(has_heap.then(|| (source.clone(), heap_room)));
        self.profile.stream.add_source(source);
    }

    /// Makes the first pass over the allocations and frees, which finds the unreadable blocks.
    fn check_heap(&mut self, source: &mut Source, processes: &mut Processes) {
        let mut room = MAX_TOTAL - self.heap_total;
        for stored in source.rows.allocations() {
            self.heap_total += self.resolve(&stored, &mut room, &mut source.ids, processes).value;
        }
        source.rows.lifetimes.iter().for_each(drop);
    }

    /// A sample on the first pass, which also finds the ids that nothing defines.
    #[inline]
    fn resolve(
        &mut self,
        stored: &event::Sample,
        room: &mut u64,
        ids: &mut Ids,
        processes: &mut Processes,
    ) -> Sample {
        let sample = ids.sample(stored, room).unwrap_or_else(|| {
            self.define_all(stored, ids, processes);
            self.grow_sums();
            ids.sample(stored, room).expect("all of its ids were just defined")
        });
        self.repairs.too_heavy |= sample.value < stored.value;
        sample
    }

    fn grow_sums(&mut self) {
        self.profile.sums.grow_to(&self.profile.stacks, &self.profile.threads);
    }

    fn define_all(&mut self, sample: &event::Sample, ids: &mut Ids, processes: &mut Processes) {
        self.define_state(sample.state, ids);
        self.define_thread(sample.thread, ids, processes);
        self.define_stack(sample.stack, ids);
        if sample.task_stack != 0 {
            self.define_stack(sample.task_stack, ids);
        }
        if ids.label_sets.get(sample.labels).is_none() {
            self.repairs.dangling_ids = true;
            ids.label_sets.insert(sample.labels, self.label_sets.intern(LabelSet::new()));
        }
        if sample.task != 0 && ids.tasks.get(sample.task).is_none() {
            self.repairs.dangling_ids = true;
            ids.tasks.insert(sample.task, None);
        }
    }

    fn define_state(&mut self, state: State, ids: &mut Ids) {
        ids.states.insert(state, self.states.intern(state));
    }

    fn define_thread(&mut self, id: u64, ids: &mut Ids, processes: &mut Processes) {
        processes.thread(&mut self.profile, id, ids, &mut self.repairs);
    }

    fn define_stack(&mut self, id: u64, ids: &mut Ids) {
        if ids.stacks.get(id).is_none() {
            self.repairs.dangling_ids = true;
            let profile = &mut self.profile;
            let stack = self.damaged_stack.get_or_insert_with(|| {
                let function = profile.functions.push(Function::marker(Marker::Damaged.name()));
                let location = Location::of_function(Place::Marker(Marker::Damaged), function);
                profile
                    .stacks
                    .push(Stack { caller: None, location: profile.locations.push(location) })
            });
            ids.stacks.insert(id, *stack);
        }
    }

    fn add_label_sets(&mut self, stored: &StoredRecording, ids: &mut Ids) {
        ids.label_sets.insert(0, self.label_sets.intern(LabelSet::new()));
        for event in &stored.events {
            if let Event::Labels { id: id @ 1.., pairs } = event {
                let mut pairs = pairs.clone();
                pairs.sort();
                pairs.dedup();
                ids.label_sets.insert(*id, self.label_sets.intern(pairs));
            }
        }
    }

    fn finish(self, wanted: Option<HeapMeasure>) -> Profile {
        let mut profile = self.profile;
        let with_heap = self.heap_sources.len();
        profile.heap = heap::join(&profile, self.heap_sources);
        profile.label_sets = self.label_sets.into_table();
        profile.states = self.states.into_table();

        let all = profile.recordings.len();
        let own = profile.recordings.values().map(|recording| &recording.measure);
        let own = Vec::from_iter(own.filter(|own| own.adds_to(&profile.measure)));
        profile.measure.period = own.iter().map(|own| own.period).min().unwrap_or(1);
        if own.iter().any(|own| own.mode == Some(Mode::Wall)) {
            profile.measure.mode = Some(Mode::Wall);
        }
        let (name, having) = match wanted {
            Some(measure) => (measure.name(), with_heap),
            None => (&*profile.measure.name, own.len()),
        };
        if let lacking @ 1.. = all - having {
            profile.warnings.push(format!("{lacking} of {all} recordings do not measure {name}"));
        }
        let why = "still running, or the recorder died, or the file was cut short";
        match (profile.recordings.values().filter(|r| !r.finished).count(), all) {
            (0, _) => {}
            (_, 1) => profile.warnings.push(format!("the recording is unfinished: it is {why}")),
            (unfinished, _) => profile
                .warnings
                .push(format!("{unfinished} of {all} recordings are unfinished: {why}")),
        }
        profile.warnings.extend(self.repairs.warnings(profile.measure.unit));
        if profile.recordings.values().any(|recording| recording.is_of_task) {
            crate::tasks::show(&mut profile);
        }
        profile
    }
}

fn describe(stored: &StoredRecording, axis: Axis, mut measure: Measure) -> Recording {
    if measure.period == 0 {
        measure.period = match measure.is_time() {
            true => event::DEFAULT_PERIOD_NS,
            false => measure.unit.scale(),
        };
    }
    let mut length_ns = stored.samples.last_time_ns().max(stored.lifetimes.last_time_ns());
    let mut totals = Totals::default();
    let (mut notices, mut fingerprints) = (Vec::new(), Vec::new());
    for event in &stored.events {
        match event {
            Event::End { time_ns } => length_ns = length_ns.max(*time_ns),
            Event::Totals(latest) => totals = *latest,
            Event::Notice(notice) => notices.push(notice.clone()),
            Event::Fingerprint(fingerprint) => fingerprints.push(fingerprint.clone()),
            _ => {}
        }
    }
    // The kernel's figure is also for the time that has been dropped.
    totals.cpu_ns = totals.cpu_ns.filter(|_| axis.kept_from_ns == 0);
    let event::Begin { command, host, clock, architecture, is_of_task, .. } =
        stored.begin().cloned().unwrap_or_default();
    Recording {
        command,
        host,
        start_ns: axis.start_ns,
        end_ns: axis.place(length_ns),
        finished: stored.is_finished(),
        is_of_task: is_of_task == Some(true),
        architecture,
        measure,
        allocation_interval: measures::allocations(stored).map(|measure| measure.period),
        clock,
        totals,
        notices,
        fingerprints,
    }
}
