//! Folded stacks, the input of flame graph tools: `root;caller;leaf COUNT` on each line.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use softstep_profile::Profile;
use softstep_profile::analysis::CallTree;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Event, Function, Mode, State};
use softstep_profile::model::DEFAULT_PERIOD_NS;
use softstep_profile::printable::printable;

use crate::Error;
use crate::import::{Context, Import, Task, UNKNOWN};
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

/// Reads folded text. One count is one millisecond.
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    let text = String::from_utf8_lossy(bytes);
    let mut import = Import::new(Mode::Cpu, DEFAULT_PERIOD_NS, 0);
    let context =
        Context { thread: import.thread(Task::default()), state: State::Running, labels: 0 };
    let mut ids: FxHashMap<&str, u64> = FxHashMap::default();
    let mut locations = Vec::new();
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (index, line) in lines.enumerate() {
        // Joined files have a byte order mark at the start of each.
        let line = line.trim_start_matches('\u{feff}').trim_end();
        if line.is_empty() || is_comment(line.trim_start()) {
            continue;
        }
        let (frames, weight_ns) = split_count(line).ok_or_else(|| bad_line(index, line))?;
        locations.clear();
        for name in frames.trim_end_matches(';').split(';').map(str::trim) {
            let name = if name.is_empty() { UNKNOWN } else { name };
            let id = ids.len() as u64;
            locations.push(*(ids.entry(name)).or_insert_with(|| define(&mut import, id, name)));
        }
        if let Some(stack) = import.stack(&locations)? {
            import.sample(stack, weight_ns, context)?;
        }
    }
    if ids.is_empty() {
        return Err(Error::NotAProfile);
    }
    Ok(import.finish(0))
}

fn split_count(line: &str) -> Option<(&str, u64)> {
    let (frames, count) = line.rsplit_once(char::is_whitespace)?;
    let weight_ns = match count.parse::<u64>() {
        Ok(whole) => whole.saturating_mul(DEFAULT_PERIOD_NS),
        Err(_) => {
            let count = count.parse::<f64>().ok();
            (count.filter(|n| n.is_finite() && *n >= 0.0)? * DEFAULT_PERIOD_NS as f64).round()
                as u64
        }
    };
    Some((frames.trim_end(), weight_ns))
}

fn bad_line(index: usize, line: &str) -> Error {
    const EXCERPT_BYTES: usize = 40;
    Error::FoldedLine {
        line: index + 1,
        excerpt: line[line.floor_char_boundary(line.len().saturating_sub(EXCERPT_BYTES))..].into(),
    }
}

/// Defines a function, and gives the id of its one location.
fn define(import: &mut Import, id: u64, name: &str) -> u64 {
    import.recording.push(Event::Function(Function {
        id,
        name: name.into(),
        linkage_name: None,
        file: None,
        first_line: 0,
        kind: language::of_folded_frame(name),
    }));
    import.location(id, 0)
}
