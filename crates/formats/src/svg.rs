//! Flame graphs in SVG, drawn by inferno.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};
use rustc_hash::{FxBuildHasher, FxHashMap};
use softstep_profile::Profile;
use softstep_profile::analysis::{CallTree, Comparison, NodeId};
use softstep_profile::model::{Table, Unit};
use softstep_profile::names::FunctionNames;
use softstep_profile::printable::printable;

use crate::folded::frame_text;
use crate::palette::{self, Hue};
use crate::periods::PeriodCounter;

/// A frame under one part in this many is too narrow to draw, so its caller keeps its time.
const NARROWEST_RATIO: u64 = 10_000;

/// From this total on, times are shown in milliseconds.
const LONG_NS: u64 = 10_000_000_000;

/// Writes a flame graph, coloured by language.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut palette = PaletteMap::default();
    palette.insert("", colour("", "marker"));
    let tree = CallTree::of(profile);
    for (id, name) in tree.names.texts().iter() {
        let category = profile.functions[tree.names.example(id)].category();
        palette.insert(name_for_inferno(name), colour(name, category));
    }
    let mut options = options(profile);
    options.palette_map = Some(&mut palette);
    draw(profile, &tree, None, options, out)
}

/// Writes the flame graph of `after`, red where a stack has grown since `before` and blue where it
/// has shrunk.
pub fn write_difference(
    before: &Profile,
    after: &Profile,
    by: Comparison,
    out: &mut dyn Write,
) -> io::Result<()> {
    let [old, new] = FunctionNames::for_comparison([before, after]);
    let (old, new) = (CallTree::with_names(before, old), CallTree::with_names(after, new));
    let (scale, grew) = match by {
        Comparison::Amounts => (1.0, "grew"),
        Comparison::Shares => {
            (after.total() as f64 / before.total().max(1) as f64, "grew as a share")
        }
    };
    let old_nodes: FxHashMap<(Option<NodeId>, &str), NodeId> =
        old.nodes.iter().map(|(id, node)| ((node.parent, &old.names[node.frame]), id)).collect();
    let mut twins: Table<NodeId, Option<NodeId>> = Table::default();
    for node in new.nodes.values() {
        let parent = node.parent.map_or(Some(None), |parent| twins[parent].map(Some));
        let twin = parent.and_then(|parent| old_nodes.get(&(parent, &new.names[node.frame])));
        twins.push(twin.copied());
    }
    let growth = twins.iter().map(|(id, twin)| {
        new.self_value(id) as f64 - twin.map_or(0.0, |twin| old.self_value(twin) as f64 * scale)
    });
    let mut options = options(after);
    // Frames that did not change are white.
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 224, g: 226, b: 230 }));
    options.subtitle =
        Some(format!("Widths are the second profile's. Red {grew}, and blue shrank."));
    draw(after, &new, Some(&growth.collect()), options, out)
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
    growth: Option<&Table<NodeId, f64>>,
    mut options: Options<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (total, measure) = (profile.total(), &profile.measure);
    let (unit, scale) = match &measure.unit {
        Unit::Nanoseconds if total < LONG_NS => ("µs", 1_000),
        Unit::Nanoseconds => ("ms", 1_000_000),
        Unit::Count => (measure.name.as_str(), 1),
        unit => (unit.word(), unit.scale()),
    };
    if total < scale {
        return Err(io::Error::other("there are no samples to draw"));
    }
    options.count_name = printable(unit).into();

    let totals = tree.totals();
    let is_wide =
        |id: NodeId| tree.nodes[id].parent.is_none() || totals[id] >= total / NARROWEST_RATIO;
    let mut drawn =
        FxHashMap::from_iter(totals.ids().filter(|&id| is_wide(id)).map(|id| (id, totals[id])));
    for (id, node) in tree.nodes.iter().filter(|&(id, _)| is_wide(id)) {
        if let Some(of_parent) = node.parent.and_then(|parent| drawn.get_mut(&parent)) {
            *of_parent -= totals[id];
        }
    }

    let names = tree.names.texts().map(|name| name_for_inferno(name));
    let name_of = |id| names[tree.nodes[id].frame].as_str();
    let mut counter = PeriodCounter::new(scale);
    let mut path: Vec<&str> = Vec::new();
    let mut lines = Vec::new();
    for (id, depth) in tree.depth_first(|id| is_wide(id).then(|| name_of(id))) {
        path.truncate(depth);
        path.push(name_of(id));
        let count = counter.count(drawn[&id]);
        let earlier =
            growth.map(|growth| (count as f64 - growth[id] / scale as f64).round() as u64);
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

fn colour(name: &str, category: &str) -> Color {
    let base: [u8; 3] = match palette::hue(category) {
        Hue::Grey => [215, 215, 215],
        Hue::Orange => [250, 195, 125],
        Hue::Brown => [226, 206, 180],
        Hue::Purple => [205, 185, 245],
        Hue::Blue => [145, 195, 250],
        Hue::Red => [250, 160, 170],
        Hue::Green => [150, 220, 165],
        Hue::Yellow => [240, 225, 120],
        Hue::Cyan => [135, 220, 225],
        Hue::Magenta => [240, 170, 230],
    };
    let shade = (FxBuildHasher.hash_one(name) % 24) as u8;
    let [r, g, b] = base.map(|channel| channel - shade);
    Color { r, g, b }
}
