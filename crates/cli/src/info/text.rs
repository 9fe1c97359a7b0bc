//! `info` for people.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::Coverage;
use softstep_profile::model::{Image, ProcessId, Recording, Tally};

use super::processes::listed_processes;
use crate::caveats;
use crate::input::Input;
use crate::terminal::Page;
use crate::units::{command_line, count, mebibytes, milliseconds, percent, time};

pub fn write(page: &mut Page<'_>, input: &Input, limit: usize) -> io::Result<()> {
    let profile = &input.profile;
    let coverage = Coverage::of(profile);
    let recordings: Vec<&Recording> = profile.recordings.values().collect();
    page.rows(&recordings, limit, |page, recording| describe(page, recording))?;

    let sampled = coverage.sampled;
    let samples = count(profile.sums().all.samples as usize, "sample");
    let is_time = profile.measure.is_time();
    let amount = |value| if is_time { time(value) } else { profile.amount_of(value) };
    let samples = if is_time { format!(" in {samples}") } else { String::new() };
    field(page, "Sampled", &(amount(sampled) + &samples))?;
    if let Some(all) = input.unfiltered_total {
        let share = percent(sampled, all);
        field(page, "Filters", &format!("keep {share} of {}", amount(all)))?;
    } else if let Some(account) = caveats::cpu_account(&coverage) {
        field(page, "Coverage", &account)?;
    }
    if sampled > 0 {
        let share = percent(coverage.whole(), sampled);
        let whole = if is_time { "time" } else { "total" };
        field(page, "Stacks", &format!("whole for {share} of the {whole}"))?;
    }
    let dropped = count(coverage.totals.dropped_samples as usize, "sample");
    field(page, "Dropped", &dropped)?;
    for text in (caveats::notes(profile, &coverage).into_iter()).chain(caveats::remarks(&coverage))
    {
        field(page, "Note", &text)?;
    }

    let mut processes = listed_processes(input);
    field(page, "Processes", &processes.len().to_string())?;
    if processes.len() > limit {
        page.line("")?;
        programs(page, profile, &processes, limit)?;
        processes.sort_by_key(|&(id, tally)| {
            Reverse(tally.value.max(profile.processes[id].cpu_ns.unwrap_or(0)))
        });
    }
    page.line("")?;
    page.line(process_row([
        "pid", "parent", "sampled", "CPU time", "peak RSS", "ended", "command",
    ]))?;
    page.rows(&processes, limit, |page, &(id, tally)| process(page, profile, id, tally))
}

fn field(page: &mut Page<'_>, name: &str, value: &str) -> io::Result<()> {
    page.line(format!("{:<11}{value}", format!("{name}:")))
}

fn describe(page: &mut Page<'_>, recording: &Recording) -> io::Result<()> {
    field(page, "Command", &command_line(&recording.command))?;
    let mut facts = match recording.measure.mode.filter(|_| recording.measure.is_time()) {
        Some(mode) => vec![
            format!("{} time", mode.word()),
            format!("period {}", time(recording.measure.period)),
        ],
        None => vec![recording.measure.to_string()],
    };
    facts.extend(recording.clock.map(|clock| format!("{} clock", clock.word())));
    let length_ns = recording.end_ns - recording.start_ns;
    facts.extend((length_ns > 0).then(|| format!("for {}", time(length_ns))));
    facts.extend((!recording.host.is_empty()).then(|| format!("on {}", recording.host)));
    facts.extend((!recording.finished).then(|| "unfinished".into()));
    field(page, "Recorded", &facts.join(", "))
}

/// Sums a long list of processes by the last program of each.
fn programs(
    page: &mut Page<'_>,
    profile: &Profile,
    processes: &[(ProcessId, Tally)],
    limit: usize,
) -> io::Result<()> {
    let mut sums: BTreeMap<&str, (u64, usize)> = BTreeMap::new();
    for &(id, tally) in processes {
        let program = profile.last_image(id).map_or("[unknown]", Image::program);
        let (sampled, runs) = sums.entry(program).or_default();
        *sampled += tally.value;
        *runs += 1;
    }
    let mut rows = Vec::from_iter(sums);
    rows.sort_by_key(|&(_, sum)| Reverse(sum));
    page.line(format!("{:>15} {:>13}  program", "processes", "sampled"))?;
    page.rows(&rows, limit, |page, &(program, (sampled, runs))| {
        page.line(format!("{runs:>15} {:>13}  {program}", profile.unit().text(sampled)))
    })
}

fn process_row([pid, parent, sampled, cpu, peak, ended, command]: [&str; 7]) -> String {
    format!("{pid:>7} {parent:>7} {sampled:>13} {cpu:>13} {peak:>11}  {ended:<10} {command}")
}

fn process(page: &mut Page<'_>, profile: &Profile, id: ProcessId, tally: Tally) -> io::Result<()> {
    let process = &profile.processes[id];
    let ended = match (process.ending, process.end_ns) {
        (Some(ending), _) => ending.to_string(),
        (None, Some(_)) => "yes".into(),
        (None, None) => "-".into(),
    };
    let mut command = command_line(profile.last_image(id).map_or(&[], |image| &image.command));
    let mut images = process.images.iter().rev().map(|&id| &profile.images[id]);
    let remark = images.find_map(|image| {
        let unfollowed = image.unfollowed.map(|reason| ("not followed", reason));
        let outside = image.outside_because.map(|reason| ("sampled from outside", reason));
        let (fate, reason) = unfollowed.or(outside)?;
        Some(format!("  [{} {fate}: {}]", image.program(), reason.word()))
    });
    command.extend(remark);
    page.line(process_row([
        &process.pid.to_string(),
        &profile.parent_pid(id).map_or("-".into(), |pid| pid.to_string()),
        &profile.unit().text(tally.value),
        &process.cpu_ns.map_or("-".into(), milliseconds),
        &process.peak_resident_bytes.map_or("-".into(), mebibytes),
        &ended,
        &command,
    ]))
}
