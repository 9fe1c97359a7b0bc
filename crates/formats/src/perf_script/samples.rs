//! Groups the lines of `perf script` into samples.

use std::cell::LazyCell;

use softstep_profile::model::MAX_STACK_DEPTH;

use super::line::{self, Frame, Header, Source};
use crate::Error;

/// How many lines are looked at to recognise the format and its fields.
const START_LINES: usize = 200;
/// `--header` writes this before and after what it says.
const HEADER_RULE: &str = "# ========";

/// A frame's line, and the source line that follows it.
pub type FrameText<'a> = (&'a str, Option<&'a str>);

pub struct Sample<'a> {
    pub header: Header<'a>,
    /// Leaf first.
    pub frames: Vec<FrameText<'a>>,
    /// Whether the frames are on lines of their own.
    has_call_graph: bool,
    /// Not so where `-F` has left the first line empty.
    has_header: bool,
}

/// What the text holds besides samples.
#[derive(Default)]
pub struct Remainder {
    pub lost_events: u64,
    /// The number of each line that was not understood.
    pub strange_lines: Vec<usize>,
}

/// The lines with their numbers, but for comments.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Most texts have no header, and are not searched for its end.
    let is_ruled = LazyCell::new(|| text.matches(HEADER_RULE).nth(1).is_some());
    let mut in_header = false;
    // Joined files have a byte order mark at the start of each.
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    let mut lines =
        (1..).zip(lines.map(|it| it.trim_start_matches('\u{feff}').trim_ascii_end())).peekable();
    std::iter::from_fn(move || {
        loop {
            let (number, line) = lines.next()?;
            let has_time =
                || Header::parse(line).is_some_and(|it| it.tid.and(it.time_ns).is_some());
            // The header quotes the command, which may have many lines. A name may start with `#`.
            in_header = if line == HEADER_RULE {
                *is_ruled && !in_header
            } else {
                in_header && !has_time()
            };
            let has_frames = lines.peek().is_some_and(|(_, next)| line::is_frame(next));
            if !in_header && (!line.starts_with('#') || has_frames || has_time()) {
                return Some((number, line));
            }
        }
    })
}

fn start(text: &str) -> impl Iterator<Item = &str> {
    lines(text).map(|(_, line)| line).filter(|line| !line.is_empty()).take(START_LINES)
}

/// Whether the text starts as that of `perf script` does, and as folded stacks and tables do not.
pub fn recognises(text: &str) -> bool {
    let is_distinctive = |line: &str| {
        let last = line.split_whitespace().next_back();
        let may_be_folded = line.contains(';') && last.is_some_and(|it| it.parse::<f64>().is_ok());
        let is_sample = Header::parse(line).is_some_and(|it| {
            it.time_ns.is_some()
                && (it.event.or(it.frame).is_some() || it.tid.is_some() && it.period.is_some())
        });
        let has_path = || Frame::parse(line).module.is_some_and(|it| it.starts_with(['/', '[']));
        let is_frame = line::is_frame_without_tab(line) && (line::is_frame(line) || has_path());
        !may_be_folded && (is_sample || is_frame)
    };
    let has_frame =
        |line| Header::parse(line).is_some_and(|it| it.frame.is_some_and(|it| it.contains(' ')));
    let start = Vec::from_iter(start(text));
    start.iter().copied().any(is_distinctive)
        || start.iter().copied().any(has_frame)
            && start.iter().all(|line| has_frame(line) || Source::parse(line).is_some())
}

/// Whether a sample has a time and an event. All the samples of a file agree in that.
fn fields(header: &Header<'_>) -> (bool, bool) {
    (header.time_ns.is_some(), header.event.is_some())
}

/// Calls `visit` with each sample, in order.
pub fn for_each<'a>(
    text: &'a str,
    mut visit: impl FnMut(&Sample<'a>) -> Result<(), Error>,
) -> Result<Remainder, Error> {
    let headers = start(text).filter(|line| !line::is_frame(line)).filter_map(Header::parse);
    let wanted = headers.map(|header| fields(&header)).max().unwrap_or_default();
    let mut remainder = Remainder::default();
    let mut open: Option<Sample<'a>> = None;
    let mut close = |open: &mut Option<Sample<'a>>| open.take().map_or(Ok(()), |it| visit(&it));
    let mut lines = lines(text).peekable();
    while let Some((number, line)) = lines.next() {
        let takes_frames =
            open.as_ref().is_some_and(|it| it.has_call_graph || it.frames.is_empty());
        if line.is_empty() || line.starts_with('|') && open.is_some() {
            // `-F +srccode` starts its lines with `|`. A blank line ends a sample only if no first
            // line will, so that an editor may add some.
            if line.is_empty() && open.as_ref().is_some_and(|it| !it.has_header) {
                close(&mut open)?;
            }
        } else if line::is_frame(line) || takes_frames && line::is_frame_without_tab(line) {
            if open.is_none() && wanted != (false, false) {
                let why =
                    format!("line {number} is a frame, but the line before it starts no sample");
                return Err(Error::PerfScript(why));
            }
            open.get_or_insert_with(|| Sample::new(None)).add_frame(line)?;
        } else if let Some((_, record)) = line.split_once("PERF_RECORD_") {
            let lost = record.strip_prefix("LOST lost ").and_then(|count| count.parse().ok());
            remainder.lost_events = remainder.lost_events.saturating_add(lost.unwrap_or(0));
        } else {
            let has_frames = lines.peek().is_some_and(|(_, next)| line::is_frame(next));
            let header = Header::parse(line).filter(|it| {
                fields(it) == wanted && (wanted != (false, false) || it.frame.is_some())
            });
            if header.is_none()
                && Source::parse(line).is_some()
                && let Some((_, source)) = open.as_mut().and_then(|it| it.frames.last_mut())
            {
                *source = Some(line);
                continue;
            }
            close(&mut open)?;
            let is_bare = wanted == (false, false);
            let bare =
                || Header::parse(line).filter(|it| is_bare && (has_frames || it.tid.is_some()));
            match header.or_else(bare) {
                Some(header) => open = Some(Sample::new(Some(header))),
                None => remainder.strange_lines.push(number),
            }
        }
    }
    close(&mut open)?;
    Ok(remainder)
}

impl<'a> Sample<'a> {
    fn new(header: Option<Header<'a>>) -> Self {
        let has_header = header.is_some();
        let header = header.unwrap_or_default();
        let frames = Vec::from_iter(header.frame.map(|frame| (frame, None)));
        Self { header, frames, has_call_graph: false, has_header }
    }

    fn add_frame(&mut self, line: &'a str) -> Result<(), Error> {
        // What looked like a frame in the first line was the address of some data.
        if !std::mem::replace(&mut self.has_call_graph, true) {
            self.frames.clear();
        }
        if self.frames.len() == MAX_STACK_DEPTH {
            return Err(Error::TooDeep);
        }
        self.frames.push((line, None));
        Ok(())
    }
}
