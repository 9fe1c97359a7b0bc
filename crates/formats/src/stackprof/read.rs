//! Reads a dump.

use rustc_hash::FxHashMap;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Function, Language, Measure, Mode, State, Unit};

use super::marshal::{self, MAGIC, Value};
use super::{GVL_WAIT, NO_FILE};
use crate::Error;
use crate::import::{Context, Import, Owner, UNKNOWN, named};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Names and files may be shared by links, and so be far longer than the dump. This is their limit.
const MAX_TEXT_BYTES: usize = 1 << 28;

fn json_text(bytes: &[u8]) -> Option<&[u8]> {
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes).trim_ascii_start();
    text.strip_prefix(b"{")?.trim_ascii_start().starts_with(b"\"").then_some(text)
}

/// Whether it starts as a hash does in Marshal.
pub fn is_marshal(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// Whether it is a dump, and not just any data of Ruby's or any JSON.
pub fn is_dump(start: &[u8]) -> bool {
    (is_marshal(start) || json_text(start).is_some())
        && start.windows(10).any(|bytes| bytes == b"gc_samples")
}

fn from_json(json: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    let key = |key: String| key.parse().map_or_else(|_| Value::Text(key.into()), Value::Integer);
    match json {
        Json::Number(number) => number.as_i128().map_or(Value::Other, Value::Integer),
        Json::String(text) => Value::Text(text.into()),
        Json::Array(items) => Value::List(items.into_iter().map(from_json).collect()),
        Json::Object(pairs) => {
            Value::Map(pairs.into_iter().map(|(name, item)| (key(name), from_json(item))).collect())
        }
        Json::Null | Json::Bool(_) => Value::Other,
    }
}

impl Value {
    fn pairs(&self) -> &[(Self, Self)] {
        if let Self::Map(pairs) = self { pairs } else { &[] }
    }

    fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn number<T: TryFrom<i128>>(&self) -> Option<T> {
        if let Self::Integer(number) = *self { number.try_into().ok() } else { None }
    }

    fn get(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }
}

struct Reader {
    import: Import,
    /// The weight of one sample.
    weight: u64,
    /// The function that stands for a wait for the GVL.
    gvl_wait: Option<u64>,
}

impl Reader {
    /// Functions with their lines, root first.
    fn sample(&mut self, mut frames: &[(u64, u32)], count: u64) -> Result<(), Error> {
        let mut state = State::Running;
        if let [callers @ .., (leaf, _)] = frames
            && Some(*leaf) == self.gvl_wait
        {
            state = State::InterpreterLock;
            frames = if callers.is_empty() { frames } else { callers };
        }
        let locations = Vec::from_iter(
            frames.iter().map(|&(function, line)| self.import.location(function, line)),
        );
        let Some(stack) = self.import.stack(&locations)? else { return Ok(()) };
        let context = Context { state, ..Context::running(self.import.thread(Owner::default())) };
        self.import.sample(stack, count.saturating_mul(self.weight), context)
    }
}

/// Reads Marshal or JSON.
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    let dump = match json_text(bytes) {
        Some(text) => serde_json::from_slice(text)
            .map(from_json)
            .map_err(|_| "its JSON is damaged or cut short"),
        None => marshal::parse(bytes),
    };
    let dump = dump.map_err(Error::Stackprof)?;
    let frames = dump.get("frames").ok_or(Error::Stackprof("it has no frames"))?.pairs();
    let mode = dump.get("mode").and_then(Value::text).unwrap_or("cpu");
    let interval = dump.get("interval").and_then(Value::number::<u32>);
    let interval = interval.filter(|&number| number > 0).map(u64::from);
    let (import, weight) = match (mode, interval) {
        ("cpu" | "wall", Some(us)) => {
            let mode = if mode == "wall" { Mode::Wall } else { Mode::Cpu };
            (Import::new(Measure::time(mode, us * 1000), 0), us * 1000)
        }
        ("object", every) => {
            let measure = Measure::new("allocated objects", Unit::Count);
            (Import::new(measure, 0), every.unwrap_or(1))
        }
        _ => (Import::new(Measure::samples(), 0), Unit::Samples.scale()),
    };
    let mut reader = Reader { import, weight, gvl_wait: None };

    let (mut functions, mut ids, mut text_bytes) = (FxHashMap::default(), Vec::new(), 0);
    for (key, frame) in frames {
        let name = frame.get("name").and_then(Value::text).unwrap_or(UNKNOWN);
        let file =
            frame.get("file").and_then(Value::text).filter(|file| !["", NO_FILE].contains(file));
        text_bytes += name.len() + file.map_or(0, str::len);
        if text_bytes > MAX_TEXT_BYTES {
            return Err(Error::Stackprof("its names are over the limit of 256 MiB"));
        }
        let id = reader.import.function(Function {
            file: file.map(str::to_owned),
            first_line: frame.get("line").and_then(Value::number).unwrap_or(0),
            ..named(name, Language::RUBY)
        });
        ids.push(id);
        reader.gvl_wait = reader.gvl_wait.or((name == GVL_WAIT).then_some(id));
        functions.extend(key.number::<i128>().map(|key| (key, id)));
    }

    let Some(mut raw) = dump.get("raw").map(Value::items) else {
        for ((_, frame), id) in frames.iter().zip(ids) {
            reader.sample(&[(id, 0)], frame.get("samples").and_then(Value::number).unwrap_or(0))?;
        }
        reader.import.warn("this stackprof dump has no stacks, only each method's own time; record it with raw: true".into());
        return Ok(reader.import.finish(0));
    };
    const BAD_RAW: Error = Error::Stackprof("its raw samples are damaged");
    let lines = dump.get("raw_lines").map(Value::items).filter(|lines| lines.len() == raw.len());
    while let Some(depth) = raw.split_off_first() {
        let lines = lines.map_or(&[][..], |lines| &lines[lines.len() - raw.len()..]);
        let ids = depth.number().and_then(|depth: usize| raw.split_off(..depth)).ok_or(BAD_RAW)?;
        let stack = ids.iter().enumerate().map(|(depth, id)| {
            Some((
                *functions.get(&id.number()?)?,
                lines.get(depth).and_then(Value::number).unwrap_or(0),
            ))
        });
        let stack = stack.collect::<Option<Vec<_>>>().ok_or(BAD_RAW)?;
        reader.sample(&stack, raw.split_off_first().and_then(Value::number).ok_or(BAD_RAW)?)?;
    }
    Ok(reader.import.finish(0))
}
