//! Choosing the measure that a profile shows.

use crate::file::StoredRecording;
use crate::file::event::Measure;
use crate::model::HeapMeasure;

/// How many measures an error lists.
const MAX_LISTED: usize = 20;

/// Why no measure could be chosen.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MeasureError {
    /// No recording has a measure of this name.
    #[error("there is no measure named {wanted}; --measure takes {}", list(offered))]
    Absent {
        /// The name that was asked for.
        wanted: String,
        /// The measures that there are.
        offered: Vec<Measure>,
    },
    /// A measure of the heap was asked of recordings that have only time.
    #[error("{} needs samples of allocations, and there are none; record with --memory", .0.name())]
    NoHeap(HeapMeasure),
    /// Two recordings measure things that cannot be added up.
    #[error("{} cannot be added to {}; keep them in separate files", .0[0], .0[1])]
    Mixed(Box<[Measure; 2]>),
}

/// The measures' names, each with its unit, for a sentence.
pub fn list(measures: &[Measure]) -> String {
    let named = measures.iter().take(MAX_LISTED);
    let mut names = Vec::from_iter(named.map(|it| format!("{:.80} ({})", it.name, it.unit.word())));
    names.extend((measures.len() > MAX_LISTED).then(|| "and more".into()));
    names.join(", ")
}

/// The measure in which a recording stores allocations, if softstep sampled those.
pub(super) fn allocations(recording: &StoredRecording) -> Option<Measure> {
    recording.measures().into_iter().find(is_of_allocations)
}

fn is_of_allocations(measure: &Measure) -> bool {
    HeapMeasure::of(measure) == Some(HeapMeasure::Allocated)
}

/// The measures that a recording stores, and those that derive from them.
fn offered_by(recording: &StoredRecording) -> Vec<Measure> {
    let expand = |measure: Measure| match is_of_allocations(&measure) {
        true => HeapMeasure::ALL.map(HeapMeasure::measure).into(),
        false => vec![measure],
    };
    recording.measures().into_iter().flat_map(expand).collect()
}

/// Every recording's measures, each once.
pub(super) fn offered(recordings: &[StoredRecording]) -> Vec<Measure> {
    let mut seen = rustc_hash::FxHashSet::default();
    let all = recordings.iter().flat_map(offered_by);
    all.filter(|measure| seen.insert((measure.name.clone(), measure.unit))).collect()
}

/// The measure with this name, or else the main measure that all recordings share.
pub fn choose(recordings: &[StoredRecording], name: Option<&str>) -> Result<Measure, MeasureError> {
    let mut candidates = recordings.iter().filter_map(|recording| match name {
        Some(name) => offered_by(recording).into_iter().find(|measure| measure.name == name),
        None => Some(recording.main_measure()),
    });
    let first = match (candidates.next(), name) {
        (Some(first), _) => first,
        (None, None) => Measure::default(),
        (None, Some(name)) => {
            let offered = offered(recordings);
            return Err(match HeapMeasure::named(name) {
                Some(wanted) if offered.iter().all(Measure::is_time) => {
                    MeasureError::NoHeap(wanted)
                }
                _ => MeasureError::Absent { wanted: name.into(), offered },
            });
        }
    };
    match candidates.find(|other| !other.adds_to(&first)) {
        Some(other) => Err(MeasureError::Mixed(Box::new([first, other]))),
        None => Ok(first),
    }
}
