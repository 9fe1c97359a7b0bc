//! V8's `.cpuprofile`, from Node.js, Deno and Chrome's DevTools: a call tree, and samples in it.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Function, Language, Measure, Mode, State, Unit};
use softstep_profile::model::MAX_STACK_DEPTH;

use crate::Error;
use crate::import::{Context, Import, Owner, named};
use crate::json::{self, Keys};

/// The old form nests its calls, and is parsed by recursion. V8 keeps 255 frames of a stack.
const MAX_NESTED_FRAMES: usize = 300;

/// Times are microseconds, but for the start and end of the old form, which are seconds.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    /// The reply to the inspector's `Profiler.stop`, if that was saved whole.
    profile: Option<Box<File>>,
    nodes: Option<Vec<Node>>,
    head: Option<NestedNode>,
    start_time: Option<f64>,
    end_time: Option<f64>,
    samples: Option<Vec<i64>>,
    time_deltas: Option<Vec<f64>>,
    timestamps: Option<Vec<f64>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: i64,
    call_frame: CallFrame,
    hit_count: Option<u64>,
    children: Option<Vec<i64>>,
    parent: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: Option<String>,
    url: Option<String>,
    /// Counted from 0.
    line_number: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NestedNode {
    id: Option<i64>,
    function_name: Option<String>,
    url: Option<String>,
    /// Counted from 1.
    line_number: Option<i32>,
    hit_count: Option<u64>,
    #[serde(default)]
    children: Vec<NestedNode>,
}

/// Some time that was spent in one node.
struct Span {
    node: i64,
    /// 0 if it is unknown.
    end_ns: u64,
    length_ns: u64,
}

fn damaged(why: &str) -> Error {
    Error::Cpuprofile(why.into())
}

/// Whether JSON with these keys is a CPU profile, and not one of V8's two kinds of heap profile.
pub(crate) fn recognises(keys: &Keys, text: &str) -> bool {
    ["nodes", "head", "profile"].iter().any(|key| keys.has(key))
        && !keys.has("snapshot")
        && text.contains("\"functionName\"")
        && !text.contains("\"selfSize\":")
}

/// Reads it as wall time, since V8 samples a thread whether or not it runs.
pub fn read(text: &str) -> Result<Stored, Error> {
    let mut file = parse(text)?;
    let (nodes, clock_us) = match (file.nodes.take(), file.head.take()) {
        (Some(nodes), _) => (nodes, 1.0),
        (None, Some(head)) => (flatten(head), 1e6),
        (None, None) => return Err(damaged("it has no nodes")),
    };
    let start_us = file.start_time.unwrap_or(0.0) * clock_us;
    let length_ns = file.end_time.map_or(0, |end| nanoseconds(end * clock_us - start_us));
    let count = match file.samples.as_ref().map_or(0, Vec::len) {
        0 => hits(&nodes),
        count => count as u64,
    };
    let mut spans = spans(&file, &nodes, start_us, length_ns)?;
    let sampled_ns = spans.iter().fold(0u64, |sum, span| sum.saturating_add(span.length_ns));
    let mut import = if count > 0 && sampled_ns == 0 {
        // A profile in the old form that took under a second may have no length.
        spans = untimed(&file, &nodes, count.saturating_mul(Unit::Samples.scale()));
        Import::new(Measure::samples(), 0)
    } else {
        Import::new(Measure::time(Mode::Wall, sampled_ns / count.max(1)), 0)
    };
    let thread = import.thread(Owner::default());
    let stacks = stacks(&nodes, &mut import)?;
    for span in spans {
        let &(stack, state) = (stacks.get(&span.node))
            .ok_or_else(|| damaged("a sample is in a node that its tree does not hold"))?;
        let context = Context { state, ..Context::running(thread) };
        import.sample_at(span.end_ns, stack, span.length_ns, context)?;
    }
    Ok(import.finish(length_ns))
}

