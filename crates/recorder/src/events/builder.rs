//! Holds all that is known of a recording, and turns each entry of the spool into events.

use softstep_naming::{Modules as _, Namer, Progress};
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{Event, Function, Wait, Waker};
use softstep_spool::{
    Batch, Control, Frame, Limit, Record, RecordEntry, SampleEntry, Spool, State, TaskFrames,
};
use softstep_symbols::Binary;

use super::fingerprints::Fingerprints;
use super::functions::{self, RuntimeFunctions};
use super::labels::LabelSets;
use super::modules::Modules;
use super::names::name;
use super::notices::Notices;
use super::objects::Objects;
use super::overcount::Overcount;
use super::pauses::Pauses;
use super::pending_sample::{PendingSample, PendingWait};
use super::source_maps::SourceMaps;
use super::stacks::{Code, Stacks};
use super::threads::ThreadTable;
use super::torn_store::TornStore;
use super::tree::Tree;
use super::unseen_heaps::{StaticAllocators, unseen_heap};
use crate::Threads;
use crate::time::Origin;

pub struct EventBuilder {
    pub origin: Origin,
    pub tree: Tree,
    pub modules: Modules,
    pub threads: ThreadTable,
    pub labels: LabelSets,
    pub functions: RuntimeFunctions,
    pub objects: Objects,
    pub pauses: Pauses,
    stacks: Stacks,
    namer: Namer,
    fingerprints: Fingerprints,
    source_maps: SourceMaps,
    notices: Notices,
    overcount: Overcount,
    static_allocators: StaticAllocators,
    torn_store: TornStore,
    /// The time of the latest record.
    pub latest_ns: u64,
    /// The events that have been built and not yet taken.
    pub events: Vec<Event>,
}

impl EventBuilder {
    pub fn new(origin: Origin, wanted: Threads) -> Self {
        Self {
            origin,
            tree: Tree::new(origin),
            modules: Modules::new(origin),
            threads: ThreadTable::new(wanted),
            labels: LabelSets::default(),
            functions: RuntimeFunctions::default(),
            objects: Objects::default(),
            pauses: Pauses::default(),
            stacks: Stacks::default(),
            namer: Namer::default(),
            fingerprints: Fingerprints::default(),
            source_maps: SourceMaps::default(),
            notices: Notices::default(),
            overcount: Overcount::default(),
            static_allocators: StaticAllocators::default(),
            torn_store: TornStore::default(),
            latest_ns: 0,
            events: Vec::new(),
        }
    }

    /// Carries on from what another recorder stored.
    pub fn resume(origin: Origin, wanted: Threads, stored: &StoredRecording) -> Self {
        let mut builder = Self::new(origin, wanted);
        builder.tree.restore(stored);
        builder.modules.restore(stored);
        builder.threads.restore(stored);
        builder.stacks.restore(stored, &builder.tree);
        builder.functions.restore(stored);
        builder.namer.restore(stored);
        builder
    }

    /// Makes sure that no sample in a dead recorder's spool is added to its file a second time.
    pub fn skip_stored(&mut self, stored: &StoredRecording, spool: Spool) {
        self.torn_store = TornStore::find(stored, spool, self.origin);
    }

    /// Takes in a batch's records, and corrects the weights of its samples, which are to follow.
    pub fn add_records(&mut self, batch: &mut Batch, control: &Control) {
        self.threads.forget_ended(&self.tree);
        self.labels.forget_unused(self.threads.label_keys());
        let is_module = |record: &&RecordEntry| matches!(record.body, Record::Module { .. });
        for record in batch.records.iter().filter(|record| !is_module(record)) {
            self.add_record(record, control);
        }
        for record in batch.records.iter().filter(is_module) {
            let pid = self.tree.visible_pid(record.author.image);
            self.modules.add(record, pid, &mut self.events);
        }
        self.modules.publish(&control.opening, batch.modules_asked);
        for record in batch.records.iter().filter(|_| control.allocations.is_recorded()) {
            if let Record::Module { key, .. } = record.body {
                self.events.extend(self.static_allocators.check(
                    record.author.image,
                    key,
                    &self.modules,
                ));
            }
        }
        self.overcount.correct(&mut batch.samples, &self.threads, &self.tree, control);
        for tick in batch.samples.iter().filter(|sample| sample.header.state == State::Running) {
            self.tree.count_sample(tick.author.image, tick.header.value);
        }
        self.tree.flush(&mut self.events);
        let last = [
            batch.records.last().map(|last| last.author),
            batch.samples.last().map(|last| last.author),
            batch.allocations.last().map(|last| last.author),
        ];
        let times = last.into_iter().flatten().map(|author| author.time_ns);
        let times = times
            .chain(batch.frees.last().map(|last| last.time_ns))
            .map(|time_ns| self.origin.since(time_ns));
        self.latest_ns = times.fold(self.latest_ns, u64::max);
    }

    fn add_record(&mut self, record: &RecordEntry, control: &Control) {
        let (image, time_ns) = (record.author.image, self.origin.since(record.author.time_ns));
        match record.body {
            Record::Thread { thread, tid } => {
                let is_main = self.tree.address_of(image).is_none_or(|(_, pid)| pid == tid);
                self.threads.add(thread, image, tid, is_main);
                self.threads.rename(thread, time_ns, &record.text, &mut self.events);
            }
            Record::FullName { thread } => {
                self.threads.complete_name(thread, time_ns, &record.text, &mut self.events)
            }
            Record::ModuleFile { key, address } => {
                let pid = self.tree.visible_pid(image);
                self.modules.file_addresses.extend(pid.map(|pid| ((key, pid), address)));
            }
            Record::ThreadEnded { thread } => self.threads.end(thread),
            Record::Labels { thread, key } => {
                self.labels.add(key, &record.text, &mut self.events);
                self.threads.set_labels(thread, key);
            }
            Record::Function { function, first_line } => self.add_function(
                functions::from_record(function, first_line, &record.text),
                image,
                time_ns,
            ),
            Record::Notice { warning } => {
                self.notices.emit(warning, &record.text, &mut self.events)
            }
            Record::UnseenHeap { heap } => self.events.push(unseen_heap(image, heap)),
            Record::Limited { limit: Limit::NoPreciseClock } => {
                self.overcount.check_image(record.author.image)
            }
            Record::Limited { limit } => {
                self.notices.emit_limit(limit, &mut self.events);
                self.tree.add(record, control, &mut self.events);
            }
            _ => self.tree.add(record, control, &mut self.events),
        }
    }

