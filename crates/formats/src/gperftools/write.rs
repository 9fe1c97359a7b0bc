//! Writes the format. A profile holds addresses within files, so each file is given a place.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use softstep_profile::Profile;
use softstep_profile::analysis::process_tallies;
use softstep_profile::model::{ModuleId, Place, StackId};
use softstep_profile::printable::printable;

use super::Layout;
use crate::periods::PeriodCounter;

/// Below where kernels put generated code, whose addresses are kept.
const FIRST_PLACE: u64 = 0x5500_0000_0000;
const PLACE_BYTES: u64 = 1 << 33;
const PAGE_MASK: u64 = softstep_arch::page::MIN_BYTES as u64 - 1;
/// Stands in for a stack that has no address. Some readers stop at 0.
const NOWHERE: u64 = 1;

/// Why a profile cannot be written, and the remedy.
pub fn why_unfit(profile: &Profile) -> Option<String> {
    let tallies = process_tallies(profile);
    let processes = Vec::from_iter(tallies.ids().filter(|&id| tallies[id].samples > 0));
    let has_addresses =
        profile.locations.values().any(|location| matches!(location.place, Place::Native { .. }));
    if processes.len() > 1 {
        let pids = Vec::from_iter(
            processes.iter().take(5).map(|&id| profile.processes[id].pid.to_string()),
        );
        let (count, pids) = (processes.len(), pids.join(", "));
        return Some(format!(
            "this format holds one process, and {count} have samples; choose one with --process, such as {pids}"
        ));
    }
    (!has_addresses && !profile.is_empty()).then(|| {
        "this format holds only addresses, and the profile has none; export it as pprof".into()
    })
}

/// Writes the samples of a profile as if they were one process's.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let period_us = (profile.measure.period / 1000).max(1);
    let placement = Placement::of(profile);
    let mut counter = PeriodCounter::new(period_us * 1000);
    let mut records: Vec<(u64, Vec<u64>)> = Vec::new();
    for (stack, &weight_ns) in
        profile.sums().by_stack.iter().filter(|(_, weight_ns)| **weight_ns > 0)
    {
        if let count @ 1.. = counter.count(weight_ns) {
            records.push((count, placement.addresses(stack)));
        }
    }
    keep_callers(&mut records);

    let mut put =
        |words: &[u64]| words.iter().try_for_each(|word| out.write_all(&word.to_le_bytes()));
    put(&[0, 3, 0, period_us, 0])?;
    for (count, addresses) in &records {
        put(&[*count, addresses.len() as u64])?;
        put(addresses)?;
    }
    put(&[0, 1, 0])?;
    placement.write_maps(out)
}

/// Where a profile's modules are said to lie.
pub(super) struct Placement<'a> {
    profile: &'a Profile,
    placed: Vec<(ModuleId, Layout, u64)>,
    biases: BTreeMap<ModuleId, u64>,
}

impl<'a> Placement<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let placed = place_modules(profile);
        let biases = BTreeMap::from_iter(placed.iter().map(|(module, _, bias)| (*module, *bias)));
        Self { profile, placed, biases }
    }

    /// There is at least one.
    pub fn addresses(&self, stack: StackId) -> Vec<u64> {
        addresses(self.profile, stack, &self.biases)
    }

    pub fn write_maps(&self, out: &mut dyn Write) -> io::Result<()> {
        write_maps(self.profile, &self.placed, out)
    }
}

/// The interrupted address, and then return addresses.
fn addresses(profile: &Profile, stack: StackId, biases: &BTreeMap<ModuleId, u64>) -> Vec<u64> {
    let places = profile.locations_of(stack).filter_map(|location| {
        match profile.locations[location].place {
            Place::Native { module, address } => Some(address.wrapping_add(*biases.get(&module)?)),
            Place::Generated { address } => Some(address),
            Place::Symbolic | Place::Marker(_) => None,
        }
    });
    let places = places
        .enumerate()
        .map(|(depth, address)| address.wrapping_add((depth > 0).into()).max(NOWHERE));
    Some(Vec::from_iter(places)).filter(|addresses| !addresses.is_empty()).unwrap_or(vec![NOWHERE])
}

