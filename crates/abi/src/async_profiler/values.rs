//! The values of options, read as leniently as async-profiler reads them.

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

/// When `loop` or `timeout` is next due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// After so many nanoseconds.
    After(u64),
    /// At the next local time with this hour, minute and second. One that is `None` may be any.
    At([Option<u8>; 3]),
}

/// The number at the start of a text, in C's notation, and what follows it.
pub fn leading_number(text: &str) -> Option<(u64, &str)> {
    let text = text.trim_ascii_start();
    let text = text.strip_prefix('+').unwrap_or(text);
    let (text, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        _ => (text, 10),
    };
    let rest = text.trim_start_matches(|digit: char| digit.is_digit(radix));
    Some((u64::from_str_radix(&text[..text.len() - rest.len()], radix).ok()?, rest))
}

/// Only a unit's first letter counts, so `10m`, `10ms` and `10millis` are the same.
fn with_unit(text: &str, plain: u64, units: &[(u8, u64)]) -> Option<u64> {
    let (number, rest) = leading_number(text)?;
    let Some(letter) = rest.bytes().next() else { return number.checked_mul(plain) };
    let (_, unit) = units.iter().find(|(known, _)| *known == letter.to_ascii_lowercase())?;
    number.checked_mul(*unit)
}

pub fn interval_ns(text: &str) -> Result<u64, &'static str> {
    let units = [
        (b'n', 1),
        (b'b', 1),
        (b'u', 1000),
        (b'k', 1000),
        (b'm', MILLISECOND),
        (b's', SECOND),
        (b'g', SECOND),
    ];
    with_unit(text, 1, &units).ok_or("expected nanoseconds, or a time such as 10ms")
}

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let units = [(b'b', 1), (b'k', 1 << 10), (b'm', 1 << 20), (b'g', 1 << 30)];
    with_unit(text, 1, &units).ok_or("expected bytes, or a size such as 512k")
}

/// `None` for 0, which turns the option off.
pub fn time(text: &str) -> Result<Option<Time>, &'static str> {
    if text.contains(':') {
        let mut parts = text.split(':');
        let part = |limit| {
            let (number, _) = leading_number(parts.next()?)?;
            Some(number as u8).filter(|_| number < limit)
        };
        return Ok(Some(Time::At([24, 60, 60].map(part))));
    }
    let units =
        [(b's', SECOND), (b'm', 60 * SECOND), (b'h', 3600 * SECOND), (b'd', 86400 * SECOND)];
    let ns = with_unit(text, SECOND, &units).ok_or(
        "expected seconds, a length of time such as 5m, or a time of day such as 12:00:00",
    )?;
    Ok(Some(Time::After(ns)).filter(|_| ns > 0))
}

/// A number of rows. With no value it is all of them, and with a wrong one none.
pub fn rows(text: Option<&str>) -> usize {
    text.map_or(usize::MAX, |text| leading_number(text).map_or(0, |(rows, _)| rows as usize))
}

/// How deep a stack may be, and how much is kept of one that is deeper.
pub fn depth(text: &str) -> Result<(usize, usize), &'static str> {
    let number = |text| Some(rows(Some(text))).filter(|&number| number > 0);
    let limit = number(text).ok_or("expected a number above 0")?;
    let kept = text.split_once('/').and_then(|(_, kept)| number(kept));
    Ok((limit, kept.unwrap_or(limit).min(limit)))
}
