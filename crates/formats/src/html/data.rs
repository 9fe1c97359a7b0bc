//! The profile as `viewer/src/profile.js` unpacks it: gzip around one line of JSON, which is
//! followed by the long columns. Each column is its length and then its values, all as varints.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::encode_varint;
use serde_json::{Value, json};
use softstep_profile::Profile;
use softstep_profile::model::{Ending, Id, Interner, LabelSetId, Process, State, Thread};
use softstep_profile::printable::printable;

use super::trees::Trees;
use crate::index::Index;

pub fn pack(profile: &Profile) -> io::Result<Vec<u8>> {
    let samples = profile.samples_by_thread();
    let (trees, sample_sites) = Trees::of(profile, &samples);
    let mut contexts = Interner::<Index, (State, LabelSetId)>::default();
    let mut counts = profile.threads.map(|_| 0);
    let (mut steps_us, mut sample_contexts) = (Vec::new(), Vec::new());
    for own in samples.chunk_by(|a, b| a.thread == b.thread) {
        counts[own[0].thread] = own.len() as u64;
        let mut last_us = 0;
        for sample in own {
            // Zero stands for a sample without a time.
            let time_us = if profile.has_time(sample) { sample.time_ns.div_ceil(1_000) } else { 0 };
            steps_us.push(time_us - std::mem::replace(&mut last_us, time_us));
            sample_contexts.push(contexts.intern((sample.state, sample.labels)));
        }
    }

    let functions = trees.functions.table().values();
    let mut bytes = serde_json::to_vec(&json!({
        "duration": ms(profile.duration_ns()),
        "unit": profile.unit().word(),
        "names": Vec::from_iter(functions.clone().map(|&(name, _)| printable(name))),
        "kinds": Vec::from_iter(functions.map(|&(_, kind)| kind)),
        "files": Vec::from_iter(trees.files.table().values().map(|file| printable(file))),
        "processes": Vec::from_iter(profile.processes.values().map(|p| process(profile, p))),
        "threads": Vec::from_iter(profile.threads.values().map(|t| thread(profile, t))),
        "contexts": Vec::from_iter(contexts.table().values().map(|&(state, labels)| json!({
            "state": state.word(),
            "labels": profile.label_sets[labels],
        }))),
    }))?;
    bytes.push(b'\n');

    let number = |index: Index| u64::from(index.0);
    // A parent is usually just before its child, so the distance is short. Zero is a root.
    let back = |id: Index, parent: Option<Index>| parent.map_or(0, |p| u64::from(id.0 - p.0));
    let mut column = |values: &mut dyn Iterator<Item = u64>| {
        let values = Vec::from_iter(values);
        encode_varint(values.len() as u64, &mut bytes);
        values.into_iter().for_each(|value| encode_varint(value, &mut bytes));
    };
    let (lines, calls, sites) = (trees.lines.table(), trees.calls.table(), trees.sites.table());
    column(&mut lines.values().map(|&(file, _)| number(file)));
    column(&mut lines.values().map(|&(_, line)| line.into()));
    column(&mut calls.iter().map(|(id, call)| back(id, call.parent)));
    column(&mut calls.values().map(|call| number(call.function)));
    column(&mut sites.iter().map(|(id, site)| back(id, site.parent)));
    column(&mut sites.iter().map(|(id, site)| back(id, Some(site.call))));
    column(&mut sites.values().map(|site| number(site.line)));
    column(&mut counts.values().copied());
    column(&mut steps_us.into_iter());
    column(&mut samples.iter().map(|sample| sample.weight_ns));
    column(&mut sample_contexts.into_iter().map(number));
    column(&mut sample_sites.into_iter().map(number));

    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
    gzip.write_all(&bytes)?;
    gzip.finish()
}

fn ms(ns: u64) -> f64 {
    ns as f64 / 1e6
}

fn process(profile: &Profile, process: &Process) -> Value {
    let images = process.images.iter().map(|&id| {
        let image = &profile.images[id];
        json!({
            "start": ms(image.start_ns),
            "program": printable(image.program()),
            "command": format!("{:.500}", printable(&image.command.join(" "))),
            "forked": image.forked,
            "unfollowed": image.unfollowed.map(|reason| reason.sentence()),
        })
    });
    json!({
        "pid": process.pid,
        "parent": process.parent.map(Id::index),
        "start": ms(process.start_ns),
        "end": ms(process.end_ns.unwrap_or(profile.recordings[process.recording].end_ns)),
        "ending": match (process.ending, process.end_ns) {
            (Some(ending), _) => ending.to_string(),
            (None, Some(_)) => "ended".into(),
            (None, None) => String::new(),
        },
        "failed": process.ending.is_some_and(|ending| ending != Ending::Exited(0)),
        "images": Vec::from_iter(images),
    })
}

fn thread(profile: &Profile, thread: &Thread) -> Value {
    json!({
        "process": profile.images[thread.image].process.index(),
        "tid": thread.tid,
        "name": printable(thread.name_at(u64::MAX)),
    })
}
