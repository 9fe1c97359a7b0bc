//! pprof to stored events.

use std::cell::Cell;

use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::file::Stored;
use softstep_profile::file::event::{
    Event, Function, FunctionKind, Line, Measure, Mode, Module, Place, State, Unit,
};
use softstep_profile::model::DEFAULT_PERIOD_NS;

use super::{SIGNATURE, key, proto};
use crate::Error;
use crate::import::{Context, Import, Task, UNKNOWN};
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
    let (column, mut import) = source.begin()?;
    let locations = source.add_code(&mut import)?;
    source.add_samples(&column, &locations, &mut import)?;
    Ok(import.finish(unsigned(message.duration_nanos)))
}

struct Source {
    message: proto::Profile,
    text_allowance: Cell<usize>,
}

/// Which of a sample's values is used, and the weight of one in it.
struct Column {
    index: usize,
    weight: u64,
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

    /// Takes the value that pprof would show. If that counts samples, their time is better.
    fn begin(&self) -> Result<(Column, Import), Error> {
        let types = &self.message.sample_types;
        let default = self.message.default_sample_type;
        let shown = (types.iter().position(|t| default != 0 && t.kind == default))
            .unwrap_or(types.len() - 1);
        let period_type = self.message.period_type.clone().unwrap_or_default();
        let period_ns = nanoseconds_in(&self.text(period_type.unit)?)
            .map(|unit_ns| unit_ns.saturating_mul(unsigned(self.message.period)))
            .filter(|&ns| ns > 0);

        let is_samples = |kind: &str| matches!(kind, "samples" | "sample" | "cpu" | "wall");
        let mut index = shown;
        if is_samples(&self.text(types[shown].kind)?) {
            for column in [shown].into_iter().chain((0..types.len()).rev()) {
                if nanoseconds_in(&self.text(types[column].unit)?).is_some() {
                    index = column;
                    break;
                }
            }
        }
        let (kind, unit) = (self.text(types[index].kind)?, self.text(types[index].unit)?);
        let unit_ns = nanoseconds_in(&unit).or(period_ns.filter(|_| is_samples(&kind)));
        let subject = match kind.as_str() {
            "samples" | "sample" | "time" => self.text(period_type.kind)?,
            kind => kind.into(),
        };
        let subject = subject.to_lowercase();
        let mode = match subject.contains("cpu") && !subject.contains("off") {
            true => Some(Mode::Cpu),
            false => subject.contains("wall").then_some(Mode::Wall),
        };
        let began_ns = unsigned(self.message.time_nanos);
        let measure = match (unit_ns, mode, unit.to_lowercase().as_str()) {
            (Some(weight), Some(mode), _) => {
                let import = Import::new(mode, period_ns.unwrap_or(DEFAULT_PERIOD_NS), began_ns);
                return Ok((Column { index, weight }, import));
            }
            (Some(_), None, _) if is_samples(&kind) => {
                Measure { name: "time".into(), unit: Unit::Nanoseconds }
            }
            (Some(_), None, _) => Measure { name: kind, unit: Unit::Nanoseconds },
            (None, _, "bytes" | "byte") => Measure { name: kind, unit: Unit::Bytes },
            (None, _, "count" | "samples" | "") if is_samples(&kind) => Measure::samples(),
            (None, _, "count" | "") => Measure { name: kind, unit: Unit::Count },
            (None, ..) => Measure { name: format!("{unit} of {kind}"), unit: Unit::Count },
        };
        let weight = unit_ns.unwrap_or(measure.unit.weight());
        Ok((Column { index, weight }, Import::measuring(measure, began_ns)))
    }

