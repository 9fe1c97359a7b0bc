//! Reads versions 6 and 7, as 64-bit CPython and PyPy write them.

use rustc_hash::FxHashMap;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Function, Language, Measure, Mode};

use super::*;
use crate::Error;
use crate::import::{Context, Import, Owner, named};

const PREAMBLE_BYTES: usize = 40;
const TIME_BYTES: usize = 24;
/// In PyPy's stacks, the kinds of entry that are functions.
const INTERPRETED: u64 = 1;
const COMPILED: u64 = 3;
/// As in vmprof's own reader, a sample stands for no more than this of the time since the last.
const MAX_GAP_NS: u64 = 1_000_000_000;

/// Whether `bytes` start like a file in this format.
pub fn recognises(bytes: &[u8]) -> bool {
    crate::gperftools::recognises(bytes)
        && matches!(bytes.get(PREAMBLE_BYTES..), Some([HEADER, 0, 1..=32, ..]))
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn word(&mut self) -> Option<u64> {
        self.take(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    fn counted(&mut self, unit: usize) -> Option<&'a [u8]> {
        let count = usize::try_from(self.word()?).ok()?;
        self.take(count.checked_mul(unit)?)
    }

    fn time_ns(&mut self) -> Option<u64> {
        let mut time = Cursor(self.take(TIME_BYTES)?);
        time.word()?.checked_mul(1_000_000)?.checked_add(time.word()?)?.checked_mul(1000)
    }

    fn sample(&mut self, version: u8, flags: u8) -> Option<Sample<'a>> {
        let (_, stack, thread) = (self.word()?, self.counted(8)?, self.word()?);
        self.take(if flags & MEMORY == 0 { 0 } else { 8 })?;
        let time_ns = if version > VERSION { Some(self.word()?) } else { None };
        Some(Sample { stack, thread, time_ns })
    }
}

struct Sample<'a> {
    stack: &'a [u8],
    thread: u64,
    time_ns: Option<u64>,
}

#[derive(Default)]
struct Contents<'a> {
    samples: Vec<Sample<'a>>,
    names: FxHashMap<u64, &'a [u8]>,
    start_ns: u64,
    end_ns: u64,
}

/// Why a file was read only in part.
#[derive(Debug, thiserror::Error)]
enum Damage {
    #[error("the file is cut short or damaged")]
    ShortRecord,
    #[error("the file is damaged: it has a record of the unknown type {0}")]
    UnknownTag(u8),
}

impl<'a> Contents<'a> {
    /// All that comes before damage is kept.
    fn parse(&mut self, mut rest: Cursor<'a>, version: u8, flags: u8) -> Result<(), Damage> {
        use Damage::ShortRecord;
        while let Some(&[tag]) = rest.take(1) {
            match tag {
                SAMPLE => self.samples.push(rest.sample(version, flags).ok_or(ShortRecord)?),
                PYTHON_NAME | NATIVE_NAME => {
                    self.names.extend([rest.word().zip(rest.counted(1)).ok_or(ShortRecord)?])
                }
                META => _ = rest.counted(1).and(rest.counted(1)).ok_or(ShortRecord)?,
                START_TIME => self.start_ns = rest.time_ns().ok_or(ShortRecord)?,
                TRAILER => return rest.time_ns().map(|ns| self.end_ns = ns).ok_or(ShortRecord),
                other => return Err(Damage::UnknownTag(other)),
            }
        }
        Ok(())
    }
}

/// Ids and lines, root first.
fn frames(stack: &[u8], flags: u8) -> Vec<(u64, u32)> {
    let words = Vec::from_iter(stack.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
    let pairs = words.as_chunks::<2>().0.iter().rev();
    if flags & RPYTHON != 0 {
        let mut entries =
            Vec::from_iter(pairs.filter(|[kind, _]| [INTERPRETED, COMPILED].contains(kind)));
        // A function that began in the interpreter and went on compiled is there twice.
        entries.dedup_by(|callee, caller| {
            **callee == [COMPILED, caller[1]] && caller[0] == INTERPRETED
        });
        entries.iter().map(|[_, id]| (*id, 0)).collect()
    } else if flags & LINES != 0 {
        pairs.map(|&[line, id]| (id, line.try_into().unwrap_or(0))).collect()
    } else {
        words.iter().rev().map(|&id| (id, 0)).collect()
    }
}

fn function(text: Option<&[u8]>) -> Function {
    let text = String::from_utf8_lossy(text.unwrap_or_default());
    let (language, rest) = text.split_once(':').unwrap_or_default();
    // A C++ name has colons of its own, so the line is what divides it from the file.
    let mut divisions = rest.match_indices(':').filter_map(|(at, _)| {
        let (line, file) = rest[at + 1..].split_once(':')?;
        Some((&rest[..at], line.parse().ok()?, file))
    });
    let (name, first_line, file) = divisions.next().unwrap_or((rest, 0, "-"));
    let language = if language == "py" { Language::PYTHON } else { Language::NATIVE };
    Function { file: (file != "-").then(|| file.into()), first_line, ..named(name, language) }
}

/// Reads a file. What comes before damage is kept, with a warning.
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    let mut rest = Cursor(bytes);
    let mut header = || {
        let (_, period_us, _) = (rest.take(24)?, rest.word()?, rest.word()?);
        let &[_, _, version, flags, length] = rest.take(5)? else { return None };
        let is_pypy = rest.take(length.into())? == b"pypy";
        Some((period_us.checked_mul(1000)?, version, if is_pypy { flags | RPYTHON } else { flags }))
    };
    let (period_ns, version, flags) = header().ok_or(Error::NotAProfile)?;
    if !(VERSION..=VERSION + 1).contains(&version) {
        return Err(Error::VmprofVersion(version));
    }
    let mut contents = Contents::default();
    let parsed = contents.parse(rest, version, flags);
    let is_wall = flags & REAL_TIME != 0;
    let mut import = Import::new(
        Measure::time(if is_wall { Mode::Wall } else { Mode::Cpu }, period_ns),
        contents.start_ns,
    );
    if let Err(damage) = parsed {
        import.warn(format!("{damage}, and was read only up to there"));
    }

    let mut functions = FxHashMap::default();
    let (mut tids, mut last_ns) = (FxHashMap::default(), FxHashMap::default());
    for Sample { stack, thread, time_ns } in contents.samples {
        let mut locate = |(code, line)| {
            let define = || import.function(function(contents.names.get(&code).copied()));
            let function = *functions.entry(code).or_insert_with(define);
            import.location(function, line)
        };
        let mut stack = Vec::from_iter(frames(stack, flags).into_iter().map(&mut locate));
        if stack.is_empty() {
            stack.push(locate((0, 0)));
        }
        // vmprof's own ids are addresses, which are numbered instead.
        let number = tids.len() as u32 + 1;
        let tid = *tids.entry(thread).or_insert(u32::try_from(thread).unwrap_or(number));
        // In CPU mode vmprof has one timer and one clock for the whole process.
        let gap_ns = time_ns
            .and_then(|now| now.checked_sub(last_ns.insert(is_wall.then_some(thread), now)?));
        let weight_ns = gap_ns.unwrap_or(0).min(MAX_GAP_NS).max(period_ns);
        let thread = import.thread(Owner { tid, ..Owner::default() });
        if let Some(stack) = import.stack(&stack)? {
            import.sample(stack, weight_ns, Context::running(thread))?;
        }
    }
    Ok(import.finish(contents.end_ns.saturating_sub(contents.start_ns)))
}
