//! A Flight Recorder file to stored events.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Function, Language, Line, Marker, Place, State, Tier};
use softstep_profile::model::MAX_STACK_DEPTH;

use super::series::{Series, Settings};
use super::value::{File, Value};
use super::{MAGIC, chunk, state};
use crate::Error;
use crate::import::{Context, Import, MAIN_MEASURE, Owner, named};

/// Whether it starts as a Flight Recorder file does.
pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// What is known of one series after a first pass.
struct Tally<'a> {
    /// The least weight of a sample, if every one has a weight.
    period: Option<u64>,
    settings: &'a Settings,
}

/// Reads each kind of sample as a measure of its own. The main one is CPU samples, or else wall-clock
/// samples, allocations or lock waits.
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    let (chunks, unread_bytes) = chunk::split(bytes)?;
    let start_ns = chunks.iter().map(|chunk| chunk.start_ns).min().ok_or(Error::Jfr(
        "it is cut short, or its recording has not been stopped; stop or dump that, and copy the \
         file again",
    ))?;
    let end_ns = chunks.iter().map(|it| it.start_ns.saturating_add(it.duration_ns)).max();
    let file = File::new(chunks, bytes.len());
    let settings = Settings::of(&file)?;
    let events = || {
        (settings.iter().enumerate())
            .flat_map(|(chunk, settings)| file.events(chunk).map(move |event| (event, settings)))
    };

    let (mut tallies, mut lost) = (BTreeMap::new(), 0u64);
    for (event, settings) in events() {
        if let Some(series) = settings.series_of(event)? {
            let period = settings.weight(series, event)?;
            let tally = tallies.entry(series).or_insert(Tally { period, settings });
            tally.period = tally.period.zip(period).map(|(least, own)| least.min(own));
        } else if &*event.kind.name == "jdk.CPUTimeSamplesLost" {
            lost = lost.saturating_add(event.number("lostSamples")?.unwrap_or(0));
        }
    }
    let (main, tally) = tallies.pop_first().ok_or(Error::Jfr(
        "it has no samples, allocations or lock waits; record for longer, with settings=profile",
    ))?;
    let (measure, fixed_weight) = tally.settings.measure(main, tally.period);
    let mut import = Import::new(measure, start_ns);
    let mut measures = BTreeMap::from([(main, (MAIN_MEASURE, fixed_weight))]);
    for (series, tally) in tallies {
        let (measure, fixed_weight) = tally.settings.measure(series, tally.period);
        measures.extend(
            import.add_measure(measure, series.name()).map(|id| (series, (id, fixed_weight))),
        );
    }
    if main == Series::Execution && tally.settings.is_from_jdk() {
        import.note(
            "the JDK samples only threads in Java code, and only a few in each period, so the \
             process used more CPU time than this"
                .into(),
        );
    }
    if unread_bytes > 0 {
        import.warn(format!(
            "the last {unread_bytes} byte(s) of the file are no whole chunk, and were skipped with \
             any samples in them"
        ));
    }
    if lost > 0 {
        import
            .warn(format!("the JVM lost {lost} CPU-time sample(s); record with a lower throttle"));
    }

    let mut reader = Reader::new(import, start_ns);
    for (event, settings) in events() {
        if let Some(series) = settings.series_of(event)?
            && let Some(&(measure, fixed_weight)) = measures.get(&series)
        {
            let weight = fixed_weight.or(settings.weight(series, event)?).unwrap_or(0);
            reader.add(event, (series, measure), weight, settings.pid)?;
        }
    }
    Ok(reader.import.finish(end_ns.unwrap_or(start_ns) - start_ns))
}

/// A constant's chunk and key.
type Identity = Option<(usize, u64)>;

#[derive(Clone, Copy)]
struct KnownMethod {
    function: u64,
    is_java: bool,
}

struct Reader {
    import: Import,
    start_ns: u64,
    unknown: u64,
    /// The root of a stack that the JVM has cut.
    truncated: u64,
    threads: FxHashMap<(Identity, u32), u64>,
    stacks: FxHashMap<Identity, u64>,
    methods: FxHashMap<Identity, KnownMethod>,
}

impl Reader {
    fn new(mut import: Import, start_ns: u64) -> Self {
        Self {
            unknown: import.unknown_stack(),
            truncated: import.location_at(Place::Marker(Marker::TooDeep), Vec::new()),
            import,
            start_ns,
            threads: FxHashMap::default(),
            stacks: FxHashMap::default(),
            methods: FxHashMap::default(),
        }
    }

