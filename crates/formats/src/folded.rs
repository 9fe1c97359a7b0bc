//! Folded stacks, the input of flame graph tools: `root;caller;leaf COUNT` on each line.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use softstep_profile::Profile;
use softstep_profile::analysis::CallTree;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Measure, Mode, Unit};
use softstep_profile::model::DEFAULT_PERIOD_NS;
use softstep_profile::printable::printable;

use crate::Error;
use crate::import::{Context, Import, Task, UNKNOWN, named};
use crate::language;
use crate::periods::PeriodCounter;

/// Writes each distinct stack once, in order of names. One count is one period.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let tree = CallTree::of(profile);
    let names = tree.names.map(|name| frame_text(name));
    // Neighbours in this order share callers, so rounding keeps every subtree within one count.
    let mut counter = PeriodCounter::new(profile.period_ns());
    let mut path = String::new();
    let mut ends = Vec::new();
    for id in tree.depth_first(|node| &names[node.name]) {
        let node = &tree.nodes[id];
        ends.truncate(node.depth);
        path.truncate(ends.last().copied().unwrap_or(0));
        if node.depth > 0 {
            path.push(';');
        }
        path.push_str(&names[node.name]);
        ends.push(path.len());
        match counter.count(node.self_ns) {
            0 => {}
            count => writeln!(out, "{path} {count}")?,
        }
    }
    Ok(())
}

/// The format has no escapes, so a name gives up whatever would be read as syntax.
pub(crate) fn frame_text(name: &str) -> String {
    let text = printable(name).trim().replace(';', ":");
    match text.as_str() {
        "" => UNKNOWN.into(),
        _ if is_comment(&text) => text.replacen('#', "\\#", 1),
        _ => text,
    }
}

fn is_comment(line: &str) -> bool {
    line == "#" || line.starts_with("# ")
}

/// Whether the start of a file is as [`write`] leaves it. Lines of one frame could be any list of
/// words and numbers, so there `is_function` has to know the first.
pub(crate) fn is_written(start: &[u8], is_function: &dyn Fn(&str) -> bool) -> bool {
    let text = String::from_utf8_lossy(start);
    // The last line may be cut short.
    let whole = text.rsplit_once('\n').map(|(whole, _)| whole);
    let Some(whole) = whole else { return text.matches(';').count() > 100 };
    let stacks = whole.lines().map(|line| {
        line.rsplit_once(' ').filter(|(_, count)| count.parse::<u64>().is_ok()).map(|it| it.0)
    });
    stacks.collect::<Option<Vec<_>>>().is_some_and(|stacks| {
        stacks.iter().any(|stack| stack.contains(';'))
            || stacks.first().is_some_and(|name| is_function(name))
    })
}

/// The lines that are not blank, each with its index.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Joined files have a byte order mark at the start of each.
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    lines.enumerate().filter(|(_, line)| !line.is_empty())
}

/// An empty recording of what the text measures, and the weight of one count.
fn begin(text: &str, period_ns: Option<u64>) -> Result<(Import, u64), Error> {
    let header = |key: &str| {
        let mut pairs =
            lines(text).filter_map(|(_, line)| line.strip_prefix("# ")?.split_once(':'));
        let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
        Some(value.trim().to_lowercase())
    };
    let mut stacks = lines(text).map(|(_, line)| line).filter(|line| !is_comment(line)).peekable();
    if stacks.peek().is_none() {
        return Err(Error::NotAProfile);
    }
    if header("austin").is_none() {
        let has_two_counts = |line| split_count(line, 1).and_then(|it| split_count(it.0, 1));
        if stacks.all(|line| has_two_counts(line).is_some()) {
            return Err(Error::Unread(
                "each line has two counts, as difffolded.pl writes; give the two profiles to \
                 `softstep diff`, or if the first number is part of a name, put a `;` after it",
            ));
        }
        let count_ns = period_ns.unwrap_or(DEFAULT_PERIOD_NS);
        let mut import = Import::new(Mode::Cpu, count_ns, 0);
        if period_ns.is_none() {
            let text = "each count of the folded stacks was read as a millisecond; give their \
                        true length with --period";
            import.note(text.into());
        }
        return Ok((import, count_ns));
    }
    // Austin's counts are microseconds.
    let interval_us = header("interval").and_then(|text| text.parse::<u32>().ok());
    let period_ns = u64::from(interval_us.filter(|&us| us > 0).unwrap_or(100)) * 1000;
    let import = match header("mode").as_deref() {
        Some("wall") => Import::new(Mode::Wall, period_ns, 0),
        Some("cpu") => Import::new(Mode::Cpu, period_ns, 0),
        None => Import::measuring(Measure { name: "time".into(), unit: Unit::Nanoseconds }, 0),
        Some(_) => {
            return Err(Error::Unread(
                "this file of Austin's holds changes in memory; record it without --memory and \
                 --full",
            ));
        }
    };
    Ok((import, 1000))
}

/// Reads folded text. Unless a header says more, a count is one period: by default that of a
/// recording, so that what softstep exports reads back the same.
pub fn read(text: &str, period_ns: Option<u64>) -> Result<Stored, Error> {
    let (mut import, unit) = begin(text, period_ns)?;
    let context = Context::running(import.thread(Task::default()));
    let mut ids: FxHashMap<&str, u64> = FxHashMap::default();
    let mut locations = Vec::new();
    for (index, line) in lines(text).filter(|(_, line)| !is_comment(line)) {
        let (frames, weight) = split_count(line, unit).ok_or_else(|| bad_line(index, line))?;
        locations.clear();
        for name in frames.trim_end_matches(';').split(';').map(str::trim) {
            let define = || import.frame(named(name, language::of_folded_frame(name)));
            locations.push(*ids.entry(name).or_insert_with(define));
        }
        if let Some(stack) = import.stack(&locations)? {
            import.sample(stack, weight, context)?;
        }
    }
    Ok(import.finish(0))
}

/// The frames, and the count times `unit`.
fn split_count(line: &str, unit: u64) -> Option<(&str, u64)> {
    let (frames, count) = line.rsplit_once(char::is_whitespace)?;
    let weight = match count.parse::<u64>() {
        Ok(whole) => whole.saturating_mul(unit),
        Err(_) => {
            let count = count.parse::<f64>().ok();
            (count.filter(|n| n.is_finite() && *n >= 0.0)? * unit as f64).round() as u64
        }
    };
    Some((frames.trim_end(), weight))
}

fn bad_line(index: usize, line: &str) -> Error {
    const EXCERPT_BYTES: usize = 40;
    Error::FoldedLine {
        line: index + 1,
        excerpt: line[line.floor_char_boundary(line.len().saturating_sub(EXCERPT_BYTES))..].into(),
    }
}
