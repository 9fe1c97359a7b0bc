//! pprof to stored events.

use std::cell::Cell;

use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::FxHashMap;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{
    Event, Function, Language, Line, Measure, Mode, Place, State, Unit,
};
use softstep_profile::model::DEFAULT_PERIOD_NS;

use super::{SIGNATURE, key, proto};
use crate::Error;
use crate::import::{Context, Import, MAIN_MEASURE, Owner, UNKNOWN, named};
use crate::language;

/// Strings are shared in pprof and copied here. The copies may total this many times the file.
const MAX_TEXT_RATIO: usize = 256;

/// Reads pprof that is not gzipped.
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    let message =
        proto::Profile::decode(Bytes::copy_from_slice(bytes)).map_err(|_| Error::NotAProfile)?;
    if message.sample_types.is_empty() || !message.strings.first().is_some_and(Bytes::is_empty) {
        return Err(Error::NotAProfile);
    }
    let source = Source { message, text_allowance: Cell::new(MAX_TEXT_RATIO * bytes.len()) };
    let message = &source.message;
    let (columns, mut import) = source.begin()?;
    let locations = source.add_code(&mut import)?;
    source.add_samples(&columns, &locations, &mut import)?;
    Ok(import.finish(unsigned(message.duration_nanos)))
}

struct Source {
    message: proto::Profile,
    text_allowance: Cell<usize>,
}

/// One of each sample's values.
struct Column {
    index: usize,
    measure: u32,
    /// What 1 in it comes to, in the unit of the measure.
    scale: u64,
}

fn unsigned(value: i64) -> u64 {
    value.try_into().unwrap_or(0)
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    match unit.to_lowercase().as_str() {
        "nanoseconds" | "nanosecond" | "ns" => Some(1),
        "microseconds" | "microsecond" | "us" => Some(1_000),
        "milliseconds" | "millisecond" | "ms" => Some(1_000_000),
        "seconds" | "second" | "s" => Some(1_000_000_000),
        _ => None,
    }
}

