//! The constant pools of a chunk that is being written.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::Profile;
use softstep_profile::model::{Language, Line, Place, StackId, Tier};
use softstep_profile::names::FunctionNames;

use super::schema::{Bytes, Type};
use super::{Method, NO_SIGNATURE};

/// `PID_MAX_LIMIT`: no thread id reaches it.
const TID_LIMIT: u64 = 1 << 22;
/// In the order that async-profiler's readers assume.
const FRAME_TYPES: [&str; 7] =
    ["Interpreted", "JIT compiled", "Inlined", "Native", "C++", "Kernel", "C1 compiled"];

pub type Code<'a> = (&'a Profile, &'a FunctionNames);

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
        self.key_or(self.keys.len() as u64 + 1, value, write)
    }

    /// The key that the value already has, or else `next`.
    fn key_or(&mut self, next: u64, value: K, write: impl FnOnce(&mut Bytes) -> &mut Bytes) -> u64 {
        *self.keys.entry(value).or_insert_with(|| (write(self.entries.numbers(&[next])), next).1)
    }

    fn finish(self, kind: Type) -> Vec<u8> {
        let mut head = Bytes::default();
        head.numbers(&[kind as u64, self.keys.len() as u64]);
        [head.0, self.entries.0].concat()
    }
}

#[derive(Default)]
pub struct Pools<'a> {
    symbols: Pool<&'a str>,
    packages: Pool<&'a str>,
    classes: Pool<&'a str>,
    methods: Pool<Method<'a>>,
    stacks: Pool<StackId>,
    threads: Pool<(u64, &'a str)>,
    tids: FxHashSet<u64>,
}

impl<'a> Pools<'a> {
    fn symbol(&mut self, text: &'a str) -> u64 {
        self.symbols.key(text, |out| out.text(text))
    }

    /// `jfrconv` shows a thread's key as its id, so the first thread with an id has it for its key.
    pub fn thread(&mut self, tid: u64, name: &'a str) -> u64 {
        let is_free = (1..TID_LIMIT).contains(&tid) && self.tids.insert(tid);
        let next = if is_free { tid } else { TID_LIMIT + self.threads.keys.len() as u64 };
        (self.threads).key_or(next, (tid, name), |out| {
            out.text(name).numbers(&[tid]).text(name).numbers(&[tid])
        })
    }

    /// The name is as the virtual machine spells it.
    pub fn class(&mut self, name: &'a str) -> u64 {
        let package = name.rsplit_once('/').map_or("", |(package, _)| package);
        let [package_name, class_name] = [package, name].map(|text| self.symbol(text));
        let package = self.packages.key(package, |out| out.numbers(&[package_name]));
        self.classes.key(name, |out| out.numbers(&[0, class_name, package, 0]))
    }

    fn method(&mut self, method: Method<'a>) -> u64 {
        let class = self.class(method.class);
        let [name, signature] = [method.name, method.signature].map(|text| self.symbol(text));
        self.methods.key(method, |out| out.numbers(&[class, name, signature, 0, 0]))
    }

    fn frame(&mut self, (profile, names): Code<'a>, place: Place, line: &Line) -> [u64; 4] {
        let function = &profile.functions[line.function];
        let java = Method::of(function);
        let kind = match (function.language, line.tier) {
            (_, Some(Tier::Interpreted)) => "Interpreted",
            (_, Some(Tier::Inlined)) => "Inlined",
            (_, Some(Tier::Baseline)) => "C1 compiled",
            // Java's native methods too, since `jfrconv` leaves out the class of a native frame.
            (_, Some(_)) | (Some(Language::JAVA | Language::JIT), _) => "JIT compiled",
            _ if function.is_runtime() => "Interpreted",
            _ if function.name.contains("::") => "C++",
            _ => "Native",
        };
        let class = match (place, kind) {
            (Place::Native { module, .. }, "C++" | "Native") => profile.modules[module].name(),
            _ => "",
        };
        let name = names.text_of(line.function);
        let method = java.unwrap_or(Method { class, name, signature: NO_SIGNATURE });
        [self.method(method), line.line.into(), 0, fixed_key(&FRAME_TYPES, kind)]
    }

    pub fn stack(&mut self, code @ (profile, _): Code<'a>, stack: StackId) -> u64 {
        if let Some(&key) = self.stacks.keys.get(&stack) {
            return key;
        }
        let locations = profile.locations_of(stack).map(|location| &profile.locations[location]);
        let lines =
            locations.flat_map(|location| location.lines.iter().map(|line| (location.place, line)));
        let frames = Vec::from_iter(lines.map(|(place, line)| self.frame(code, place, line)));
        self.stacks
            .key(stack, |out| out.numbers(&[0, frames.len() as u64]).numbers(frames.as_flattened()))
    }

    /// Each pool, encoded.
    pub fn finish(self) -> Vec<Vec<u8>> {
        let mut pools = vec![fixed_pool(Type::FrameKind, &FRAME_TYPES)];
        // The JDK refuses an empty pool.
        if !self.stacks.keys.is_empty() {
            pools.extend([
                self.threads.finish(Type::Thread),
                self.stacks.finish(Type::StackTrace),
                self.methods.finish(Type::Method),
                self.classes.finish(Type::Class),
                self.packages.finish(Type::Package),
                self.symbols.finish(Type::Symbol),
            ]);
        }
        pools
    }
}

pub fn fixed_key(names: &[&str], name: &str) -> u64 {
    names.iter().position(|known| *known == name).unwrap_or(0) as u64
}

pub fn fixed_pool(kind: Type, names: &[&str]) -> Vec<u8> {
    let mut pool = Bytes::default();
    pool.numbers(&[kind as u64, names.len() as u64]);
    (0..).zip(names).for_each(|(key, name)| _ = pool.numbers(&[key]).text(name));
    pool.0
}
