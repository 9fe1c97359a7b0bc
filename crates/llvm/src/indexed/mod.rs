//! The indexed profile, `.profdata`: a header, a summary, and a hash table of functions by name.

mod read;
mod summary;
mod write;

pub use read::read;
pub use write::write;

const MAGIC: u64 = u64::from_le_bytes(*b"\xfflprofi\x81");
/// The newest that clang 14 reads. Every later LLVM reads it too.
const VERSION: u32 = 7;
/// That of LLVM 22.
const NEWEST_VERSION: u32 = 13;

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::counts::{Function, Identity, Site};
    use crate::version::Kind;
    use crate::{Counts, Error};

    fn counts() -> impl Strategy<Value = Counts> {
        let site =
            |values: Vec<u64>| Site(values.into_iter().zip([9, 5, 5]).map(Into::into).collect());
        let sites = || vec(vec(any::<u64>(), 0..4).prop_map(site), 0..10);
        let identity = (vec(b'a'..b'e', 1..4), prop_oneof![0..2u64, Just(1 << 60)])
            .prop_map(|(name, hash)| Identity { name, hash });
        let function = (vec(0..1u64 << 50, 1..6), [sites(), sites()])
            .prop_map(|(counters, sites)| Function { counters, sites });
        (0..4u64, btree_map(identity, function, 0..12)).prop_map(|(flags, functions)| {
            let mut counts = Counts::default();
            counts.admit(Kind::split(flags << 56).unwrap().1).unwrap();
            counts.has_short_hashes = flags == 0;
            for (identity, function) in functions {
                let index = counts.place(identity, function.shape()).unwrap();
                counts.functions[index] = function;
            }
            counts
        })
    }

    proptest! {
        #![proptest_config(Config {
            cases: 32,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn what_is_written_reads_back(counts in counts()) {
            let again = read(&write(&counts)).unwrap();
            prop_assert_eq!((again.kind, again.has_short_hashes), (counts.kind, counts.has_short_hashes));
            prop_assert!(again.iter().eq(counts.iter()));
        }

        #[test]
        fn a_file_that_is_cut_short_is_refused(counts in counts(), cut: prop::sample::Index) {
            let bytes = write(&counts);
            prop_assert!(read(&bytes[..cut.index(bytes.len() - 16)]).is_err());
        }
    }

    #[test]
    fn text_is_not_a_profile() {
        assert_eq!(read(b"main\n# Func Hash:\n10\n").unwrap_err(), Error::NotIndexed);
    }
}
