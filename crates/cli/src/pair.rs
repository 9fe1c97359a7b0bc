//! Loading two profiles that are to be compared.

use std::path::Path;

use anyhow::bail;
use softstep_profile::analysis::Comparison;
use softstep_profile::frames::Frames;

use crate::filter_args::FilterArgs;
use crate::input::{self, Input, PeriodArgs};
use crate::terminal;

/// Loads the earlier and the later profile, and refuses two that cannot be compared in this way.
/// Their warnings are printed, and each is made to name its profile.
pub fn load(
    paths: [&Path; 2],
    period: &PeriodArgs,
    filter: &FilterArgs,
    frames: Frames,
    by: Comparison,
) -> anyhow::Result<[Input; 2]> {
    if paths.iter().all(|&path| path == "-") {
        bail!("only one of the two profiles can come from standard input");
    }
    let load = |path| comparable(Input::load(path, period, filter, frames)?, path);
    let (before, mut after) = (load(paths[0])?, load(paths[1])?);
    let (first, second) = (&before.profile.measure, &after.profile.measure);
    if !first.adds_to(second) && by == Comparison::Amounts {
        let remedy = input::period_remedy([first, second]);
        bail!("one profile holds {first} and the other {second}; add --shares{remedy}");
    }
    if before.profile.mode() != after.profile.mode() {
        let text = "one profile is of CPU time and the other of wall time; add --state running";
        terminal::warning(text);
        after.warnings.push(text.into());
    }
    Ok([before, after])
}

/// Refuses a pair for a page or a graph, which needs frames on both sides.
pub fn check_drawable(inputs: &[Input; 2], paths: [&Path; 2]) -> anyhow::Result<()> {
    if let Some((_, path)) = inputs.iter().zip(paths).find(|(input, _)| input.is_empty_heap) {
        let name = input::name_of(path);
        bail!("the heap of {name} is empty, so there is nothing to draw; view the other alone");
    }
    Ok(())
}

fn comparable(mut input: Input, path: &Path) -> anyhow::Result<Input> {
    let name = input::name_of(path);
    for text in &mut input.warnings {
        *text = format!("{name}: {text}");
        terminal::warning(text);
    }
    if input.profile.total() == 0 && !input.is_empty_heap {
        bail!("{name} has no samples to compare");
    }
    Ok(input)
}