    fn add(
        &mut self,
        event: Value<'_>,
        (series, measure): (Series, u32),
        weight: u64,
        pid: u32,
    ) -> Result<(), Error> {
        let thread = match event.get("sampledThread")? {
            None => event.get("eventThread")?,
            thread => thread,
        };
        let thread = self.thread(thread, pid)?;
        let stack = event.get("stackTrace")?.map_or(Ok(self.unknown), |trace| self.stack(trace))?;
        let is_asleep = series == Series::Wall && event.text("state")? == state::SLEEPING;
        let state = if is_asleep { State::Blocked(None) } else { State::Running };

        // One event of async-profiler's stands for all the samples of a thread that stayed asleep.
        let count = event.number("samples")?.unwrap_or(1);
        let length_ns = match event.number("timeSpan")?.or(event.number("duration")?) {
            Some(ticks) => event.chunk().nanoseconds(ticks),
            None => count.saturating_sub(1).saturating_mul(weight),
        };
        let began_ns = event.chunk().unix_time_ns(event.number("startTime")?.unwrap_or(0));
        let time_ns = began_ns.saturating_add(length_ns).saturating_sub(self.start_ns);
        let context = Context { measure, state, ..Context::running(thread) };
        self.import.sample_at(time_ns, stack, weight.saturating_mul(count), context)
    }

    fn thread(&mut self, thread: Option<Value<'_>>, pid: u32) -> Result<u64, Error> {
        let identity = thread.and_then(|thread| thread.identity);
        if let Some(&id) = self.threads.get(&(identity, pid)) {
            return Ok(id);
        }
        let program = if pid == 0 { "" } else { "java" }.into();
        let mut owner = Owner { pid, program, ..Owner::default() };
        if let Some(thread) = thread {
            let name = thread.text("javaName")?;
            owner.thread_name = if name.is_empty() { thread.text("osName")? } else { name }.into();
            owner.tid = thread.number("osThreadId")?.and_then(|it| it.try_into().ok()).unwrap_or(0);
        }
        let id = self.import.thread(owner);
        self.threads.insert((identity, pid), id);
        Ok(id)
    }

    fn stack(&mut self, trace: Value<'_>) -> Result<u64, Error> {
        if let Some(&stack) = self.stacks.get(&trace.identity).filter(|_| trace.identity.is_some())
        {
            return Ok(stack);
        }
        let is_truncated = trace.number("truncated")?.is_some_and(|flag| flag != 0);
        let mut locations = Vec::from_iter(is_truncated.then_some(self.truncated));
        for frame in trace.items("frames", MAX_STACK_DEPTH)?.into_iter().rev() {
            locations.push(self.location(frame)?);
        }
        let stack = self.import.stack(&locations)?.unwrap_or(self.unknown);
        self.stacks.insert(trace.identity, stack);
        Ok(stack)
    }

    fn location(&mut self, frame: Value<'_>) -> Result<u64, Error> {
        let tier = match &*frame.text("type")? {
            "Interpreted" => Tier::Interpreted,
            "C1 compiled" => Tier::Baseline,
            "JIT compiled" => Tier::Optimised,
            "Inlined" => Tier::Inlined,
            _ => Tier::Native,
        };
        let method = frame.get("method")?;
        let identity = method.and_then(|method| method.identity);
        let known = match self.methods.get(&identity) {
            Some(&known) => known,
            None => {
                let known = self.method(method, tier)?;
                *self.methods.entry(identity).or_insert(known)
            }
        };
        // A line that is unknown is -1.
        let line = frame.number("lineNumber")?.map_or(0, |line| (line as i32).max(0) as u32);
        let tier = known.is_java.then_some(tier);
        Ok(self.import.location_of(Line { tier, ..Line::new(known.function, line) }))
    }

    fn method(&mut self, method: Option<Value<'_>>, tier: Tier) -> Result<KnownMethod, Error> {
        let text = |value: Option<Value<'_>>, name| {
            value.map_or(Ok(String::new()), |it| it.text(name).map(Into::into))
        };
        let class = text(method.map_or(Ok(None), |method| method.get("type"))?, "name")?;
        let (name, signature) = (text(method, "name")?, text(method, "descriptor")?);
        // async-profiler gives other code a descriptor that no method has, and its library for a class.
        let is_java = !class.is_empty() && !signature.ends_with(")L;");
        let function = match is_java {
            true => Function {
                linkage_name: Some(format!("{class}.{name}{signature}")),
                ..named(&format!("{}.{name}", class.replace('/', ".")), Language::JAVA)
            },
            false if tier == Tier::Native => named(&name, Language::NATIVE),
            false => named(&name, Language::JIT),
        };
        Ok(KnownMethod { function: self.import.function(function), is_java })
    }
}
