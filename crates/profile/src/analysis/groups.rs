//! Time by who spent it, heaviest first.

use super::sum_by;
use crate::model::{ProcessId, Profile, ThreadId};

/// The time of each program in each process.
pub fn by_process(profile: &Profile) -> Vec<((ProcessId, &str), u64)> {
    let samples = profile.samples.iter();
    let images = sum_by(samples.map(|s| (profile.threads[s.thread].image, s.weight_ns)));
    sum_by(images.into_iter().map(|(image, ns)| {
        let image = &profile.images[image];
        ((image.process, image.program()), ns)
    }))
}

/// The time of each thread under each of its names.
pub fn by_thread(profile: &Profile) -> Vec<((ThreadId, &str), u64)> {
    sum_by(profile.samples.iter().map(|sample| {
        let name = profile.threads[sample.thread].name_at(sample.time_ns);
        ((sample.thread, name), sample.weight_ns)
    }))
}

/// The time under each value of a label, and under none.
pub fn by_label<'a>(profile: &'a Profile, key: &str) -> Vec<(Option<&'a str>, u64)> {
    let sets = sum_by(profile.samples.iter().map(|s| (s.labels, s.weight_ns)));
    sum_by(sets.into_iter().map(|(set, ns)| {
        let pair = profile.label_sets[set].iter().find(|pair| pair.0 == key);
        (pair.map(|(_, value)| value.as_str()), ns)
    }))
}