/// Both readers delete a second frame that nearly all records share, taking it for the profiler's
/// signal handler. So every other record names the byte before, which is in the same call.
fn keep_callers(records: &mut Vec<(u64, Vec<u64>)>) {
    if let [(count @ (2..), addresses)] = records.as_mut_slice() {
        *count -= 1;
        let twin = (1, addresses.clone());
        records.push(twin);
    }
    let mut seen = BTreeMap::new();
    for caller in records.iter_mut().filter_map(|(_, addresses)| addresses.get_mut(1)) {
        let is_odd: &mut bool = seen.entry(*caller).or_default();
        *caller -= u64::from(std::mem::replace(is_odd, !*is_odd));
    }
}

/// Each module that has samples, with what is added to its addresses. Readers take the first
/// program for the main one, so the one that was last at the root of a stack comes first.
fn place_modules(profile: &Profile) -> Vec<(ModuleId, Layout, u64)> {
    let mut latest = BTreeMap::new();
    for sample in profile.samples() {
        let time_ns: &mut u64 = latest.entry(sample.stack).or_default();
        *time_ns = sample.time_ns.max(*time_ns);
    }
    let mut ranks: BTreeMap<ModuleId, Option<u64>> = BTreeMap::new();
    for (&stack, &time_ns) in &latest {
        let mut modules = profile
            .locations_of(stack)
            .filter_map(|location| match profile.locations[location].place {
                Place::Native { module, .. } => Some(module),
                _ => None,
            })
            .peekable();
        while let Some(module) = modules.next() {
            let rank = ranks.entry(module).or_default();
            *rank = modules.peek().is_none().then_some(time_ns).max(*rank);
        }
    }
    let mut modules = Vec::from_iter(ranks);
    modules.sort_by_key(|&(_, rank)| std::cmp::Reverse(rank));

    let mut biases = BTreeMap::new();
    let place = |(module, _): (ModuleId, _)| {
        let path = &profile.modules[module].path;
        let layout = Layout::of(path);
        let may_be_fixed = layout.is_fixed && !biases.values().any(|&bias| bias == 0);
        let next = if may_be_fixed { 0 } else { FIRST_PLACE + biases.len() as u64 * PLACE_BYTES };
        (module, layout, *biases.entry(path).or_insert(next))
    };
    modules.into_iter().map(place).collect()
}

fn write_maps(
    profile: &Profile,
    placed: &[(ModuleId, Layout, u64)],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut used: BTreeMap<ModuleId, BTreeSet<u64>> = BTreeMap::new();
    for location in profile.locations.values() {
        if let Place::Native { module, address } = location.place {
            used.entry(module).or_default().insert(address);
        }
    }
    let mut written = BTreeSet::new();
    for (module, layout, bias) in placed {
        let used = &used[module];
        let loads = layout
            .loads
            .iter()
            .map(|load| (load.address, load.address.saturating_add(load.file_bytes), load.offset));
        let mut parts = Vec::from_iter(
            loads.filter(|&(start, end, _)| used.range(start..end).next().is_some()),
        );
        if parts.is_empty() {
            parts.push((0, used.last().map_or(0, |last| last.saturating_add(1)), 0));
        }
        for (start, end, offset) in parts {
            let (start, end) = (
                bias.wrapping_add(start & !PAGE_MASK),
                bias.wrapping_add(end.saturating_add(PAGE_MASK) & !PAGE_MASK),
            );
            if written.insert(start) {
                let (offset, path) =
                    (offset & !PAGE_MASK, printable(&profile.modules[*module].path));
                writeln!(out, "{start:08x}-{end:08x} r-xp {offset:08x} 00:00 0           {path}")?;
            }
        }
    }
    Ok(())
}
