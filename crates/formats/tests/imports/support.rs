//! What a file reads as, in words that a test can compare.

use std::collections::BTreeMap;
use std::io::{Write, sink};

use flate2::Compression;
use flate2::write::GzEncoder;
use softstep_formats::{folded, pprof, read, speedscope};
use softstep_profile::Profile;
use softstep_profile::model::Sample;

#[track_caller]
pub fn load(bytes: impl AsRef<[u8]>) -> Profile {
    let profile = Profile::from_stored(read(bytes.as_ref()).unwrap());
    assert_eq!(profile.warnings, [""; 0]);
    profile
}

#[track_caller]
pub fn assert_refused(bytes: impl AsRef<[u8]>, words: &str) {
    let error = read(bytes.as_ref()).map(drop).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

/// The total of each measure, the main one first, as `NAME: AMOUNT`.
pub fn totals(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let stored = read(bytes.as_ref()).unwrap();
    let measures = stored.recordings[0].measures().into_iter();
    Vec::from_iter(measures.map(|measure| {
        format!(
            "{}: {}",
            measure.name,
            total(&Profile::with_measure(stored.clone(), measure.clone()))
        )
    }))
}

pub fn total(profile: &Profile) -> String {
    profile.measure.amount(profile.total())
}

pub fn notices(profile: &Profile) -> String {
    let notices = profile.recordings.values().flat_map(|recording| &recording.notices);
    Vec::from_iter(notices.map(|notice| &*notice.text)).join("\n")
}

/// `KEY WEIGHT` for each key, in order.
pub fn weights_by(profile: &Profile, key: impl Fn(&Sample) -> String) -> Vec<String> {
    let mut sums = BTreeMap::<String, u64>::new();
    for sample in profile.samples() {
        *sums.entry(key(&sample)).or_default() += sample.value;
    }
    Vec::from_iter(sums.into_iter().map(|(key, sum)| format!("{key} {}", profile.unit().text(sum))))
}

pub fn stacks(profile: &Profile) -> Vec<String> {
    weights_by(profile, |sample| {
        let lines = Vec::from_iter(profile.lines_of(sample.stack));
        let names = lines.iter().rev().map(|line| &*profile.functions[line.function].name);
        Vec::from_iter(names).join(";")
    })
}

/// `PID/TID NAME WEIGHT`.
pub fn threads(profile: &Profile) -> Vec<String> {
    weights_by(profile, |sample| {
        let (thread, image) = (&profile.threads[sample.thread], profile.image_of(sample));
        format!("{}/{} {}", profile.processes[image.process].pid, thread.tid, thread.name_at(0))
    })
}

/// When each sample ended, in microseconds.
pub fn times_us(profile: &Profile) -> Vec<u64> {
    Vec::from_iter(profile.samples().map(|sample| sample.time_ns / 1000))
}

pub fn assert_reads_the_same_however_saved(text: &str) {
    let wide = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(wide.as_bytes()).unwrap();
    let clean = load(text);
    for bytes in [
        Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes)),
        gzip.finish().unwrap(),
        text.replace('\n', "\r").into(),
        format!("\n\n{}", text.replace('\n', "  \n\n")).into(),
        text.replace('\t', "    ").trim_end().into(),
    ] {
        let profile = load(&bytes);
        assert_eq!((stacks(&profile), threads(&profile)), (stacks(&clean), threads(&clean)));
        assert_eq!(notices(&profile), notices(&clean));
    }
}

/// Cuts the file at each byte, and alters each byte.
pub fn assert_damage_never_panics(bytes: impl AsRef<[u8]>) {
    let bytes = bytes.as_ref();
    for at in 0..bytes.len() {
        let altered = [0xff, b'9', bytes[at] ^ 1]
            .map(|byte| [&bytes[..at], &[byte], &bytes[at + 1..]].concat());
        for stored in altered.iter().map(|it| &it[..]).chain([&bytes[..at]]).flat_map(read) {
            let profile = Profile::from_stored(stored);
            if at % 16 == 0 {
                for write in [folded::write, pprof::write, speedscope::write] {
                    write(&profile, &mut sink()).unwrap();
                }
            }
        }
    }
}
