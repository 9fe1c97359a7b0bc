//! Foreign formats, there and back again, and under damage.

use std::collections::BTreeMap;
use std::io::{Read, Write, sink};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use softstep_formats::{Error, Part, firefox, folded, html, otlp, pprof, read, speedscope, svg};
use softstep_profile::Profile;
use softstep_profile::analysis::Comparison;

type Stacks = Vec<(Vec<String>, u64)>;

fn stacks() -> impl Strategy<Value = Stacks> {
    vec((vec("[ab]|[a-zé<\"][a-z 0-9:#]{0,5}[a-z0-9)]", 1..6), 1..1000u64), 1..20)
}

fn text_of(stacks: &Stacks, line_end: &str) -> String {
    // Without the last `;`, a name that ends in a number could be taken for a second count.
    stacks
        .iter()
        .map(|(frames, count)| format!("{}; {count}{line_end}", frames.join(";")))
        .collect()
}

fn load(bytes: &[u8]) -> Profile {
    Profile::from_stored(read(bytes).unwrap())
}

fn counts(profile: &Profile) -> BTreeMap<String, u64> {
    let mut text = Vec::new();
    folded::write(profile, &mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    let rows = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    rows.map(|(stack, count)| (stack.into(), count.parse().unwrap())).collect()
}

fn gzipped_pprof(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    pprof::write(profile, &mut bytes).unwrap();
    bytes
}

/// Any of them may refuse a profile, but none may panic.
fn write_all_formats(profile: &Profile) {
    for write in [folded::write, pprof::write, svg::write, speedscope::write, firefox::write] {
        let _ = write(profile, &mut sink());
    }
    let _ = svg::write_difference(profile, profile, Comparison::Amounts, &mut sink());
    html::write(profile, &html::Remarks::default(), &mut sink()).unwrap();
    let samples = Part::merged_samples(profile);
    assert!(!otlp::request(&Part::whole(profile, &samples), &[], [1; 16]).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn stacks_survive_folded_text_and_pprof(stacks in stacks(), line_end in " ?\r?\n\n?") {
        let mut wanted = BTreeMap::new();
        for (frames, count) in &stacks {
            *wanted.entry(frames.join(";")).or_default() += count;
        }
        let profile = load(text_of(&stacks, &line_end).as_bytes());
        prop_assert_eq!(&counts(&profile), &wanted);
        prop_assert_eq!(&counts(&load(&gzipped_pprof(&profile))), &wanted);
    }

    #[test]
    fn damaged_gzip_is_refused_or_reads_the_same(stacks in stacks(), at: Index, flip in 1..=255u8) {
        let profile = load(text_of(&stacks, "\n").as_bytes());
        let mut bytes = gzipped_pprof(&profile);
        let at = at.index(bytes.len());
        prop_assert!(read(&bytes[..at]).is_err());
        bytes[at] ^= flip;
        // The time and the system in gzip's header mean nothing.
        if let Ok(stored) = read(&bytes) {
            prop_assert_eq!(counts(&Profile::from_stored(stored)), counts(&profile));
        }
    }

    #[test]
    fn altered_input_never_panics_a_reader_or_a_writer(stacks in stacks(), at: Index, byte: u8) {
        let text = text_of(&stacks, "\n").into_bytes();
        let mut plain = Vec::new();
        GzDecoder::new(&gzipped_pprof(&load(&text))[..]).read_to_end(&mut plain).unwrap();
        for mut bytes in [text, plain] {
            *at.get_mut(&mut bytes) = byte;
            if let Ok(stored) = read(&bytes) {
                write_all_formats(&Profile::from_stored(stored));
            }
        }
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let deep = |frames: usize| format!("{}f 1\n", "f;".repeat(frames - 1));
    write_all_formats(&load(deep(65_536).as_bytes()));
    assert!(matches!(read(deep(65_537).as_bytes()), Err(Error::TooDeep)));
    write_all_formats(&load(b"f 9e12\n"));
    assert!(matches!(read(b"f 9e12\nf 9e12\n"), Err(Error::TooHeavy)));

    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    member.write_all(&[b'\n'; 1 << 20]).unwrap();
    assert!(matches!(read(&member.finish().unwrap().repeat(100)), Err(Error::GzipTooLarge)));
}
