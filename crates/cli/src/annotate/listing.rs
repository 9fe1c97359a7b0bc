//! What the listings of source and of instructions share: headings, columns and folding.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;

use softstep_profile::Profile;
use softstep_profile::model::{FileId, FunctionId, ModuleId};
use softstep_profile::names::{FunctionNames, shorten};
use softstep_symbols::Binary;

use super::costs::Cost;
use super::matching::Sampled;
use crate::source::{Missing, Source, SourceFinder};
use crate::terminal::Page;
use crate::units::{CELL_WIDTH, amount_and_share, cost_heading, percent};

/// How many rows stay on each side of one that has a cost.
const CONTEXT: u64 = 4;
/// A shorter stretch is not worth folding.
const MIN_FOLD: u64 = 10;
/// A longer line, such as a minified one, is cut.
const MAX_LINE_CHARS: usize = 200;

pub struct Listing<'a> {
    pub profile: &'a Profile,
    pub names: &'a FunctionNames,
    sources: SourceFinder<'a>,
    unfold: bool,
    notes: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

/// A part of a listing, by the numbers of its rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stretch {
    Shown(std::ops::Range<u64>),
    /// So many rows that cost nothing.
    Folded(u64),
}

impl<'a> Listing<'a> {
    pub fn new(
        profile: &'a Profile,
        names: &'a FunctionNames,
        sources: SourceFinder<'a>,
        unfold: bool,
    ) -> Self {
        Self { profile, names, sources, unfold, notes: BTreeSet::new(), warnings: BTreeSet::new() }
    }

    /// A function's source, of which a warning is kept if it has changed.
    pub fn source(&mut self, function: FunctionId, file: FileId) -> Result<Rc<Source>, Missing> {
        let source = self.sources.find(function, file)?;
        let warning = source.change.map(|change| format!("{} {change}", source.path.display()));
        self.warnings.extend(warning);
        Ok(source)
    }

    /// The same, with a note in place of the error.
    pub fn source_or_note(&mut self, function: FunctionId, file: FileId) -> Option<Rc<Source>> {
        let (source, path) = (self.source(function, file), &self.profile.files[file]);
        source.map_err(|missing| self.add_note(format!("{path} {missing}"))).ok()
    }

    pub fn binary(&self, module: ModuleId) -> Binary {
        self.sources.binary(module)
    }

    pub fn add_note(&mut self, text: impl Into<String>) {
        self.notes.insert(text.into());
    }

    pub fn print_notes(&self, page: &mut Page<'_>) -> io::Result<()> {
        if !self.notes.is_empty() {
            page.line("")?;
        }
        self.notes.iter().try_for_each(|note| page.line(format!("note: {note}")))
    }

    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }

    pub fn heading(&self, page: &mut Page<'_>, function: &Sampled) -> io::Result<()> {
        let (unit, whole) = (self.profile.unit(), self.profile.total());
        let [own, total] = [function.self_value, function.total]
            .map(|value| format!("{} ({})", unit.text(value), percent(value, whole)));
        page.line("")?;
        let costs = format!(": self {own}, total {total}");
        page.line(format!("{}{costs}", shorten(&self.names[function.name], page.room(costs.len()))))
    }

    /// The names of the columns, and then what the rows are taken from.
    pub fn header(&self, page: &mut Page<'_>, subject: &str) -> io::Result<()> {
        page.line("")?;
        page.line(format!("{}   {subject}", cost_heading()))
    }

    pub fn row(
        &self,
        page: &mut Page<'_>,
        cost: Option<&Cost>,
        is_hottest: bool,
        text: &str,
    ) -> io::Result<()> {
        let Cost { self_value, total, .. } = cost.copied().unwrap_or_default();
        let [own, total] = [self_value, total].map(|value| match value {
            0 => String::new(),
            _ => amount_and_share(self.profile.unit(), value, self.profile.total()),
        });
        let mark = if is_hottest { '>' } else { ' ' };
        let cut = if text.chars().nth(MAX_LINE_CHARS).is_some() { "..." } else { "" };
        page.line(format!(
            "{own:>CELL_WIDTH$} {total:>CELL_WIDTH$} {mark} {text:.MAX_LINE_CHARS$}{cut}"
        ))
    }

    /// A row that has no cost.
    pub fn remark(&self, page: &mut Page<'_>, text: &str) -> io::Result<()> {
        self.row(page, None, false, text)
    }

    /// Divides rows into those to show and those to fold. `costly` ascends, and lies within `rows`.
    pub fn stretches(
        &self,
        rows: std::ops::Range<u64>,
        costly: impl Iterator<Item = u64>,
    ) -> Vec<Stretch> {
        if self.unfold { vec![Stretch::Shown(rows)] } else { fold(rows, costly) }
    }
}

/// The first and the last row always stay.
fn fold(rows: std::ops::Range<u64>, costly: impl Iterator<Item = u64>) -> Vec<Stretch> {
    let (mut stretches, mut shown) = (Vec::new(), rows.start..rows.start + 1);
    let around = costly.map(|row| row.saturating_sub(CONTEXT)..row + 1 + CONTEXT);
    for wanted in around.chain(std::iter::once(rows.end.saturating_sub(1)..rows.end)) {
        if let gap @ MIN_FOLD.. = wanted.start.saturating_sub(shown.end) {
            stretches.extend([Stretch::Shown(shown), Stretch::Folded(gap)]);
            shown = wanted.clone();
        }
        shown.end = wanted.end.min(rows.end);
    }
    stretches.push(Stretch::Shown(shown));
    stretches
}

#[cfg(test)]
mod tests {
    use super::Stretch::{Folded, Shown};
    use super::*;

    #[test]
    fn only_long_stretches_without_cost_fold() {
        assert_eq!(fold(1..20, [10].into_iter()), [Shown(1..20)]);
        assert_eq!(
            fold(1..101, [50, 62].into_iter()),
            [Shown(1..2), Folded(44), Shown(46..67), Folded(33), Shown(100..101)]
        );
        assert_eq!(fold(0..50, [0, 49].into_iter()), [Shown(0..5), Folded(40), Shown(45..50)]);
    }
}
