//! The model to speedscope's JSON: one sampled profile for each thread, in the order of time.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use softstep_profile::Profile;
use softstep_profile::model::{Id, Sample, ThreadId, Unit};
use softstep_profile::names::FunctionNames;

use super::meaning::Meaning;
use crate::import::Owner;
use crate::json;
use crate::periods::PeriodCounter;

#[derive(Serialize)]
struct Frame<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

/// Writes `"key":value,`.
fn field(out: &mut impl Write, key: &str, value: impl Serialize) -> io::Result<()> {
    write!(out, "\"{key}\":")?;
    json::write_value(&value, out)?;
    out.write_all(b",")
}

/// Writes the file, a sample at a time. It opens on the heaviest thread.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let out = &mut BufWriter::new(out);
    let (names, files) = (FunctionNames::of(profile), profile.function_files());
    let frames = Vec::from_iter(names.texts().iter().map(|(id, name)| Frame {
        name,
        file: profile.path_of(files[names.example(id)]),
        line: Some(profile.functions[names.example(id)].first_line).filter(|&line| line != 0),
    }));
    let sampled = profile.sums().by_thread.values().filter(|tally| tally.samples > 0);
    let heaviest = sampled.enumerate().max_by_key(|(_, tally)| tally.value);

    out.write_all(b"{")?;
    field(out, "$schema", "https://www.speedscope.app/file-format-schema.json")?;
    field(out, "exporter", concat!("softstep@", env!("CARGO_PKG_VERSION")))?;
    field(out, "name", profile.title())?;
    field(out, "activeProfileIndex", heaviest.map_or(0, |(index, _)| index))?;
    field(out, "softstep", Meaning::of(&profile.measure))?;
    out.write_all(br#""shared":{"frames":"#)?;
    json::write_value(&frames, out)?;
    out.write_all(br#"},"profiles":["#)?;
    let mut samples = profile.samples_by_thread().peekable();
    while let Some(thread) = samples.peek().map(|first| first.thread) {
        let own = std::iter::from_fn(|| samples.next_if(|sample| sample.thread == thread));
        write_thread(profile, &names, thread, own, out)?;
        out.write_all(if samples.peek().is_some() { b"," } else { b"" })?;
    }
    out.write_all(b"]}\n")?;
    out.flush()
}

/// Neighbouring samples with one stack are written as one.
fn write_thread(
    profile: &Profile,
    names: &FunctionNames,
    thread: ThreadId,
    samples: impl Iterator<Item = Sample>,
    out: &mut impl Write,
) -> io::Result<()> {
    let (owner, unit) = (owner(profile, thread), profile.unit());
    out.write_all(br#"{"type":"sampled","#)?;
    field(out, "name", thread_name(profile, &owner))?;
    field(
        out,
        "unit",
        if matches!(unit, Unit::Nanoseconds | Unit::Bytes) { unit.word() } else { "none" },
    )?;
    field(out, "softstep", owner)?;
    out.write_all(br#""samples":["#)?;
    let (mut samples, mut units) = (samples.peekable(), PeriodCounter::new(unit.scale()));
    let (mut frames, mut weights) = (Vec::new(), Vec::new());
    while let Some(Sample { stack, value, .. }) = samples.next() {
        let like = std::iter::from_fn(|| samples.next_if(|next| next.stack == stack));
        weights.push(units.count(like.fold(value, |sum, next| sum + next.value)));
        frames.clear();
        frames.extend(profile.lines_of(stack).map(|line| names.id_of(line.function).index()));
        frames.reverse();
        json::write_value(&frames, out)?;
        out.write_all(if samples.peek().is_some() { b"," } else { b"" })?;
    }
    out.write_all(b"],")?;
    field(out, "weights", &weights)?;
    write!(out, r#""startValue":0,"endValue":{}}}"#, weights.iter().sum::<u64>())
}

fn owner(profile: &Profile, thread: ThreadId) -> Owner {
    let thread = &profile.threads[thread];
    let image = &profile.images[thread.image];
    Owner {
        pid: profile.processes[image.process].pid,
        program: if image.command.is_empty() { "" } else { image.program() }.into(),
        tid: thread.tid,
        thread_name: thread.name_at(u64::MAX).into(),
    }
}

fn thread_name(profile: &Profile, owner: &Owner) -> String {
    let Owner { pid, program, tid, thread_name: name } = owner;
    match (pid, tid) {
        (0, 0) if name.is_empty() => profile.title(),
        (0, 0) => name.clone(),
        (0, _) => format!("{name} (tid {tid})"),
        _ => format!("{program} (pid {pid}): {name} (tid {tid})"),
    }
}
