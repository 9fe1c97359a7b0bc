//! Writes the format.

use std::io::{self, Write};

use softstep_profile::Profile;
use softstep_profile::model::{Id, Language, Line, ProcessId, Resident, StackId, Table};

use super::*;
use crate::periods::PeriodCounter;

/// What a file has beside Python functions.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    /// The native frames that the innermost Python function has called.
    pub native: bool,
    /// Each frame's line.
    pub lines: bool,
    /// The resident size of the process at each sample.
    pub memory: bool,
}

/// Each process's resident sizes, in the order of time.
struct Sizes(Table<ProcessId, Vec<Resident>>);

impl Sizes {
    fn of(profile: &Profile) -> Self {
        let mut sizes = profile.processes.map(|_| Vec::new());
        profile.resident().for_each(|size| sizes[size.process].push(size));
        Self(sizes)
    }

    /// The last that was read by this time, or else the first, or else 0.
    fn kib_at(&self, process: ProcessId, time_ns: u64) -> u64 {
        let sizes = &self.0[process];
        let earlier = sizes.partition_point(|size| size.time_ns <= time_ns);
        sizes.get(earlier.saturating_sub(1)).map_or(0, |size| size.bytes / 1024)
    }
}

fn words(out: &mut dyn Write, words: &[u64]) -> io::Result<()> {
    words.iter().try_for_each(|word| out.write_all(&word.to_le_bytes()))
}

fn record(out: &mut dyn Write, tag: u8, numbers: &[u64], texts: &[&str]) -> io::Result<()> {
    out.write_all(&[tag])?;
    words(out, numbers)?;
    texts
        .iter()
        .try_for_each(|text| words(out, &[text.len() as u64]).and(out.write_all(text.as_bytes())))
}

fn is_python(profile: &Profile, line: &Line) -> bool {
    profile.functions[line.function].language == Some(Language::PYTHON)
}

/// Leaf first. vmprof's readers expect every stack to begin in Python.
fn frames(profile: &Profile, stack: StackId, detail: Detail) -> impl Iterator<Item = &Line> {
    let mut keeps_native = detail.native;
    profile.lines_of(stack).filter(move |line| {
        keeps_native &= !is_python(profile, line);
        keeps_native || is_python(profile, line)
    })
}

/// Writes a profile, thread by thread. A sample is repeated for each period that it stands for.
pub fn write(profile: &Profile, detail: Detail, out: &mut dyn Write) -> io::Result<()> {
    const MAX_DEPTH: usize = 1 << 15;
    let period_us = profile.measure.period.div_ceil(1000).max(1);
    let is_wall = profile.is_wall();
    let flags = (u8::from(detail.memory) * MEMORY)
        | (u8::from(detail.lines) * LINES)
        | (u8::from(detail.native) * NATIVE)
        | (u8::from(is_wall) * REAL_TIME);
    let unix_ns = |ns: u64| profile.unix_time_ns.saturating_add(ns);
    let time = |ns: u64| [unix_ns(ns) / 1_000_000_000, unix_ns(ns) / 1000 % 1_000_000, 0];
    words(out, &[0, 3, 0, period_us, 0])?;
    // The name of the interpreter decides the layout of samples, so PyPy's files have this one too.
    out.write_all(&[&[HEADER, 0, VERSION, flags, 7][..], b"cpython"].concat())?;
    record(out, START_TIME, &time(0), &[])?;
    record(out, META, &[], &["argv", &profile.title()])?;

    let mut is_named = profile.functions.map(|_| false);
    let (mut counter, mut sample_bytes) = (PeriodCounter::new(period_us * 1000), Vec::new());
    let (mut samples, files) = (profile.samples_by_thread().peekable(), profile.function_files());
    let (mut starts, sizes) = (Vec::new(), detail.memory.then(|| Sizes::of(profile)));
    while let Some(thread) = samples.peek().map(|first| first.thread) {
        let (tid, mut start_ns) = (profile.threads[thread].tid, u64::MAX);
        while let Some(sample) = samples.next_if(|sample| sample.thread == thread) {
            start_ns = start_ns.min(sample.time_ns.saturating_sub(sample.value));
            let count @ 1.. = counter.count(sample.value) else { continue };
            let mut stack = Vec::new();
            for line in frames(profile, sample.stack, detail).take(MAX_DEPTH) {
                let (function, is_python) =
                    (&profile.functions[line.function], is_python(profile, line));
                let id = 4 * (line.function.index() as u64 + 1) + u64::from(!is_python);
                if !std::mem::replace(&mut is_named[line.function], true) {
                    let (tag, language) =
                        if is_python { (PYTHON_NAME, "py") } else { (NATIVE_NAME, "n") };
                    let name = function.name.replace("::", ".").replace(':', ".");
                    let file = profile.path_of(files[line.function]).unwrap_or("-");
                    record(
                        out,
                        tag,
                        &[id],
                        &[&format!("{language}:{name}:{}:{file}", function.first_line)],
                    )?;
                }
                stack.extend(detail.lines.then_some(u64::from(line.line)).into_iter().chain([id]));
            }
            sample_bytes.clear();
            record(
                &mut sample_bytes,
                SAMPLE,
                &[&[1, stack.len() as u64], &stack[..], &[tid.into()]].concat(),
                &[],
            )?;
            if let Some(sizes) = &sizes {
                let kib = sizes.kib_at(profile.image_of(&sample).process, sample.time_ns);
                words(&mut sample_bytes, &[kib])?;
            }
            (0..count).try_for_each(|_| out.write_all(&sample_bytes))?;
        }
        starts.push(format!("{tid}={}", unix_ns(start_ns)));
    }
    if is_wall {
        // A thread's samples cover its time with no gap, so this gives each of them a time.
        record(out, META, &[], &["thread_starts_ns", &starts.join(" ")])?;
    }
    record(out, TRAILER, &time(profile.duration_ns()), &[])
}
