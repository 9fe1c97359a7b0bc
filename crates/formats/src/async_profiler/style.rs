//! Cuts, renames and filters stacks as the options ask.

use rustc_hash::FxHashMap;
use softstep_abi::async_profiler::{Event, NativeFrames, Options, Output};
use softstep_profile::Profile;
use softstep_profile::model::{
    Function, Interner, Language, Line, Location, Place, Stack, StackId, ThreadId, Tier,
};

use crate::jfr::{Method, allocated_class};

/// One frame of the original profile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    place: Place,
    line: Line,
}

fn matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(rest), Some(_)) => name.contains(rest.strip_suffix('*').unwrap_or(rest)),
        (Some(end), None) => name.ends_with(end),
        (None, Some(start)) => name.starts_with(start),
        (None, None) => name == pattern,
    }
}

fn java_name(method: Method, options: &Options) -> String {
    let mut class = method.class;
    // A hidden class, such as a lambda's, has a number and an address that differ between runs.
    if let Some((stem, _)) = class.split_once("+0x").filter(|_| options.norm) {
        class = stem.find("$$Lambda").map_or(stem, |at| &stem[..at + "$$Lambda".len()]);
    }
    if options.simple {
        class = class.rsplit('/').next().unwrap_or(class);
    }
    let is_dotted = options.dot || matches!(options.output(), Output::Text { .. });
    let class = if is_dotted { class.replace('/', ".") } else { class.into() };
    // A semicolon would end the frame.
    let signature = if options.sig { method.signature.replace(';', "|") } else { String::new() };
    format!("{class}.{}{signature}", method.name)
}

/// The class of an object that was allocated. It always has dots, and a suffix tells it from a method.
fn class_name(class: &str, options: &Options) -> String {
    let class = if options.simple { class.rsplit('.').next().unwrap_or(class) } else { class };
    let is_plain = options.dot || !matches!(options.output(), Output::Collapsed);
    [class, if is_plain { "" } else { "_[i]" }].concat()
}

fn name(profile: &Profile, frame: Frame, options: &Options) -> String {
    let function = &profile.functions[frame.line.function];
    if let Some(class) = allocated_class(function).filter(|_| options.output() != Output::Jfr) {
        return class_name(class, options);
    }
    match (Method::of(function), frame.place) {
        (Some(method), _) => {
            let suffix = match frame.line.tier.filter(|_| options.ann) {
                Some(Tier::Interpreted) => "_[0]",
                Some(Tier::Baseline) => "_[1]",
                Some(Tier::Optimised | Tier::Native) => "_[j]",
                Some(Tier::Inlined) => "_[i]",
                _ => "",
            };
            java_name(method, options) + suffix
        }
        (None, Place::Native { module, .. }) if options.lib => {
            format!("{}`{}", profile.modules[module].name(), function.name)
        }
        _ => function.name.clone(),
    }
}

/// The frames that are kept, leaf first, and whether the stack is to be marked as truncated.
fn frames(profile: &Profile, stack: StackId, options: &Options) -> (Vec<Frame>, bool) {
    let locations = profile.locations_of(stack).map(|location| &profile.locations[location]);
    let mut frames = Vec::from_iter(locations.flat_map(|location| {
        location.lines.iter().map(|&line| Frame { place: location.place, line })
    }));
    let is_java =
        |frame: &Frame| profile.functions[frame.line.function].language == Some(Language::JAVA);
    let is_class =
        |frame: &Frame| allocated_class(&profile.functions[frame.line.function]).is_some();
    if let Some(innermost) = frames.iter().position(is_java) {
        let mut outer = frames.split_off(innermost);
        if options.native_frames != Some(NativeFrames::All) {
            outer.retain(is_java);
            // The stub through which an object is allocated differs from one compiler to the next.
            let is_stub =
                |frame: &Frame| Method::of(&profile.functions[frame.line.function]).is_none();
            if is_class(&outer[0]) && outer.len() > 2 && is_stub(&outer[1]) {
                outer.remove(1);
            }
        }
        if options.native_frames == Some(NativeFrames::None) {
            frames.clear();
        }
        frames.extend(outer);
    }
    let is_method = |frame: &Frame| is_java(frame) && !is_class(frame);
    let java = Vec::from_iter((0..frames.len()).filter(|&index| is_method(&frames[index])));
    let Some((limit, kept)) = options.depth.filter(|&(limit, _)| java.len() >= limit) else {
        return (frames, false);
    };
    frames.truncate(java[kept - 1] + 1);
    (frames, kept < limit)
}

