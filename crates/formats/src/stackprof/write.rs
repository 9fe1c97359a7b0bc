//! Writes a dump, with raw samples.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use softstep_profile::Profile;
use softstep_profile::model::{FunctionId, Language, StackId, State};

use super::marshal::{MAGIC, Writer};
use super::{COLLECTOR, GVL_WAIT, NO_FILE};
use crate::periods::PeriodCounter;

/// Raw samples take two numbers for each period, so past this many the dump has no times.
const MAX_TIMED_SAMPLES: u64 = 1 << 24;

#[derive(Default)]
struct Frame<'a> {
    name: &'a str,
    file: &'a str,
    first_line: u32,
    total: u64,
    own: u64,
    callees: BTreeMap<u64, u64>,
    /// Total and own counts.
    lines: BTreeMap<u64, [u64; 2]>,
    /// The last stack that counted towards `total`.
    counted_for: Option<usize>,
}

/// Frames' ids with their lines, root first.
struct Stack {
    frames: Vec<[u64; 2]>,
    count: u64,
}

#[derive(Default)]
struct Dump<'a> {
    /// A frame's id is one more than its place here.
    frames: Vec<Frame<'a>>,
    /// `None` is the wait for the GVL.
    ids: FxHashMap<Option<FunctionId>, u64>,
    stacks: Vec<Stack>,
    places: FxHashMap<(StackId, bool), usize>,
}

impl<'a> Dump<'a> {
    fn id(&mut self, profile: &'a Profile, function: Option<FunctionId>) -> u64 {
        *self.ids.entry(function).or_insert_with(|| {
            self.frames.push(match function.map(|id| &profile.functions[id]) {
                Some(function) => {
                    let is_method = function.language == Some(Language::RUBY)
                        && !function.name.starts_with('(');
                    let file = profile.path_of(function.declared_in).unwrap_or(if is_method {
                        NO_FILE
                    } else {
                        ""
                    });
                    Frame {
                        name: &function.name,
                        file,
                        first_line: function.first_line,
                        ..Frame::default()
                    }
                }
                None => Frame { name: GVL_WAIT, ..Frame::default() },
            });
            self.frames.len() as u64
        })
    }

    fn place(&mut self, profile: &'a Profile, stack: StackId, awaits_gvl: bool) -> usize {
        if let Some(&place) = self.places.get(&(stack, awaits_gvl)) {
            return place;
        }
        let mut frames = Vec::from_iter(awaits_gvl.then(|| [self.id(profile, None), 0]));
        for line in profile.lines_of(stack) {
            frames.push([self.id(profile, Some(line.function)), line.line.into()]);
            // For stackprof the collector is a root.
            if profile.functions[line.function].name == COLLECTOR {
                break;
            }
        }
        frames.reverse();
        self.places.insert((stack, awaits_gvl), self.stacks.len());
        self.stacks.push(Stack { frames, count: 0 });
        self.stacks.len() - 1
    }

    fn add_up(&mut self) {
        for (place, Stack { frames, count }) in self.stacks.iter().enumerate() {
            for (depth, &[id, line]) in frames.iter().enumerate() {
                let (frame, callee) = (&mut self.frames[id as usize - 1], frames.get(depth + 1));
                if frame.counted_for.replace(place) != Some(place) {
                    frame.total += count;
                }
                match callee {
                    Some(&[callee, _]) => *frame.callees.entry(callee).or_default() += count,
                    None => frame.own += count,
                }
                if line != 0 {
                    let [total, own] = frame.lines.entry(line).or_default();
                    *total = total.saturating_add(*count);
                    *own += if callee.is_none() { *count } else { 0 };
                }
            }
        }
    }
}

impl Frame<'_> {
    fn write(&self, out: &mut Writer) {
        out.hash(5 + usize::from(!self.callees.is_empty()) + usize::from(!self.lines.is_empty()));
        out.symbol("name").string(self.name).symbol("file").string(self.file).symbol("line");
        match self.first_line {
            0 => out.nil(),
            line => out.integer(line.into()),
        };
        out.symbol("total_samples").integer(self.total).symbol("samples").integer(self.own);
        if !self.callees.is_empty() {
            out.symbol("edges").hash(self.callees.len());
            self.callees.iter().for_each(|(&id, &count)| _ = out.integer(id).integer(count));
        }
        if !self.lines.is_empty() {
            out.symbol("lines").hash(self.lines.len());
            self.lines.iter().for_each(|(&line, counts)| _ = out.integer(line).integers(counts));
        }
    }
}

/// One sample is one period, and times count from the start of the profile.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    write_dump(profile, true, out)
}

/// The same, with or without the time of each sample.
pub fn write_dump(profile: &Profile, wants_times: bool, out: &mut dyn Write) -> io::Result<()> {
    let period_ns = profile.measure.period;
    let mut dump = Dump::default();
    // By their starts, since a wait's end may be seen only after the samples that follow it.
    let samples = profile
        .samples_sorted_by(|sample| (sample.time_ns.saturating_sub(sample.value), sample.time_ns));
    let has_times = wants_times && profile.total() / period_ns <= MAX_TIMED_SAMPLES;
    // Each kind of time is rounded by itself, so that leaving one out does not change the other.
    let mut counters = [(); 2].map(|()| PeriodCounter::new(period_ns));
    let (mut runs, mut times_us) = (Vec::<(usize, u64)>::new(), Vec::new());
    for sample in samples {
        let awaits_gvl = profile.states[sample.state] == State::InterpreterLock;
        let count @ 1.. = counters[usize::from(awaits_gvl)].count(sample.value) else {
            continue;
        };
        let place = dump.place(profile, sample.stack, awaits_gvl);
        dump.stacks[place].count += count;
        match runs.last_mut() {
            Some((last, length)) if *last == place => *length += count,
            _ => runs.push((place, count)),
        }
        for earlier in (0..count * u64::from(has_times)).rev() {
            let time_us = sample.time_ns.saturating_sub(earlier * period_ns) / 1000;
            times_us.push(time_us.max(times_us.last().copied().unwrap_or(0)));
        }
    }
    dump.add_up();

    let raw = |column: usize| {
        Vec::from_iter(runs.iter().flat_map(|&(place, count)| {
            let frames = &dump.stacks[place].frames;
            [frames.len() as u64]
                .into_iter()
                .chain(frames.iter().map(move |frame| frame[column]))
                .chain([count])
        }))
    };
    let earlier_us = [0].iter().chain(&times_us);
    let deltas_us =
        Vec::from_iter(times_us.iter().zip(earlier_us).map(|(time, earlier)| time - earlier));
    let collections =
        dump.frames.iter().filter(|frame| frame.name == COLLECTOR).map(|frame| frame.total);

    let mut writer = Writer(MAGIC.into());
    writer.hash(12).symbol("version").float(1.2).symbol("mode").symbol(profile.mode().word());
    writer.symbol("interval").integer((period_ns / 1000).max(1));
    writer.symbol("samples").integer(runs.iter().map(|&(_, count)| count).sum());
    writer.symbol("gc_samples").integer(collections.sum()).symbol("missed_samples").integer(0);
    writer.symbol("metadata").hash(0).symbol("frames").hash(dump.frames.len());
    dump.frames.iter().zip(1..).for_each(|(frame, id)| frame.write(writer.integer(id)));
    writer.symbol("raw").integers(&raw(0)).symbol("raw_lines").integers(&raw(1));
    writer.symbol("raw_sample_timestamps").integers(&times_us);
    writer.symbol("raw_timestamp_deltas").integers(&deltas_us);
    out.write_all(&writer.0)
}
