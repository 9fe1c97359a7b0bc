//! `info` for programs. `docs/reports.md` describes the fields.

use serde_json::{Value, json};
use softstep_profile::Profile;
use softstep_profile::analysis::{Coverage, Gap};
use softstep_profile::model::{
    Ending, Id, Image, Measure, ProcessId, Recording, Tally, Unfollowed, Unit, Unsampled,
};

use super::processes::listed_processes;
use crate::caveats;
use crate::input::Input;

pub fn print(input: &Input) -> anyhow::Result<()> {
    let mut document = document(input);
    if !input.profile.measure.is_time() {
        restate(&mut document, &input.profile.measure);
    }
    crate::json::print(&document)
}

/// For a profile that is not of CPU or wall time: gives each sum as `sampled`, in its own unit.
fn restate(value: &mut Value, measure: &Measure) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| restate(item, measure)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| restate(field, measure));
            if let Some(sum) = fields.get("sampled_ns").and_then(Value::as_u64) {
                let sampled = sum as f64 / measure.unit.scale() as f64;
                fields.insert("sampled".into(), sampled.into());
            }
            if fields.contains_key("mode") {
                fields.insert("measure".into(), measure.name.as_str().into());
                fields.insert("unit".into(), measure.unit.word().into());
            }
            let is_time = measure.unit == Unit::Nanoseconds;
            for key in ["mode", "period_ns", "running_ns"]
                .into_iter()
                .chain((!is_time).then_some("sampled_ns"))
            {
                fields.get_mut(key).map(Value::take);
            }
        }
        _ => {}
    }
}

fn document(input: &Input) -> Value {
    let profile = &input.profile;
    let coverage = Coverage::of(profile);
    let mut clocks = profile.recordings.values().map(|recording| recording.clock);
    let clock = clocks.next().flatten().filter(|&first| clocks.all(|c| c == Some(first)));
    let whole_share = coverage.whole() as f64 / coverage.sampled as f64;
    let notices = (coverage.notices.iter()).map(|n| json!({"warning": n.warning, "text": n.text}));
    let cut = (coverage.cut.iter())
        .map(|(marker, ns)| json!({"marker": marker.name(), "sampled_ns": ns}));
    let measures = [&profile.measure].into_iter().chain(&profile.other_measures);
    let processes = listed_processes(input).into_iter();
    json!({
        "mode": profile.mode().word(),
        "measures": Value::from_iter(measures.map(|it| json!({"name": it.name, "unit": it.unit.word()}))),
        "clock": clock.map(|clock| clock.word().to_owned()),
        "period_ns": profile.measure.period,
        "finished": profile.recordings.values().all(|recording| recording.finished),
        "unix_time_ns": Some(profile.unix_time_ns).filter(|&ns| ns != 0),
        "duration_ns": profile.duration_ns(),
        "samples": profile.sums().all.samples,
        "sampled_ns": coverage.sampled,
        "running_ns": coverage.running_ns,
        "cpu_ns": coverage.totals.cpu_ns,
        "whole_stack_share": (coverage.sampled > 0).then_some(whole_share),
        "cut_stacks": Value::from_iter(cut),
        "dropped_samples": coverage.totals.dropped_samples,
        "dropped_ns": coverage.totals.dropped_ns,
        "dropped_bytes": coverage.totals.dropped_bytes,
        "dropped_records": coverage.totals.dropped_records,
        "gaps": Value::from_iter(coverage.gaps.iter().map(gap)),
        "notices": Value::from_iter(notices),
        "warnings": input.warnings,
        "notes": caveats::notes(profile, &coverage),
        "recordings": Value::from_iter(profile.recordings.values().map(recording)),
        "processes": Value::from_iter(processes.map(|(id, tally)| process(profile, id, tally))),
    })
}

fn gap(gap: &Gap) -> Value {
    let programs = gap.programs.iter().map(|(name, ns)| json!({"program": name, "cpu_ns": ns}));
    json!({
        "cause": gap.cause.as_ref().map_or("unexplained", Unsampled::word),
        "cpu_ns": gap.cpu_ns,
        "programs": Value::from_iter(programs),
    })
}

fn recording(recording: &Recording) -> Value {
    json!({
        "command": recording.command,
        "host": recording.host,
        "mode": recording.measure.mode.map(|mode| mode.word().to_owned()),
        "clock": recording.clock.map(|clock| clock.word().to_owned()),
        "architecture": recording.architecture.map(|name| name.to_string()),
        "period_ns": recording.measure.period,
        "start_ns": recording.start_ns,
        "end_ns": recording.end_ns,
        "finished": recording.finished,
        "cpu_ns": recording.totals.cpu_ns,
    })
}

fn process(profile: &Profile, id: ProcessId, tally: Tally) -> Value {
    let process = &profile.processes[id];
    let (exit_code, signal) = match process.ending {
        Some(Ending::Exited(code)) => (Some(code), None),
        Some(Ending::Killed(signal)) => (None, Some(signal)),
        None => (None, None),
    };
    let last = profile.last_image(id);
    json!({
        "pid": process.pid,
        "parent": profile.parent_pid(id),
        "namespace": Some(process.namespace).filter(|&namespace| namespace != 0),
        "recording": process.recording.index(),
        "command": last.map_or(&[][..], |image| &image.command),
        "unfollowed": last.and_then(|image| image.unfollowed).map(unfollowed),
        "images": Value::from_iter(process.images.iter().map(|&id| image(&profile.images[id]))),
        "start_ns": process.start_ns,
        "end_ns": process.end_ns,
        "samples": tally.samples,
        "sampled_ns": tally.value,
        "cpu_ns": process.cpu_ns,
        "peak_resident_bytes": process.peak_resident_bytes,
        "exit_code": exit_code,
        "signal": signal,
    })
}

fn image(image: &Image) -> Value {
    json!({
        "command": image.command,
        "start_ns": image.start_ns,
        "forked": image.forked,
        "unfollowed": image.unfollowed.map(unfollowed),
        "unseen_heaps": Value::from_iter(image.unseen_heaps.iter().map(|heap| heap.word())),
            "outside": image.is_outside,
        "outside_because": image.outside_because.map(unfollowed),
    })
}

fn unfollowed(reason: Unfollowed) -> Value {
    json!({"reason": reason.word(), "text": reason.sentence()})
}
