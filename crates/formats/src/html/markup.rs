//! What the page says before its script runs, and where it cannot.

use std::fmt::Write;

use softstep_profile::Profile;
use softstep_profile::analysis::FlatProfile;
use softstep_profile::printable::printable;

/// How many functions the page holds as text.
const STATIC_ROWS: usize = 50;

/// The sentences at the top of the page.
#[derive(Default)]
pub struct Remarks {
    /// What was measured.
    pub summary: String,
    /// What makes the profile less than it seems.
    pub warnings: Vec<String>,
    /// Which programs were not followed.
    pub unfollowed: Vec<String>,
    /// Lesser remarks, which start out folded.
    pub notes: Vec<String>,
}

pub fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn remarks(remarks: &Remarks) -> String {
    let items = |class: &str, texts: &[String]| -> String {
        let item =
            |text: &String| format!("<li class={class}><b>{class}</b> {}</li>", escape(text));
        texts.iter().map(item).collect()
    };
    let mut list = items("warning", &remarks.warnings) + &items("note", &remarks.unfollowed);
    let notes = items("note", &remarks.notes);
    list += &match remarks.notes.len() {
        0 | 1 => notes,
        count => format!(
            "<li><details><summary>{count} notes on stacks and names</summary><ul>{notes}</ul>\
             </details></li>"
        ),
    };
    list
}

pub fn heaviest_functions(profile: &Profile) -> String {
    let (flat, whole) = (FlatProfile::of(profile), profile.total() as f64);
    let cells = |value: u64| {
        format!(
            r#"<td class="cost">{} <span class="share">{:.1}%</span></td>"#,
            profile.unit().text(value),
            100.0 * value as f64 / whole
        )
    };
    let mut rows = String::new();
    for cost in flat.costs().iter().take(STATIC_ROWS) {
        let (own, total, name) = (cells(cost.self_value), cells(cost.total), escape(cost.name));
        let _ = writeln!(rows, r#"<tr>{own}{total}<td class="name">{name}</td></tr>"#);
    }
    rows
}
