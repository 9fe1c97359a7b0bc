//! speedscope's JSON to stored events.

use std::collections::BTreeMap;

use serde::Deserialize;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Function, Measure, Unit};
use softstep_profile::model::MAX_STACK_DEPTH;

use super::meaning::Meaning;
use crate::import::{Context, Import, MAIN_MEASURE, Owner, named};
use crate::json::{self, Keys};
use crate::{Error, language};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    shared: Shared,
    profiles: Vec<Profile>,
    active_profile_index: Option<usize>,
    softstep: Option<Meaning>,
}

#[derive(Deserialize)]
struct Shared {
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    name: Option<String>,
    file: Option<String>,
    line: Option<f64>,
}

/// One struct for both kinds, since serde would hold all of a tagged enum in memory twice.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    #[serde(rename = "type")]
    kind: Kind,
    name: Option<String>,
    unit: ValueUnit,
    start_value: Option<f64>,
    #[serde(default)]
    samples: Vec<Vec<u32>>,
    #[serde(default)]
    weights: Vec<f64>,
    #[serde(default)]
    events: Vec<FrameEvent>,
    softstep: Option<Owner>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Sampled,
    Evented,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ValueUnit {
    None,
    Bytes,
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
}

#[derive(Deserialize)]
struct FrameEvent {
    #[serde(rename = "type")]
    edge: Edge,
    frame: u32,
    at: f64,
}

#[derive(Deserialize)]
enum Edge {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

impl ValueUnit {
    /// softstep's unit for it, and the weight of one.
    fn scale(self) -> (Unit, f64) {
        match self {
            Self::None => (Unit::Samples, Unit::Samples.scale() as f64),
            Self::Bytes => (Unit::Bytes, 1.0),
            Self::Nanoseconds => (Unit::Nanoseconds, 1.0),
            Self::Microseconds => (Unit::Nanoseconds, 1e3),
            Self::Milliseconds => (Unit::Nanoseconds, 1e6),
            Self::Seconds => (Unit::Nanoseconds, 1e9),
        }
    }
}

fn damaged(why: &str) -> Error {
    Error::Speedscope(why.into())
}

/// Whether JSON with these keys is speedscope's, whole or not.
pub fn recognises(keys: &Keys, text: &str) -> bool {
    keys.has("$schema") && text.contains("speedscope.app")
        || !keys.has("meta") && keys.has("shared") && keys.has("profiles")
}

/// Reads each profile as a thread. If their units differ, each is a measure, and the main one is
/// that of the profile which speedscope opens.
pub fn read(text: &str) -> Result<Stored, Error> {
    let file: File =
        serde_json::from_str(text).map_err(|error| Error::Speedscope(json::complaint(&error)))?;
    let active = file.active_profile_index.and_then(|index| file.profiles.get(index));
    let unit = active.or(file.profiles.first()).map_or(Unit::Samples, |it| it.unit.scale().0);
    let main = match file.softstep.map(Meaning::into_measure) {
        Some(stated) if !stated.is_time() || unit == Unit::Nanoseconds => stated,
        _ => measure_in(unit),
    };
    // speedscope has only `none` for counts, which are whole numbers here.
    let is_count = matches!(main.unit, Unit::Count | Unit::Other(_));
    let mut import = Import::new(main, 0);
    let mut measures = BTreeMap::from([(unit, Some(MAIN_MEASURE))]);
    let frames =
        Vec::from_iter(file.shared.frames.into_iter().map(|it| import.frame(function(it))));

    let timed = file
        .profiles
        .iter()
        .filter(|it| it.kind == Kind::Evented && it.unit.scale().0 == Unit::Nanoseconds);
    let origin_ns = timed.filter_map(|it| Some(it.start()? * it.unit.scale().1)).reduce(f64::min);
    let mut reader = Reader { unknown: import.unknown_stack(), import, frames, origin_ns };
    for mut profile in file.profiles {
        let (unit, scale) = profile.unit.scale();
        let add = || reader.import.add_measure(measure_in(unit), unit.word());
        let Some(measure) = *measures.entry(unit).or_insert_with(add) else { continue };
        let scale = if is_count && measure == MAIN_MEASURE { 1.0 } else { scale };
        let thread_name = profile.name.take().unwrap_or_default();
        let owner = profile.softstep.take().unwrap_or(Owner { thread_name, ..Owner::default() });
        let context = Context { measure, ..Context::running(reader.import.thread(owner)) };
        match profile.kind {
            Kind::Sampled => reader.add_sampled(&profile, scale, context)?,
            Kind::Evented => reader.add_evented(&profile, scale, context)?,
        }
    }
    Ok(reader.import.finish(0))
}

/// Other tools' files do not say whether their time is CPU time or wall time.
fn measure_in(unit: Unit) -> Measure {
    match unit {
        Unit::Nanoseconds => Measure::new(Measure::TIME, unit),
        Unit::Bytes => Measure::new("memory", unit),
        _ => Measure::samples(),
    }
}

fn function(frame: Frame) -> Function {
    let name = frame.name.unwrap_or_default();
    let file = frame.file.filter(|file| !file.is_empty());
    let language =
        file.as_deref().map_or_else(|| language::of_folded_frame(&name), language::of_file);
    Function { file, first_line: frame.line.unwrap_or(0.0) as u32, ..named(&name, language) }
}

impl Profile {
    fn start(&self) -> Option<f64> {
        let first = self.events.first()?.at;
        Some(self.start_value.map_or(first, |start| start.min(first)))
    }
}

struct Reader {
    import: Import,
    /// The location of each frame.
    frames: Vec<u64>,
    unknown: u64,
    /// When the earliest evented profile began, of those whose events are placed in time.
    origin_ns: Option<f64>,
}

impl Reader {
    fn location(&self, frame: u32) -> Result<u64, Error> {
        let location = self.frames.get(frame as usize).copied();
        location.ok_or_else(|| damaged("it refers to a frame that it does not hold"))
    }

