//! Chooses the source that goes into a page: the lines of the sampled functions, and no others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use softstep_formats::html::Excerpt;
use softstep_profile::Profile;
use softstep_profile::model::{FileId, Function, FunctionId};

use crate::source::{Source, SourceArgs};

/// The heaviest functions come first, until their lines add up to this.
const MAX_MEGABYTES: usize = 4;
/// Of a longer function only the first line goes in, and those near a sampled one.
const MAX_WHOLE_FUNCTION_LINES: usize = 300;
const CONTEXT_LINES: u32 = 8;
/// Generated code can have a whole program on one line.
const MAX_LINE_LETTERS: usize = 400;

/// The source for one page.
pub struct Excerpts(Vec<Excerpt>);

/// The samples of one function in one file.
#[derive(Default)]
struct Sampled {
    lines: BTreeSet<u32>,
    weight: u64,
}

impl Excerpts {
    /// For a profile that was read from `path`.
    pub fn of(profile: &Profile, path: &Path, args: &SourceArgs) -> Self {
        let mut finder = args.finder(profile, path);
        let mut bytes = 0;
        let excerpts = heaviest_first(profile).into_iter().map(|((function, file), sampled)| {
            let mut excerpt = Excerpt { function, file, lines: Vec::new(), remark: None };
            if bytes >= MAX_MEGABYTES << 20 {
                excerpt.remark = Some(format!(
                    "This function's source is left out, since a page holds only {MAX_MEGABYTES} MiB. \
                     `softstep annotate` shows it."
                ));
                return excerpt;
            }
            match finder.find(function, file) {
                Err(why) => excerpt.remark = Some(format!("This file {why}.")),
                Ok(source) => {
                    excerpt.lines = lines_of(&source, &profile.functions[function], file, &sampled.lines);
                    excerpt.remark = source.change.map(|how| format!("This file {how}."));
                    bytes += excerpt.lines.iter().map(|(_, text)| text.len()).sum::<usize>();
                }
            }
            excerpt
        });
        Self(excerpts.collect())
    }

    pub fn as_slice(&self) -> &[Excerpt] {
        &self.0
    }

    /// How many files have given any line.
    pub fn file_count(&self) -> usize {
        let with_text = self.0.iter().filter(|excerpt| !excerpt.lines.is_empty());
        HashSet::<_>::from_iter(with_text.map(|excerpt| excerpt.file)).len()
    }
}

/// Recursion counts many times here, which is good enough for an order.
fn heaviest_first(profile: &Profile) -> Vec<((FunctionId, FileId), Sampled)> {
    let totals = profile.with_callees(profile.by_stack_in_any_measure());
    let mut by_location = profile.locations.map(|_| 0u64);
    for (id, stack) in profile.stacks.iter() {
        by_location[stack.location] = by_location[stack.location].saturating_add(totals[id]);
    }
    let mut functions = BTreeMap::<_, Sampled>::new();
    for (id, location) in profile.locations.iter().filter(|&(id, _)| by_location[id] > 0) {
        for line in location.lines.iter().filter(|line| line.line > 0) {
            let Some(file) = line.file else { continue };
            let sampled = functions.entry((line.function, file)).or_default();
            sampled.lines.insert(line.line);
            sampled.weight = sampled.weight.saturating_add(by_location[id]);
        }
    }
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|(_, sampled)| Reverse(sampled.weight));
    functions
}

fn lines_of(
    source: &Source,
    function: &Function,
    file: FileId,
    sampled: &BTreeSet<u32>,
) -> Vec<(u32, String)> {
    let near =
        |&line: &u32| line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES);
    let mut numbers = BTreeSet::from_iter(sampled.iter().flat_map(near));
    // In another file than its own, such as a macro's, a function has no extent.
    if let (Some(&first), Some(&last)) = (sampled.first(), sampled.last())
        && function.declared_in.is_none_or(|own| own == file)
    {
        let extent = source.extent(function, first..=last);
        let is_short = extent.clone().nth(MAX_WHOLE_FUNCTION_LINES).is_none();
        numbers.retain(|number| extent.contains(number));
        numbers.extend(extent.take(if is_short { MAX_WHOLE_FUNCTION_LINES } else { 1 }));
    }
    numbers.into_iter().filter_map(|number| Some((number, clipped(source.line(number)?)))).collect()
}

fn clipped(line: &str) -> String {
    let end = line.char_indices().nth(MAX_LINE_LETTERS);
    end.map_or_else(|| line.into(), |(at, _)| format!("{}…", &line[..at]))
}