/// The frames of a stack as they are to be shown, root first, each with the original unless it is
/// only a remark. `None` if the options leave the stack out.
fn restyled(
    profile: &Profile,
    (stack, thread): (StackId, Option<ThreadId>),
    options: &Options,
    names: &mut FxHashMap<Frame, String>,
) -> Option<Vec<(Function, Option<Frame>)>> {
    let (frames, is_truncated) = frames(profile, stack, options);
    let mut path = Vec::from_iter(frames.into_iter().map(|frame| {
        let name = names.entry(frame).or_insert_with(|| name(profile, frame, options)).clone();
        let original = &profile.functions[frame.line.function];
        let function = match options.output() {
            Output::Jfr | Output::Otlp => Function { name, ..original.clone() },
            // async-profiler joins frames by their names alone.
            _ => Function {
                name,
                language: original.language,
                is_unnamed: original.is_unnamed,
                ..Function::default()
            },
        };
        (function, Some(frame))
    }));
    path.extend(is_truncated.then(|| (Function::marker("[truncated]"), None)));
    if !(options.reverse && matches!(options.output(), Output::Page | Output::Svg)) {
        path.reverse();
    }
    if let Some(thread) = thread.map(|id| &profile.threads[id]) {
        let name = format!("[{} tid={}]", thread.name_at(u64::MAX), thread.tid);
        path.insert(0, (Function::marker(name), None));
    }
    let is_hit = |pattern| path.iter().any(|(function, _)| matches(pattern, &function.name));
    let is_included =
        options.values_of("include").next().is_none() || options.values_of("include").any(is_hit);
    (is_included && !options.values_of("exclude").any(is_hit)).then_some(path)
}

/// Leaves out the kind of allocation that was not asked for, which another profile may have wanted, and
/// the time of a profile that is of allocations alone.
pub fn choose_samples(profile: &mut Profile, options: &Options) {
    let is_wanted = profile.stacks.map(|stack| {
        let leaf = &profile.functions[profile.locations[stack.location].lines[0].function];
        options.records(allocated_class(leaf).map_or(Event::NativeMemory, |_| Event::Alloc))
    });
    let wants_time = !options.event().is_of_memory();
    profile.map_samples(move |sample| {
        let is_for_lock = sample.object.is_some() && !sample.is_running();
        Some(sample)
            .filter(|it| if it.size == 0 { wants_time || is_for_lock } else { is_wanted[it.stack] })
    });
}

pub fn apply(profile: &mut Profile, options: &Options) {
    let mut functions = Interner::from(profile.functions.clone());
    let mut locations = Interner::from(profile.locations.clone());
    let mut stacks = Interner::from(profile.stacks.clone());
    let mut add_frame = |caller, (function, frame): (Function, Option<Frame>)| {
        let function = functions.intern(function);
        let location = locations.intern(match frame {
            Some(Frame { place, line }) => {
                Location { place, lines: vec![Line { function, ..line }] }
            }
            None => Location::of_function(Place::Symbolic, function),
        });
        Some(stacks.intern(Stack { caller, location }))
    };
    let shows_threads = options.threads && options.output() != Output::Jfr;
    let (mut names, mut shown) = (FxHashMap::default(), FxHashMap::default());
    for sample in profile.samples().chain(profile.blocks().map(|block| block.sample)) {
        let key = (sample.stack, shows_threads.then_some(sample.thread));
        shown.entry(key).or_insert_with(|| {
            restyled(profile, key, options, &mut names)?.into_iter().fold(None, &mut add_frame)
        });
    }
    (profile.functions, profile.locations, profile.stacks) =
        (functions.into_table(), locations.into_table(), stacks.into_table());
    profile.map_samples(move |mut sample| {
        sample.stack = (*shown.get(&(sample.stack, shows_threads.then_some(sample.thread)))?)?;
        Some(sample)
    });
}