    /// Samples have an order but no times, since the gaps between them are left out.
    fn add_sampled(
        &mut self,
        profile: &Profile,
        scale: f64,
        context: Context,
    ) -> Result<(), Error> {
        if profile.samples.len() != profile.weights.len() {
            return Err(damaged("a profile does not have one weight for each sample"));
        }
        for (frames, &weight) in profile.samples.iter().zip(&profile.weights) {
            if weight < 0.0 {
                return Err(damaged("it has negative weights, as a difference of two has"));
            }
            let locations = frames.iter().map(|&frame| self.location(frame));
            let locations = locations.collect::<Result<Vec<_>, _>>()?;
            let stack = self.import.stack(&locations)?.unwrap_or(self.unknown);
            self.import.sample(stack, (weight * scale).round() as u64, context)?;
        }
        Ok(())
    }

    /// The time between two events is a sample, unless no frame is open.
    fn add_evented(
        &mut self,
        profile: &Profile,
        scale: f64,
        context: Context,
    ) -> Result<(), Error> {
        let start = profile.start().unwrap_or(0.0);
        let origin_ns = self.origin_ns.filter(|_| profile.unit.scale().0 == Unit::Nanoseconds);
        let start_ns = origin_ns.map(|origin_ns| (start * scale - origin_ns).round() as u64);
        // Each open frame, with the stack that ends in it.
        let mut open: Vec<(u32, u64)> = Vec::new();
        let mut last = 0;
        for event in &profile.events {
            let now = ((event.at - start) * scale).round() as u64;
            let weight = (now.checked_sub(last).filter(|_| event.at >= start))
                .ok_or_else(|| damaged("its events are not in the order of time"))?;
            last = now;
            let top = open.last().map(|&(_, stack)| stack);
            if let Some(stack) = top {
                let time_ns = start_ns.map_or(0, |start_ns| start_ns.saturating_add(now));
                self.import.sample_at(time_ns, stack, weight, context)?;
            }
            match event.edge {
                Edge::Open if open.len() == MAX_STACK_DEPTH => return Err(Error::TooDeep),
                Edge::Open => {
                    let location = self.location(event.frame)?;
                    open.push((event.frame, self.import.callee(top, location)));
                }
                Edge::Close if open.pop().is_some_and(|(frame, _)| frame == event.frame) => {}
                Edge::Close => {
                    return Err(damaged("an event closes a frame that is not innermost"));
                }
            }
        }
        match open.is_empty() {
            true => Ok(()),
            false => Err(damaged("a profile ends with frames that are never closed")),
        }
    }
}
