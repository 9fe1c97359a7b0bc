//! The JDK's Flight Recorder format: one chunk of `jdk.ExecutionSample` events. Those have no
//! weights, so there is one for each period.

mod schema;

use std::collections::BTreeSet;
use std::hash::Hash;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use schema::{Bytes, Type};
use softstep_profile::Profile;
use softstep_profile::model::{Function, FunctionKind, Line, Place, StackId, State};
use softstep_spool::Tier;

use crate::periods::PeriodCounter;

const HEADER_BYTES: u64 = 68;
/// A long wall recording of many threads would make a file that nothing can open.
const MAX_EVENTS: u64 = 100_000_000;
const STATES: [&str; 2] = ["STATE_RUNNABLE", "STATE_SLEEPING"];
/// In the order that async-profiler's readers assume.
const FRAME_TYPES: [&str; 7] =
    ["Interpreted", "JIT compiled", "Inlined", "Native", "C++", "Kernel", "C1 compiled"];

/// A Java method, as the virtual machine spells it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Method<'a> {
    pub class: &'a str,
    pub name: &'a str,
    pub signature: &'a str,
}

impl<'a> Method<'a> {
    pub fn of(function: &'a Function) -> Option<Self> {
        let spelling = function
            .linkage_name
            .as_deref()
            .filter(|_| function.kind == Some(FunctionKind::Java))?;
        let (class, rest) = spelling.split_once('.')?;
        let (name, signature) = rest.split_at(rest.rfind('(')?);
        Some(Self { class, name, signature })
    }
}

/// The values of one type that events refer to by key.
struct Pool<K> {
    keys: FxHashMap<K, u64>,
    entries: Bytes,
}

impl<K> Default for Pool<K> {
    fn default() -> Self {
        Self { keys: FxHashMap::default(), entries: Bytes::default() }
    }
}

impl<K: Eq + Hash> Pool<K> {
    fn key(&mut self, value: K, write: impl FnOnce(&mut Bytes) -> &mut Bytes) -> u64 {
        let next = self.keys.len() as u64 + 1;
        *self.keys.entry(value).or_insert_with(|| (write(self.entries.numbers(&[next])), next).1)
    }

    fn finish(self, kind: Type) -> Vec<u8> {
        let mut head = Bytes::default();
        head.numbers(&[kind as u64, self.keys.len() as u64]);
        [head.0, self.entries.0].concat()
    }
}

#[derive(Default)]
struct Pools<'a> {
    symbols: Pool<&'a str>,
    packages: Pool<&'a str>,
    classes: Pool<&'a str>,
    methods: Pool<Method<'a>>,
    stacks: Pool<StackId>,
}

impl<'a> Pools<'a> {
    fn symbol(&mut self, text: &'a str) -> u64 {
        self.symbols.key(text, |out| out.text(text))
    }

    fn method(&mut self, method: Method<'a>) -> u64 {
        let package = method.class.rsplit_once('/').map_or("", |(package, _)| package);
        let [package_name, class_name, name, signature] =
            [package, method.class, method.name, method.signature].map(|text| self.symbol(text));
        let package = self.packages.key(package, |out| out.numbers(&[package_name]));
        let class = self.classes.key(method.class, |out| out.numbers(&[0, class_name, package, 0]));
        self.methods.key(method, |out| out.numbers(&[class, name, signature, 0, 0]))
    }

    fn frame(&mut self, profile: &'a Profile, place: Place, line: &Line) -> [u64; 4] {
        let function = &profile.functions[line.function];
        let class = if let Place::Native { module, .. } = place {
            profile.modules[module].name()
        } else {
            ""
        };
        let method = Method::of(function).unwrap_or(Method {
            class,
            name: &function.name,
            signature: "()L;",
        });
        let kind = match (function.kind, Tier::from_index(line.discriminator as u8)) {
            (Some(FunctionKind::Java), Some(Tier::Interpreted))
            | (Some(FunctionKind::Python | FunctionKind::Ruby), _) => "Interpreted",
            (Some(FunctionKind::Java), Some(Tier::Optimised)) | (Some(FunctionKind::Jit), _) => {
                "JIT compiled"
            }
            (Some(FunctionKind::Java), Some(Tier::Inlined)) => "Inlined",
            (Some(FunctionKind::Java), Some(Tier::Quick)) => "C1 compiled",
            _ if function.name.contains("::") => "C++",
            _ => "Native",
        };
        [
            self.method(method),
            line.line.into(),
            0,
            FRAME_TYPES.iter().position(|known| *known == kind).unwrap_or(0) as u64,
        ]
    }