    /// Defines modules, functions and locations under pprof's own ids, and returns the locations'.
    fn add_code(&self, import: &mut Import) -> Result<FxHashSet<u64>, Error> {
        let events = &mut import.recording.events;
        let mut mappings = FxHashMap::default();
        for mapping in &self.message.mappings {
            let path = self.optional_text(mapping.filename)?;
            events.push(Event::Module(Module {
                id: mapping.id,
                path: path.unwrap_or_else(|| UNKNOWN.into()),
                build_id: from_hex(&self.text(mapping.build_id)?).unwrap_or_default(),
                seen_ns: 0,
                advice: None,
            }));
            mappings.insert(mapping.id, mapping);
        }

        // pprof reserves id 0, so it is free to stand for a frame or a stack that is absent.
        let absent = proto::Function::default();
        let mut functions = FxHashSet::default();
        for function in self.message.functions.iter().chain([&absent]) {
            let linkage_name = self.optional_text(function.system_name)?;
            let name = self.optional_text(function.name)?.or(linkage_name.clone());
            let file = self.optional_text(function.filename)?;
            events.push(Event::Function(Function {
                id: function.id,
                linkage_name: linkage_name.filter(|linkage| Some(linkage) != name.as_ref()),
                name: name.unwrap_or_else(|| UNKNOWN.into()),
                first_line: function.start_line.try_into().unwrap_or(0),
                kind: file.as_deref().map_or(FunctionKind::Native, language::of_file),
                file,
            }));
            functions.insert(function.id);
        }

        let absent = proto::Location::default();
        let mut locations = FxHashSet::default();
        for location in self.message.locations.iter().chain([&absent]) {
            let id = location.id;
            if !locations.insert(id) {
                return Err(Error::Pprof("a location's id is 0 or is used twice"));
            }
            let place = match mappings.get(&location.mapping_id) {
                Some(mapping) if id != 0 => Place::Native {
                    module: mapping.id,
                    address: (location.address.wrapping_sub(mapping.memory_start))
                        .wrapping_add(mapping.file_offset),
                },
                _ => Place::Symbolic,
            };
            let mut lines: Vec<Line> = location.lines.iter().map(to_line).collect();
            if lines.iter().any(|line| !functions.contains(&line.function)) {
                return Err(Error::Pprof("it refers to a function that it does not hold"));
            }
            if lines.is_empty() && place == Place::Symbolic {
                lines.push(to_line(&proto::Line::default()));
            }
            events.push(Event::Location { id, place });
            let location = id;
            events.push(Event::Name { location, lines });
        }
        Ok(locations)
    }

    fn add_samples(
        &self,
        column: &Column,
        locations: &FxHashSet<u64>,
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
            let value = u64::try_from(sample.values[column.index])
                .map_err(|_| Error::Pprof("it has negative values, as a difference of two has"))?;

            sample.location_ids.reverse();
            if sample.location_ids.is_empty() {
                sample.location_ids.push(0);
            }
            if sample.location_ids != last_locations {
                last_stack = import.stack(&sample.location_ids)?;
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
            if let Some(stack) = last_stack {
                import.sample(stack, value.saturating_mul(column.weight), context)?;
            }
        }
        if !(import.recording.stacks.iter()).all(|stack| locations.contains(&stack.location)) {
            return Err(Error::Pprof("it refers to a location that it does not hold"));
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
        let mut task = Task::default();
        let (mut state, mut system_call) = (String::new(), None);
        let mut pairs = Vec::new();
        for label in labels {
            let name = self.text(label.key)?;
            let value = match label.text {
                0 if !is_ours => label.number.to_string(),
                text => self.text(text)?,
            };
            match name.as_str() {
                _ if !is_ours => pairs.push((name, value)),
                key::PID => task.pid = value.parse().unwrap_or(0),
                key::PROCESS => task.program = value,
                key::TID => task.tid = value.parse().unwrap_or(0),
                key::THREAD => task.thread_name = value,
                key::STATE => state = value,
                key::SYSCALL => system_call = Some(value),
                name => {
                    pairs.push((name.strip_prefix(key::USER_PREFIX).unwrap_or(name).into(), value));
                }
            }
        }
        import.recording.push(Event::Labels { id, pairs });
        Ok(Context {
            thread: import.thread(task),
            state: State::from_words(&state, system_call.as_deref()).unwrap_or(State::Running),
            labels: id,
        })
    }
}

fn to_line(line: &proto::Line) -> Line {
    Line { function: line.function_id, line: line.line.try_into().unwrap_or(0), discriminator: 0 }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let pairs = (0..text.len()).step_by(2).map(|at| text.get(at..at + 2));
    pairs.map(|pair| u8::from_str_radix(pair?, 16).ok()).collect()
}
