//! `softstep diff`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::bail;
use softstep_formats::svg;
use softstep_profile::Profile;
use softstep_profile::analysis::{Change, Shift, changes, effective_samples};

use crate::filter_args::FilterArgs;
use crate::input::{self, Input};
use crate::output::{self, Kind};
use crate::terminal::{self, Page};
use crate::units::milliseconds;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier profile: a softstep, pprof or folded file; - is standard input
    before: PathBuf,
    /// The later profile
    after: PathBuf,
    /// Fail if a function's share of the total grew by more than this many points, such as 5%,
    /// and by more than sampling noise
    #[arg(long, value_name = "POINTS", value_parser = parse_points)]
    fail_above: Option<f64>,
    /// Also write a differential flame graph; with -, only that is printed
    #[arg(long, short = 'o', value_name = "OUT", visible_alias = "output")]
    svg: Option<PathBuf>,
    /// Show at most this many rows; 0 shows all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 30)]
    limit: usize,
    #[command(flatten)]
    filter: FilterArgs,
}

fn parse_points(text: &str) -> Result<f64, &'static str> {
    let points = text.strip_suffix('%').unwrap_or(text).trim().parse::<f64>().ok();
    let points = points.filter(|points| (0.0..=100.0).contains(points));
    Ok(points.ok_or("expected percentage points from 0% to 100%, such as 5%")? / 100.0)
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if args.before == Path::new("-") && args.after == Path::new("-") {
        bail!("only one of the two profiles can come from standard input");
    }
    let before = load(&args.before, &args.filter)?;
    let after = load(&args.after, &args.filter)?;
    if before.mode() != after.mode() {
        terminal::warning(
            "one profile is of CPU time and the other of wall time; add --state running",
        );
    }
    let changes = changes(&before, &after);
    let mut shown = Ok(());
    if let Some(path) = &args.svg {
        shown = output::write(path, Kind::Text, |out| svg::write_difference(&before, &after, out));
    }
    if args.svg.as_deref() != Some(Path::new("-")) {
        shown = shown.and(terminal::to_stdout(|page| {
            total(page, "Before:", &args.before, &before)?;
            total(page, "After:", &args.after, &after)?;
            table(page, &changes, if args.limit == 0 { usize::MAX } else { args.limit })
        }));
    }
    // The verdict comes first, so that a closed pipe cannot turn it into a success.
    args.fail_above.map_or(Ok(()), |limit| judge(&changes, limit)).and(shown)
}

fn load(path: &Path, filter: &FilterArgs) -> anyhow::Result<Profile> {
    let Input { profile, warnings, .. } = Input::load(path, filter)?;
    let name = input::name_of(path);
    for text in warnings {
        terminal::warning(&format!("{name}: {text}"));
    }
    if profile.sampled_ns() == 0 {
        bail!("{name} has no samples to compare");
    }
    Ok(profile)
}

fn total(page: &mut Page<'_>, side: &str, path: &Path, profile: &Profile) -> io::Result<()> {
    let (time, samples) = (milliseconds(profile.sampled_ns()), effective_samples(profile));
    page.line(format!("{side:<8}{time}, worth {samples:.0} samples, in {}", input::name_of(path)))
}

fn table(page: &mut Page<'_>, changes: &[Change], limit: usize) -> io::Result<()> {
    let is_visible = |shift: Shift| shift.growth().abs() >= 0.0005;
    let moved = Vec::from_iter(changes.iter().filter(|c| is_visible(c.own) || is_visible(c.total)));
    page.line("")?;
    if moved.is_empty() {
        return page.line("No function's share of the total changed.");
    }
    page.line(format!("{:^23}  {:^23}", "self share", "total share"))?;
    let heads = format!("{:>7} {:>6} {:>7} ", "before", "after", "change");
    page.line(format!("{heads}  {heads}  function"))?;
    let cells = |shift: Shift| {
        let [before, after, growth] = [shift.before, shift.after, shift.growth()].map(|s| s * 1e2);
        let mark = if shift.is_significant() && is_visible(shift) { '*' } else { ' ' };
        format!("{before:>6.1}% {after:>5.1}% {growth:>+7.1}{mark}")
    };
    page.rows(&moved, limit, |page, change| {
        page.line(format!("{}  {}  {}", cells(change.own), cells(change.total), change.name))
    })?;
    page.line("")?;
    page.line("Changes are in percentage points; * marks those beyond sampling noise.")
}

fn judge(changes: &[Change], limit: f64) -> anyhow::Result<()> {
    let shifts = changes.iter().flat_map(|c| [(c, "self", c.own), (c, "total", c.total)]);
    let rank = |shift: &Shift| (shift.is_significant(), shift.growth().to_bits());
    let grown = shifts.rev().filter(|(.., shift)| shift.exceeds(limit));
    let Some((change, which, shift)) = grown.max_by_key(|(.., shift)| rank(shift)) else {
        return Ok(());
    };
    let [before, after, limit, noise] =
        [shift.before, shift.after, limit, shift.noise].map(|share| share * 100.0);
    let text = format!(
        "the {which} share of {} grew from {before:.1}% to {after:.1}%, which is over the limit of \
         {limit:.1} points",
        change.name
    );
    if shift.is_significant() {
        bail!(text);
    }
    terminal::warning(&format!(
        "{text} but within the sampling noise of {noise:.1}; record for longer to be sure"
    ));
    Ok(())
}
