//! Which language a foreign profile's frame is in, as far as its tool's habits tell.

use softstep_profile::file::event::FunctionKind;

/// By the name of the source file.
pub fn of_file(file: &str) -> FunctionKind {
    match file.rsplit_once('.').map(|(_, extension)| extension) {
        _ if file.starts_with("<frozen ") => FunctionKind::Python,
        Some("py") => FunctionKind::Python,
        Some("rb") => FunctionKind::Ruby,
        Some("java" | "kt" | "scala" | "groovy" | "clj") => FunctionKind::Java,
        Some("js" | "mjs" | "cjs" | "ts") => FunctionKind::Jit,
        _ => FunctionKind::Native,
    }
}

/// By a folded frame: py-spy's `f (a.py:3)`, rbspy's `f - a.rb:3` or async-profiler's `f_[j]`.
pub fn of_folded_frame(name: &str) -> FunctionKind {
    if ["_[j]", "_[i]", "_[0]", "_[1]"].iter().any(|suffix| name.ends_with(suffix)) {
        return FunctionKind::Java;
    }
    let place = (name.strip_suffix(')').and_then(|name| name.rsplit_once(" (")))
        .or_else(|| name.split_once(" - "));
    place.map_or(FunctionKind::Native, |(_, place)| {
        of_file(place.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':'))
    })
}