fn parse(text: &str) -> Result<File, Error> {
    // Each frame is an object in a list.
    if nesting(text) > 2 * MAX_NESTED_FRAMES + 1 {
        let why = format!("its calls are nested over the limit of {MAX_NESTED_FRAMES} deep");
        return Err(Error::Cpuprofile(why));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    json.disable_recursion_limit();
    let file = File::deserialize(&mut json).and_then(|file| json.end().map(|()| file));
    let mut file = file.map_err(|error| Error::Cpuprofile(json::complaint(&error)))?;
    Ok(file.profile.take().map_or(file, |inner| *inner))
}

/// How deep the brackets of JSON go.
fn nesting(text: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0usize, 0, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn flatten(head: NestedNode) -> Vec<Node> {
    let mut nodes = Vec::new();
    let mut pending = vec![(head, None)];
    while let Some((node, parent)) = pending.pop() {
        // Where nodes have no ids, no sample refers to one.
        let id = node.id.unwrap_or(-1 - nodes.len() as i64);
        let line_number = node.line_number.map(|line| line.saturating_sub(1));
        let call_frame =
            CallFrame { function_name: node.function_name, url: node.url, line_number };
        nodes.push(Node { id, call_frame, hit_count: node.hit_count, children: None, parent });
        pending.extend(node.children.into_iter().map(|child| (child, Some(id))));
    }
    nodes
}

fn nanoseconds(microseconds: f64) -> u64 {
    (microseconds * 1e3).round() as u64
}

fn hits(nodes: &[Node]) -> u64 {
    nodes.iter().filter_map(|node| node.hit_count).fold(0, u64::saturating_add)
}

fn spans(file: &File, nodes: &[Node], start_us: f64, length_ns: u64) -> Result<Vec<Span>, Error> {
    let samples = file.samples.as_deref().unwrap_or_default();
    let times_us = match (&file.time_deltas, &file.timestamps) {
        (Some(deltas), _) => Vec::from_iter(deltas.iter().scan(0.0, |time, delta| {
            *time += delta;
            Some(*time)
        })),
        (None, Some(times)) => Vec::from_iter(times.iter().map(|time| time - start_us)),
        (None, None) => Vec::new(),
    };
    if samples.is_empty() || times_us.is_empty() {
        return Ok(untimed(file, nodes, length_ns));
    }
    if times_us.len() < samples.len() {
        return Err(damaged("it has fewer times than samples"));
    }
    // The old form's start is in whole seconds, and may be of another clock than these times.
    let earliest_us = times_us.iter().copied().fold(f64::INFINITY, f64::min);
    let is_on_clock = earliest_us >= 0.0 && nanoseconds(earliest_us) <= length_ns;
    let origin_us = if is_on_clock { 0.0 } else { earliest_us };
    let mut times_ns = times_us.iter().map(|time| nanoseconds(time - origin_us));
    let samples = Vec::from_iter(samples.iter().zip(&mut times_ns).map(|(&node, ns)| (ns, node)));
    Ok(timed(samples, times_ns.next(), length_ns))
}

/// Divides the whole time equally among the samples, or if there are none, among the nodes' hits.
fn untimed(file: &File, nodes: &[Node], length_ns: u64) -> Vec<Span> {
    let counts = match file.samples.as_deref().unwrap_or_default() {
        [] => Vec::from_iter(nodes.iter().map(|node| (node.id, node.hit_count.unwrap_or(0)))),
        samples => Vec::from_iter(samples.iter().map(|&node| (node, 1))),
    };
    let total = counts.iter().map(|&(_, count)| count).fold(0, u64::saturating_add);
    let until = |count: u64| u128::from(length_ns) * u128::from(count) / u128::from(total.max(1));
    let mut counted = 0u64;
    Vec::from_iter(counts.into_iter().filter(|&(_, count)| count > 0).map(|(node, count)| {
        let before = until(counted);
        counted = counted.saturating_add(count);
        Span { node, end_ns: 0, length_ns: (until(counted) - before) as u64 }
    }))
}

/// As in DevTools, a sample lasts until the next in time. The last is as long as the average,
/// unless the file has one more time for its end.
fn timed(mut samples: Vec<(u64, i64)>, end_ns: Option<u64>, length_ns: u64) -> Vec<Span> {
    samples.sort_by_key(|&(time_ns, _)| time_ns);
    let end_ns = end_ns.unwrap_or(match samples[..] {
        [(first, _), .., (last, _)] => {
            last.saturating_add((last - first) / (samples.len() as u64 - 1))
        }
        _ => length_ns,
    });
    let ends = samples.iter().skip(1).map(|&(time_ns, _)| time_ns).chain([end_ns]);
    Vec::from_iter(samples.iter().zip(ends).map(|(&(time_ns, node), end_ns)| Span {
        node,
        end_ns,
        length_ns: end_ns.saturating_sub(time_ns),
    }))
}

/// The stack of each node that a root leads to, and what the thread does there.
fn stacks(nodes: &[Node], import: &mut Import) -> Result<FxHashMap<i64, (u64, State)>, Error> {
    let mut parents = FxHashMap::default();
    for node in nodes {
        parents.extend(node.parent.map(|parent| (node.id, parent)));
        parents.extend(node.children.iter().flatten().map(|&child| (child, node.id)));
    }
    let mut children = FxHashMap::<Option<i64>, Vec<&Node>>::default();
    let mut ids = FxHashSet::default();
    for node in nodes {
        if !ids.insert(node.id) {
            return Err(damaged("two nodes have one id"));
        }
        children.entry(parents.get(&node.id).copied()).or_default().push(node);
    }

    let mut stacks = FxHashMap::default();
    let mut pending = vec![(None, None, 0)];
    while let Some((parent, caller, depth)) = pending.pop() {
        for node in children.get(&parent).into_iter().flatten() {
            let function = function(&node.call_frame);
            let is_root = parent.is_none() && function.name == "(root)";
            let state =
                if function.name == "(idle)" { State::Blocked(None) } else { State::Running };
            if depth == MAX_STACK_DEPTH {
                return Err(Error::TooDeep);
            }
            let location = import.frame(function);
            let stack = import.callee(caller, location);
            stacks.insert(node.id, (stack, state));
            pending.push((
                Some(node.id),
                (!is_root).then_some(stack),
                depth + usize::from(!is_root),
            ));
        }
    }
    Ok(stacks)
}

fn function(frame: &CallFrame) -> Function {
    let url = frame.url.as_deref().filter(|url| !url.is_empty());
    let file = url.map(|url| url.strip_prefix("file://").unwrap_or(url));
    let first_line =
        frame.line_number.and_then(|line| u32::try_from(line).ok()).map_or(0, |it| it + 1);
    let name = match (frame.function_name.as_deref().unwrap_or(""), file) {
        // Those of one file would otherwise count as one function.
        ("" | "(anonymous)" | "(anonymous function)", Some(file)) => {
            format!("(anonymous {}:{first_line})", file.rsplit('/').next().unwrap_or(file))
        }
        ("", None) => "(anonymous)".into(),
        (name, _) => name.into(),
    };
    let is_v8_internal = ["(root)", "(program)", "(idle)", "(garbage collector)"].contains(&&*name);
    let language = if is_v8_internal { Language::NATIVE } else { Language::JAVASCRIPT };
    Function { file: file.map(str::to_owned), first_line, ..named(&name, language) }
}
