//! The viewer, with a profile inside it, as one page that needs nothing else.

mod data;
mod trees;

use std::fmt::Write as _;
use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use softstep_profile::Profile;
use softstep_profile::analysis::FlatProfile;
use softstep_profile::printable::printable;

macro_rules! viewer_file {
    ($name:literal) => {
        include_str!(concat!("../../viewer/", $name))
    };
}

const PAGE: &str = viewer_file!("page.html");
const STYLE: &str = viewer_file!("style.css");

/// Each follows those that it imports.
const MODULES: [&str; 13] = [
    viewer_file!("text.js"),
    viewer_file!("profile.js"),
    viewer_file!("view.js"),
    viewer_file!("calls.js"),
    viewer_file!("selection.js"),
    viewer_file!("rows.js"),
    viewer_file!("track.js"),
    viewer_file!("timeline.js"),
    viewer_file!("boxes.js"),
    viewer_file!("flame.js"),
    viewer_file!("functions.js"),
    viewer_file!("toolbar.js"),
    viewer_file!("main.js"),
];

/// How many functions the page holds as text before its script runs.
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

/// Writes the page.
pub fn write(profile: &Profile, remarks: &Remarks, out: &mut dyn Write) -> io::Result<()> {
    let script = MODULES.map(without_imports).concat();
    // One pass over the template, so that nothing in users' text is taken for a slot.
    for (index, piece) in PAGE.split("@@").enumerate() {
        let text = match piece {
            _ if index % 2 == 0 => piece,
            "title" => &escape(&format!("{:.300}", profile.title())),
            "summary" => &escape(&remarks.summary),
            "remarks" => &list(remarks),
            "functions" => &heaviest_functions(profile),
            "style" => STYLE,
            "script" => &script,
            "script-hash" => &BASE64_STANDARD.encode(Sha256::digest(&script)),
            "profile" => &BASE64_STANDARD.encode(data::pack(profile)?),
            _ => unreachable!("the page has no slot named {piece}"),
        };
        out.write_all(text.as_bytes())?;
    }
    Ok(())
}

/// Joined into one module, the files share a scope and have nothing left to import.
fn without_imports(module: &str) -> String {
    let mut text = String::new();
    let mut in_import = false;
    for line in module.lines() {
        if in_import || line.starts_with("import ") {
            in_import = !line.ends_with(';');
        } else {
            text.extend([line, "\n"]);
        }
    }
    text
}

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn list(remarks: &Remarks) -> String {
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

fn heaviest_functions(profile: &Profile) -> String {
    let (flat, whole) = (FlatProfile::of(profile), profile.total() as f64);
    let cells = |value: u64| {
        format!(
            "<td>{}</td><td>{:.1}%</td>",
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
