//! The Firefox Profiler's processed format, with every process, thread and sample time.

use std::io::{self, Write};

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;
use softstep_profile::Profile;
use softstep_profile::model::{FunctionId, StackId, Table, ThreadId};
use softstep_profile::names::FunctionNames;

use crate::palette::{self, Hue};
use crate::periods::PeriodCounter;

/// Writes the file. A sample's weight is a count of periods.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let start_ms = profile.unix_time_ns as f64 / 1e6;
    let mut file = fx::Profile::new(
        &profile.title(),
        fx::ReferenceTimestamp::from_millis_since_unix_epoch(start_ms),
        fx::SamplingInterval::from_nanos(profile.measure.period),
    );
    file.set_os_name("Linux");
    file.set_symbolicated(true);
    let threads = add_threads(profile, &mut file);
    let frames = frames(profile, &mut file);

    let mut counter = PeriodCounter::new(profile.measure.period);
    let mut samples = profile.samples_by_thread().peekable();
    while let Some(own) = samples.peek().map(|first| first.thread) {
        let thread = threads[own];
        let mut stacks = Stacks { profile, frames: &frames, thread, known: FxHashMap::default() };
        // Imported samples have no times, and would hide each other. They go end to end.
        let mut laid_ns = 0u64;
        while let Some(sample) = samples.next_if(|sample| sample.thread == own) {
            laid_ns += sample.value;
            let time = at(if profile.has_time(&sample) { sample.time_ns } else { laid_ns });
            let stack = stacks.handle(sample.stack, &mut file);
            let cpu_ns = if sample.is_running() { sample.value } else { 0 };
            let weight = counter.count(sample.value).try_into().map_err(|_| {
                io::Error::other("one sample is over the format's limit of 2^31 periods")
            })?;
            file.add_sample(thread, time, stack, fx::CpuDelta::from_nanos(cpu_ns), weight);
        }
    }
    let sampled = profile.sums().by_thread.iter().filter(|(_, tally)| tally.samples > 0);
    if let Some((heaviest, _)) = sampled.max_by_key(|(_, tally)| tally.value) {
        file.add_initial_selected_thread(threads[heaviest]);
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
    let names = FunctionNames::of(profile);
    let mut categories = FxHashMap::default();
    let frames = profile.functions.iter().map(|(id, function)| {
        let category = function.language.map_or(fx::CategoryHandle::OTHER, |_| {
            let name = function.category();
            *categories.entry(name).or_insert_with(|| file.add_category(name, colour(name)))
        });
        fx::FrameInfo {
            frame: fx::Frame::Label(file.intern_string(names.text_of(id))),
            category_pair: category.into(),
            // The profiler's "JavaScript" switch then does what `--frames runtime` does.
            flags: if function.is_runtime() {
                fx::FrameFlags::IS_JS
            } else {
                fx::FrameFlags::empty()
            },
        }
    });
    frames.collect()
}

fn colour(category: &str) -> fx::CategoryColor {
    match palette::hue(category) {
        Hue::Grey => fx::CategoryColor::Gray,
        Hue::Orange => fx::CategoryColor::Orange,
        Hue::Brown => fx::CategoryColor::Brown,
        Hue::Purple => fx::CategoryColor::Purple,
        Hue::Blue => fx::CategoryColor::Blue,
        Hue::Red => fx::CategoryColor::Red,
        Hue::Green => fx::CategoryColor::Green,
        Hue::Yellow => fx::CategoryColor::Yellow,
        Hue::Cyan => fx::CategoryColor::LightBlue,
        Hue::Magenta => fx::CategoryColor::Magenta,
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
