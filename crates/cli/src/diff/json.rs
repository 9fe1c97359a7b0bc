//! A difference for programs. `docs/reports.md` describes the fields.

use std::path::Path;

use serde_json::{Value, json};
use softstep_profile::Profile;
use softstep_profile::analysis::{Comparison, Shift};

use super::table::Table;
use crate::json::amount;

pub fn document(
    table: &Table,
    profiles: [&Profile; 2],
    paths: [&Path; 2],
    limit: usize,
    regression: Option<&str>,
) -> Value {
    let side = |side: usize| {
        json!({
            "file": paths[side].to_string_lossy(),
            "measure": profiles[side].measure.name,
            "unit": table.units[side].word(),
            "effective_samples": table.difference.effective_samples[side].round(),
        })
    };
    let shift = |shift: Shift| {
        json!({
            "before": amount(table.units[0], shift.values[0]),
            "after": amount(table.units[1], shift.values[1]),
            "change": shift.growth,
            "noise": shift.noise,
            "significant": shift.is_significant(),
        })
    };
    let functions = table.difference.changes.iter().take(limit).map(|change| {
        json!({"name": change.name, "self": shift(change.own), "total": shift(change.total)})
    });
    json!({
        "before": side(0),
        "after": side(1),
        "compares": if table.by == Comparison::Shares { "shares" } else { "amounts" },
        "total": shift(table.difference.whole),
        "functions": Value::from_iter(functions),
        "regression": regression,
    })
}
