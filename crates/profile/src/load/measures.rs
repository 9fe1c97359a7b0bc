//! Choosing the measure that a profile shows.

use crate::file::StoredRecording;
use crate::file::event::Measure;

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

/// Every recording's measures, each once.
pub(super) fn offered(recordings: &[StoredRecording]) -> Vec<Measure> {
    let mut seen = rustc_hash::FxHashSet::default();
    let all = recordings.iter().flat_map(StoredRecording::measures);
    all.filter(|measure| seen.insert((measure.name.clone(), measure.unit))).collect()
}

/// The measure with this name, or else the main measure that all recordings share.
pub fn choose(recordings: &[StoredRecording], name: Option<&str>) -> Result<Measure, MeasureError> {
    let mut candidates = recordings.iter().filter_map(|recording| match name {
        Some(name) => recording.measures().into_iter().find(|measure| measure.name == name),
        None => Some(recording.main_measure()),
    });
    let first = match (candidates.next(), name) {
        (Some(first), _) => first,
        (None, None) => Measure::default(),
        (None, Some(name)) => {
            return Err(MeasureError::Absent { wanted: name.into(), offered: offered(recordings) });
        }
    };
    match candidates.find(|other| !other.adds_to(&first)) {
        Some(other) => Err(MeasureError::Mixed(Box::new([first, other]))),
        None => Ok(first),
    }
}
