//! What a file's name promises and what a file holds, so that no output misleads or destroys.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use softstep_profile::file;

use crate::{GZIP_MAGIC, folded, gperftools, stackprof};

/// How much of a file is looked at.
const START_BYTES: u64 = 64 << 10;
/// pprof has no magic number, so a file up to this size is read whole to see whether it is one.
const MAX_PPROF_BYTES: u64 = 64 << 20;

/// A format that softstep writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Format {
    Softstep,
    /// LLVM's indexed counts.
    Profdata,
    Folded,
    Pprof,
    Html,
    Svg,
    Speedscope,
    Firefox,
    Llvm,
    Jfr,
    Gperftools,
    Stackprof,
    Vmprof,
}

impl Format {
    /// The formats that a file of this name may be expected to hold, in any letter case. `None` if
    /// the name promises nothing, and empty if softstep writes nothing of the kind.
    pub fn promised_by(path: &Path) -> Option<&'static [Self]> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let (stem, extension) = name.rsplit_once('.')?;
        Some(match (stem.rsplit_once('.').map_or("", |(_, inner)| inner), extension) {
            (_, "softstep") => &[Self::Softstep],
            (_, "profdata") => &[Self::Profdata],
            (_, "folded" | "collapsed") => &[Self::Folded],
            ("json" | "svg" | "html" | "txt" | "folded" | "softstep" | "tar", "gz") => &[],
            (_, "pprof" | "pb" | "gz") => &[Self::Pprof],
            (_, "html" | "htm") => &[Self::Html],
            (_, "svg") => &[Self::Svg],
            ("speedscope", "json") | (_, "speedscope") => &[Self::Speedscope],
            (_, "json") => &[Self::Speedscope, Self::Firefox],
            (_, "jfr") => &[Self::Jfr],
            (_, "txt") => &[Self::Folded, Self::Llvm],
            (_, "png" | "jpg" | "jpeg" | "gif" | "pdf" | "svgz" | "csv" | "tsv" | "xml") => &[],
            (_, "dot" | "md" | "zip" | "tar" | "tgz" | "cpuprofile" | "pstats" | "profraw") => &[],
            _ => return None,
        })
    }

    /// Its name on the command line.
    pub fn word(self) -> &'static str {
        match self {
            Self::Softstep => "softstep",
            Self::Profdata => "profdata",
            Self::Folded => "folded",
            Self::Pprof => "pprof",
            Self::Html => "html",
            Self::Svg => "svg",
            Self::Speedscope => "speedscope",
            Self::Firefox => "firefox",
            Self::Llvm => "llvm",
            Self::Jfr => "jfr",
            Self::Gperftools => "gperftools",
            Self::Stackprof => "stackprof",
            Self::Vmprof => "vmprof",
        }
    }

    /// Refuses a name that promises another format, and says how to get that one.
    pub fn check_name(self, path: &Path) -> io::Result<()> {
        let remedy = match Self::promised_by(path) {
            None => return Ok(()),
            Some(promised) if promised.contains(&self) => return Ok(()),
            Some([]) => "softstep writes no such files".into(),
            Some([Self::Softstep]) => "`softstep record` and `softstep merge` write those".into(),
            Some([Self::Profdata]) => "`softstep pgo` writes those".into(),
            Some([other, ..]) => format!(
                "`softstep export --format {} -o {}` makes that from a recording",
                other.word(),
                path.display()
            ),
        };
        let word = self.word();
        Err(io::Error::other(format!("its name promises another format than {word}: {remedy}")))
    }

    /// Refuses to let this format take the place of a file of another kind. All exports are one
    /// kind. `is_function` tells whether a name is in the profile that is being written.
    pub fn check_contents(self, path: &Path, is_function: &dyn Fn(&str) -> bool) -> io::Result<()> {
        let Some(found) = fs::metadata(path).ok().filter(|it| it.is_file() && it.len() > 0) else {
            return Ok(());
        };
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let mut start = Vec::new();
        (&mut file).take(START_BYTES).read_to_end(&mut start)?;
        let (is_alike, kind) = match self {
            Self::Softstep => (file::begins(&start), "a softstep profile"),
            Self::Profdata => (start.starts_with(b"\xfflprofi\x81"), "an indexed LLVM profile"),
            _ => {
                let is_binary = start.starts_with(GZIP_MAGIC) || start.contains(&0);
                let is_named = Self::promised_by(path) == Some(&[Self::Folded]);
                let is_export = starts_as_export(&start)
                    || !is_binary && folded::is_written(&start, &|it| is_named || is_function(it))
                    || is_binary && found.len() <= MAX_PPROF_BYTES && is_pprof(start, file)?;
                (is_export, "an exported profile")
            }
        };
        match is_alike {
            true => Ok(()),
            false => Err(io::Error::other(format!("it exists and is not {kind}"))),
        }
    }
}

fn starts_as_export(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let marks = [
        ("<!doctype html>", " · softstep</title>"),
        ("<?xml", "Flame graph stack visualization"),
        ("{\"$schema\"", "speedscope.app/"),
        ("{\"meta\"", "\"preprocessedProfileVersion\""),
        ("FLR\0", ""),
    ];
    marks.iter().any(|(opening, mark)| text.starts_with(opening) && text.contains(mark))
        || gperftools::recognises(start)
        || stackprof::is_dump(start)
        || is_llvm_text(&text)
}

/// Whether it opens with `FUNCTION:TOTAL:ENTRIES` and an indented line that has an offset.
fn is_llvm_text(text: &str) -> bool {
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    let mut lines = text.lines();
    let head = Vec::from_iter(lines.next().unwrap_or_default().rsplitn(3, ':'));
    let body = lines.next().and_then(|line| line.strip_prefix(' ')?.split_once(": "));
    matches!(head[..], [entries, total, _] if is_number(entries) && is_number(total))
        && body.is_some_and(|(offset, _)| is_number(offset))
}

fn is_pprof(mut bytes: Vec<u8>, mut rest: File) -> io::Result<bool> {
    rest.read_to_end(&mut bytes)?;
    let plain =
        if bytes.starts_with(GZIP_MAGIC) { crate::gunzip(&bytes).ok() } else { Some(bytes) };
    Ok(plain.is_some_and(|plain| crate::pprof::read(&plain).is_ok()))
}
