//! `softstep diff`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;
use softstep_formats::{Format, svg};
use softstep_profile::Profile;
use softstep_profile::analysis::{Comparison, Difference, Shift};
use softstep_profile::model::Unit;

use crate::filter_args::FilterArgs;
use crate::input::{self, Input, PeriodArgs};
use crate::output::Target;
use crate::terminal::{self, Page};
use crate::units::percent;

/// The statuses of `diff` and `cmp`, so that a script can tell a regression from a broken run.
const REGRESSION: u8 = 1;
const TROUBLE: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier profile: a recording or another tool's file; - is standard input
    before: PathBuf,
    /// The later profile
    after: PathBuf,
    /// Exit with 1 if the total, or a function, grew by more than this part of the first profile's
    /// total, such as 5%, and by more than sampling noise
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Compare shares of each profile's total, for runs of different length or on other machines
    #[arg(long)]
    shares: bool,
    /// Also write a differential flame graph; with -, only that is printed
    #[arg(long, short = 'o', value_name = "OUT", visible_alias = "output")]
    svg: Option<PathBuf>,
    /// Show at most this many rows; 0 shows all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 30)]
    limit: usize,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).trim().parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    Ok(percent.ok_or("expected a percentage, such as 5%")? / 100.0)
}

pub fn run(args: &Args) -> ExitCode {
    match compare(args) {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(regression)) => {
            terminal::error(&regression);
            ExitCode::from(REGRESSION)
        }
        Err(error) => {
            terminal::error(&format!("{error:#}"));
            ExitCode::from(TROUBLE)
        }
    }
}

/// Shows the difference, and gives the regression if there is one.
fn compare(args: &Args) -> anyhow::Result<Option<String>> {
    if args.before == Path::new("-") && args.after == Path::new("-") {
        bail!("only one of the two profiles can come from standard input");
    }
    let inputs = [args.before.as_path(), &args.after];
    let graph = args.svg.as_ref().map(|path| Target::check(path, Format::Svg, &inputs, None));
    let graph = graph.transpose()?;
    let (before, after) = (load(&args.before, args)?, load(&args.after, args)?);
    let by = if args.shares { Comparison::Shares } else { Comparison::Amounts };
    let (first, second) = (&before.measure, &after.measure);
    if !first.adds_to(second) && !args.shares {
        let remedy = input::period_remedy([first, second]);
        bail!("one profile holds {first} and the other {second}; add --shares{remedy}");
    }
    if before.mode() != after.mode() {
        terminal::warning(
            "one profile is of CPU time and the other of wall time; add --state running",
        );
    }
    let difference = Difference::of(&before, &after, by);
    before.check_unchanged().and(after.check_unchanged())?;
    let [old_samples, new_samples] = difference.effective_samples;
    let table = Table { difference, units: [before.unit(), after.unit()], by };
    let mut shown = Ok(());
    if let Some(graph) = graph {
        shown = graph.write(|out| svg::write_difference(&before, &after, by, out));
    }
    if args.svg.as_deref() != Some(Path::new("-")) {
        shown = shown.and(terminal::to_stdout(|page| {
            total(page, "Before:", &args.before, &before, old_samples)?;
            total(page, "After:", &args.after, &after, new_samples)?;
            table.print(page, if args.limit == 0 { usize::MAX } else { args.limit })
        }));
    }
    // A closed pipe does not change the verdict.
    shown.or_else(|error| if terminal::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    Ok(args.fail_above.and_then(|limit| table.judge(limit)))
}

fn load(path: &Path, args: &Args) -> anyhow::Result<Profile> {
    let Input { profile, warnings, .. } = Input::load(path, &args.period, &args.filter)?;
    let name = input::name_of(path);
    for text in warnings {
        terminal::warning(&format!("{name}: {text}"));
    }
    if profile.total() == 0 {
        bail!("{name} has no samples to compare");
    }
    Ok(profile)
}

fn total(
    page: &mut Page<'_>,
    side: &str,
    path: &Path,
    profile: &Profile,
    samples: f64,
) -> io::Result<()> {
    let (amount, name) = (profile.measure.amount(profile.total()), input::name_of(path));
    let worth = format!(", worth {samples:.0} samples");
    let worth = if profile.measure.is_time() { &worth } else { "" };
    page.line(format!("{side:<8}{amount}{worth}, in {name}"))
}

struct Table {
    difference: Difference,
    units: [Unit; 2],
    by: Comparison,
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

    fn print(&self, page: &mut Page<'_>, limit: usize) -> io::Result<()> {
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
            page.line(format!("{}  {}  {}", cells(change.own), cells(change.total), change.name))
        })?;
        page.line("")?;
        let scale = match self.by {
            Comparison::Amounts => "percent of the first profile's total",
            Comparison::Shares => "percentage points",
        };
        page.line(format!("Changes are in {scale}; * marks those beyond sampling noise."))
    }

    fn judge(&self, limit: f64) -> Option<String> {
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
