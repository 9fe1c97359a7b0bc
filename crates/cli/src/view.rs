//! `softstep view`.

use std::env;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use softstep_formats::Format;
use softstep_formats::html::{self, Remarks};
use softstep_profile::analysis::Coverage;
use softstep_profile::frames::Frames;

use crate::input::{Input, InputArgs};
use crate::output::Target;
use crate::units::{count, percent, time};
use crate::{caveats, terminal};

/// A browser that is still running after this long has started well.
const START_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Keep the page here [default: a temporary file that only you can read]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Write the page and print its path, but start no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if args.output.as_deref() == Some(Path::new("-")) {
        bail!("a browser needs a file; to print the page, use `softstep export --format html`");
    }
    let input = args.input.load_showing(Frames::Program)?;
    let path = match &args.output {
        Some(path) => path::absolute(path)?,
        None => (tempfile::Builder::new().prefix("softstep-").suffix(".html").tempfile())
            .and_then(|file| Ok(file.keep()?.1))
            .context("cannot make a temporary file; name one with -o")?,
    };
    let target = Target::check(&path, Format::Html, &[&args.input.file], None)?;
    target.write(|out| write_page(&input, out).and_then(|()| input.check_unchanged()))?;
    terminal::to_stdout(|page| page.line(path.display()))?;
    if !args.no_open
        && let Err(why) = open(&path)
    {
        terminal::warning(&format!(
            "no browser was started: {why:#}; set BROWSER, or open the page yourself, on any machine"
        ));
    }
    Ok(())
}

/// Writes the viewer, with the caveats that `report` and `info` would print.
pub fn write_page(input: &Input, out: &mut dyn Write) -> io::Result<()> {
    let profile = &input.profile;
    let coverage = Coverage::of(profile);
    let mut facts = Vec::new();
    if profile.processes.values().any(|process| process.pid != 0) {
        facts.push(count(profile.processes.len(), "process"));
        facts.push(count(profile.threads.len(), "thread"));
    }
    let account = match input.unfiltered_total {
        Some(all) => Some(format!("filtered to {}", percent(coverage.sampled, all))),
        None => caveats::cpu_account(&coverage),
    };
    let sampled = time(coverage.sampled);
    if !profile.measure.is_time() {
        facts.push(profile.measure.amount(coverage.sampled));
    } else if profile.is_wall() {
        facts.push(format!("{sampled} of wall time, summed over threads"));
    } else if account.is_none() || input.unfiltered_total.is_some() {
        facts.push(format!("{sampled} of CPU time"));
    }
    facts.extend(account);
    let mut notes = caveats::poor_stacks(profile, &coverage);
    notes.extend(caveats::remarks(&coverage).chain(caveats::other_measures(profile)));
    let remarks = Remarks {
        summary: facts.join(" · "),
        warnings: input.warnings.clone(),
        unfollowed: caveats::unfollowed(profile, &coverage),
        notes,
    };
    html::write(profile, &remarks, out)
}

fn open(page: &Path) -> anyhow::Result<()> {
    let setting = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    let browser = match setting("BROWSER") {
        Some(browser) => browser,
        None if setting("DISPLAY").or(setting("WAYLAND_DISPLAY")).is_some() => "xdg-open".into(),
        None => bail!("there is no display"),
    };
    let mut words = browser.split_whitespace().filter(|&word| word != "%s");
    let mut child = (Command::new(words.next().unwrap_or_default()).args(words).arg(page))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {browser}"))?;
    let started = Instant::now();
    while started.elapsed() < START_TIME {
        match child.try_wait()? {
            Some(status) if status.success() => break,
            Some(status) => bail!("{browser} ended with {status}"),
            None => thread::sleep(START_TIME / 50),
        }
    }
    Ok(())
}
