//! Flame graphs in SVG, drawn by inferno.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};
use rustc_hash::{FxBuildHasher, FxHashMap};
use softstep_profile::Profile;
use softstep_profile::analysis::{CallTree, Comparison, NodeId};
use softstep_profile::model::{FunctionKind, Table, Unit};
use softstep_profile::printable::printable;

use crate::folded::frame_text;
use crate::periods::PeriodCounter;

/// A frame under one part in this many is too narrow to draw, so its caller keeps its time.
const NARROWEST_RATIO: u64 = 10_000;

/// From this total on, times are shown in milliseconds.
const LONG_NS: u64 = 10_000_000_000;

/// Writes a flame graph, coloured by language.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut palette = PaletteMap::default();
    palette.insert("", colour("", None));
    for function in profile.functions.values() {
        palette.insert(name_for_inferno(&function.name), colour(&function.name, function.kind));
    }
    let mut options = options(profile);
    options.palette_map = Some(&mut palette);
    draw(profile, &CallTree::of(profile), None, options, out)
}

/// Writes the flame graph of `after`, red where a stack has grown since `before` and blue where it
/// has shrunk.
pub fn write_difference(
    before: &Profile,
    after: &Profile,
    by: Comparison,
    out: &mut dyn Write,
) -> io::Result<()> {
    let [old, new] = [before, after].map(CallTree::of);
    let (scale, grew) = match by {
        Comparison::Amounts => (1.0, "grew"),
        Comparison::Shares => {
            (new.total_ns() as f64 / old.total_ns().max(1) as f64, "grew as a share")
        }
    };
    let old_nodes: FxHashMap<(Option<NodeId>, &str), NodeId> =
        old.nodes.iter().map(|(id, node)| ((node.parent, &*old.names[node.name]), id)).collect();
    let mut twins: Table<NodeId, Option<NodeId>> = Table::default();
    for node in new.nodes.values() {
        let parent = node.parent.map_or(Some(None), |parent| twins[parent].map(Some));
        let twin = parent.and_then(|parent| old_nodes.get(&(parent, &*new.names[node.name])));
        twins.push(twin.copied());
    }
    let growth_ns = (new.nodes.values().zip(twins.values())).map(|(node, twin)| {
        node.self_ns as f64 - twin.map_or(0.0, |twin| old.nodes[twin].self_ns as f64 * scale)
    });
    let mut options = options(after);
    // Frames that did not change are white.
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 224, g: 226, b: 230 }));
    options.subtitle =
        Some(format!("Widths are the second profile's. Red {grew}, and blue shrank."));
    draw(after, &new, Some(&growth_ns.collect()), options, out)
}

fn options<'a>(profile: &Profile) -> Options<'a> {
    let mut options = Options::default();
    options.title = format!("{:.100}", printable(&profile.title()));
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 250, g: 250, b: 248 }));
    // With the root at the bottom, one deep stack would make the page open on empty space.
    options.direction = Direction::Inverted;
    options.text_truncate_direction = TextTruncateDirection::Right;
    // This keeps the order of the lines. Sorted as text, `f2` would come between `f` and `f;g`.
    options.flame_chart = true;
    options
}

fn draw(
    profile: &Profile,
    tree: &CallTree,
    growth_ns: Option<&Table<NodeId, f64>>,
    mut options: Options<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let total_ns = tree.total_ns();
    let (unit, unit_ns) = match (profile.unit(), profile.measure()) {
        (Unit::Nanoseconds, _) if total_ns < LONG_NS => ("µs", 1_000),
        (Unit::Nanoseconds, _) => ("ms", 1_000_000),
        (Unit::Count, Some(measure)) => (measure.name.as_str(), 1),
        (unit, _) => (unit.word(), unit.weight()),
    };
    if total_ns < unit_ns {
        return Err(io::Error::other("there are no samples to draw"));
    }
    options.count_name = printable(unit).into();

    let is_wide = |id: NodeId| {
        let node = &tree.nodes[id];
        node.parent.is_none() || node.total_ns >= total_ns / NARROWEST_RATIO
    };
    let mut own_ns = tree.nodes.map(|node| node.total_ns);
    for (_, node) in tree.nodes.iter().filter(|&(id, _)| is_wide(id)) {
        if let Some(parent) = node.parent {
            own_ns[parent] -= node.total_ns;
        }
    }

    let names = tree.names.map(|name| name_for_inferno(name));
    let mut counter = PeriodCounter::new(unit_ns);
    let mut path: Vec<&str> = Vec::new();
    let mut lines = Vec::new();
    for id in tree.depth_first(|node| &names[node.name]).into_iter().filter(|&id| is_wide(id)) {
        let node = &tree.nodes[id];
        path.truncate(node.depth);
        path.push(&names[node.name]);
        let count = counter.count(own_ns[id]);
        let earlier = growth_ns.map(|ns| (count as f64 - ns[id] / unit_ns as f64).round() as u64);
        match earlier {
            None | Some(0) if count == 0 => {}
            None => lines.push(format!("{} {count}", path.join(";"))),
            Some(earlier) => lines.push(format!("{} {earlier} {count}", path.join(";"))),
        }
    }
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
}

/// inferno would take a number at the end of a name for a count, so its space stops being one.
fn name_for_inferno(name: &str) -> String {
    let text = frame_text(name);
    match text.rsplit_once(' ') {
        Some((start, end)) if end.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{start}\u{a0}{end}")
        }
        _ => text,
    }
}

fn colour(name: &str, kind: Option<FunctionKind>) -> Color {
    let base: [u8; 3] = match kind {
        Some(FunctionKind::Native) => [250, 195, 125],
        Some(FunctionKind::Unnamed) => [226, 206, 180],
        Some(FunctionKind::Jit) => [205, 185, 245],
        Some(FunctionKind::Python) => [145, 195, 250],
        Some(FunctionKind::Ruby) => [250, 160, 170],
        Some(FunctionKind::Java) => [150, 220, 165],
        None => [215, 215, 215],
    };
    let shade = (FxBuildHasher.hash_one(name) % 24) as u8;
    let [r, g, b] = base.map(|channel| channel - shade);
    Color { r, g, b }
}
