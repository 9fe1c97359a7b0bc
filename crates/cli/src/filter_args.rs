//! The filters that every reading command shares.

use std::time::Duration;

use softstep_profile::filter::{Filter, Glob, Selector};
use softstep_profile::frames::Frames;
use softstep_profile::model::State;

use crate::units::parse_duration;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Filters (repeat one to allow several values)")]
pub struct FilterArgs {
    /// What to show: time; after `record --memory`, allocated, allocations, live or peak; or one of
    /// an import's measures, such as alloc_space [default: time, or an import's main measure]
    #[arg(long, value_name = "NAME", help_heading = None)]
    measure: Option<String>,
    /// For wall time: one thread's elapsed time, with each wait continued by the stack of whoever ended
    /// it. That is the first process's main thread, unless --process, --thread or --label choose others
    #[arg(long, help_heading = None)]
    critical_path: bool,
    /// By task in place of by thread: coroutines, greenlets, fibers and virtual threads, each under those
    /// that await it. In wall time suspended ones count too, so the total is more than the clock's
    #[arg(long, help_heading = None)]
    tasks: bool,
    /// Only this process id, or programs with this name or this argument
    #[arg(long, value_name = "PID|GLOB")]
    process: Vec<Selector>,
    /// Only this thread id, or threads while they have this name
    #[arg(long, value_name = "TID|GLOB")]
    thread: Vec<Selector>,
    /// Only stacks that pass through this function
    #[arg(long, value_name = "GLOB")]
    function: Vec<Glob>,
    /// Only from this long after the start, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Only until this long after the start
    #[arg(long = "to", visible_alias = "until", value_name = "TIME", value_parser = parse_duration)]
    until: Option<Duration>,
    /// Only this state: running, queued, blocked, blocked:SYSCALL or interpreter-lock
    #[arg(long, value_parser = parse_state, value_delimiter = ',')]
    state: Vec<State>,
    /// Only samples with this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Show all frames, all but a runtime's plumbing, only those of interpreters and JIT compilers, or
    /// only native ones [default: program for report, annotate, view and a diff of the heap, and
    /// otherwise all]
    #[arg(long, value_name = "all|program|runtime|native", value_parser = parse_frames)]
    frames: Option<Frames>,
}

impl FilterArgs {
    pub fn measure(&self) -> Option<&str> {
        self.measure.as_deref()
    }

    pub fn wants_critical_path(&self) -> bool {
        self.critical_path
    }

    pub fn wants_tasks(&self) -> bool {
        self.tasks
    }

    /// The same with `--tasks`, or without.
    pub fn with_tasks(&self, tasks: bool) -> Self {
        Self { tasks, ..self.clone() }
    }

    pub fn frames(&self) -> Option<Frames> {
        self.frames
    }

    pub fn to_filter(&self) -> Filter {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        Filter {
            processes: self.process.clone(),
            threads: self.thread.clone(),
            functions: self.function.clone(),
            from_ns: self.from.map(nanoseconds),
            to_ns: self.until.map(nanoseconds),
            states: self.state.clone(),
            labels: self.label.clone(),
        }
    }
}

fn parse_state(text: &str) -> Result<State, &'static str> {
    let text = text.to_lowercase();
    let is_known = |state: &State| match state {
        State::Other(_) => false,
        State::Blocked(Some(call)) => State::is_system_call(call.as_str()),
        state => state.word() == text,
    };
    // A profile has a system call's name, if it has one.
    let number = text.strip_prefix("blocked:").and_then(|number| number.parse().ok());
    number
        .map(State::blocked_in_number)
        .or(Some(State::from_spelling(&text)).filter(is_known))
        .ok_or("expected running, queued, blocked, interpreter-lock, or the like of blocked:futex")
}

pub fn parse_frames(text: &str) -> Result<Frames, &'static str> {
    match text.to_lowercase().as_str() {
        "all" => Ok(Frames::All),
        "program" => Ok(Frames::Program),
        "runtime" => Ok(Frames::Runtime),
        "native" => Ok(Frames::Native),
        _ => Err("expected all, program, runtime or native"),
    }
}

pub fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
