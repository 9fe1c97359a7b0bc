//! Which functions the user means.

use std::cmp::Reverse;

use anyhow::bail;
use softstep_profile::Profile;
use softstep_profile::analysis::FlatProfile;
use softstep_profile::filter::Glob;
use softstep_profile::model::FunctionId;
use softstep_profile::names::{FunctionNames, NameId, shorten};

use crate::source::{SEPARATORS, bare_name, without_arguments};

const MAX_SUGGESTIONS: usize = 5;
const SUGGESTION_WIDTH: usize = 60;
/// How alike, from 0 to 1, a name and what was typed must be for a suggestion.
const MIN_LIKENESS: f64 = 0.6;
/// Comparing two texts takes the product of their lengths.
const MAX_COMPARED_BYTES: usize = 200;

/// A function that has samples.
#[derive(Clone, Copy)]
pub struct Sampled {
    pub name: NameId,
    /// One of the model's functions that have this name.
    pub id: FunctionId,
    pub self_value: u64,
    pub total: u64,
}

/// The functions to annotate.
pub struct Selection {
    pub names: FunctionNames,
    /// The heaviest first; never empty.
    pub functions: Vec<Sampled>,
}

impl Selection {
    /// If no function matches, the error names those that come near.
    pub fn of(profile: &Profile, pattern: &Glob) -> anyhow::Result<Self> {
        let names = FunctionNames::of(profile);
        Ok(Self { functions: matches(profile, &names, pattern)?, names })
    }
}

fn matches(
    profile: &Profile,
    names: &FunctionNames,
    pattern: &Glob,
) -> anyhow::Result<Vec<Sampled>> {
    let all = sampled(profile, names);
    let function = |it: &Sampled| &profile.functions[it.id];
    let matches_whole =
        |it: &Sampled| pattern.matches(&names[it.name]) || pattern.matches(&function(it).name);
    // A Rust program has a `main` without source, which must not hide its `app::main`.
    let is_settled = all.iter().any(|it| matches_whole(it) && function(it).declared_in.is_some());
    let matches = |it: &&Sampled| {
        matches_whole(it) || !is_settled && matches_end(pattern, &function(it).name)
    };
    let found = Vec::from_iter(all.iter().filter(matches).copied());
    if found.is_empty() {
        let named = all.iter().map(|it| (&names[it.name], function(it).name.as_str()));
        bail!("no sampled function matches '{pattern}'{}", advice(named, &pattern.to_string()));
    }
    Ok(found)
}

/// Every function that has samples, by total and then by self value.
fn sampled(profile: &Profile, names: &FunctionNames) -> Vec<Sampled> {
    let flat = FlatProfile::new(profile, names, &profile.sums().by_stack);
    let mut all = Vec::from_iter(flat.costs().into_iter().map(|cost| {
        let id = cost.example.function;
        Sampled { name: names.id_of(id), id, self_value: cost.self_value, total: cost.total }
    }));
    all.sort_by_key(|it| Reverse(it.total));
    all
}

/// Whether the pattern matches `a::B::c`, `B::c` or `c`, for the name `a::B<T>::c`.
fn matches_end(pattern: &Glob, name: &str) -> bool {
    let name = without_arguments(name);
    let mut ends = name.match_indices(SEPARATORS).map(|(at, _)| &name[at + 1..]);
    pattern.matches(&name) || ends.any(|end| pattern.matches(end))
}

/// The end of the error. `functions` has the distinguishing and the plain name of each.
fn advice<'a>(functions: impl Iterator<Item = (&'a str, &'a str)>, typed: &str) -> String {
    let typed = typed.replace(['*', '?'], "").to_lowercase();
    let mut near = Vec::from_iter(functions.map(|(name, plain)| (likeness(plain, &typed), name)));
    if near.is_empty() {
        return ", because there are no samples".into();
    }
    near.retain(|&(likeness, _)| likeness >= MIN_LIKENESS);
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near = Vec::from_iter(
        near.iter()
            .take(MAX_SUGGESTIONS)
            .map(|(_, it)| format!("'{}'", shorten(it, SUGGESTION_WIDTH))),
    );
    match near.is_empty() {
        true => "; `softstep report` lists those that there are".into(),
        false => format!("; did you mean {}?", near.join(", ")),
    }
}

fn likeness(name: &str, typed: &str) -> f64 {
    let name = without_arguments(name).to_lowercase();
    let (bare, typed_bare) = (bare_name(&name), bare_name(typed));
    let spelling = match bare.len().max(typed_bare.len()) {
        ..=MAX_COMPARED_BYTES => strsim::normalized_damerau_levenshtein(&bare, &typed_bare),
        _ => 0.0,
    };
    if name.contains(typed) { spelling.max(MIN_LIKENESS) } else { spelling }
}
