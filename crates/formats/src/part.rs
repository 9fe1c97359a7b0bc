//! Some of a profile's samples, on their way to a profile store.

use softstep_profile::Profile;
use softstep_profile::analysis::merge_samples;
use softstep_profile::model::Sample;

use crate::heap::HeapValues;

/// Pyroscope refuses a whole profile for one label value that is longer.
const MAX_VALUE_BYTES: usize = 2048;

/// Samples from one period of a recording.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// What the samples refer to.
    pub profile: &'a Profile,
    /// The samples.
    pub samples: &'a [Sample],
    /// If it is a heap profile, the values of each sample.
    pub heap: Option<&'a [HeapValues]>,
    /// When the period began, in nanoseconds since 1970.
    pub unix_time_ns: u64,
    /// How long it lasted.
    pub duration_ns: u64,
}

impl<'a> Part<'a> {
    /// One sample for all those that differ only in their time, which is all that pprof can hold.
    pub fn merged_samples(profile: &Profile) -> Vec<Sample> {
        merge_samples(profile.samples(), |sample| {
            let name = profile.threads[sample.thread].name_index_at(sample.time_ns);
            (sample.stack, sample.thread, name, sample.state, sample.labels)
        })
    }

    /// The whole of a profile's time.
    pub fn whole(profile: &'a Profile, samples: &'a [Sample]) -> Self {
        let (unix_time_ns, duration_ns) = (profile.unix_time_ns, profile.duration_ns());
        Self { profile, samples, heap: None, unix_time_ns, duration_ns }
    }

    /// The bytes between two samples of allocations that were asked for; at least 1.
    pub(crate) fn allocation_interval(&self) -> u64 {
        let recordings = self.profile.recordings.values();
        recordings.filter_map(|it| it.allocation_interval).min().unwrap_or(1).max(1)
    }

    /// A sample's labels for a store, each key once. A store keeps a series for each distinct set,
    /// so process and thread ids are left out.
    pub(crate) fn labels(&self, sample: &Sample, program_key: &str) -> Vec<(String, String)> {
        let mut labels: Vec<(String, String)> = Vec::new();
        let mut add = |key: &str, value: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
            let mut key = key.replace(|c| !is_plain(c), "_");
            let is_reserved = !key.starts_with(|c: char| c.is_ascii_alphabetic())
                || ["service_name", "service.name"].contains(&&*key);
            if is_reserved {
                key.insert_str(0, "label.");
            }
            while labels.iter().any(|(taken, _)| *taken == key) {
                key.insert_str(0, "label.");
            }
            labels.push((key, value[..value.floor_char_boundary(MAX_VALUE_BYTES)].into()));
        };
        let image = self.profile.image_of(sample);
        if !image.command.is_empty() {
            add(program_key, image.program());
        }
        if self.profile.is_wall() && self.heap.is_none() {
            add("state", self.profile.states[sample.state].word());
        }
        for (key, value) in &self.profile.label_sets[sample.labels] {
            add(key, value);
        }
        labels
    }
}
