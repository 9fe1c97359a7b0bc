//! `softstep record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use clap::value_parser;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use softstep_profile::file::DEFAULT_FILE;
use softstep_profile::file::event;
use softstep_profile::printable::printable;
use softstep_recorder::{
    MAX_RATE_HZ, MAX_SPOOL_BYTES, MIN_SPOOL_BYTES, Progress, ProgressListener, Settings, Summary,
    Threads,
};

use crate::continuous::{ContinuousArgs, Pusher};
use crate::units::{parse_bytes, parse_duration};
use crate::{summary, terminal};

/// Naming that is over sooner than this shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the profile
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Add to FILE rather than replace it; safe from many recorders at once
    #[arg(long)]
    append: bool,
    /// Samples per second of a thread's time
    #[arg(long, value_name = "HZ", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=MAX_RATE_HZ.into()))]
    rate: u32,
    /// What to measure
    #[arg(long, value_enum, ignore_case = true, default_value_t = Mode::Cpu)]
    mode: Mode,
    /// Also sample allocations, to see what holds the memory
    #[arg(long)]
    memory: bool,
    /// Allocated bytes between two samples, on average; a small heap is sampled more finely
    #[arg(long, value_name = "BYTES", default_value = "512KiB", value_parser = parse_bytes, requires = "memory")]
    memory_interval: u64,
    /// Which threads: all, main, or a glob for the name that a thread has at each sample
    #[arg(long, value_name = "all|main|NAME", default_value = "all", value_parser = parse_threads)]
    threads: Threads,
    /// What interrupts a running thread
    #[arg(long, value_enum, ignore_case = true, default_value_t = Clock::Auto)]
    clock: Clock,
    /// What takes the samples
    #[arg(long, value_enum, ignore_case = true, default_value_t = Engine::Auto)]
    engine: Engine,
    /// Profile this running process and its descendants, until --duration, Ctrl-C or its end
    #[arg(short, long, conflicts_with = "command", value_parser = value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// What is kept of command lines
    #[arg(long, value_enum, ignore_case = true, default_value_t = Arguments::Masked)]
    arguments: Arguments,
    /// Sample the first process only
    #[arg(long)]
    no_children: bool,
    /// Go on until every descendant has ended, daemons too
    #[arg(long)]
    wait_all: bool,
    /// Take no samples for this long at first, such as 10s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Take no samples until `softstep resume FILE`
    #[arg(long, conflicts_with = "delay")]
    paused: bool,
    /// Stop sampling this long after the start or the delay, such as 30s; the command runs on
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Room for samples that are not yet in FILE [default: 16 MiB, and 0.5 MiB for each core]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(MIN_SPOOL_BYTES as u64..=MAX_SPOOL_BYTES as u64))]
    spool_size: Option<u64>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// What a standby adds when it takes a dead recorder's place
    #[arg(long = softstep_recorder::command::TAKE_OVER, hide = true)]
    take_over: Option<PathBuf>,
    /// The command to profile, with its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    continuous: ContinuousArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Mode {
    /// Time on a CPU
    Cpu,
    /// All of each thread's life: running, waiting for a CPU, or blocked
    Wall,
}

impl From<Mode> for event::Mode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Cpu => Self::Cpu,
            Mode::Wall => Self::Wall,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Clock {
    /// Perf events where they are allowed, or else timers
    Auto,
    /// Perf events, which reach any rate
    Perf,
    /// CPU timers, which work everywhere but fire at most once per kernel tick
    Timer,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Engine {
    /// The agent, and perf events from outside for the programs that it cannot enter
    Auto,
    /// A library that is preloaded into each program, or with --pid loaded into each JVM
    Agent,
    /// Perf events that copy registers and stack, or with --pid polls; nothing is loaded
    Outside,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Arguments {
    /// All but passwords, tokens and keys, which become ***
    Masked,
    /// Every argument as it is
    Full,
    /// Only each program's name
    None,
}

/// What clap cannot check, since it depends on the values.
fn contradiction(args: &Args) -> Option<&'static str> {
    match (args.engine, args.pid, args.clock) {
        (Engine::Outside, None, Clock::Timer) => {
            Some("only perf events can sample a command from outside; leave out --clock timer")
        }
        (Engine::Outside, ..) if args.memory => {
            Some("only the agent can sample allocations; leave out --engine outside")
        }
        _ => None,
    }
}

pub fn parse_threads(text: &str) -> Result<Threads, &'static str> {
    Ok(match text {
        "" => return Err("expected all, main, or a name such as 'worker-*'"),
        "all" => Threads::All,
        "main" => Threads::Main,
        name => Threads::Named(name.parse().unwrap_or_else(|never| match never {})),
    })
}

