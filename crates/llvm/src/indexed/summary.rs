//! The summary from which a compiler learns what counts as hot.

use std::cmp::Reverse;

use crate::counts::Function;

/// Shares of all counts, in millionths.
const CUTOFFS: [u64; 16] = [
    10_000, 100_000, 200_000, 300_000, 400_000, 500_000, 600_000, 700_000, 800_000, 900_000,
    950_000, 990_000, 999_000, 999_900, 999_990, 999_999,
];

pub(super) fn summary<'a>(functions: impl Iterator<Item = &'a Function>) -> Vec<u64> {
    let (mut function_count, mut largest_first, mut largest_later) = (0, 0, 0);
    let mut counts: Vec<u64> = Vec::new();
    for function in functions {
        let Some((&first, later)) = function.counters.split_first() else { continue };
        function_count += 1;
        largest_first = largest_first.max(first);
        largest_later = later.iter().copied().fold(largest_later, u64::max);
        counts.extend(&function.counters);
    }
    counts.sort_unstable_by_key(|&count| Reverse(count));
    let total = counts.iter().copied().fold(0, u64::saturating_add);
    let largest = largest_first.max(largest_later);
    let fields =
        [function_count, counts.len() as u64, largest_first, largest, largest_later, total];

    let mut words = vec![fields.len() as u64, CUTOFFS.len() as u64];
    words.extend(fields);
    let mut equals = counts.chunk_by(u64::eq);
    let (mut covered, mut smallest, mut seen) = (0, 0, 0);
    for cutoff in CUTOFFS {
        while covered < u128::from(total) * u128::from(cutoff) / 1_000_000
            && let Some(run) = equals.next()
        {
            smallest = run[0];
            covered += u128::from(smallest) * run.len() as u128;
            seen += run.len() as u64;
        }
        words.extend([cutoff, smallest, seen]);
    }
    words
}
