//! What the commands that have `--json` share.

use std::io::{self, Write};

use anyhow::Context;
use serde_json::Value;
use softstep_profile::model::Unit;
use softstep_profile::printable::is_unprintable;

/// Prints a document to standard output.
pub fn print(document: &Value) -> anyhow::Result<()> {
    // JSON leaves some characters bare that a terminal would act on.
    let mut escaped = String::new();
    for c in format!("{document:#}\n").chars() {
        if c != '\n' && is_unprintable(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    io::stdout().write_all(escaped.as_bytes()).context("cannot write to standard output")
}

/// A sum of samples as a number of its unit. It is whole unless the unit is stored in fractions.
pub fn amount(unit: Unit, value: u64) -> Value {
    match unit.scale() {
        1 => value.into(),
        scale => (value as f64 / scale as f64).into(),
    }
}
