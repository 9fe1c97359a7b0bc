//! A difference for people: the table, and the verdict.

use std::io;

use softstep_profile::analysis::{Comparison, Difference, Shift};
use softstep_profile::model::Unit;

use crate::terminal::{self, Page};
use crate::units::percent;

pub struct Table {
    pub difference: Difference,
    pub units: [Unit; 2],
    pub by: Comparison,
}

fn is_visible(shift: Shift) -> bool {
    shift.growth.abs() >= 0.0005
}

impl Table {
    fn amounts(&self, shift: Shift) -> [String; 2] {
        [0, 1].map(|side| self.units[side].text(shift.values[side]))
    }

    fn shares(&self, shift: Shift) -> [String; 2] {
        [0, 1].map(|side| percent(shift.values[side], self.difference.whole.values[side]))
    }

    pub fn print(&self, page: &mut Page<'_>, limit: usize) -> io::Result<()> {
        let change = |shift: Shift| {
            let mark = if shift.is_significant() && is_visible(shift) { '*' } else { ' ' };
            format!("{:>+7.1}{mark}", shift.growth * 1e2)
        };
        let Difference { whole, changes, .. } = &self.difference;
        if self.by == Comparison::Amounts {
            page.line(format!(
                "Change: {:+.1}%, with noise of {:.1}%",
                whole.growth * 1e2,
                whole.noise * 1e2
            ))?;
        }
        page.line("")?;
        let moved =
            Vec::from_iter(changes.iter().filter(|c| is_visible(c.own) || is_visible(c.total)));
        if moved.is_empty() {
            return page.line(match self.by {
                Comparison::Amounts => "No function changed.",
                Comparison::Shares => "No function's share of the total changed.",
            });
        }
        let width = self.amounts(*whole).iter().map(String::len).fold(4, usize::max);
        let (side, group) = (width + 7, 2 * (width + 8) + 8);
        page.line(format!("{:^group$}  {:^group$}", "self", "total"))?;
        let heads = format!("{:>side$} {:>side$} {:>7} ", "before", "after", "change");
        page.line(format!("{heads}  {heads}  function"))?;
        let cells = |shift: Shift| {
            let ([old, new], [old_share, new_share]) = (self.amounts(shift), self.shares(shift));
            format!("{old:>width$} {old_share:>6} {new:>width$} {new_share:>6} {}", change(shift))
        };
        page.rows(&moved, limit, |page, change| {
            page.row(&format!("{}  {}", cells(change.own), cells(change.total)), &change.name)
        })?;
        page.line("")?;
        let scale = match self.by {
            Comparison::Amounts => "percent of the first profile's total",
            Comparison::Shares => "percentage points",
        };
        page.line(format!("Changes are in {scale}; * marks those beyond sampling noise."))
    }

    /// The sentence about the regression, if there is one.
    pub fn judge(&self, limit: f64) -> Option<String> {
        let Difference { whole, changes, .. } = &self.difference;
        let part = if self.by == Comparison::Shares { "share" } else { "cost" };
        // Of equal shifts the last is reported, so self costs come last: they say most about the cause.
        let totals = changes.iter().rev().map(|it| (Some(("total", &it.name)), it.total));
        let own = changes.iter().rev().map(|it| (Some(("self", &it.name)), it.own));
        let grown = totals.chain([(None, *whole)]).chain(own).filter(|it| it.1.exceeds(limit));
        let rank = |shift: &Shift| (shift.is_significant(), shift.growth.to_bits());
        let (subject, shift) = grown.max_by_key(|(_, shift)| rank(shift))?;
        let subject =
            subject.map_or("total".into(), |(which, name)| format!("{which} {part} of {name}"));
        let [growth, limit, noise] = [shift.growth, limit, shift.noise].map(|part| part * 1e2);
        let ([old, new], by) = match self.by {
            Comparison::Amounts => (self.amounts(shift), "% of the first profile's total"),
            Comparison::Shares => (self.shares(shift), " points"),
        };
        let text = format!(
            "the {subject} grew from {old} to {new}, by {growth:.1}{by}, which is over the limit of \
             {limit:.1}"
        );
        if !shift.is_significant() {
            terminal::warning(&format!(
                "{text} but within the sampling noise of {noise:.1}; record for longer to be sure"
            ));
        }
        shift.is_significant().then_some(text)
    }
}
