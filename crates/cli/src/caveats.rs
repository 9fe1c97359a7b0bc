//! Sentences about what a profile lacks, which `record`, `report` and `info` share.

use std::collections::BTreeSet;

use softstep_profile::Profile;
use softstep_profile::analysis::{Coverage, Gap};
use softstep_profile::load::list_measures;
use softstep_profile::model::{Ending, ImageId, Unfollowed, Unsampled, UnseenHeap};

use crate::units::{count, percent, size, time};

/// Cut stacks and unnamed code are mentioned once they are one part in this many of the total.
const NOTABLE_RATIO: u64 = 100;

/// CPU time without samples is explained once it is one part in this many of all CPU time.
const UNSEEN_RATIO: u64 = 20;

/// A cause of unseen time is named once it accounts for one part in this many of that time.
const PART_RATIO: u64 = 5;

/// How many programs or modules a sentence names.
const EXAMPLES: usize = 3;

/// The faults that affect every answer from this profile.
pub fn warnings(profile: &Profile, coverage: &Coverage<'_>) -> Vec<String> {
    let mut texts = profile.warnings.clone();
    let stored = coverage.notices.iter().filter(|notice| notice.warning);
    texts.extend(stored.map(|notice| notice.text.clone()));

    let totals = coverage.totals;
    if let Some(bytes @ 1..) = totals.dropped_bytes {
        texts.push(format!(
            "{} ({}, and {} of allocations) found no room and had to be dropped, so every measure \
             may read low; free some space, or raise --memory-interval",
            count(totals.dropped_samples as usize, "sample"),
            time(totals.dropped_ns),
            size(bytes)
        ));
    } else if totals.dropped_samples > 0 || totals.dropped_ns > 0 {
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
    texts.extend(killed_by_filter(profile));
    match profile.heap_measure() {
        _ if !profile.is_empty() => {}
        // That nothing was live is an answer.
        Some(_) if profile.blocks().next().is_some() => {}
        Some(_) => texts.push("NO SAMPLES of allocations in this profile".into()),
        None => texts.push(no_samples(profile, coverage)),
    }
    texts
}

/// The agent cannot see a filter that is installed without libc, and an allow-list may lack even the
/// calls that it keeps to under one.
fn killed_by_filter(profile: &Profile) -> Option<String> {
    let signal = Ending::Killed(rustix::process::Signal::SYS.as_raw() as u8);
    let killed = profile.processes.values().filter(|process| process.ending == Some(signal));
    let images = Vec::from_iter(killed.filter_map(|process| process.images.last().copied()));
    let had_agent = |&id: &ImageId| {
        let image = &profile.images[id];
        !image.is_outside || image.outside_because == Some(Unfollowed::Sandboxed)
    };
    let remedy = match images.iter().any(had_agent) {
        true => {
            "; if that happens only under softstep, the call was the agent's: record with --engine \
             outside, which runs nothing in the program, or allow the calls that the manual's \
             page on sandboxes lists"
        }
        false => "; softstep ran nothing in it, so the call was its own",
    };
    (!images.is_empty()).then(|| {
        let programs = programs(profile, &images);
        format!("{programs} died of SIGSYS, as when a seccomp filter forbids a system call{remedy}")
    })
}

fn no_samples(profile: &Profile, coverage: &Coverage<'_>) -> String {
    let why = match coverage.totals.cpu_ns {
        _ if (coverage.unfollowed.iter()).any(|group| group.0 != Unfollowed::NotAsked) => {
            ": a program could not be followed".into()
        }
        _ if coverage.gaps.iter().any(|gap| gap.cause == Some(Unsampled::Paused)) => {
            ": the recording was paused; use `softstep resume`, or a shorter --delay".into()
        }
        Some(cpu_ns) if cpu_ns < profile.measure.period.saturating_mul(20) => format!(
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
    format!("NO SAMPLES {}in this profile{why}", if profile.has_heap() { "of time " } else { "" })
}

/// What was not followed, cut or left unnamed, each with its remedy.
pub fn notes(profile: &Profile, coverage: &Coverage<'_>) -> Vec<String> {
    let mut notes =
        [unfollowed(profile, coverage), outside(profile, coverage), poor_stacks(profile, coverage)]
            .concat();
    if profile.heap_measure().is_some() {
        notes.extend(unseen_heaps(profile));
    }
    notes.extend(other_measures(profile));
    notes
}

/// For a profile that has tasks: how to see them, or what their sum means.
pub fn tasks(profile: &Profile) -> Option<String> {
    let text = match (profile.is_by_task(), profile.is_wall()) {
        _ if profile.tasks.is_empty() => return None,
        (true, true) => "tasks wait side by side, so their time adds up to more than the clock's",
        (true, false) => return None,
        (false, true) => "this profile has tasks; --tasks shows what each of them awaited",
        (false, false) => "this profile has tasks; --tasks shows each under those that await it",
    };
    Some(text.into())
}

/// The programs with a heap that has no samples though memory was asked for, by reason.
pub fn unseen_heaps(profile: &Profile) -> Vec<String> {
    let mut groups: Vec<(Option<UnseenHeap>, Vec<ImageId>)> = Vec::new();
    for (id, image) in profile.images.iter() {
        let recording = &profile.recordings[profile.processes[image.process].recording];
        let is_unfollowed = image.unfollowed.is_some_and(|why| why != Unfollowed::NotAsked);
        let has_no_agent =
            recording.allocation_interval.is_some() && (image.is_outside || is_unfollowed);
        let heaps = image.unseen_heaps.iter().copied().map(Some);
        for heap in heaps.chain(has_no_agent.then_some(None)) {
            match groups.iter_mut().find(|group| group.0 == heap) {
                Some((_, images)) => images.push(id),
                None => groups.push((heap, vec![id])),
            }
        }
    }
    let sentence = |(heap, images): &(Option<UnseenHeap>, Vec<ImageId>)| {
        let why = heap
            .map_or("only the agent samples allocations, and it could not", UnseenHeap::sentence);
        format!("heap not seen: {}: {why}", programs(profile, images))
    };
    groups.iter().map(sentence).collect()
}

/// What else the profile could show.
pub fn other_measures(profile: &Profile) -> Option<String> {
    let others = Some(&profile.other_measures).filter(|others| !others.is_empty())?;
    Some(format!(
        "this is the measure {:.80}; --measure also takes {}",
        profile.measure.name,
        list_measures(others)
    ))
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
    let sampled = coverage.sampled;
    let is_notable = |value: u64| value > 0 && value >= sampled / NOTABLE_RATIO;
    if is_notable(sampled - coverage.whole()) {
        let reasons: Vec<String> = (coverage.cut.iter())
            .map(|&(marker, value)| format!("{} {}", percent(value, sampled), marker.name()))
            .collect();
        texts.push(format!("stacks that are not whole: {}", reasons.join(", ")));
    }
    let unnamed = coverage.unnamed.iter().filter(|&&(_, value)| is_notable(value));
    for &(module, value) in unnamed.take(EXAMPLES) {
        let module = &profile.modules[module];
        let advice = module.advice.as_ref().map(|advice| format!(": {advice}"));
        texts.push(format!(
            "{} of the {} is in unnamed code of {}{}",
            percent(value, sampled),
            if profile.measure.is_time() { "time" } else { "total" },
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

fn examples(names: &[&str]) -> String {
    match names.split_at(names.len().min(EXAMPLES)) {
        (named, []) => named.join(", "),
        (named, others) => format!("{} and {} more", named.join(", "), others.len()),
    }
}

fn programs(profile: &Profile, images: &[ImageId]) -> String {
    let names: BTreeSet<&str> = (images.iter().map(|&id| profile.images[id].program())).collect();
    let mut text = examples(&Vec::from_iter(names.iter().copied()));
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
    let remainders = [
        (coverage.totals.dropped_ns, "was dropped"),
        (coverage.unfollowed_cpu_ns, "ran in programs that were not followed"),
    ];
    for (ns, fate) in remainders.into_iter().filter(|&(ns, _)| ns > 0) {
        text += &format!("; {} {fate}", time(ns));
    }
    let missing_ns: u64 = coverage.gaps.iter().map(|gap| gap.cpu_ns).sum();
    let is_notable = |gap: &&Gap| {
        missing_ns >= cpu_ns / UNSEEN_RATIO && gap.cpu_ns >= missing_ns.min(cpu_ns / 5) / PART_RATIO
    };
    for gap in coverage.gaps.iter().filter(is_notable) {
        text += &format!(
            "; {} {}",
            time(gap.cpu_ns),
            gap.cause.map_or("is unexplained", Unsampled::fate)
        );
        let programs = gap.programs.iter().filter(|&&(_, ns)| ns >= gap.cpu_ns / UNSEEN_RATIO);
        match examples(&Vec::from_iter(programs.map(|&(name, _)| name))) {
            names if names.is_empty() => {}
            names => text += &format!(" (in {names})"),
        }
    }
    Some(text)
}