impl Source {
    fn text(&self, index: i64) -> Result<String, Error> {
        let bytes = (usize::try_from(index).ok())
            .and_then(|index| self.message.strings.get(index))
            .ok_or(Error::Pprof("it refers to a string that it does not hold"))?;
        let left = (self.text_allowance.get().checked_sub(bytes.len()))
            .ok_or(Error::Pprof("its names repeat beyond any real use"))?;
        self.text_allowance.set(left);
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    fn optional_text(&self, index: i64) -> Result<Option<String>, Error> {
        Ok(Some(self.text(index)?).filter(|text| !text.is_empty()))
    }

    /// Each type of value becomes a measure. The main one is that which pprof would show; but if
    /// that counts samples and another gives their time, the time takes its place.
    fn begin(&self) -> Result<(Vec<Column>, Import), Error> {
        let types = &self.message.sample_types;
        let default = self.message.default_sample_type;
        let shown = (types.iter().position(|t| default != 0 && t.kind == default))
            .unwrap_or(types.len() - 1);
        let is_time =
            |index: usize| Ok::<_, Error>(nanoseconds_in(&self.text(types[index].unit)?).is_some());
        let mut main = shown;
        if is_of_samples(&self.text(types[shown].kind)?) {
            for index in [shown].into_iter().chain((0..types.len()).rev()) {
                if is_time(index)? {
                    main = index;
                    break;
                }
            }
        }
        let (measure, scale) = self.measure(&types[main])?;
        let mut import = Import::new(measure, unsigned(self.message.time_nanos));
        let mut columns = vec![Column { index: main, measure: MAIN_MEASURE, scale }];
        for index in (0..types.len()).filter(|&index| index != main) {
            let kind = self.text(types[index].kind)?;
            if is_time(main)? && is_of_samples(&kind) && !is_time(index)? {
                continue;
            }
            let (measure, scale) = self.measure(&types[index])?;
            let Some(measure) = import.add_measure(measure, &kind) else { break };
            columns.push(Column { index, measure, scale });
        }
        Ok((columns, import))
    }

    /// What a type of value measures, and its [`Column::scale`].
    fn measure(&self, value_type: &proto::ValueType) -> Result<(Measure, u64), Error> {
        let period_type = self.message.period_type.clone().unwrap_or_default();
        let period_ns = nanoseconds_in(&self.text(period_type.unit)?)
            .map(|unit_ns| unit_ns.saturating_mul(unsigned(self.message.period)))
            .filter(|&ns| ns > 0);
        let (kind, unit) = (self.text(value_type.kind)?, self.text(value_type.unit)?);
        let unit_ns = nanoseconds_in(&unit).or(period_ns.filter(|_| is_of_samples(&kind)));
        let subject = match kind.as_str() {
            "samples" | "sample" | "time" => self.text(period_type.kind)?,
            kind => kind.into(),
        };
        let subject = subject.to_lowercase();
        let mode = match subject.contains("cpu") && !subject.contains("off") {
            true => Some(Mode::Cpu),
            false => subject.contains("wall").then_some(Mode::Wall),
        };
        let measure = match (unit_ns, mode, unit.to_lowercase().as_str()) {
            (Some(_), Some(mode), _) => Measure::time(mode, period_ns.unwrap_or(DEFAULT_PERIOD_NS)),
            (Some(_), None, _) if is_of_samples(&kind) => {
                Measure::new(Measure::TIME, Unit::Nanoseconds)
            }
            (Some(_), None, _) => Measure::new(kind, Unit::Nanoseconds),
            (None, _, "bytes" | "byte") => Measure::new(kind, Unit::Bytes),
            (None, _, "count" | "samples" | "") if is_of_samples(&kind) => Measure::samples(),
            (None, _, "count" | "") => Measure::new(kind, Unit::Count),
            (None, ..) => Measure::new(format!("{unit} of {kind}"), Unit::Count),
        };
        let scale = unit_ns.unwrap_or(measure.unit.scale());
        Ok((measure, scale))
    }

    /// Defines modules, functions and locations. Returns the import's id for each of pprof's
    /// locations.
    fn add_code(&self, import: &mut Import) -> Result<FxHashMap<u64, u64>, Error> {
        let mut mappings = FxHashMap::default();
        for mapping in &self.message.mappings {
            let path = self.optional_text(mapping.filename)?.unwrap_or_else(|| UNKNOWN.into());
            let build_id = from_hex(&self.text(mapping.build_id)?).unwrap_or_default();
            mappings.insert(mapping.id, (mapping, import.module(&path, &build_id)));
        }

        // pprof reserves id 0, so it is free to stand for a frame or a stack that is absent.
        let absent = proto::Function::default();
        let mut functions = FxHashMap::default();
        for function in self.message.functions.iter().chain([&absent]) {
            let linkage_name = self.optional_text(function.system_name)?;
            let name =
                self.optional_text(function.name)?.or(linkage_name.clone()).unwrap_or_default();
            let file = self.optional_text(function.filename)?;
            let language = file.as_deref().map_or(Language::NATIVE, language::of_file);
            let id = import.function(Function {
                linkage_name: linkage_name.filter(|linkage| *linkage != name),
                first_line: function.start_line.try_into().unwrap_or(0),
                file,
                ..named(&name, language)
            });
            functions.insert(function.id, id);
        }

        let absent = proto::Location::default();
        let mut locations = FxHashMap::default();
        for location in self.message.locations.iter().chain([&absent]) {
            let place = match mappings.get(&location.mapping_id) {
                Some(&(mapping, module)) if location.id != 0 => Place::Native {
                    module,
                    address: (location.address.wrapping_sub(mapping.memory_start))
                        .wrapping_add(mapping.file_offset),
                },
                _ => Place::Symbolic,
            };
            let lines = location.lines.iter().map(|line| {
                Some(Line::new(
                    *functions.get(&line.function_id)?,
                    line.line.try_into().unwrap_or(0),
                ))
            });
            let mut lines = (lines.collect::<Option<Vec<_>>>())
                .ok_or(Error::Pprof("it refers to a function that it does not hold"))?;
            if lines.is_empty() && place == Place::Symbolic {
                lines.push(Line::new(functions[&0], 0));
            }
            if locations.insert(location.id, import.location_at(place, lines)).is_some() {
                return Err(Error::Pprof("a location's id is 0 or is used twice"));
            }
        }
        Ok(locations)
    }

    fn add_samples(
        &self,
        columns: &[Column],
        locations: &FxHashMap<u64, u64>,
        import: &mut Import,
    ) -> Result<(), Error> {
        let is_ours = (self.message.comments.iter())
            .any(|&comment| self.text(comment).is_ok_and(|text| text == SIGNATURE));
        let mut contexts: FxHashMap<Vec<proto::Label>, Context> = FxHashMap::default();
        let mut sample = proto::Sample::default();
        let (mut last_locations, mut last_stack) = (Vec::new(), None);
        for bytes in &self.message.samples {
            sample.clear();
            if sample.merge(&bytes[..]).is_err()
                || sample.values.len() != self.message.sample_types.len()
            {
                return Err(Error::Pprof("a sample is damaged"));
            }
            sample.location_ids.reverse();
            if sample.location_ids.is_empty() {
                sample.location_ids.push(0);
            }
            if sample.location_ids != last_locations {
                let own = sample.location_ids.iter().map(|id| locations.get(id).copied());
                let own = own.collect::<Option<Vec<_>>>();
                last_stack = import.stack(
                    &own.ok_or(Error::Pprof("it refers to a location that it does not hold"))?,
                )?;
                std::mem::swap(&mut last_locations, &mut sample.location_ids);
            }
            let context = match contexts.get(&sample.labels) {
                Some(&context) => context,
                None => {
                    let id = contexts.len() as u64 + 1;
                    let context = self.context(&sample.labels, is_ours, id, import)?;
                    contexts.insert(sample.labels.clone(), context);
                    context
                }
            };
            let Some(stack) = last_stack else { continue };
            for &Column { index, measure, scale } in columns {
                const NEGATIVE: Error =
                    Error::Pprof("it has negative values, as a difference of two has");
                match u64::try_from(sample.values[index]) {
                    Ok(value) => import.sample(
                        stack,
                        value.saturating_mul(scale),
                        Context { measure, ..context },
                    )?,
                    Err(_) => import.give_up(measure, NEGATIVE)?,
                }
            }
        }
        Ok(())
    }

    fn context(
        &self,
        labels: &[proto::Label],
        is_ours: bool,
        id: u64,
        import: &mut Import,
    ) -> Result<Context, Error> {
        let mut owner = Owner::default();
        let (mut state, mut system_call) = (String::new(), None);
        let mut pairs = Vec::new();
        for label in labels {
            let name = self.text(label.key)?;
            let value = match label.text {
                0 if !is_ours || label.number != 0 => label.number.to_string(),
                text => self.text(text)?,
            };
            match name.as_str() {
                _ if !is_ours => pairs.push((name, value)),
                key::PID => owner.pid = value.parse().unwrap_or(0),
                key::PROCESS => owner.program = value,
                key::TID => owner.tid = value.parse().unwrap_or(0),
                key::THREAD => owner.thread_name = value,
                key::STATE => state = value,
                key::SYSCALL => system_call = Some(value),
                name => {
                    pairs.push((name.strip_prefix(key::USER_PREFIX).unwrap_or(name).into(), value));
                }
            }
        }
        import.recording.push(Event::Labels { id, pairs });
        let state = match state.as_str() {
            "" => State::Running,
            word => State::from_words(word, system_call.as_deref()),
        };
        Ok(Context { measure: MAIN_MEASURE, thread: import.thread(owner), state, labels: id })
    }
}

/// Whether a value of this kind counts samples or gives their time.
fn is_of_samples(kind: &str) -> bool {
    matches!(kind, "samples" | "sample" | "cpu" | "wall")
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let pairs = (0..text.len()).step_by(2).map(|at| text.get(at..at + 2));
    pairs.map(|pair| u8::from_str_radix(pair?, 16).ok()).collect()
}