    /// Leaves out the samples from this time on.
    pub fn pause(&mut self, time_ns: u64) {
        self.pauses.begin(time_ns);
        self.tree.set_paused(true);
        self.notices.emit(
            false,
            b"the recording was paused for some of its time",
            &mut self.events,
        );
    }

    pub fn end_pause(&mut self, time_ns: u64) {
        self.pauses.end(time_ns);
        self.tree.set_paused(false);
    }

    /// One of a batch's samples, with its task's labels besides its thread's.
    pub fn pending<'a>(&mut self, batch: &'a Batch, entry: &SampleEntry) -> PendingSample<'a> {
        let sample = PendingSample::of(batch, entry, self.origin);
        PendingSample {
            labels: self.labels.with_those_of(sample.labels, sample.task, &mut self.events),
            ..sample
        }
    }

    /// Adds a sample to the profile, if its thread is one that the user wants.
    pub fn add_sample(&mut self, sample: &PendingSample) {
        if !self.torn_store.has(sample)
            && !self.pauses.contains(sample.time_ns)
            && self.threads.admit(sample.thread, sample.time_ns, &mut self.events)
        {
            let stacks = self.stacks_of(sample);
            self.events.push(Event::Sample(sample.to_sample(stacks)));
        }
    }

    /// The same for a wait. It has no waker whose thread is not wanted.
    pub fn add_wait(&mut self, PendingWait { sleep, is_brief, waker }: &PendingWait) {
        let PendingSample { thread, time_ns: end_ns, value, state, object, .. } = *sleep;
        if self.pauses.contains(end_ns) || !self.threads.admit(thread, end_ns, &mut self.events) {
            return;
        }
        let waker = waker.filter(|(it, _)| self.threads.admit(it.thread, end_ns, &mut self.events));
        let waker = waker.map(|(it, is_guess)| Waker {
            thread: it.thread,
            stack: self.stack_of_waker(it),
            is_guess,
        });
        let (start_ns, stack) = (end_ns - value, if value == 0 { 0 } else { self.stack_of(sleep) });
        let wait =
            Wait { thread, start_ns, end_ns, state, stack, object, is_brief: *is_brief, waker };
        self.events.push(Event::Wait(wait));
    }

    /// It was taken inside the agent's wrapper, whose frames are left out. 0 if there is none.
    fn stack_of_waker(&mut self, sample: PendingSample) -> u64 {
        let is_agents = |frame: &&Frame| match **frame {
            Frame::Native { module, .. } => self.modules.is_agent(module),
            _ => false,
        };
        let frames = &sample.frames[sample.frames.iter().take_while(is_agents).count()..];
        if frames.is_empty() { 0 } else { self.stack_of(&PendingSample { frames, ..sample }) }
    }

    /// That of its thread.
    fn stack_of(&mut self, sample: &PendingSample) -> u64 {
        self.stacks_of(&PendingSample { task: TaskFrames::default(), ..*sample })[0]
    }

    fn stacks_of(&mut self, sample: &PendingSample) -> [u64; 2] {
        let Self { modules, functions, tree, objects, .. } = self;
        self.stacks.intern(sample, Code { modules, functions, tree, objects }, &mut self.events)
    }

    pub fn code(&self) -> Code<'_> {
        Code {
            modules: &self.modules,
            functions: &self.functions,
            tree: &self.tree,
            objects: &self.objects,
        }
    }

    /// Names what has been met so far, if waiting any longer would take too much memory.
    pub fn symbolize_if_full(&mut self) {
        if self.stacks.is_crowded() || self.modules.is_crowded() {
            self.name(&|_| {});
            self.modules.close_files();
        }
    }

    /// From now on each stack and location is defined again when it is met, as a new file needs.
    pub fn forget_stacks(&mut self) {
        self.stacks.forget();
    }

    fn add_function(&mut self, mut function: Function, image: u64, time_ns: u64) {
        let pid = self.tree.visible_pid(image);
        let mapped = self.source_maps.apply(&mut function, pid).unwrap_or_else(|message| {
            self.notices.emit(true, message.as_bytes(), &mut self.events);
            None
        });
        let function =
            self.functions.add(function, self.tree.family(image), mapped, &mut self.events);
        if let Some(file) = &function.file {
            let start_ns = self.tree.image_record(image).map_or(time_ns, |it| it.start_ns);
            let started = self.origin.system_time(start_ns);
            self.fingerprints.add(file, Some(started), pid, &mut self.events);
        }
    }

    /// Names every location that has no name yet.
    pub fn name(&mut self, progress: &(dyn Fn(Progress) + Sync)) {
        let unnamed = self.stacks.take_unnamed();
        let files = name(&mut self.namer, unnamed, &self.modules, progress, &mut self.events);
        for (file, module) in files {
            let built = self.modules.with_binary(module, Binary::modified).flatten();
            self.fingerprints.add(&file, built, None, &mut self.events);
        }
    }
}
