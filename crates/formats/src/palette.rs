//! The colour of each category of function, in the formats that have colours.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy)]
pub enum Hue {
    Grey,
    Orange,
    Brown,
    Purple,
    Blue,
    Red,
    Green,
    Yellow,
    Cyan,
    Magenta,
}

/// A language that has no colour of its own here gets one of the rest, by its name.
pub fn hue(category: &str) -> Hue {
    const REST: [Hue; 3] = [Hue::Yellow, Hue::Cyan, Hue::Magenta];
    match category {
        "marker" => Hue::Grey,
        "native" => Hue::Orange,
        "unnamed" => Hue::Brown,
        "jit" => Hue::Purple,
        "python" => Hue::Blue,
        "ruby" => Hue::Red,
        "java" => Hue::Green,
        other => REST[FxBuildHasher.hash_one(other) as usize % REST.len()],
    }
}