pub fn run(args: Args) -> ExitCode {
    let refuse = |text: &str, status| {
        terminal::error(text);
        ExitCode::from(status)
    };
    if let Some(text) = contradiction(&args) {
        return refuse(text, 125);
    }
    let settings = Settings {
        output: args.output.clone(),
        append: args.append,
        rate_hz: args.rate,
        mode: args.mode.into(),
        memory_interval: args.memory.then_some(args.memory_interval),
        engine: match args.engine {
            Engine::Auto => softstep_recorder::Engine::Auto,
            Engine::Agent => softstep_recorder::Engine::Agent,
            Engine::Outside => softstep_recorder::Engine::Outside,
        },
        clock: match args.clock {
            Clock::Auto => None,
            Clock::Perf => Some(event::Clock::Perf),
            Clock::Timer => Some(event::Clock::Timer),
        },
        threads: args.threads,
        arguments: match args.arguments {
            Arguments::Masked => softstep_recorder::Arguments::Masked,
            Arguments::Full => softstep_recorder::Arguments::Full,
            Arguments::None => softstep_recorder::Arguments::None,
        },
        children: !args.no_children,
        wait_all: args.wait_all,
        paused: args.paused,
        delay: args.delay,
        duration: args.duration,
        spool_bytes: args.spool_size,
        continuous: args.continuous.settings(),
    };
    let pusher = match args.continuous.pusher() {
        Ok(pusher) => pusher,
        Err(error) => return refuse(&format!("{error:#}"), 125),
    };
    let user = Console {
        output: args.output,
        quiet: args.quiet || args.take_over.is_some(),
        naming: Default::default(),
        pusher,
        has_failed: false.into(),
    };
    if let Some(folder) = args.take_over {
        // A standby has no terminal, so nobody would read the reason.
        let result = softstep_recorder::take_over(&folder, &settings, &user);
        return if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let result = match args.pid {
        Some(pid) => softstep_recorder::attach(pid, &settings, &user),
        None => softstep_recorder::record(&args.command, &settings, &user)
            .map(|status| softstep_recorder::command::end_as(status)),
    };
    match result {
        Ok(()) if user.has_failed.load(Relaxed) => ExitCode::FAILURE,
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => refuse(&error.to_string(), error.exit_status()),
    }
}

struct Console {
    output: PathBuf,
    quiet: bool,
    naming: std::sync::OnceLock<ProgressBar>,
    pusher: Option<Pusher>,
    has_failed: AtomicBool,
}

/// A bar that stays hidden for a moment, and for good where there is no terminal.
fn delayed_bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("softstep: naming frames, {pos}/{len} {elapsed} {wide_msg}");
    let bar = ProgressBar::hidden().with_style(style.expect("the template is valid"));
    let shown = bar.clone();
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(PROGRESS_DELAY);
        if !shown.is_finished() {
            shown.set_draw_target(ProgressDrawTarget::stderr());
            shown.enable_steady_tick(PROGRESS_DELAY / 2);
        }
    });
    bar
}

impl ProgressListener for Console {
    fn naming(&self, progress: Progress) {
        if !self.quiet {
            let bar = self.naming.get_or_init(delayed_bar);
            bar.set_length(progress.total as u64);
            bar.set_position(progress.started as u64 + 1);
            bar.set_message(printable(progress.module).to_string());
        }
    }

    fn interval(&self, profile: &softstep_profile::Profile, span_ns: std::ops::Range<u64>) {
        self.pusher.as_ref().inspect(|pusher| pusher.send(profile, span_ns));
    }

    fn recorded(&self, outcome: Summary) {
        self.naming.get().inspect(|bar| bar.finish_and_clear());
        if !self.quiet {
            match outcome.profile() {
                Some(profile) => summary::print(profile, &self.output),
                None => terminal::to_stderr(|page| {
                    page.line(format!(
                        "softstep: recorded to {}; next, try: softstep report",
                        self.output.display()
                    ))
                }),
            }
        }
        self.has_failed.store(outcome.failure.is_some(), Relaxed);
        outcome.failure.inspect(|failure| terminal::warning(failure));
        self.pusher.as_ref().inspect(|pusher| pusher.finish(&self.output));
    }
}
