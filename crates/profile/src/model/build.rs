//! From stored events to the model. An id that nothing defines costs no time: its samples are
//! counted under a marker or an unknown process, and a warning says so.

use rustc_hash::FxHashMap;

use super::build_code::Code;
use super::build_tasks::Tasks;
use super::{
    DEFAULT_PERIOD_NS, Interner, LabelSet, LabelSetId, MAX_INLINE_DEPTH, MAX_STACK_DEPTH, Mode,
    Profile, Recording, Sample, Totals,
};
use crate::file::event::Event;
use crate::file::{Stored, StoredRecording};

/// What had to be patched up.
#[derive(Default)]
pub(super) struct Repairs {
    pub dangling_ids: bool,
    pub too_deep: bool,
    too_heavy: bool,
    lost_begin: bool,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    code: Code,
    label_sets: Interner<LabelSetId, LabelSet>,
    sampled_ns: u64,
    repairs: Repairs,
}

impl Profile {
    /// Checks and joins the recordings of a file.
    pub fn from_stored(stored: Stored) -> Self {
        let mut builder = Builder::default();
        let starts = stored.recordings.iter().filter_map(unix_time_ns);
        builder.profile.unix_time_ns = starts.min().unwrap_or(0);
        builder.profile.warnings = stored.damage.iter().map(ToString::to_string).collect();
        for recording in stored.recordings {
            builder.add(recording);
        }
        builder.finish()
    }
}

fn unix_time_ns(recording: &StoredRecording) -> Option<u64> {
    Some(recording.begin()?.unix_time_ns).filter(|&time| time != 0)
}

impl Builder {
    fn add(&mut self, stored: StoredRecording) {
        let start_ns = unix_time_ns(&stored).map_or(0, |time| time - self.profile.unix_time_ns);
        self.repairs.lost_begin |= stored.begin().is_none();
        let recording = self.profile.recordings.push(describe(&stored, start_ns));
        let mut tasks = Tasks::add(&mut self.profile, recording, &stored, &mut self.repairs);
        let stacks = self.code.add(&stored, &mut self.repairs);
        let label_sets = self.add_label_sets(&stored);
        let no_labels = self.label_sets.intern(LabelSet::new());

        for sample in &stored.samples {
            let thread = tasks.thread(&mut self.profile, sample.thread, &mut self.repairs);
            let stack = stacks.get(&sample.stack).copied().unwrap_or_else(|| {
                self.repairs.dangling_ids = true;
                self.code.damaged_stack()
            });
            let labels = match sample.labels {
                0 => no_labels,
                id => label_sets.get(&id).copied().unwrap_or_else(|| {
                    self.repairs.dangling_ids = true;
                    no_labels
                }),
            };
            let room_ns = i64::MAX.cast_unsigned() - self.sampled_ns;
            let weight_ns = sample.weight_ns.min(room_ns);
            self.repairs.too_heavy |= weight_ns < sample.weight_ns;
            self.sampled_ns += weight_ns;
            self.profile.samples.push(Sample {
                time_ns: sample.time_ns.saturating_add(start_ns),
                weight_ns,
                thread,
                state: sample.state,
                labels,
                stack,
            });
        }
    }

    fn add_label_sets(&mut self, stored: &StoredRecording) -> FxHashMap<u64, LabelSetId> {
        let mut sets = FxHashMap::default();
        for event in &stored.events {
            if let Event::Labels { id, pairs } = event {
                let mut pairs = pairs.clone();
                pairs.sort();
                pairs.dedup();
                sets.insert(*id, self.label_sets.intern(pairs));
            }
        }
        sets
    }

    fn finish(self) -> Profile {
        let mut profile = self.profile;
        self.code.finish(&mut profile);
        profile.label_sets = self.label_sets.into_table();

        let all = profile.recordings.len();
        let unfinished = profile.recordings.values().filter(|r| !r.finished).count();
        let why = "still running, or the recorder died, or the file was cut short";
        let mut warn = |needed: bool, text: String| profile.warnings.extend(needed.then_some(text));
        warn(
            unfinished > 0,
            match all {
                1 => format!("the recording is unfinished: it is {why}"),
                _ => format!("{unfinished} of {all} recordings are unfinished: {why}"),
            },
        );
        warn(
            self.repairs.lost_begin,
            "the start of a recording is missing, so its mode and period are guesses".into(),
        );
        warn(
            self.repairs.dangling_ids,
            "some stacks, threads or labels are missing from the file; their time is counted \
             under [damaged] or an unknown process"
                .into(),
        );
        warn(
            self.repairs.too_deep,
            format!(
                "stacks were cut at the limit of {MAX_STACK_DEPTH} frames, or of \
                 {MAX_INLINE_DEPTH} inlined functions at one address"
            ),
        );
        warn(
            self.repairs.too_heavy,
            "the samples add up to more than the limit of 292 years; the rest is not counted"
                .into(),
        );
        profile
    }
}

fn describe(stored: &StoredRecording, start_ns: u64) -> Recording {
    let begin = stored.begin();
    let period_ns = begin.map(|begin| begin.period_ns).filter(|&ns| ns != 0);
    let mut length_ns = stored.samples.iter().map(|s| s.time_ns).max().unwrap_or(0);
    let mut totals = Totals::default();
    let mut notices = Vec::new();
    for event in &stored.events {
        match event {
            Event::End { time_ns } => length_ns = length_ns.max(*time_ns),
            Event::Totals(latest) => totals = *latest,
            Event::Notice(notice) => notices.push(notice.clone()),
            _ => {}
        }
    }
    Recording {
        command: begin.map(|begin| begin.command.clone()).unwrap_or_default(),
        host: begin.map(|begin| begin.host.clone()).unwrap_or_default(),
        start_ns,
        end_ns: start_ns.saturating_add(length_ns),
        finished: stored.is_finished(),
        period_ns: period_ns.unwrap_or(DEFAULT_PERIOD_NS),
        mode: begin.map_or(Mode::Cpu, |begin| begin.mode),
        measure: stored.measure().cloned(),
        clock: begin.and_then(|begin| begin.clock),
        totals,
        notices,
    }
}
