//! Sentences about what a profile lacks, which `record`, `report` and `info` share.

use std::collections::BTreeSet;

use softstep_profile::Profile;
use softstep_profile::analysis::Coverage;
use softstep_profile::model::{ImageId, Unfollowed};

use crate::units::{count, percent, time};

/// A flaw is worth a sentence once it touches one part in this many of the time.
const NOTABLE_RATIO: u64 = 100;

/// CPU time that went unseen is worth explaining from one part in this many.
const UNSEEN_RATIO: u64 = 20;

/// How many programs or modules a sentence names.
const EXAMPLES: usize = 3;

/// What makes every answer from this profile poorer than the user would assume.
pub fn warnings(profile: &Profile, coverage: &Coverage<'_>) -> Vec<String> {
    let mut texts = profile.warnings.clone();
    let stored = coverage.notices.iter().filter(|notice| notice.warning);
    texts.extend(stored.map(|notice| notice.text.clone()));

    let totals = coverage.totals;
    if totals.dropped_samples > 0 || totals.dropped_ns > 0 {
        texts.push(format!(
            "{} ({}) found no room and had to be dropped; free some space, or lower --rate",
            count(totals.dropped_samples as usize, "sample"),
            time(totals.dropped_ns)
        ));
    }
    if totals.dropped_records > 0 {
        texts.push(format!(
            "{} about processes, threads or modules had to be dropped, so some may be missing",
            count(totals.dropped_records as usize, "record")
        ));
    }
    if profile.samples.is_empty() {
        texts.push(no_samples(profile, coverage));
    }
    texts
}

fn no_samples(profile: &Profile, coverage: &Coverage<'_>) -> String {
    let why = match coverage.totals.cpu_ns {
        _ if (coverage.unfollowed.iter()).any(|group| group.0 != Unfollowed::NotAsked) => {
            ": a program could not be followed".into()
        }
        Some(cpu_ns) if cpu_ns < profile.period_ns().saturating_mul(20) => format!(
            ": the command used only {} of CPU time; give it more work, or see where it waits \
             with --mode wall",
            time(cpu_ns)
        ),
        Some(cpu_ns) => format!(
            ", although the command used {} of CPU time; check --threads, and run `softstep doctor`",
            time(cpu_ns)
        ),
        None => String::new(),
    };
    format!("NO SAMPLES in this profile{why}")
}

/// What was not followed, cut or left unnamed, each with its remedy.
pub fn notes(profile: &Profile, coverage: &Coverage<'_>) -> Vec<String> {
    [unfollowed(profile, coverage), outside(profile, coverage), poor_stacks(profile, coverage)]
        .concat()
}

/// The programs that the agent left to the outside engine, by reason.
fn outside(profile: &Profile, coverage: &Coverage<'_>) -> Vec<String> {
    let sentence = |(reason, images): &(Unfollowed, Vec<ImageId>)| {
        format!("sampled from outside: {}: {}", programs(profile, images), reason.cause())
    };
    coverage.outside.iter().map(sentence).collect()
}

/// The programs that were not followed, by reason.
pub fn unfollowed(profile: &Profile, coverage: &Coverage<'_>) -> Vec<String> {
    let sentence = |(reason, images): &(Unfollowed, Vec<ImageId>)| {
        format!("not followed: {}: {}", programs(profile, images), reason.sentence())
    };
    coverage.unfollowed.iter().map(sentence).collect()
}

/// What was cut or left unnamed.
pub fn poor_stacks(profile: &Profile, coverage: &Coverage<'_>) -> Vec<String> {
    let mut texts = Vec::new();
    let sampled_ns = coverage.sampled_ns;
    let is_notable = |ns: u64| ns > 0 && ns >= sampled_ns / NOTABLE_RATIO;
    let cut_ns = sampled_ns - coverage.whole_ns();
    if is_notable(cut_ns) {
        let reasons: Vec<String> = (coverage.cut.iter())
            .map(|&(marker, ns)| format!("{} {}", percent(ns, sampled_ns), marker.name()))
            .collect();
        texts.push(format!("stacks that are not whole: {}", reasons.join(", ")));
    }
    let unnamed = coverage.unnamed.iter().filter(|&&(_, ns)| is_notable(ns));
    for &(module, ns) in unnamed.take(EXAMPLES) {
        let module = &profile.modules[module];
        let advice = module.advice.as_ref().map(|advice| format!(": {advice}"));
        texts.push(format!(
            "{} of the time is in unnamed code of {}{}",
            percent(ns, sampled_ns),
            module.name(),
            advice.unwrap_or_default()
        ));
    }
    texts
}

/// The stored notices that are not warnings.
pub fn remarks<'a>(coverage: &Coverage<'a>) -> impl Iterator<Item = String> {
    let remarks = coverage.notices.iter().filter(|notice| !notice.warning);
    remarks.map(|notice| notice.text.clone())
}

fn programs(profile: &Profile, images: &[ImageId]) -> String {
    let names: BTreeSet<&str> = (images.iter().map(|&id| profile.images[id].program())).collect();
    let mut text = Vec::from_iter(names.iter().copied().take(EXAMPLES)).join(", ");
    if names.len() > EXAMPLES {
        text += &format!(" and {} more", names.len() - EXAMPLES);
    }
    if images.len() > names.len() {
        text += &format!(" ({} runs)", images.len());
    }
    text
}

/// The CPU time in samples beside the kernel's figure, and where the rest went.
pub fn cpu_account(coverage: &Coverage<'_>) -> Option<String> {
    let cpu_ns = coverage.totals.cpu_ns.filter(|&ns| ns > 0)?;
    let mut text = format!(
        "sampled {} of the {} of CPU time used ({})",
        time(coverage.running_ns),
        time(cpu_ns),
        percent(coverage.running_ns, cpu_ns)
    );
    let unseen_ns = (coverage.unseen_cpu_ns()).filter(|&ns| ns >= cpu_ns / UNSEEN_RATIO);
    let remainders = [
        (coverage.totals.dropped_ns, "was dropped"),
        (coverage.unfollowed_cpu_ns, "ran in programs that were not followed"),
        (
            unseen_ns.unwrap_or(0),
            if coverage.unfollowed.is_empty() {
                "passed where no clock runs, such as exec, loading and exit"
            } else {
                "passed where no clock runs, such as exec, loading, exit and unfollowed programs"
            },
        ),
    ];
    for (ns, fate) in remainders.into_iter().filter(|&(ns, _)| ns > 0) {
        text += &format!("; {} {fate}", time(ns));
    }
    Some(text)
}
