//! Folded stacks, the input of flame graph tools: `root;caller;leaf COUNT` on each line.

use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::Profile;
use softstep_profile::analysis::CallTree;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Measure, Mode, Unit};
use softstep_profile::model::{DEFAULT_PERIOD_NS, Table};
use softstep_profile::names::NameId;
use softstep_profile::printable::printable;

use crate::Error;
use crate::import::{Context, Import, Owner, UNKNOWN, named};
use crate::language;
use crate::periods::PeriodCounter;

/// Writes each distinct stack once, in order of names. One count is one period.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let tree = CallTree::of(profile);
    let names = frame_names(profile, &tree);
    // Neighbours in this order share callers, so rounding keeps every subtree within one count.
    let mut counter = PeriodCounter::new(profile.measure.period);
    let mut path = String::new();
    let mut ends = Vec::new();
    let name_of = |id| &names[tree.nodes[id].frame];
    for (id, depth) in tree.depth_first(|id| Some(name_of(id))) {
        ends.truncate(depth);
        path.truncate(ends.last().copied().unwrap_or(0));
        if depth > 0 {
            path.push(';');
        }
        path.push_str(name_of(id));
        ends.push(path.len());
        match counter.count(tree.self_value(id)) {
            0 => {}
            count => writeln!(out, "{path} {count}")?,
        }
    }
    Ok(())
}

/// Scripts look for plain names here. So a function is told from its namesakes only if one of them
/// has the same caller, since their lines would otherwise be joined.
fn frame_names(profile: &Profile, tree: &CallTree) -> Table<NameId, String> {
    let plain = |name| profile.functions[tree.names.example(name)].name.as_str();
    let extended = tree.names.texts().iter().filter(|&(id, text)| text != plain(id));
    let shared = FxHashSet::from_iter(extended.map(|(id, _)| plain(id)));
    let has_namesakes: Table<NameId, bool> =
        tree.names.texts().ids().map(|id| shared.contains(plain(id))).collect();
    let mut must_differ = tree.names.texts().map(|_| false);
    let mut first_callees = FxHashMap::default();
    for node in tree.nodes.values().filter(|node| has_namesakes[node.frame]) {
        let first = *first_callees.entry((node.parent, plain(node.frame))).or_insert(node.frame);
        if first != node.frame {
            (must_differ[first], must_differ[node.frame]) = (true, true);
        }
    }
    let names = tree.names.texts().iter();
    names.map(|(id, text)| frame_text(if must_differ[id] { text } else { plain(id) })).collect()
}

/// The format has no escapes, so whatever would be read as syntax is replaced.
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

/// An empty recording of what the text measures, and the value of one count.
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
        let mut import = Import::new(Measure::time(Mode::Cpu, count_ns), 0);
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
        Some("wall") => Import::new(Measure::time(Mode::Wall, period_ns), 0),
        Some("cpu") => Import::new(Measure::time(Mode::Cpu, period_ns), 0),
        None => Import::new(Measure::new("time", Unit::Nanoseconds), 0),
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
    let context = Context::running(import.thread(Owner::default()));
    let mut ids: FxHashMap<&str, u64> = FxHashMap::default();
    let mut locations = Vec::new();
    for (index, line) in lines(text).filter(|(_, line)| !is_comment(line)) {
        let (frames, value) = split_count(line, unit).ok_or_else(|| bad_line(index, line))?;
        locations.clear();
        for name in frames.trim_end_matches(';').split(';').map(str::trim) {
            let define = || import.frame(named(name, language::of_folded_frame(name)));
            locations.push(*ids.entry(name).or_insert_with(define));
        }
        if let Some(stack) = import.stack(&locations)? {
            import.sample(stack, value, context)?;
        }
    }
    Ok(import.finish(0))
}

/// The frames, and the count times `unit`.
fn split_count(line: &str, unit: u64) -> Option<(&str, u64)> {
    let (frames, count) = line.rsplit_once(char::is_whitespace)?;
    let value = match count.parse::<u64>() {
        Ok(whole) => whole.saturating_mul(unit),
        Err(_) => {
            let count = count.parse::<f64>().ok();
            (count.filter(|n| n.is_finite() && *n >= 0.0)? * unit as f64).round() as u64
        }
    };
    Some((frames.trim_end(), value))
}

fn bad_line(index: usize, line: &str) -> Error {
    const EXCERPT_BYTES: usize = 40;
    Error::FoldedLine {
        line: index + 1,
        excerpt: line[line.floor_char_boundary(line.len().saturating_sub(EXCERPT_BYTES))..].into(),
    }
}
