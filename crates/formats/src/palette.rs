//! The colour of each category of function, in the formats that have colours.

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

/// The languages that softstep does not read share the last.
pub fn hue(category: &str) -> Hue {
    match category {
        "marker" => Hue::Grey,
        "native" => Hue::Orange,
        "unnamed" => Hue::Brown,
        "jit" => Hue::Purple,
        "python" => Hue::Blue,
        "ruby" => Hue::Red,
        "java" => Hue::Green,
        "javascript" => Hue::Yellow,
        "php" => Hue::Cyan,
        _ => Hue::Magenta,
    }
}
