//! A function's source, with the cost of each line.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;

use softstep_profile::model::{FileId, Language, Line, Location, Tier};

use super::costs::{self, Cost, Visit};
use super::listing::{Listing, Stretch};
use super::matching::Sampled;
use crate::source::Source;
use crate::terminal::Page;
use crate::units::count;

const STALL_NOTE: &str = "a stall is charged to the next instruction, which may be on another \
    line; --asm shows the instructions";
/// The runtimes whose compiled code has no exact lines.
const JIT_NOTES: [(Language, &str); 2] = [
    (
        Language::RUBY,
        "code from Ruby's JIT compiler stores its line only at calls and allocations, so the cost of \
         arithmetic stands at the last such line; for exact lines, record with the compiler off",
    ),
    (
        Language::PHP,
        "code from PHP's JIT compiler stores its line only at some calls, so a cost may stand at an \
         earlier line; for exact lines, record with opcache.jit=off",
    ),
];

/// A file and a line in it. `None` stands for all the code that has no line.
type Key = Option<(FileId, u32)>;

/// The costs of the lines in one file.
struct FileCosts {
    file: FileId,
    by_line: BTreeMap<u32, Cost>,
    hottest: Option<u32>,
}

pub fn print(page: &mut Page<'_>, listing: &mut Listing<'_>, function: &Sampled) -> io::Result<()> {
    let own = line_costs(listing, function, None);
    let mut files = Vec::from_iter(BTreeSet::from_iter(own.keys().flatten().map(|&(it, _)| it)));
    if files.is_empty() {
        return page.line(why_no_lines(listing, function));
    }
    add_notes(listing, function);
    let declared = &listing.profile.functions[function.id];
    files.sort_by_key(|&file| Some(file) != declared.declared_in);
    let (home, home_source) = (files[0], listing.source(function.id, files[0]).ok());
    let sampled = FileCosts::of(&own, home).span();
    let body = home_source.map_or(sampled.clone(), |source| source.extent(declared, sampled));
    // Closures and comprehensions are functions of their own, but their lines are in this body.
    let costs = line_costs(listing, function, Some((home, body.clone())));

    for file in files {
        let in_file = FileCosts::of(&costs, file);
        let span = in_file.span();
        let rows = match file == home {
            true => *span.start().min(body.start())..=*span.end().max(body.end()),
            false => span,
        };
        match listing.source(function.id, file) {
            Ok(source) => in_file.print_source(page, listing, &source, rows)?,
            Err(missing) => {
                in_file.print_numbers(page, listing)?;
                page.line(format!("No source: {} {missing}", listing.profile.files[file]))?;
            }
        }
    }
    match costs.get(&None) {
        Some(cost) => listing.row(page, Some(cost), false, "(code that has no line)"),
        None => Ok(()),
    }
}

/// The costs of a function's lines, and of other functions' lines that lie in `nested`.
fn line_costs(
    listing: &Listing<'_>,
    function: &Sampled,
    nested: Option<(FileId, RangeInclusive<u32>)>,
) -> BTreeMap<Key, Cost> {
    let is_within = |line: &Line| {
        let holds = |(file, body): &(_, RangeInclusive<_>)| {
            line.file == Some(*file) && body.contains(&line.line)
        };
        nested.as_ref().is_some_and(holds)
    };
    costs::by_key(listing.profile, |location: &Location| {
        let visits = location.lines.iter().enumerate().rev().filter_map(|(depth, line)| {
            let is_nested = listing.names.id_of(line.function) != function.name;
            let key = line.file.filter(|_| line.line != 0).map(|file| (file, line.line));
            (!is_nested || is_within(line)).then_some(Visit {
                key,
                is_innermost: depth == 0,
                is_nested,
            })
        });
        visits.collect()
    })
}

/// Says what is known to move a cost to another line.
fn add_notes(listing: &mut Listing<'_>, function: &Sampled) {
    let profile = listing.profile;
    let language = profile.functions[function.id].language;
    let is_compiled = |line: &Line| {
        line.tier == Some(Tier::Optimised) && listing.names.id_of(line.function) == function.name
    };
    let mut lines = profile.locations.values().flat_map(|location| &location.lines);
    let jit_note = JIT_NOTES.iter().find(|(own, _)| language == Some(*own));
    if let Some(&(_, note)) = jit_note.filter(|_| lines.any(is_compiled)) {
        listing.add_note(note);
    } else if language == Some(Language::NATIVE) && profile.measure.is_time() {
        listing.add_note(STALL_NOTE);
    }
}

fn why_no_lines(listing: &Listing<'_>, function: &Sampled) -> String {
    let function = &listing.profile.functions[function.id];
    match function.module.filter(|_| !function.is_runtime()) {
        Some(module) => format!(
            "No lines: {} has no debug information for it; build with -g (in Cargo, debug = true) \
             or install the debug package. --asm needs neither",
            listing.profile.modules[module].name()
        ),
        None => match listing.profile.path_of(function.declared_in) {
            Some(file) => format!("No lines: the profile has none for this function of {file}"),
            None => "No lines: the profile has none for this function".into(),
        },
    }
}

impl FileCosts {
    fn of(costs: &BTreeMap<Key, Cost>, file: FileId) -> Self {
        let line_of = |key: Key| key.filter(|&(own, _)| own == file).map(|(_, line)| line);
        let by_line = costs.iter().filter_map(|(&key, &cost)| Some((line_of(key)?, cost)));
        Self { file, by_line: by_line.collect(), hottest: costs::hottest(costs).and_then(line_of) }
    }

    /// From the first line that has a cost to the last.
    fn span(&self) -> RangeInclusive<u32> {
        let mut lines = self.by_line.keys().copied();
        let first = lines.next().unwrap_or(1);
        first..=lines.next_back().unwrap_or(first)
    }

    fn print_source(
        &self,
        page: &mut Page<'_>,
        listing: &Listing<'_>,
        source: &Source,
        rows: RangeInclusive<u32>,
    ) -> io::Result<()> {
        listing.header(page, &source.title())?;
        let (width, length) = (rows.end().to_string().len(), source.lines.len() as u64);
        let print = |page: &mut Page<'_>, number: u32| {
            let text = source.line(number).unwrap_or("(past the end of the file)");
            let (cost, is_hottest) = (self.by_line.get(&number), self.hottest == Some(number));
            listing.row(page, cost, is_hottest, &format!("{number:>width$}  {text}"))
        };
        let (within, beyond): (Vec<u32>, Vec<u32>) =
            self.by_line.keys().partition(|&&number| u64::from(number) <= length);
        let rows = u64::from(*rows.start())..u64::from(*rows.end()).min(length) + 1;
        for stretch in listing.stretches(rows, within.into_iter().map(u64::from)) {
            match stretch {
                Stretch::Shown(mut numbers) => numbers.try_for_each(|it| print(page, it as u32))?,
                Stretch::Folded(lines) => {
                    listing.remark(page, &format!("... {}", count(lines as usize, "line")))?
                }
            }
        }
        beyond.into_iter().try_for_each(|number| print(page, number))
    }

    fn print_numbers(&self, page: &mut Page<'_>, listing: &Listing<'_>) -> io::Result<()> {
        listing.header(page, &listing.profile.files[self.file])?;
        self.by_line.iter().try_for_each(|(&number, cost)| {
            listing.row(page, Some(cost), self.hottest == Some(number), &number.to_string())
        })
    }
}
