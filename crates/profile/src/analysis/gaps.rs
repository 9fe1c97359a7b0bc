//! Divides the CPU time that has no samples among its causes, and among programs.

use std::collections::BTreeMap;

use crate::model::{ProcessId, Profile, Table, Unsampled};

/// CPU time of followed programs that has no samples, for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap<'a> {
    /// The reason, or `None` for what is unexplained.
    pub cause: Option<Unsampled>,
    /// How much.
    pub cpu_ns: u64,
    /// The programs that it fell in, with their parts, heaviest first.
    pub programs: Vec<(&'a str, u64)>,
}

/// The gaps that add up to `missing_ns`, given the running time that was sampled in each process.
pub(super) fn gaps<'a>(
    profile: &'a Profile,
    running: &Table<ProcessId, u64>,
    mut missing_ns: u64,
) -> Vec<Gap<'a>> {
    // The parts are signed, since by chance a brief process has too many samples as often as too few.
    let mut parts: BTreeMap<Option<Unsampled>, BTreeMap<&str, i128>> = BTreeMap::new();
    for (id, process) in profile.processes.iter() {
        let is_followed = process.images.iter().all(|&id| profile.images[id].unfollowed.is_none());
        let Some(cpu_ns) = process.cpu_ns.filter(|_| is_followed) else { continue };
        let program = profile.last_image(id).map_or("?", |image| image.program());
        let mut add =
            |cause, ns| *parts.entry(cause).or_default().entry(program).or_default() += ns;
        let mut left_ns = i128::from(cpu_ns) - i128::from(running[id]);
        for (&cause, &bound_ns) in &process.unsampled {
            let room_ns =
                if cause == Unsampled::StartAndExit { cpu_ns.into() } else { left_ns.max(0) };
            let part_ns = room_ns.min(bound_ns.into());
            add(Some(cause), part_ns);
            left_ns -= part_ns;
        }
        add(None, left_ns);
    }

    let unexplained = (None, parts.remove(&None).unwrap_or_default());
    let gaps = parts.into_iter().chain([unexplained]).map(|(cause, programs)| {
        let programs =
            programs.into_iter().filter_map(|(name, ns)| Some((name, ns.try_into().ok()?)));
        let mut programs: Vec<(&str, u64)> = programs.filter(|&(_, ns)| ns > 0).collect();
        programs.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
        let sum_ns = programs.iter().fold(0, |sum: u64, &(_, ns)| sum.saturating_add(ns));
        let cpu_ns = if cause.is_some() { sum_ns.min(missing_ns) } else { missing_ns };
        missing_ns -= cpu_ns;
        Gap { cause, cpu_ns, programs }
    });
    gaps.filter(|gap| gap.cpu_ns > 0).collect()
}
