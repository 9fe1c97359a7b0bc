//! Which language a foreign profile's frame is in, as far as its tool's conventions show.

use softstep_profile::file::event::Language;

/// By the name of the source file.
pub fn of_file(file: &str) -> Language {
    match file.rsplit_once('.').map(|(_, extension)| extension) {
        _ if file.starts_with("<frozen ") => Language::PYTHON,
        Some("py") => Language::PYTHON,
        Some("rb") => Language::RUBY,
        Some("java" | "kt" | "scala" | "groovy" | "clj") => Language::JAVA,
        Some("js" | "mjs" | "cjs" | "ts") => Language::JAVASCRIPT,
        Some("php") => Language::PHP,
        _ => Language::NATIVE,
    }
}

/// By a folded frame: py-spy's `f (a.py:3)`, rbspy's `f - a.rb:3` or async-profiler's `f_[j]`.
pub fn of_folded_frame(name: &str) -> Language {
    if ["_[j]", "_[i]", "_[0]", "_[1]"].iter().any(|suffix| name.ends_with(suffix)) {
        return Language::JAVA;
    }
    let place = (name.strip_suffix(')').and_then(|name| name.rsplit_once(" (")))
        .or_else(|| name.split_once(" - "));
    place.map_or(Language::NATIVE, |(_, place)| {
        of_file(place.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':'))
    })
}
