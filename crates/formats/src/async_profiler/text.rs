//! The heaviest stacks, and then the heaviest functions, as plain text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use softstep_profile::Profile;
use softstep_profile::printable::printable;

fn heaviest<K>(weights: BTreeMap<K, u64>, count: usize) -> Vec<(K, u64)> {
    let mut rows = Vec::from_iter(weights);
    rows.sort_by_key(|&(_, ns)| Reverse(ns));
    rows.truncate(count);
    rows
}

/// How many samples some time stands for.
pub fn samples(profile: &Profile, ns: u64) -> u64 {
    (ns + profile.measure.period / 2) / profile.measure.period
}

pub fn write(profile: &Profile, flat: usize, traces: usize, out: &mut dyn Write) -> io::Result<()> {
    let total_ns = profile.total();
    let samples = |ns| samples(profile, ns);
    let percent = |ns: u64| 100.0 * ns as f64 / total_ns as f64;
    let (mut stacks, mut leaves) = (BTreeMap::new(), BTreeMap::new());
    for (stack, &ns) in profile.sums().by_stack.iter().filter(|(_, ns)| **ns > 0) {
        let names = Vec::from_iter(
            profile.lines_of(stack).map(|line| profile.functions[line.function].name.as_str()),
        );
        *leaves.entry(names[0]).or_default() += ns;
        *stacks.entry(names).or_default() += ns;
    }

    writeln!(out, "--- Execution profile ---\nTotal samples       : {}\n", samples(total_ns))?;
    for (names, ns) in heaviest(stacks, traces) {
        writeln!(out, "--- {ns} ns ({:.2}%), {} samples", percent(ns), samples(ns))?;
        for (depth, name) in names.iter().enumerate() {
            writeln!(out, "  [{depth:2}] {}", printable(name))?;
        }
        writeln!(out)?;
    }
    if flat > 0 {
        writeln!(out, "          ns  percent  samples  top\n  ----------  -------  -------  ---")?;
    }
    for (name, ns) in heaviest(leaves, flat) {
        writeln!(out, "{ns:12}  {:6.2}%  {:7}  {}", percent(ns), samples(ns), printable(name))?;
    }
    Ok(())
}
