//! A profile, as `export --format folded` and `info --json` tell it.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::{Folder, Overrun};

pub struct Profile {
    /// Each stack, root first, with its count of periods: milliseconds, at the default rate.
    pub stacks: Vec<(Vec<String>, f64)>,
    pub info: Value,
    pub overrun: Overrun,
}

#[track_caller]
pub fn assert_near(what: &str, found: f64, expected: f64, percent: f64) {
    assert_between(what, found, expected..=expected, percent);
}

/// For a truth that is known only to lie in a range.
#[track_caller]
pub fn assert_between(what: &str, found: f64, truth: RangeInclusive<f64>, percent: f64) {
    let nearest = found.clamp(*truth.start(), *truth.end());
    let is_near = (found - nearest).abs() <= nearest * percent / 100.0;
    assert!(is_near, "{what}: {found:.1} is not within {percent}% of {truth:.1?}");
}

/// A frame without the file or program that tells it from a namesake, as in `_start (sh)`.
fn plain_name(frame: &str) -> String {
    let split = frame.strip_suffix(')').and_then(|frame| frame.rsplit_once(" ("));
    split.filter(|(_, place)| !place.contains(' ')).map_or(frame, |(name, _)| name).into()
}

impl Profile {
    #[track_caller]
    pub fn read(folder: &Folder, file: &str) -> Self {
        Self::filtered(folder, file, &[])
    }

    #[track_caller]
    pub fn of_measure(folder: &Folder, file: &str, measure: &str) -> Self {
        Self::filtered(folder, file, &["--measure", measure])
    }

    #[track_caller]
    pub fn filtered(folder: &Folder, file: &str, filters: &[&str]) -> Self {
        let export = [&["export", file, "--format", "folded"], filters].concat();
        let folded = folder.softstep(&export).success().stdout;
        let info = folder.softstep(&["info", file, "--json"]).success().stdout;
        Self { info: serde_json::from_str(&info).unwrap(), ..Self::of_folded(folder, &folded) }
    }

    /// From what a command that ran in this folder has printed. It has no `info`.
    pub fn of_folded(folder: &Folder, text: &str) -> Self {
        let parse = |line: &str| {
            let (stack, count) = line.rsplit_once(' ').unwrap();
            (stack.split(';').map(plain_name).collect(), count.parse().unwrap())
        };
        let stacks = text.lines().map(parse).collect();
        Self { stacks, info: Value::Null, overrun: folder.overrun() }
    }

    /// Turns counts of another period into milliseconds.
    pub fn with_period_ms(mut self, period_ms: f64) -> Self {
        self.stacks.iter_mut().for_each(|(_, count)| *count *= period_ms);
        self
    }

    pub fn ms_where(&self, accept: impl Fn(&[String]) -> bool) -> f64 {
        self.stacks.iter().filter(|(stack, _)| accept(stack)).map(|(_, count)| count).sum()
    }

    /// The time of stacks that pass through these functions, in this order from the root.
    pub fn ms_under(&self, path: &[&str]) -> f64 {
        self.ms_where(|stack| {
            let mut frames = stack.iter();
            path.iter().all(|function| frames.any(|frame| frame == function))
        })
    }

    /// Checks that time against the truth, to 10%.
    #[track_caller]
    pub fn assert_ms(&self, path: &[&str], expected: f64) {
        let what = format!("{}\n{path:?}", self.overview());
        self.overrun.assert_ms(&what, self.ms_under(path), expected, 10.0);
    }

    /// Checks that the samples account for the kernel's figure, to 10%.
    #[track_caller]
    pub fn assert_covers_cpu_time(&self) {
        let what = format!("{}\nsampled time", self.overview());
        let (sampled_ms, used_ms) = (self.figure_ms("sampled_ns"), self.figure_ms("cpu_ns"));
        assert_between(&what, sampled_ms, used_ms - self.overrun.ms..=used_ms, 10.0);
    }

    /// Checks that 99% of the time has a stack that reaches its thread's root.
    #[track_caller]
    pub fn assert_stacks_are_whole(&self) {
        let is_cut = |stack: &[String]| stack[0].starts_with('[');
        let (cut, all) = (self.ms_where(is_cut), self.ms_where(|_| true));
        assert!(
            all > 0.0 && cut <= all / 100.0,
            "{cut} of {all} ms are cut:\n{}",
            self.heaviest(is_cut)
        );
    }

    /// One of the totals, which are in nanoseconds.
    #[track_caller]
    pub fn figure_ms(&self, key: &str) -> f64 {
        self.info[key].as_f64().unwrap_or_else(|| panic!("no {key} in {}", self.info)) / 1e6
    }

    /// The CPU time that has no samples for this cause, and the programs that it fell in.
    pub fn gap(&self, cause: &str) -> (f64, Vec<&str>) {
        let gap = self.info["gaps"].as_array().unwrap().iter().find(|gap| gap["cause"] == cause);
        let programs = gap.into_iter().flat_map(|gap| gap["programs"].as_array().unwrap());
        let ms = gap.map_or(0.0, |gap| gap["cpu_ns"].as_f64().unwrap() / 1e6);
        (ms, programs.map(|part| part["program"].as_str().unwrap()).collect())
    }

    pub fn processes(&self) -> &[Value] {
        self.info["processes"].as_array().unwrap()
    }

    /// The reason given for each program that was not followed.
    pub fn unfollowed(&self) -> Vec<&str> {
        let images =
            self.processes().iter().flat_map(|process| process["images"].as_array().unwrap());
        images.filter_map(|image| image["unfollowed"]["reason"].as_str()).collect()
    }

    /// What was recorded and where its time went, to explain a failure.
    pub fn overview(&self) -> String {
        let [used, sampled, dropped, gaps, recordings] =
            ["cpu_ns", "sampled_ns", "dropped_ns", "gaps", "recordings"].map(|key| &self.info[key]);
        format!(
            "{recordings}\n{}\nin ns: {used} used, {sampled} sampled, {dropped} dropped; gaps: {gaps}",
            self.heaviest(|_| true)
        )
    }

    /// A few stacks, to explain a failure. Of a deep one it has the root and the innermost frames.
    pub fn heaviest(&self, accept: impl Fn(&[String]) -> bool) -> String {
        let mut stacks: Vec<_> = self.stacks.iter().filter(|(stack, _)| accept(stack)).collect();
        stacks.sort_by(|a, b| b.1.total_cmp(&a.1));
        let lines = stacks.iter().take(10).map(|(stack, count)| match stack.len() {
            ..=8 => format!("{count} {}", stack.join(";")),
            depth => format!("{count} {};...;{}", stack[0], stack[depth - 6..].join(";")),
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}
