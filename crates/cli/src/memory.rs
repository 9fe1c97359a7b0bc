//! Phrases about the heap and the resident size, which `record`, `report` and `view` share.

use softstep_profile::Profile;
use softstep_profile::analysis::process_tallies;
use softstep_profile::model::HeapMeasure;

use crate::units::{size, time};

/// The true figure is within this many standard errors in 19 runs out of 20.
const STANDARD_ERRORS: f64 = 1.96;

/// `± 1.5 MiB`, if the total is of a measure of the heap.
pub fn error(profile: &Profile) -> Option<String> {
    let error = profile.standard_error()? * STANDARD_ERRORS;
    Some(format!("± {}", profile.unit().text(error.round() as u64)))
}

/// `at 1.200 s`, or the ends of the window that the peak is the mean of.
pub fn peak_time(profile: &Profile) -> String {
    let window_ns = profile.peak_ns();
    match window_ns.end - window_ns.start <= window_ns.end / 100 {
        true => format!("at {}", time(window_ns.start)),
        false => format!("on average from {} to {}", time(window_ns.start), time(window_ns.end)),
    }
}

/// The peak resident size of the largest process; under filters, of those that have samples left.
pub fn resident(profile: &Profile, is_filtered: bool) -> Option<String> {
    let tallies = process_tallies(profile);
    let shown = profile.processes.iter().filter(|&(id, _)| !is_filtered || tallies[id].samples > 0);
    let peaks = shown.filter_map(|(id, process)| Some((process.peak_resident_bytes?, id)));
    let (bytes, largest) = peaks.max()?;
    let image = profile.last_image(largest).filter(|_| profile.processes.len() > 1);
    let program = image.map(|image| format!(" (in {:.40})", image.program()));
    Some(format!("peak RSS {}{}", size(bytes), program.unwrap_or_default()))
}

/// What to know about a total of the heap: its error, its time and the resident size.
pub fn account(profile: &Profile, is_filtered: bool) -> Option<String> {
    let mut parts = vec![format!("sampling error {}", error(profile)?)];
    if profile.heap_measure() == Some(HeapMeasure::Peak) && !profile.is_empty() {
        parts.push(format!("the heap was highest {}", peak_time(profile)));
    }
    parts.extend(resident(profile, is_filtered));
    Some(parts.join("; "))
}

/// One line on the heap as a whole. The profile is left showing the peak.
pub fn overview(profile: &mut Profile, is_filtered: bool) -> String {
    let mut estimate = |measure| {
        profile.show_heap(Some(measure));
        format!("{} {}", size(profile.total()), error(profile).unwrap_or_default())
    };
    let (allocated, peak) = (estimate(HeapMeasure::Allocated), estimate(HeapMeasure::Peak));
    let mut parts = vec![format!("Heap: {peak} at its peak")];
    parts.extend(resident(profile, is_filtered));
    parts.push(format!("{allocated} allocated in all"));
    parts.join("; ")
}
