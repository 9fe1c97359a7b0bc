//! Internal to softstep: the formats of other profiling tools.
//!
//! Readers yield the same [`Stored`] events as softstep's own file, so that everything after
//! them, `merge` included, treats all profiles alike. Writers take the [`softstep_profile::Profile`].

pub mod async_profiler;
pub mod cpuprofile;
pub mod firefox;
pub mod folded;
mod format;
pub mod gperftools;
mod heap;
pub mod html;
mod import;
pub mod jfr;
mod json;
mod language;
pub mod otlp;
mod palette;
mod part;
pub mod perf_script;
mod periods;
pub mod pprof;
pub mod speedscope;
pub mod stackprof;
pub mod stream;
pub mod svg;
mod unread;
pub mod vmprof;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use flate2::read::MultiGzDecoder;
use softstep_profile::file::{self, Stored};
use softstep_profile::model::MAX_STACK_DEPTH;

pub use format::Format;
pub use heap::{HeapSums, HeapValues};
pub use part::Part;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// A gzipped file may unpack to this much, plus [`MAX_GZIP_RATIO`] times its size.
const GZIP_ALLOWANCE: usize = 32 << 20;
const MAX_GZIP_RATIO: usize = 200;

/// Why a profile could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is softstep's own file, or empty.
    #[error(transparent)]
    File(#[from] file::Error),
    /// It is in no format that softstep knows.
    #[error(
        "not a profile: expected a softstep file, pprof, folded stacks, the text of `perf script`, \
         speedscope, a .cpuprofile or JFR"
    )]
    NotAProfile,
    /// It is in a format that softstep knows of and cannot read truly. The text has the remedy.
    #[error("{0}")]
    Unread(&'static str),
    /// Its compression is broken.
    #[error("the gzip data is damaged or cut short: {0}")]
    Gzip(std::io::Error),
    /// It may be a decompression bomb.
    #[error("it unpacks to over {MAX_GZIP_RATIO} times its size; if you trust it, gunzip it first")]
    GzipTooLarge,
    /// One line of text is not a folded stack.
    #[error(
        "not a profile, or a damaged one: line {line} is not a folded stack with a count, such as \
         `main;work 12`: {excerpt:?}"
    )]
    FoldedLine {
        /// Counted from 1.
        line: usize,
        /// How the line ends.
        excerpt: String,
    },
    /// It is pprof, but breaks that format's rules or softstep's limits.
    #[error("cannot read this pprof profile: {0}")]
    Pprof(&'static str),
    /// It is a Ruby hash, but no whole stackprof dump.
    #[error("cannot read this stackprof dump: {0}")]
    Stackprof(&'static str),
    /// It is the text of `perf script`, but damaged or without samples.
    #[error("cannot read this text of `perf script`: {0}")]
    PerfScript(String),
    /// It is speedscope's JSON, but breaks that format's rules.
    #[error("cannot read this speedscope file: {0}")]
    Speedscope(String),
    /// It is V8's JSON, but breaks that format's rules or softstep's limits.
    #[error("cannot read this .cpuprofile: {0}")]
    Cpuprofile(String),
    /// It is a Flight Recorder file, but damaged, unfinished or without samples.
    #[error("cannot read this Flight Recorder file: {0}")]
    Jfr(&'static str),
    /// It is vmprof's, but too old or too new.
    #[error(
        "this is version {0} of vmprof's format; softstep reads 6 and 7, from vmprof 0.4 to 0.6"
    )]
    VmprofVersion(u8),
    /// A stack is too deep.
    #[error("a stack has more than the limit of {MAX_STACK_DEPTH} frames")]
    TooDeep,
    /// The values overflow.
    #[error("the samples add up to more than the limit of 292 years, or 9 trillion samples")]
    TooHeavy,
}

/// Reads a profile in any format that softstep knows, gzipped or not, recognised by content.
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    read_with_period(bytes, None)
}

/// The same, with the CPU time of one sample for a file that does not give it.
pub fn read_with_period(bytes: &[u8], period_ns: Option<u64>) -> Result<Stored, Error> {
    match bytes.starts_with(GZIP_MAGIC) {
        true => read_plain(&gunzip(bytes)?, period_ns),
        false => read_plain(bytes, period_ns),
    }
}

/// Reads a regular file if it is softstep's own, as the recorder writes it. The samples stay packed,
/// or in the file. `None` if it is in any other format, or gzipped.
pub fn read_own_file(file: &File) -> Result<Option<Stored>, Error> {
    let mut start = [0; GZIP_MAGIC.len()];
    if file.read_exact_at(&mut start, 0).is_ok() && start == GZIP_MAGIC {
        return Ok(None);
    }
    match file::read_file(file) {
        Err(file::Error::NotAProfile) => Ok(None),
        read => Ok(Some(read?)),
    }
}

fn read_plain(bytes: &[u8], period_ns: Option<u64>) -> Result<Stored, Error> {
    if bytes.is_empty() || file::recognises(bytes) {
        Ok(file::read(bytes)?)
    } else if vmprof::recognises(bytes) {
        vmprof::read(bytes)
    } else if gperftools::recognises(bytes) {
        gperftools::read(bytes)
    } else if gperftools::recognises_heap(bytes) {
        gperftools::read_heap(bytes)
    } else if jfr::recognises(bytes) {
        jfr::read(bytes)
    } else if stackprof::is_marshal(bytes) {
        stackprof::read(bytes)
    } else {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        // Text has no NUL, and pprof always has one: the length of its first string.
        let read =
            if text.contains('\0') { pprof::read(bytes) } else { read_text(&text, period_ns) };
        read.map_err(|error| match error {
            Error::NotAProfile | Error::FoldedLine { .. } | Error::Unread(_) => {
                unread::explain(bytes, &text).map_or(error, Error::Unread)
            }
            error => error,
        })
    }
}

fn read_text(text: &str, period_ns: Option<u64>) -> Result<Stored, Error> {
    let keys = json::Keys::of(text);
    if keys.is_empty() {
        match perf_script::recognises(text) {
            true => perf_script::read(text),
            false => folded::read(text, period_ns),
        }
    } else if keys.has("gc_samples") {
        stackprof::read(text.as_bytes())
    } else if speedscope::recognises(&keys, text) {
        speedscope::read(text)
    } else if cpuprofile::recognises(&keys, text) {
        cpuprofile::read(text)
    } else {
        Err(Error::NotAProfile)
    }
}

fn gunzip(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let limit = GZIP_ALLOWANCE + MAX_GZIP_RATIO * bytes.len();
    let mut plain = Vec::new();
    (MultiGzDecoder::new(bytes).take(limit as u64 + 1))
        .read_to_end(&mut plain)
        .map_err(Error::Gzip)?;
    if plain.len() > limit {
        return Err(Error::GzipTooLarge);
    }
    Ok(plain)
}
