//! The viewer's page, with the caveats that `report` and `info` would print.

use std::io::{self, Write};
use std::path::Path;

use softstep_formats::html::{OtherSide, Page, PathOnPage, Remarks};
use softstep_profile::analysis::{Comparison, Coverage, path_stretches};

use super::excerpts::Excerpts;
use crate::input::{self, Input};
use crate::units::{count, percent, time};
use crate::{caveats, memory};

const SEPARATOR: &str = " · ";

/// The line under the title.
fn summary(input: &Input, coverage: &Coverage<'_>, source: Option<&Excerpts>) -> String {
    let (profile, mut facts) = (&input.profile, Vec::new());
    if profile.processes.values().any(|process| process.pid != 0) {
        facts.push(count(profile.processes.len(), "process"));
        facts.push(count(profile.thread_count(), "thread"));
    }
    facts.extend((!profile.tasks.is_empty()).then(|| count(profile.tasks.len(), "task")));
    facts.extend(amounts(input, coverage));
    facts.extend(memory::resident(profile, input.unfiltered_total.is_some()));
    facts.extend(source_fact(source));
    facts.join(SEPARATOR)
}

fn path_on_page(input: &Input) -> PathOnPage {
    let stretches = match &input.path {
        Some(path) => path.stretches(),
        None if input.profile.is_by_task() => Vec::new(),
        None => path_stretches(&input.profile, &input.filter),
    };
    PathOnPage { stretches, has_all_samples: input.path.is_some() }
}

/// Writes the page of one profile.
pub fn write_page(input: &Input, source: Option<&Excerpts>, out: &mut dyn Write) -> io::Result<()> {
    let profile = &input.profile;
    let coverage = Coverage::of(profile);
    let mut notes = caveats::poor_stacks(profile, &coverage);
    notes.extend(caveats::remarks(&coverage));
    // A page with a heap holds every measure.
    notes.extend(caveats::other_measures(profile).filter(|_| !profile.has_heap()));
    let remarks = Remarks {
        summary: summary(input, &coverage, source),
        warnings: input.warnings.clone(),
        unfollowed: [caveats::unfollowed(profile, &coverage), caveats::unseen_heaps(profile)]
            .concat(),
        notes,
    };
    let other = input.other.as_deref().map(|other| OtherSide {
        profile: &other.profile,
        summary: summary(other, &Coverage::of(&other.profile), source),
        path: path_on_page(other),
    });
    let (source, path) = (source.map(Excerpts::as_slice), path_on_page(input));
    Page { profile, baseline: None, remarks: &remarks, source, path, other }.write(out)?;
    input.check_unchanged()
}

/// Writes the page that compares an earlier profile with a later one. Both must have samples, and
/// `source` is the later one's.
pub fn write_comparison(
    inputs: [&Input; 2],
    paths: [&Path; 2],
    by: Comparison,
    source: Option<&Excerpts>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut remarks = Remarks::default();
    let mut facts = Vec::new();
    for ((input, path), side) in inputs.into_iter().zip(paths).zip(["Before", "After"]) {
        let (profile, name) = (&input.profile, input::name_of(path));
        let coverage = Coverage::of(profile);
        let named = |text: String| format!("{name}: {text}");
        facts.push(format!("{side}: {}, in {name}", profile.amount()));
        remarks.warnings.extend_from_slice(&input.warnings);
        remarks.notes.extend(caveats::unfollowed(profile, &coverage).into_iter().map(named));
        remarks.notes.extend(caveats::poor_stacks(profile, &coverage).into_iter().map(named));
    }
    facts.extend(source_fact(source));
    remarks.summary = facts.join(SEPARATOR);
    let [before, after] = inputs;
    let (baseline, source) = (Some((&before.profile, by)), source.map(Excerpts::as_slice));
    Page {
        profile: &after.profile,
        baseline,
        remarks: &remarks,
        source,
        path: PathOnPage::default(),
        other: None,
    }
    .write(out)?;
    before.check_unchanged().and(after.check_unchanged())
}

/// How much was sampled, and of how much.
fn amounts(input: &Input, coverage: &Coverage<'_>) -> Vec<String> {
    let profile = &input.profile;
    let account = match input.unfiltered_total {
        Some(_) if input.path.is_some() => None,
        Some(all) => Some(format!("filtered to {}", percent(coverage.sampled, all))),
        None => caveats::cpu_account(coverage),
    };
    let sampled = time(coverage.sampled);
    let amount = if !profile.measure.is_time() {
        let error = memory::error(profile).map(|error| format!(" ({error})"));
        Some(profile.amount() + &error.unwrap_or_default())
    } else if input.path.is_some() {
        Some(format!("{sampled} on the critical path"))
    } else if profile.is_wall() && profile.is_by_task() {
        Some(format!(
            "{sampled} of wall time, summed over tasks and threads, so more than the clock's"
        ))
    } else if profile.is_wall() {
        Some(format!("{sampled} of wall time, summed over threads"))
    } else {
        let is_news = account.is_none() || input.unfiltered_total.is_some();
        is_news.then(|| format!("{sampled} of CPU time"))
    };
    amount.into_iter().chain(account).collect()
}

fn source_fact(source: Option<&Excerpts>) -> Option<String> {
    let files = source?.file_count();
    (files > 0).then(|| format!("holds source from {}", count(files, "file")))
}
