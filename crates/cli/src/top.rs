//! `softstep top`.

use std::io::{self, IsTerminal, Read, Write};
use std::ops::Range;
use std::sync::{Mutex, Once};
use std::time::Duration;

use clap::value_parser;
use rustix::process::{Signal, getpid, kill_process};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use softstep_profile::Profile;
use softstep_profile::analysis::FlatProfile;
use softstep_recorder::Retention;
use softstep_recorder::command::is_in_foreground;
use softstep_recorder::{
    Continuous, Engine, MAX_RATE_HZ, Progress, ProgressListener, Settings, Summary, Threads,
};

use crate::continuous::parse_every;
use crate::record::{Mode, parse_threads};
use crate::report::text;
use crate::terminal::{self, Page};
use crate::units::{count, parse_duration, percent, time};

const DEFAULT_ROWS: usize = 20;
/// The lines of a screen that are not rows.
const FRAME_LINES: usize = 4;
/// Goes home and clears the screen, and cuts long lines short until `WRAP`.
const CLEAR: &str = "\x1b[H\x1b[J\x1b[?7l";
const WRAP: &str = "\x1b[?7h";

#[derive(clap::Args)]
pub struct Args {
    /// The process to watch, with its descendants
    #[arg(short, long, value_parser = value_parser!(u32).range(1..))]
    pid: u32,
    /// How much time each table covers
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_every)]
    every: Duration,
    /// Quit after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// How many functions to show [default: as many as fit]
    #[arg(long, value_name = "ROWS", value_parser = value_parser!(u16).range(1..))]
    limit: Option<u16>,
    /// Samples per second of a thread's time
    #[arg(long, value_name = "HZ", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=MAX_RATE_HZ.into()))]
    rate: u32,
    /// What to measure
    #[arg(long, value_enum, ignore_case = true, default_value_t = Mode::Cpu)]
    mode: Mode,
    /// Which threads: all, main, or a glob for the name that a thread has at each sample
    #[arg(long, value_name = "all|main|NAME", default_value = "all", value_parser = parse_threads)]
    threads: Threads,
    /// Watch this process only
    #[arg(long)]
    no_children: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let settings = Settings {
        memory_interval: None,
        output: "/dev/null".into(),
        append: false,
        rate_hz: args.rate,
        mode: args.mode.into(),
        clock: None,
        engine: Engine::Auto,
        paused: false,
        delay: None,
        threads: args.threads.clone(),
        arguments: Default::default(),
        children: !args.no_children,
        wait_all: false,
        duration: args.duration,
        spool_bytes: None,
        continuous: Some(Continuous {
            every: args.every,
            retention: Retention::Rotate { bytes: u64::MAX, keep: 0 },
        }),
    };
    let screen = Screen { args, keys: Keys::take(), first: Once::new(), failure: Mutex::new(None) };
    softstep_recorder::attach(args.pid, &settings, &screen)?;
    screen.failure.into_inner().ok().flatten().map_or(Ok(()), Err)
}

/// The terminal's modes as they were, while keys are read one by one.
struct Keys(Termios);

impl Keys {
    fn take() -> Option<Self> {
        let input = io::stdin();
        let is_ours = io::stdout().is_terminal() && is_in_foreground(&input);
        let before = termios::tcgetattr(&input).ok().filter(|_| is_ours)?;
        let mut modes = before.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        termios::tcsetattr(&input, OptionalActions::Now, &modes).ok().map(|()| Self(before))
    }

    /// Call it on a thread that leaves signals to the recorder.
    fn quit_on_q(&self) {
        let _ = std::thread::Builder::new().spawn(|| {
            let mut keys = io::stdin().lock().bytes().map_while(Result::ok);
            keys.find(|key| key.eq_ignore_ascii_case(&b'q')).inspect(|_| quit());
        });
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

fn quit() {
    let _ = kill_process(getpid(), Signal::INT);
}

struct Screen<'a> {
    args: &'a Args,
    keys: Option<Keys>,
    first: Once,
    failure: Mutex<Option<anyhow::Error>>,
}

impl Screen<'_> {
    fn table(&self, page: &mut Page<'_>, profile: &Profile, span_ns: u64) -> io::Result<()> {
        // Threads that hang look just like an idle pool, so none is left out.
        let flat = FlatProfile::of(profile);
        let what = match self.args.mode {
            Mode::Cpu => "of a CPU",
            Mode::Wall => "of a thread",
        };
        page.line(format!(
            "process {}, the last {}: {} {what}, in {}{}",
            self.args.pid,
            time(span_ns),
            percent(flat.total(), span_ns),
            count(profile.threads.len(), "thread"),
            if self.keys.is_some() { "; q quits" } else { "" },
        ))?;
        let notices = profile.recordings.values().flat_map(|it| &it.notices);
        let warnings = Vec::from_iter(notices.filter(|it| it.warning));
        warnings.iter().try_for_each(|it| page.line(format!("warning: {}", it.text)))?;
        let lines = termios::tcgetwinsize(io::stdout()).map_or(0, |size| usize::from(size.ws_row));
        let fitting = lines.checked_sub(FRAME_LINES + warnings.len()).unwrap_or(DEFAULT_ROWS);
        text::heaviest(page, &flat, self.args.limit.map_or(fitting, usize::from))?;
        page.line("")
    }
}

impl ProgressListener for Screen<'_> {
    fn naming(&self, _: Progress) {}

    fn interval(&self, profile: &Profile, span_ns: Range<u64>) {
        let span_ns = span_ns.end - span_ns.start;
        // What is left at the end would only push a whole table off the screen.
        if self.first.is_completed() && Duration::from_nanos(span_ns) < self.args.every / 2 {
            return;
        }
        self.first.call_once(|| self.keys.iter().for_each(Keys::quit_on_q));
        let control = |text: &str| {
            let mut out = io::stdout();
            let _ = out.is_terminal().then(|| write!(out, "{text}").and(out.flush()));
        };
        control(CLEAR);
        let printed = terminal::to_stdout(|page| self.table(page, profile, span_ns));
        control(WRAP);
        if let (Err(error), Ok(mut failure)) = (printed, self.failure.lock())
            && failure.replace(error).is_none()
        {
            quit();
        }
    }

    fn recorded(&self, _: Summary) {}
}
