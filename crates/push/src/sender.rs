//! Cuts a profile into requests that a store with default limits accepts.

use std::hash::Hash;
use std::io::Write;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use softstep_formats::{HeapValues, Part};
use softstep_profile::Profile;
use softstep_profile::analysis::merge_samples;
use softstep_profile::model::{Image, Sample};

use crate::{Protocol, heap};

/// A store draws one point for each request, so a long recording goes in slices of this length.
const SLICE_NS: u64 = 10_000_000_000;

/// The heap is sent for every slice, so past this many its slices grow longer.
const MAX_HEAP_SLICES: u64 = 10_000;

/// By default Pyroscope takes 16,000 samples in a profile, and 2 MB in a burst.
const MAX_SAMPLES: usize = 8_000;
const MAX_BYTES: usize = 1_500_000;

/// Pyroscope takes two profiles of one series in one millisecond for replicas.
const DISTINCT_NS: u64 = 1_000_000;

/// Who the profiles are from, and how they are encoded.
#[derive(Clone, Debug)]
pub struct Sender {
    /// The store's protocol.
    pub protocol: Protocol,
    /// The service's name; by default, that of the profiled program.
    pub service: Option<String>,
    /// Labels for everything that is sent.
    pub tags: Vec<(String, String)>,
}

/// One gzipped body.
#[derive(Debug)]
pub struct Request {
    pub(crate) body: Vec<u8>,
    /// The part of the recording that it is from.
    pub span_ns: Range<u64>,
}

impl Sender {
    /// The requests for the time of a whole profile, oldest first.
    pub fn time_requests(&self, profile: &Profile) -> Vec<Request> {
        let end_ns = profile.duration_ns();
        let span_of = |sample: &Sample| {
            let recording = profile.recording_of(sample);
            if profile.has_time(sample) {
                let start_ns = (sample.time_ns - 1) / SLICE_NS * SLICE_NS;
                (start_ns, end_ns.min(start_ns.saturating_add(SLICE_NS)))
            } else {
                (recording.start_ns, recording.end_ns)
            }
        };
        let mut samples =
            merge_samples(profile.samples(), |it| (span_of(it), as_stored(profile, it)));
        samples.sort_by_cached_key(span_of);
        let slices = samples.chunk_by(|a, b| span_of(a) == span_of(b));
        let requests = slices.flat_map(|slice| {
            let (start_ns, end_ns) = span_of(&slice[0]);
            self.time_slice(profile, slice.iter().copied(), start_ns..end_ns)
        });
        requests.collect()
    }

    /// The requests for the heap of a whole profile, oldest first; none if it has no heap.
    pub fn heap_requests(&self, profile: &Profile) -> Vec<Request> {
        let (from_ns, to_ns) = profile.range_ns().into_inner();
        let end_ns = profile.duration_ns().min(to_ns);
        let length_ns = SLICE_NS.max(end_ns / MAX_HEAP_SLICES);
        let spans_ns = (from_ns / length_ns..end_ns.div_ceil(length_ns)).map(|slice| {
            from_ns.max(slice * length_ns)..end_ns.min((slice + 1).saturating_mul(length_ns))
        });
        self.heap_slices(profile, &Vec::from_iter(spans_ns.filter(|span| !span.is_empty())))
    }

    /// The requests for a profile that is one interval of a continuous recording.
    pub fn interval(&self, profile: &Profile, span_ns: Range<u64>) -> Vec<Request> {
        let mut requests = self.time_slice(profile, profile.samples(), span_ns.clone());
        requests.extend(self.heap_slices(profile, &[span_ns]));
        requests
    }

    fn time_slice(
        &self,
        profile: &Profile,
        samples: impl Iterator<Item = Sample>,
        span_ns: Range<u64>,
    ) -> Vec<Request> {
        let mut samples = merge_samples(samples, |sample| as_stored(profile, sample));
        samples.sort_unstable_by_key(|sum| (sum.stack, sum.thread, sum.labels));
        self.encode(profile, &samples, None, span_ns)
    }

    fn heap_slices(&self, profile: &Profile, spans_ns: &[Range<u64>]) -> Vec<Request> {
        if spans_ns.is_empty() {
            return Vec::new();
        }
        let slices = heap::by_span(profile, spans_ns, |sample| as_stored(profile, sample));
        let requests = slices.into_iter().zip(spans_ns).flat_map(|(sums, span_ns)| {
            let (samples, values) = sums.finish();
            self.encode(profile, &samples, Some(&values), span_ns.clone())
        });
        requests.collect()
    }

    /// The requests for the sums of one span of time.
    fn encode(
        &self,
        profile: &Profile,
        samples: &[Sample],
        heap: Option<&[HeapValues]>,
        span_ns: Range<u64>,
    ) -> Vec<Request> {
        let command = profile.recordings.values().map(|r| &r.command).find(|c| !c.is_empty());
        let program = command.map_or("unknown_service", |command| Image::program_of(command));
        let service = self.service.as_deref().unwrap_or(program);
        let duration_ns = span_ns.end - span_ns.start;
        let mut unix_time_ns = match profile.unix_time_ns {
            0 => now_ns().saturating_sub(duration_ns),
            zero_ns => zero_ns.saturating_add(span_ns.start),
        };

        let starts = (0..samples.len()).step_by(MAX_SAMPLES);
        let mut pending = Vec::from_iter(starts.map(|at| at..samples.len().min(at + MAX_SAMPLES)));
        let mut requests = Vec::new();
        while let Some(rows) = pending.pop() {
            let (samples, heap) = (&samples[rows.clone()], heap.map(|heap| &heap[rows.clone()]));
            let part = Part { profile, samples, heap, unix_time_ns, duration_ns };
            let plain = self.protocol.encode(&part, service, &self.tags);
            if plain.len() > MAX_BYTES && samples.len() > 1 {
                let middle = rows.start + rows.len().div_ceil(2);
                pending.extend([rows.start..middle, middle..rows.end]);
                continue;
            }
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            let body = gzip.write_all(&plain).and_then(|()| gzip.finish());
            requests.push(Request {
                body: body.expect("it is all in memory"),
                span_ns: span_ns.clone(),
            });
            unix_time_ns = unix_time_ns.saturating_add(DISTINCT_NS);
        }
        requests
    }
}

/// All that a store can tell a sample by.
fn as_stored<'a>(profile: &'a Profile, sample: &Sample) -> impl Eq + Hash + use<'a> {
    (sample.stack, profile.image_of(sample).program(), sample.state, sample.labels)
}

fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
