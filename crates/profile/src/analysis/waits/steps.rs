//! The processes on a critical path, such as the steps of a build.

use std::collections::BTreeMap;

use crate::model::{ImageId, ProcessId, Profile, Sample};

/// Ancestors that are further up are not looked for. In a damaged file they may form a cycle.
const MAX_DEPTH: usize = 256;

/// One process that is on the path, or whose descendants are.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The program that it was started to run.
    pub image: ImageId,
    /// How many of its ancestors are steps.
    pub depth: usize,
    /// When it, or a descendant, first comes on the path.
    pub start_ns: u64,
    /// Its own time on the path.
    pub self_ns: u64,
    /// That, with its descendants'.
    pub total_ns: u64,
}

/// Each after its parent, and children in the order in which they come on the path.
pub fn steps(profile: &Profile, samples: impl Iterator<Item = Sample>) -> Vec<Step> {
    let mut own = BTreeMap::<ProcessId, (u64, u64)>::new();
    for sample in samples {
        let (start_ns, ns) = own.entry(profile.image_of(&sample).process).or_insert((u64::MAX, 0));
        (*start_ns, *ns) = (sample.start_ns().min(*start_ns), *ns + sample.value);
    }
    let lineage = |process| {
        std::iter::successors(Some(process), |&it| profile.processes[it].parent).take(MAX_DEPTH)
    };
    let mut steps = BTreeMap::<ProcessId, Step>::new();
    for (&process, &(start_ns, ns)) in &own {
        for ancestor in lineage(process) {
            let images = &profile.processes[ancestor].images;
            let Some(&image) =
                images.iter().find(|&&it| !profile.images[it].forked).or(images.last())
            else {
                continue;
            };
            let self_ns = own.get(&ancestor).map_or(0, |it| it.1);
            let new = || Step {
                image,
                depth: lineage(ancestor).count() - 1,
                start_ns,
                self_ns,
                total_ns: 0,
            };
            let step = steps.entry(ancestor).or_insert_with(new);
            (step.start_ns, step.total_ns) =
                (step.start_ns.min(start_ns), step.total_ns.saturating_add(ns));
        }
    }
    let mut ordered = Vec::from_iter(steps.iter().map(|(&process, &step)| (process, step)));
    ordered.sort_by_cached_key(|&(process, _)| {
        let mut path =
            Vec::from_iter(lineage(process).filter_map(|it| Some((steps.get(&it)?.start_ns, it))));
        path.reverse();
        path
    });
    ordered.into_iter().map(|(_, step)| step).collect()
}