    fn stack(&mut self, profile: &'a Profile, stack: StackId) -> u64 {
        if let Some(&key) = self.stacks.keys.get(&stack) {
            return key;
        }
        let locations = profile.locations_of(stack).map(|location| &profile.locations[location]);
        let lines =
            locations.flat_map(|location| location.lines.iter().map(|line| (location.place, line)));
        let frames = Vec::from_iter(lines.map(|(place, line)| self.frame(profile, place, line)));
        self.stacks
            .key(stack, |out| out.numbers(&[0, frames.len() as u64]).numbers(frames.as_flattened()))
    }
}

fn fixed_pool(kind: Type, first_key: u64, names: &[&str]) -> Vec<u8> {
    let mut pool = Bytes::default();
    pool.numbers(&[kind as u64, names.len() as u64]);
    (first_key..).zip(names).for_each(|(key, name)| _ = pool.numbers(&[key]).text(name));
    pool.0
}

/// Writes every sample, whatever its language.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let period_ns = profile.period_ns();
    if profile.sampled_ns() / period_ns > MAX_EVENTS {
        let why = format!(
            "JFR would need over {MAX_EVENTS} events; narrow the profile with --state, --thread or --from"
        );
        return Err(io::Error::other(why));
    }
    let (mut pools, mut threads, mut events) =
        (Pools::default(), Pool::default(), Bytes::default());
    let mut counter = PeriodCounter::new(period_ns);
    // Like samples are neighbours, so rounding keeps each thread's stacks within one event.
    let order = BTreeSet::from_iter(
        profile
            .samples
            .iter()
            .enumerate()
            .map(|(index, sample)| (sample.thread, sample.stack, index)),
    );
    for sample in order.into_iter().map(|(.., index)| &profile.samples[index]) {
        let count @ 1.. = counter.count(sample.weight_ns) else { continue };
        let thread = &profile.threads[sample.thread];
        let (name, tid) = (thread.name_at(u64::MAX), thread.tid.into());
        let thread = threads
            .key(sample.thread, |out| out.text(name).numbers(&[tid]).text(name).numbers(&[tid]));
        let state = if matches!(sample.state, State::Running | State::Queued) { 1 } else { 2 };
        let stack = pools.stack(profile, sample.stack);
        for earlier in (0..count).rev() {
            let time_ns = sample.time_ns.saturating_sub(earlier * period_ns);
            events.event(
                &Bytes::default().numbers(&[Type::Sample as u64, time_ns, thread, stack, state]).0,
            );
        }
    }

    let Pools { symbols, packages, classes, methods, stacks } = pools;
    let mut pools = vec![
        fixed_pool(Type::FrameKind, 0, &FRAME_TYPES),
        fixed_pool(Type::ThreadState, 1, &STATES),
    ];
    if !events.0.is_empty() {
        pools.extend([
            threads.finish(Type::Thread),
            stacks.finish(Type::StackTrace),
            methods.finish(Type::Method),
        ]);
        pools.extend([
            classes.finish(Type::Class),
            packages.finish(Type::Package),
            symbols.finish(Type::Symbol),
        ]);
    }
    let pool_offset = HEADER_BYTES + events.0.len() as u64;
    // The event's type, start and duration, the way back to an earlier one, and its kind.
    events.event(
        &[&Bytes::default().numbers(&[1, 0, 0, 0, 1, pools.len() as u64]).0[..], &pools.concat()]
            .concat(),
    );
    let metadata_offset = HEADER_BYTES + events.0.len() as u64;
    events.event(&schema::metadata());

    let (size, ticks_per_second) = (HEADER_BYTES + events.0.len() as u64, 1_000_000_000);
    let fields = [
        size,
        pool_offset,
        metadata_offset,
        profile.unix_time_ns,
        profile.duration_ns(),
        0,
        ticks_per_second,
    ];
    out.write_all(
        &[b"FLR\0\0\x02\0\0", fields.map(u64::to_be_bytes).as_flattened(), &1u32.to_be_bytes()]
            .concat(),
    )?;
    out.write_all(&events.0)
}
