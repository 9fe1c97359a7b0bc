//! The Firefox Profiler's processed format, with every process, thread and sample time.

use std::io::{self, Write};

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;
use softstep_profile::Profile;
use softstep_profile::model::{FunctionId, FunctionKind, Sample, StackId, State, Table, ThreadId};

use crate::periods::PeriodCounter;

/// Writes the file. A sample's weight is a count of periods.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let start_ms = profile.unix_time_ns as f64 / 1e6;
    let mut file = fx::Profile::new(
        &profile.title(),
        fx::ReferenceTimestamp::from_millis_since_unix_epoch(start_ms),
        fx::SamplingInterval::from_nanos(profile.period_ns()),
    );
    file.set_os_name("Linux");
    file.set_symbolicated(true);
    let threads = add_threads(profile, &mut file);
    let frames = frames(profile, &mut file);

    let mut counter = PeriodCounter::new(profile.period_ns());
    let samples = profile.samples_by_thread();
    let by_thread = || samples.chunk_by(|a, b| a.thread == b.thread);
    for own in by_thread() {
        let thread = threads[own[0].thread];
        let mut stacks = Stacks { profile, frames: &frames, thread, known: FxHashMap::default() };
        // Imported samples have no times, and would hide each other. They go end to end.
        let mut laid_ns = 0u64;
        for sample in own {
            laid_ns += sample.weight_ns;
            let time = at(if profile.has_time(sample) { sample.time_ns } else { laid_ns });
            let stack = stacks.handle(sample.stack, &mut file);
            let cpu_ns = if sample.state == State::Running { sample.weight_ns } else { 0 };
            let weight = counter.count(sample.weight_ns).try_into().map_err(|_| {
                io::Error::other("one sample is over the format's limit of 2^31 periods")
            })?;
            file.add_sample(thread, time, stack, fx::CpuDelta::from_nanos(cpu_ns), weight);
        }
    }
    let weight = |own: &&[Sample]| own.iter().map(|sample| sample.weight_ns).sum::<u64>();
    if let Some(own) = by_thread().max_by_key(weight) {
        file.add_initial_selected_thread(threads[own[0].thread]);
    }
    crate::json::write(&file, out)
}

fn at(time_ns: u64) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(time_ns)
}

/// The format has no `exec`, so each program of a process is a process of its own there.
fn add_threads(profile: &Profile, file: &mut fx::Profile) -> Table<ThreadId, fx::ThreadHandle> {
    let mut ends = profile.images.map(|image| profile.processes[image.process].end_ns);
    for pair in profile.processes.values().flat_map(|process| process.images.windows(2)) {
        ends[pair[0]] = Some(profile.images[pair[1]].start_ns);
    }
    let pids = profile.images.map(|image| profile.processes[image.process].pid);
    let processes: Table<_, fx::ProcessHandle> = (profile.images.iter())
        .map(|(id, image)| file.add_process(image.program(), pids[id], at(image.start_ns)))
        .collect();
    let add = |file: &mut fx::Profile, image, tid| {
        let start = at(profile.images[image].start_ns);
        let handle = file.add_thread(processes[image], tid, start, tid == pids[image]);
        if let Some(end_ns) = ends[image] {
            file.set_process_end_time(processes[image], at(end_ns));
            file.set_thread_end_time(handle, at(end_ns));
        }
        handle
    };

    let mut has_thread = profile.images.map(|_| false);
    let threads = profile.threads.map(|thread| {
        has_thread[thread.image] = true;
        let handle = add(file, thread.image, thread.tid);
        if let Some((_, name)) = thread.names.last().filter(|(_, name)| !name.is_empty()) {
            file.set_thread_name(handle, name);
        }
        handle
    });
    // A process shows only through its threads, and one that was not followed has none.
    for (image, _) in has_thread.iter().filter(|&(_, &has)| !has) {
        add(file, image, pids[image]);
    }
    threads
}

fn frames(profile: &Profile, file: &mut fx::Profile) -> Table<FunctionId, fx::FrameInfo> {
    let mut categories = FxHashMap::default();
    profile.functions.map(|function| {
        let category = function.kind.map_or(fx::CategoryHandle::OTHER, |kind| {
            *categories.entry(kind).or_insert_with(|| file.add_category(kind.word(), colour(kind)))
        });
        let is_runtime = function.kind.is_some_and(FunctionKind::is_runtime);
        fx::FrameInfo {
            frame: fx::Frame::Label(file.intern_string(&function.name)),
            category_pair: category.into(),
            // The profiler's "JavaScript" switch then does what `--frames runtime` does.
            flags: if is_runtime { fx::FrameFlags::IS_JS } else { fx::FrameFlags::empty() },
        }
    })
}

fn colour(kind: FunctionKind) -> fx::CategoryColor {
    match kind {
        FunctionKind::Native => fx::CategoryColor::Orange,
        FunctionKind::Unnamed => fx::CategoryColor::Brown,
        FunctionKind::Jit => fx::CategoryColor::Purple,
        FunctionKind::Python => fx::CategoryColor::Blue,
        FunctionKind::Ruby => fx::CategoryColor::Red,
        FunctionKind::Java => fx::CategoryColor::Green,
    }
}

/// One thread's stacks; the format shares none between threads.
struct Stacks<'a> {
    profile: &'a Profile,
    frames: &'a Table<FunctionId, fx::FrameInfo>,
    thread: fx::ThreadHandle,
    known: FxHashMap<StackId, Option<fx::StackHandle>>,
}

impl Stacks<'_> {
    fn handle(&mut self, stack: StackId, file: &mut fx::Profile) -> Option<fx::StackHandle> {
        let profile = self.profile;
        let new: Vec<StackId> =
            profile.callers_from(stack).take_while(|id| !self.known.contains_key(id)).collect();
        for &id in new.iter().rev() {
            let mut handle = profile.stacks[id].caller.and_then(|caller| self.known[&caller]);
            for line in profile.locations[profile.stacks[id].location].lines.iter().rev() {
                let frame = file.intern_frame(self.thread, self.frames[line.function].clone());
                handle = Some(file.intern_stack(self.thread, handle, frame));
            }
            self.known.insert(id, handle);
        }
        self.known[&stack]
    }
}
