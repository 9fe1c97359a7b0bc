//! The arithmetic of sampling. It uses integers, because floating point would set the program's status
//! flags, and would trap where the program has unmasked an exception.

/// The number of fractional bits in a logarithm.
const LOG_BITS: u32 = 24;
/// The natural logarithm of 2, with 32 fractional bits.
const LN_2: u128 = 0xb172_17f8;
/// A block of so many intervals is all but certain to be sampled.
const CERTAIN: u64 = 32;

/// The product of two fractions that have 63 fractional bits.
fn times(a: u64, b: u64) -> u64 {
    ((u128::from(a) * u128::from(b)) >> 63) as u64
}

/// The next of a run of evenly distributed numbers (wyrand).
pub fn next_random(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0xa076_1d64_78bd_642f);
    let product = u128::from(*state) * u128::from(*state ^ 0xe703_7ed1_a0b4_28db);
    product as u64 ^ (product >> 64) as u64
}

/// How many bytes on the next sampled byte is, for an exponential distribution with this mean.
pub fn distance(random: u64, interval: u64) -> u64 {
    let whole = random.max(1).leading_zeros();
    // Each squaring of a mantissa in [1, 2) gives one more bit of its binary logarithm.
    let (mut mantissa, mut fraction) = (random.max(1) << whole, 0);
    for _ in 0..LOG_BITS {
        let square = u128::from(mantissa) * u128::from(mantissa);
        let bit = (square >> 127) as u32;
        (mantissa, fraction) = ((square >> (63 + bit)) as u64, fraction << 1 | u64::from(bit));
    }
    let minus_log = (u64::from(whole + 1) << LOG_BITS) - fraction;
    ((u128::from(minus_log) * LN_2 * u128::from(interval)) >> (LOG_BITS + 32)) as u64 + 1
}

/// The bytes that a sampled block stands for: `size / (1 - exp(-size / interval))`.
pub fn weight(size: u64, interval: u64) -> u64 {
    const HALVINGS: u32 = 8;
    if size / interval.max(1) >= CERTAIN {
        return size;
    }
    // The series is exact enough for a small part of the block. The chance of a part that is twice as
    // long follows from that.
    let x = ((u128::from(size) << (63 - HALVINGS)) / u128::from(interval.max(1))) as u64;
    let (square, cube) = (times(x, x), times(times(x, x), x));
    let part = x - square / 2 + cube / 6 - times(square, square) / 24;
    let chance = (0..HALVINGS).fold(part, |chance, _| chance + (chance - times(chance, chance)));
    let chance = u128::from(chance.max(1));
    (((u128::from(size) << 63) + chance / 2) / chance) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_those_of_the_formula() {
        for interval in [1, 4096, 512 << 10, 1 << 40] {
            for size in (0..44).flat_map(|bits| [1u64 << bits, 3 << bits]) {
                let exact = size as f64 / -(-(size as f64) / interval as f64).exp_m1();
                let error = (weight(size, interval) as f64 - exact).abs();
                assert!(error <= 0.5 + exact * 1e-4, "{size} at {interval}");
            }
        }
    }

    #[test]
    fn distances_are_those_of_the_formula() {
        let mut state = 1;
        for random in [0, 1, u64::MAX].into_iter().chain((0..1000).map(|_| next_random(&mut state)))
        {
            let exact = -(random.max(1) as f64 / 2f64.powi(64)).ln() * 524_288.0;
            assert!((distance(random, 512 << 10) as f64 - exact - 0.5).abs() < 0.6, "{random}");
        }
    }

    /// A fixed step would always meet the same member of a repeating pattern.
    #[test]
    fn each_size_in_a_pattern_gets_its_own_total() {
        const ROUNDS: u64 = 200_000;
        let (sizes, mut totals, mut state) = ([96, 4000, 12_288], [0; 3], 2);
        let mut left = distance(next_random(&mut state), 4096);
        for (index, &size) in sizes.iter().enumerate().cycle().take(3 * ROUNDS as usize) {
            left = left.checked_sub(size).filter(|&left| left > 0).unwrap_or_else(|| {
                totals[index] += weight(size, 4096);
                distance(next_random(&mut state), 4096)
            });
        }
        for (total, size) in totals.into_iter().zip(sizes) {
            assert!(total.abs_diff(size * ROUNDS) < size * ROUNDS / 20, "{size}: {total}");
        }
    }
}
