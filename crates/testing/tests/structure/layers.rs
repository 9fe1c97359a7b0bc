//! Crates, and the agent's modules, import only what lies below them.

use std::path::Path;

use crate::imports::sibling_imports;
use crate::modules::Crate;
use crate::workspace::{self, read};

/// The words in backticks in the first column of each row of one of `ARCHITECTURE.md`'s tables.
fn documented_rows(heading: &str) -> Vec<Vec<String>> {
    let text = read(&workspace::root().join("ARCHITECTURE.md"));
    let table = text.lines().skip_while(|line| !line.starts_with(&format!("| {heading} |")));
    let rows = table.take_while(|line| line.starts_with('|')).skip(2);
    let names = |row: &str| {
        let cell = row.split('|').nth(1).unwrap();
        cell.split('`').skip(1).step_by(2).map(str::to_owned).collect()
    };
    rows.map(names).collect()
}

/// The imports that do not lead to an earlier row.
fn violations(
    rows: &[Vec<String>],
    imports: impl IntoIterator<Item = (String, String)>,
) -> Vec<String> {
    let row_of = |name: &String| {
        let row = rows.iter().position(|row| row.contains(name));
        row.unwrap_or_else(|| panic!("ARCHITECTURE.md does not list {name}"))
    };
    let upward = imports.into_iter().filter(|(from, to)| row_of(to) >= row_of(from));
    upward.map(|(from, to)| format!("{from} imports {to}")).collect()
}

/// The workspace's own crates in a manifest, apart from those that only its tests use.
fn dependencies(folder: &Path) -> Vec<String> {
    let (manifest, mut counts) = (read(&folder.join("Cargo.toml")), false);
    let lines = manifest.lines().filter(|line| {
        if line.starts_with('[') {
            counts = line.ends_with("dependencies]") && !line.ends_with("dev-dependencies]");
        }
        counts
    });
    let names = lines.filter_map(|line| line.strip_prefix("softstep-")?.split(['.', ' ']).next());
    names.map(str::to_owned).collect()
}

#[test]
fn each_crate_imports_only_crates_of_earlier_rows() {
    let (rows, crates) = (documented_rows("Crate"), workspace::crates());
    let mut listed = rows.concat();
    listed.sort();
    assert_eq!(listed, Vec::from_iter(crates.iter().map(|(name, _)| name.as_str())));

    let imports = Vec::from_iter(crates.iter().flat_map(|(name, folder)| {
        dependencies(folder).into_iter().map(|dependency| (name.clone(), dependency))
    }));
    assert!(imports.contains(&("agent".into(), "spool".into())), "{imports:?}");
    assert_eq!(violations(&rows, imports), [""; 0]);
}

#[test]
fn each_layer_of_the_agent_imports_only_earlier_ones() {
    let agent = Crate::read(&workspace::root().join("crates/agent/src/lib.rs"));
    let layers = documented_rows("Layer").concat();
    assert_eq!(layers, agent.top_modules(), "the table and lib.rs should have one order");

    let rows = Vec::from_iter(layers.into_iter().map(|layer| vec![layer]));
    let imports = sibling_imports(&agent).remove(&Vec::new()).unwrap();
    assert_eq!(violations(&rows, imports), [""; 0]);
}

#[test]
fn an_import_from_a_later_row_or_the_same_one_is_a_violation() {
    let rows = [vec!["low".into()], vec!["left".into(), "right".into()]];
    let imports = [("left", "low"), ("low", "right"), ("left", "right")];
    let found = violations(&rows, imports.map(|(from, to)| (from.into(), to.into())));
    assert_eq!(found, ["low imports right", "left imports right"]);
}
