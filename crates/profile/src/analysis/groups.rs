//! Sums by who ran, heaviest first.

use rustc_hash::FxHashMap;

use super::sums::sum_by;
use crate::model::{ImageId, Profile, ThreadId};

/// The sum for each command in each process, under the image of its first sampled thread.
pub fn by_process(profile: &Profile) -> Vec<(ImageId, u64)> {
    let mut first_images = FxHashMap::default();
    let sampled = profile.sums().by_thread.iter().filter(|(_, tally)| tally.samples > 0);
    sum_by(sampled.map(|(thread, tally)| {
        let id = profile.threads[thread].image;
        let image = &profile.images[id];
        (*first_images.entry((image.process, image.brief_command())).or_insert(id), tally.value)
    }))
}

/// The sum for each thread under each of its names.
pub fn by_thread(profile: &Profile) -> Vec<((ThreadId, &str), u64)> {
    sum_by(profile.samples().map(|sample| {
        let name = profile.threads[sample.thread].name_at(sample.time_ns);
        ((sample.thread, name), sample.value)
    }))
}

/// The sum for each value of a label, and for the samples that lack the label.
pub fn by_label<'a>(profile: &'a Profile, key: &str) -> Vec<(Option<&'a str>, u64)> {
    let sets = sum_by(profile.samples().map(|sample| (sample.labels, sample.value)));
    sum_by(sets.into_iter().map(|(set, sum)| {
        let pair = profile.label_sets[set].iter().find(|pair| pair.0 == key);
        (pair.map(|(_, value)| value.as_str()), sum)
    }))
}
