//! The heaviest stacks, and then the heaviest functions, as plain text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use softstep_profile::Profile;
use softstep_profile::model::Tally;
use softstep_profile::printable::printable;

fn heaviest<K>(tallies: BTreeMap<K, Tally>, count: usize) -> Vec<(K, Tally)> {
    let mut rows = Vec::from_iter(tallies);
    rows.sort_by_key(|&(_, tally)| Reverse(tally.value));
    rows.truncate(count);
    rows
}

/// How many samples async-profiler would count: one for each period of time, or each sampled block.
fn samples(profile: &Profile, tally: Tally) -> u64 {
    match profile.heap_measure() {
        Some(_) => tally.samples,
        None => (tally.value + profile.measure.period / 2) / profile.measure.period,
    }
}

pub fn total_samples(profile: &Profile) -> u64 {
    samples(profile, profile.sums().all)
}

pub fn write(profile: &Profile, flat: usize, traces: usize, out: &mut dyn Write) -> io::Result<()> {
    let unit = if profile.heap_measure().is_some() { "bytes" } else { "ns" };
    let columns = |tally: Tally| {
        (tally.value, 100.0 * tally.value as f64 / profile.total() as f64, samples(profile, tally))
    };
    let mut by_stack = profile.stacks.map(|_| Tally::default());
    for sample in profile.samples() {
        by_stack[sample.stack] += Tally { samples: 1, value: sample.value, running: 0 };
    }
    let (mut stacks, mut leaves) = (BTreeMap::new(), BTreeMap::new());
    for (stack, &tally) in by_stack.iter().filter(|(_, tally)| tally.value > 0) {
        let names = Vec::from_iter(
            profile.lines_of(stack).map(|line| profile.functions[line.function].name.as_str()),
        );
        *leaves.entry(names[0]).or_default() += tally;
        *stacks.entry(names).or_default() += tally;
    }

    writeln!(out, "--- Execution profile ---\nTotal samples       : {}\n", total_samples(profile))?;
    for (names, tally) in heaviest(stacks, traces) {
        let (value, percent, samples) = columns(tally);
        writeln!(out, "--- {value} {unit} ({percent:.2}%), {samples} samples")?;
        for (depth, name) in names.iter().enumerate() {
            writeln!(out, "  [{depth:2}] {}", printable(name))?;
        }
        writeln!(out)?;
    }
    if flat > 0 {
        writeln!(out, "{unit:>12}  percent  samples  top\n  ----------  -------  -------  ---")?;
    }
    for (name, tally) in heaviest(leaves, flat) {
        let (value, percent, samples) = columns(tally);
        writeln!(out, "{value:12}  {percent:6.2}%  {samples:7}  {}", printable(name))?;
    }
    Ok(())
}
