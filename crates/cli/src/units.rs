//! Times, shares, counts and commands as people read and type them.

use std::time::Duration;

use softstep_profile::model::Unit;

/// Parses `1.5s`, `200ms`, `2m` and the like. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit_seconds = match text[number.len()..].to_lowercase().as_str() {
        "ns" => Some(1e-9),
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "s" | "" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    (number.trim().parse::<f64>().ok().zip(unit_seconds))
        .and_then(|(number, unit)| Duration::try_from_secs_f64(number * unit).ok())
        .ok_or_else(|| "expected a time such as 1.5s, 200ms or 2m".into())
}

/// Parses `4096`, `512KiB`, `2m` and the like, from 1 byte to 1 TiB. Every unit is a power of 1,024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit_bits = match text[number.len()..].to_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    (number.trim().parse::<u64>().ok().zip(unit_bits))
        .and_then(|(number, bits)| number.checked_mul(1 << bits))
        .filter(|bytes| (1..=1 << 40).contains(bytes))
        .ok_or_else(|| {
            "expected a whole size from 1 to 1024GiB, such as 4096, 64KiB or 2MiB".into()
        })
}

/// A time in a table, where one unit makes rows easy to compare.
pub fn milliseconds(ns: u64) -> String {
    Unit::Nanoseconds.text(ns)
}

/// A size in a column, where all have one scale.
pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// A time in a sentence.
pub fn time(ns: u64) -> String {
    match ns {
        0 => "0 ms".into(),
        1..1_000_000 => format!("{:.0} µs", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => milliseconds(ns),
        _ => format!("{:.3} s", ns as f64 / 1e9),
    }
}

/// A size in a sentence.
pub fn size(bytes: u64) -> String {
    Unit::Bytes.text(bytes)
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// The width of a [`amount_and_share`].
pub const CELL_WIDTH: usize = 20;

/// Two columns of a table.
pub fn amount_and_share(unit: Unit, part: u64, whole: u64) -> String {
    let (amount, share) = (unit.text(part), percent(part, whole));
    format!("{amount:>13} {share:>6}")
}

/// The headings of [`cost_columns`].
pub fn cost_heading() -> String {
    format!("{:>CELL_WIDTH$} {:>CELL_WIDTH$}", "self", "total")
}

/// A self value and a total, each with its share of the whole.
pub fn cost_columns(own: u64, total: u64, (unit, whole): (Unit, u64)) -> String {
    [own, total].map(|part| amount_and_share(unit, part, whole)).join(" ")
}

/// `1 process`, `2 processes`.
pub fn count(number: usize, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// A word as a shell would need it.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A command, cut to fit in a line.
pub fn command_line(arguments: &[String]) -> String {
    const WIDTH: usize = 100;
    let words: Vec<String> = arguments.iter().take(WIDTH).map(|a| quoted(a)).collect();
    match words.join(" ") {
        line if line.is_empty() => "[unknown]".into(),
        line if line.chars().nth(WIDTH).is_some() => format!("{line:.WIDTH$}..."),
        line => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_units_and_default_to_seconds() {
        for (text, ms) in [("1.5", 1500), ("200ms", 200), ("2M", 120_000), ("3 s", 3000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["", "s", "-1s", "1e30h", "inf", "5 parsecs"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
