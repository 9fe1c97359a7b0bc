//! The text of `perf script`, with or without call graphs, and with any of the usual fields.

mod event;
mod line;
mod samples;

use rustc_hash::FxHashMap;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Language, Line, Place};

use self::event::PerfEvent;
use self::line::{Frame, Header, Source};
pub use self::samples::recognises;
use self::samples::{FrameText, Remainder};
use crate::Error;
use crate::import::{Context, Import, MAIN_MEASURE, Owner, UNKNOWN, named};

/// What is known of one event after a first pass.
struct Tally {
    order: usize,
    /// Its first period, if every sample has one.
    period: Option<u64>,
}

/// What has to be known before the first sample can be stored.
#[derive(Default)]
struct Survey<'a> {
    events: FxHashMap<PerfEvent<'a>, Tally>,
    /// The first name of each process's main thread, or else of any of its threads.
    programs: FxHashMap<u32, (&'a str, bool)>,
    lacks_ids: bool,
    first_ns: Option<u64>,
}

fn event_of<'a>(header: &Header<'a>) -> PerfEvent<'a> {
    PerfEvent::new(header.event.unwrap_or(""))
}

impl<'a> Survey<'a> {
    fn add(&mut self, header: &Header<'a>) {
        let first = Tally { order: self.events.len(), period: header.period };
        let tally = self.events.entry(event_of(header)).or_insert(first);
        tally.period = header.period.and(tally.period);
        self.lacks_ids |= header.tid.is_none();
        self.first_ns = self.first_ns.into_iter().chain(header.time_ns).min();
        if let Some(pid) = header.pid {
            let is_main = header.tid == Some(pid);
            let known = self.programs.entry(pid).or_insert((header.command, is_main));
            if is_main && !known.1 {
                *known = (header.command, true);
            }
        }
    }

    /// Unless `-F +pid` asks for it, perf does not say which process a thread is of.
    fn owner(&mut self, header: &Header<'a>) -> Owner {
        let name = if self.lacks_ids { header.command_with_id } else { header.command };
        let tid = header.tid.filter(|_| !self.lacks_ids).unwrap_or(0);
        let program = header.pid.and_then(|pid| self.programs.get_mut(&pid)).map(|(program, _)| {
            // The main thread's name changes at an `exec`.
            if header.pid == header.tid {
                *program = name;
            }
            *program
        });
        let (program, thread_name) = (program.unwrap_or(name).into(), name.into());
        Owner { pid: header.pid.unwrap_or(0), program, tid, thread_name }
    }
}

/// Reads each event as a measure of its own. The main one is a clock if there is one, or else
/// cycles, or else the first.
pub fn read(text: &str) -> Result<Stored, Error> {
    let mut survey = Survey::default();
    let remainder = samples::for_each(text, |sample| {
        survey.add(&sample.header);
        Ok(())
    })?;
    let mut events = Vec::from_iter(survey.events.drain());
    events.sort_by_key(|(event, tally)| (event.rank(), tally.order));
    let Some((main, others)) = events.split_first() else {
        return Err(Error::PerfScript("it has no samples; record for longer".into()));
    };
    let describe = |(event, tally): &(PerfEvent<'_>, Tally)| {
        let period =
            tally.period.or_else(|| event.stated_period(text)).filter(|&period| period > 0);
        (event.measure(period), period)
    };
    let ((measure, fixed_value), period) = describe(main);
    // A sample's time is its end, so the recording begins before the first.
    let lead_ns = period.filter(|_| measure.is_time()).unwrap_or(1);
    let mut import = Import::new(measure, 0);
    let mut measures = FxHashMap::from_iter([(main.0, (MAIN_MEASURE, period, fixed_value))]);
    for other in others {
        let ((measure, fixed_value), period) = describe(other);
        let Some(id) = import.add_measure(measure, other.0.0) else { break };
        measures.insert(other.0, (id, period, fixed_value));
    }
    warn(&mut import, &remainder);

    let mut stacks = Stacks { unknown: import.unknown_stack(), locations: FxHashMap::default() };
    samples::for_each(text, |sample| {
        let header = &sample.header;
        let Some(&(measure, period, fixed_value)) = measures.get(&event_of(header)) else {
            return Ok(());
        };
        let context = Context { measure, ..Context::running(import.thread(survey.owner(header))) };
        let stack = stacks.add(&sample.frames, &mut import)?;
        let value = fixed_value.or(header.period).or(period).unwrap_or(0);
        let since_first_ns = header.time_ns.zip(survey.first_ns).map(|(now, first)| now - first);
        let time_ns = since_first_ns.map_or(0, |ns| ns.saturating_add(lead_ns));
        import.sample_at(time_ns, stack, value, context)
    })?;
    Ok(import.finish(0))
}

fn warn(import: &mut Import, rest: &Remainder) {
    if let Some(first) = rest.strange_lines.first() {
        import.warn(format!(
            "{} line(s) are neither samples nor frames and were skipped; the first is line {first}",
            rest.strange_lines.len()
        ));
    }
    if rest.lost_events > 0 {
        let lost = rest.lost_events;
        import.warn(format!("perf lost {lost} event(s); record with a larger --mmap-pages"));
    }
}

struct Stacks<'a> {
    unknown: u64,
    /// By the lines of a frame and of what is inlined in it.
    locations: FxHashMap<Vec<FrameText<'a>>, u64>,
}

impl<'a> Stacks<'a> {
    fn add(&mut self, frames: &[FrameText<'a>], import: &mut Import) -> Result<u64, Error> {
        let mut locations = Vec::new();
        for texts in frames.chunk_by(is_inlined_in).rev() {
            locations.push(match self.locations.get(texts) {
                Some(&location) => location,
                None => *self.locations.entry(texts.into()).or_insert(location(texts, import)),
            });
        }
        Ok(import.stack(&locations)?.unwrap_or(self.unknown))
    }
}

/// perf repeats the address for each function that is inlined there.
fn is_inlined_in(inner: &FrameText<'_>, outer: &FrameText<'_>) -> bool {
    inner.1.unwrap_or(inner.0).ends_with("(inlined)")
        && Frame::parse(inner.0).address == Frame::parse(outer.0).address
}

fn location(texts: &[FrameText<'_>], import: &mut Import) -> u64 {
    let frames = Vec::from_iter(texts.iter().map(|(text, _)| Frame::parse(text)));
    let path = frames.iter().find_map(|frame| frame.module);
    let module = path.map(|path| path.rsplit('/').next().unwrap_or(path));
    let is_generated = module.is_some_and(|name| {
        name.starts_with("perf-") && name.ends_with(".map") || name.starts_with("jitted-")
    });
    let language = if is_generated { Language::JIT } else { Language::NATIVE };
    // The address may be one in the file or one in memory, so it is no name for a function.
    let nameless = match module {
        _ if is_generated => "[generated code]".into(),
        Some(name) => format!("[{:.255}]", name.trim_matches(['[', ']'])),
        None => UNKNOWN.into(),
    };
    let lines = frames.iter().zip(texts).map(|(frame, (_, source))| {
        let source = source.and_then(Source::parse).unwrap_or_default();
        let function = import.function(named(frame.symbol.unwrap_or(&nameless), language));
        Line { file: source.file.map(Into::into), ..Line::new(function, source.line) }
    });
    let lines = lines.collect();
    let place = match path.filter(|_| !is_generated) {
        Some(path) => {
            Place::Native { module: import.module(path, &[]), address: frames[0].address }
        }
        None => Place::Symbolic,
    };
    import.location_at(place, lines)
}
