//! Cuts, renames and filters stacks as the options ask.

use rustc_hash::FxHashMap;
use softstep_abi::async_profiler::{NativeFrames, Options, Output};
use softstep_profile::Profile;
use softstep_profile::model::{
    Function, FunctionId, FunctionKind, Interner, Line, Location, LocationId, Place, Stack, StackId,
};
use softstep_spool::Tier;

use crate::jfr::Method;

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

fn name(profile: &Profile, frame: Frame, options: &Options) -> String {
    let function = &profile.functions[frame.line.function];
    match (Method::of(function), frame.place) {
        (Some(method), _) => {
            let suffix =
                match Tier::from_index(frame.line.discriminator as u8).filter(|_| options.ann) {
                    Some(Tier::Interpreted) => "_[0]",
                    Some(Tier::Quick) => "_[1]",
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
        |frame: &Frame| profile.functions[frame.line.function].kind == Some(FunctionKind::Java);
    if let Some(innermost) = frames.iter().position(is_java) {
        let mut outer = frames.split_off(innermost);
        if options.native_frames != Some(NativeFrames::All) {
            outer.retain(is_java);
        }
        if options.native_frames == Some(NativeFrames::None) {
            frames.clear();
        }
        frames.extend(outer);
    }
    let java = Vec::from_iter((0..frames.len()).filter(|&index| is_java(&frames[index])));
    let Some((limit, kept)) = options.depth.filter(|&(limit, _)| java.len() >= limit) else {
        return (frames, false);
    };
    frames.truncate(java[kept - 1] + 1);
    (frames, kept < limit)
}

/// A frame that is only a remark.
fn remark(name: String) -> (Function, Option<Frame>) {
    (Function { name, linkage_name: None, file: None, first_line: 0, kind: None }, None)
}

pub fn apply(profile: &mut Profile, options: &Options) {
    let mut functions = Interner::<FunctionId, Function>::default();
    let mut locations = Interner::<LocationId, Location>::default();
    let mut stacks = Interner::<StackId, Stack>::default();
    let mut names: FxHashMap<Frame, String> = FxHashMap::default();
    let mut restyled = FxHashMap::default();
    let mut samples = std::mem::take(&mut profile.samples);
    samples.retain_mut(|sample| {
        let thread =
            Some(sample.thread).filter(|_| options.threads && options.output() != Output::Jfr);
        let restyle = || {
            let (frames, is_truncated) = frames(profile, sample.stack, options);
            let renamed = frames.into_iter().map(|frame| {
                let name =
                    names.entry(frame).or_insert_with(|| name(profile, frame, options)).clone();
                (Function { name, ..profile.functions[frame.line.function].clone() }, Some(frame))
            });
            let mut path = Vec::from_iter(renamed);
            path.extend(is_truncated.then(|| remark("[truncated]".into())));
            if !(options.reverse && matches!(options.output(), Output::Page | Output::Svg)) {
                path.reverse();
            }
            if let Some(thread) = thread.map(|id| &profile.threads[id]) {
                path.insert(
                    0,
                    remark(format!("[{} tid={}]", thread.name_at(u64::MAX), thread.tid)),
                );
            }
            let is_hit =
                |pattern| path.iter().any(|(function, _)| matches(pattern, &function.name));
            let is_included = options.values_of("include").next().is_none()
                || options.values_of("include").any(is_hit);
            (is_included && !options.values_of("exclude").any(is_hit)).then_some(())?;
            path.into_iter().fold(None, |caller, (function, frame)| {
                let function = functions.intern(function);
                let line = frame.map_or(Line { function, line: 0, discriminator: 0 }, |frame| {
                    Line { function, ..frame.line }
                });
                let location = locations.intern(Location {
                    place: frame.map_or(Place::Symbolic, |frame| frame.place),
                    lines: vec![line],
                });
                Some(stacks.intern(Stack { caller, location }))
            })
        };
        restyled
            .entry((sample.stack, thread))
            .or_insert_with(restyle)
            .map(|stack| sample.stack = stack)
            .is_some()
    });
    profile.samples = samples;
    (profile.functions, profile.locations, profile.stacks) =
        (functions.into_table(), locations.into_table(), stacks.into_table());
}
