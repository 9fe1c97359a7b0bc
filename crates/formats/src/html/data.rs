//! The profile as `viewer/src/model/profile.js` unpacks it: gzip around sections, each after its
//! length in four bytes. Two are JSON, the facts and the source, and the rest are the long columns.

use std::borrow::Cow;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use softstep_profile::Profile;
use softstep_profile::analysis::NodeId;
use softstep_profile::model::{
    Block, Ending, HeapMeasure, Id, Interner, LabelSetId, Process, StateId, Thread,
};
use softstep_profile::names::FunctionNames;
use softstep_profile::printable::printable;

use super::PathOnPage;
use super::column::Column;
use super::heap;
use super::source::{self, Excerpt};
use super::trees::{Roots, Trees};

/// A profile by itself. One with a heap goes in with all its measures.
pub fn pack_alone(
    profile: &Profile,
    source: Option<&[Excerpt]>,
    path: &PathOnPage,
) -> io::Result<Vec<u8>> {
    let (shown, mut profile) = (profile.heap_measure(), Cow::Borrowed(profile));
    if shown.is_some() {
        profile.to_mut().show_heap(None);
    }
    let names = FunctionNames::in_any_measure(&profile);
    let blocks = profile.has_heap().then(|| heap::blocks(&profile));
    // A path's stack begins in one program and ends in another.
    let roots = if path.has_all_samples { Roots::Functions } else { Roots::Programs };
    pack(&profile, &names, roots, source, path, blocks.as_deref().map(|it| (it, shown)))
}

/// One of two profiles that are compared, in the measure that it shows.
pub fn pack_side(
    profile: &Profile,
    names: &FunctionNames,
    source: Option<&[Excerpt]>,
) -> io::Result<Vec<u8>> {
    // Under roots of their own, two builds with different names would have no stack in common.
    pack(profile, names, Roots::Functions, source, &PathOnPage::default(), None)
}

/// `heap` has the blocks, and the measure of them that the page starts with, if any.
fn pack(
    profile: &Profile,
    names: &FunctionNames,
    roots: Roots,
    source: Option<&[Excerpt]>,
    path: &PathOnPage,
    heap: Option<(&[Block], Option<HeapMeasure>)>,
) -> io::Result<Vec<u8>> {
    let allocations = heap.iter().flat_map(|(blocks, _)| *blocks).map(|block| block.sample);
    let mut trees = Trees::of(profile, profile.samples().chain(allocations), names, roots);
    let source = source.map(|all| source::by_function(all, profile, names, &mut trees));
    let mut contexts = Interner::<u32, (StateId, LabelSetId)>::default();
    let mut counts = profile.threads.map(|_| 0);
    let [mut steps_us, mut values, mut sample_contexts, mut sample_sites] =
        [(); 4].map(|()| Column::default());
    let mut last_us = 0;
    for sample in profile.samples_by_thread() {
        let Some(site) = trees.site_of(&sample) else { continue };
        if counts[sample.thread] == 0 {
            last_us = 0;
        }
        counts[sample.thread] += 1;
        // Zero stands for a sample without a time.
        let time_us = if profile.has_time(&sample) { sample.time_ns.div_ceil(1_000) } else { 0 };
        steps_us.push(time_us - std::mem::replace(&mut last_us, time_us));
        values.push(sample.value);
        sample_contexts.push(contexts.intern((sample.state, sample.labels)).into());
        sample_sites.push(site.index() as u64);
    }

    let (heap, heap_columns) = (heap.map(|(blocks, shown)| {
        heap::pack(profile, blocks, shown, |sample| {
            let site = trees.site_of(sample)?.index() as u64;
            Some([contexts.intern((sample.state, sample.labels)).into(), site])
        })
    }))
    .unzip();
    let mut resident = profile.processes.map(|_| Vec::new());
    profile.resident().for_each(|it| resident[it.process].push((ms(it.time_ns), it.bytes)));

    let functions = trees.functions.table().values();
    let (lines, calls, sites) = (trees.lines.table(), trees.calls.table(), &trees.sites);
    let facts = serde_json::to_vec(&json!({
        "duration": ms(profile.duration_ns()),
        "measure": printable(&profile.measure.name),
        "unit": profile.unit().word(),
        "names": Vec::from_iter(functions.clone().map(|&(name, _)| printable(name))),
        "kinds": Vec::from_iter(functions.map(|&(_, kind)| kind)),
        "files": Vec::from_iter(trees.files.table().values().map(|file| printable(file))),
        "processes": Vec::from_iter(profile.processes.iter().map(|(id, p)| process(profile, p, &resident[id]))),
        "threads": Vec::from_iter(profile.threads.iter().map(|(id, t)| thread(profile, t, counts[id]))),
        "contexts": Vec::from_iter(contexts.table().values().map(|&(state, labels)| json!({
            "state": profile.states[state].word(),
            "labels": profile.label_sets[labels],
        }))),
        "heap": heap,
        "path": Vec::from_iter(path.stretches.iter().map(|(id, ns)| (id.index(), ms(ns.start), ms(ns.end)))),
        "isPathShown": path.has_all_samples,
        "lengths": {
            "lines": lines.len(),
            "calls": calls.len(),
            "sites": sites.len(),
            "samples": counts.values().sum::<usize>(),
        },
    }))?;

    // A parent is usually just before its child, so the distance is short. A root's is at -1.
    let back =
        |id: NodeId, to: Option<NodeId>| to.map_or(id.index() + 1, |to| id.index() - to.index());
    let columns = [
        Column::of(lines.values().map(|&(file, _)| file.index())),
        Column::of(lines.values().map(|&(_, line)| line as usize)),
        Column::of(calls.iter().map(|(id, call)| back(id, call.parent))),
        Column::of(calls.values().map(|call| call.frame.index())),
        Column::of(sites.iter().map(|(id, site)| back(id, site.parent))),
        Column::of(sites.iter().map(|(id, site)| back(id, Some(site.call)))),
        Column::of(sites.values().map(|site| site.line.index())),
        steps_us,
        values,
        sample_contexts,
        sample_sites,
    ];

    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
    let columns = columns.into_iter().chain(heap_columns.into_iter().flatten()).map(|it| it.0);
    for section in [facts, serde_json::to_vec(&source)?].into_iter().chain(columns) {
        let length = u32::try_from(section.len())
            .map_err(|_| io::Error::other("the profile is too large for a page; filter it"))?;
        gzip.write_all(&length.to_le_bytes())?;
        gzip.write_all(&section)?;
    }
    gzip.finish()
}

fn ms(ns: u64) -> f64 {
    ns as f64 / 1e6
}

fn process(profile: &Profile, process: &Process, resident: &[(f64, u64)]) -> Value {
    let images = process.images.iter().map(|&id| {
        let image = &profile.images[id];
        json!({
            "start": ms(image.start_ns),
            "program": printable(image.program()),
            "brief": printable(&image.brief_command()),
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
        "resident": resident,
        "images": Vec::from_iter(images),
    })
}

fn thread(profile: &Profile, thread: &Thread, samples: usize) -> Value {
    json!({
        "process": profile.images[thread.image].process.index(),
        "tid": thread.tid,
        "name": printable(thread.name_at(u64::MAX)),
        "samples": samples,
    })
}
