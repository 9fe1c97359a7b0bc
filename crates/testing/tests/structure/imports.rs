//! No modules import each other in a circle, at any level of any crate.
//!
//! The modules directly inside one parent are compared, each together with all that is inside it. A
//! parent and its own children may use each other's items.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::modules::{Crate, Segments};
use crate::workspace;

/// Which of one parent's children imports which.
type Graph = BTreeSet<(String, String)>;

/// The imports between siblings, by their parent.
pub fn sibling_imports(krate: &Crate) -> BTreeMap<Segments, Graph> {
    let mut graphs = BTreeMap::<_, Graph>::new();
    for (from, to) in krate.dependencies() {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        if let Some((a, b)) = from.get(shared).zip(to.get(shared)) {
            graphs.entry(from[..shared].to_vec()).or_default().insert((a.clone(), b.clone()));
        }
    }
    graphs
}

fn leads_to(graph: &Graph, start: &str, goal: &str) -> bool {
    let (mut pending, mut seen) = (vec![start], BTreeSet::new());
    while let Some(at) = pending.pop() {
        let next = graph.iter().filter(|(from, to)| from == at && seen.insert(to.as_str()));
        pending.extend(next.map(|(_, to)| to.as_str()));
    }
    seen.contains(goal)
}

/// Each parent whose children form a circle, with the imports that lie on one.
fn circles(name: &str, root: &Path) -> BTreeMap<String, String> {
    let describe = |(parent, graph): (Segments, Graph)| {
        let circular = graph.iter().filter(|(from, to)| leads_to(&graph, to, from));
        let imports = Vec::from_iter(circular.map(|(from, to)| format!("{from} -> {to}")));
        let parent = [&[name.to_owned()], &parent[..]].concat().join("::");
        (!imports.is_empty()).then(|| (parent, imports.join(", ")))
    };
    sibling_imports(&Crate::read(root)).into_iter().filter_map(describe).collect()
}

#[test]
fn no_crate_has_a_circle() {
    let mut found = BTreeMap::new();
    for (name, folder) in workspace::crates() {
        let roots = ["src/lib.rs", "src/main.rs"].map(|file| folder.join(file));
        assert!(roots.iter().any(|root| root.exists()), "{name} has no root");
        found.extend(roots.iter().filter(|root| root.exists()).flat_map(|it| circles(&name, it)));
    }
    assert!(found.is_empty(), "circles: {found:#?}");
}

/// The circles in a crate that is made of these files.
fn circles_in(files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, source) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, source).unwrap();
    }
    let found = circles("it", &folder.path().join("lib.rs"));
    found.into_iter().map(|(parent, imports)| format!("{parent}: {imports}")).collect()
}

#[test]
fn a_circle_is_found_however_its_last_import_is_written() {
    let root = "mod a; mod b; pub use a::{A, A as Renamed};";
    let with =
        |b| circles_in(&[("lib.rs", root), ("a.rs", "pub struct A(crate::b::B);"), ("b.rs", b)]);
    for b in [
        "use crate::a::A;",
        "use super::{a::{self}};",
        "use crate::a::*;",
        "use crate::Renamed;",
        "use super::*; fn f(_: A) {}",
        "fn f() { use crate::a::A; }",
        "fn f() { super::a::g() }",
        "fn f(_: Vec<crate::A>) {}",
        "fn f() { assert!(true && crate::a::g()) }",
        "macro_rules! m { () => { $crate::a::g() } }",
        "mod inner { use super::super::a::A; }",
    ] {
        assert_eq!(with(b), ["it: a -> b, b -> a"], "{b}");
    }
    for b in [
        "use std::a::A;",
        "use super::*; fn f(a: u8) -> u8 { a }",
        "/// See [`crate::a`].\nfn f() {}",
        "#[cfg(test)] mod tests { use crate::a::A; }",
    ] {
        assert_eq!(with(b), [""; 0], "{b}");
    }
}

#[test]
fn a_long_circle_is_found_deep_in_a_crate_and_between_folders() {
    let found = circles_in(&[
        ("lib.rs", "mod outer; mod other;"),
        ("other.rs", "use crate::outer::a;"),
        ("outer/mod.rs", "mod a; mod b; mod c; mod d;"),
        ("outer/a.rs", "use super::b;"),
        ("outer/b.rs", "mod deep;"),
        ("outer/b/deep.rs", "use crate::outer; fn f() { outer::c::g() }"),
        ("outer/c.rs", "use super::{a, d};"),
        ("outer/d.rs", "use crate::other;"),
    ]);
    assert_eq!(found, ["it: other -> outer, outer -> other", "it::outer: a -> b, b -> c, c -> a"]);
}
