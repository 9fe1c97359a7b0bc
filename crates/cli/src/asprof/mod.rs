//! `softstep asprof`, the stand-in for async-profiler's launcher. It passes commands to the library in a
//! running JVM.

mod options;

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use options::Options;
use softstep_embed::Bundle;
use softstep_recorder::QuitSignals;
use softstep_recorder::jvm::{self, Jvm, MAX_ARGUMENT_BYTES};

use crate::terminal;
use crate::units::parse_duration;

const ACTIONS: [&str; 8] =
    ["collect", "start", "resume", "stop", "dump", "status", "metrics", "list"];
/// If this command is killed while it collects, the library stops by itself so many seconds late.
const GRACE_SECONDS: u64 = 5;

#[derive(clap::Args)]
#[command(override_usage = "softstep asprof [ACTION] [OPTIONS] PID")]
pub struct Args {
    /// collect (the default), start, resume, stop, dump, status, metrics or list; and the JVM's process id,
    /// its main class or jar, or `jps` for the newest
    #[arg(required = true, value_name = "[ACTION] PID")]
    words: Vec<String>,
    /// How long to collect
    #[arg(short, value_name = "SECONDS", default_value = "60", value_parser = parse_duration)]
    duration: Duration,
    /// Where the JVM writes the profile, in its own file system [default: to standard output here]
    #[arg(short, value_name = "FILE")]
    file: Option<PathBuf>,
    /// The format: flat[=N], traces[=N], collapsed, flamegraph, tree, jfr or otlp [default: by FILE's suffix]
    #[arg(short, value_name = "FORMAT")]
    output: Option<String>,
    /// The library, as the JVM sees it [default: one that is written into its temporary folder]
    #[arg(long, value_name = "PATH")]
    libpath: Option<PathBuf>,
    /// It has no effect, since no right of root's is needed
    #[arg(long, hide = true)]
    fdtransfer: bool,
    #[command(flatten)]
    options: Options,
}

/// The library in one JVM.
struct Session<'a> {
    jvm: Jvm,
    library: PathBuf,
    args: &'a Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (actions, targets): (Vec<&str>, Vec<&str>) =
        args.words.iter().map(String::as_str).partition(|it| ACTIONS.contains(it));
    let (&[target], &[] | &[_]) = (&targets[..], &actions[..]) else {
        bail!(
            "expected one JVM, and at most one of {}; for other requests use jcmd",
            ACTIONS.join(", ")
        );
    };
    let pid =
        target.parse().ok().or_else(|| jvm::newest_named((target != "jps").then_some(target)));
    let pid = pid.with_context(|| {
        format!("no JVM that softstep may see runs {target}; give its process id")
    })?;
    let cannot_attach = || format!("cannot attach to process {pid}");
    let jvm = Jvm::find(pid).with_context(cannot_attach)?;
    let library = match &args.libpath {
        Some(path) => path.clone(),
        None => {
            let program =
                std::fs::read("/proc/self/exe").context("cannot read softstep's own file")?;
            jvm.provide(Bundle::AsyncProfiler { program: &program }).with_context(cannot_attach)?
        }
    };
    let session = Session { jvm, library, args };
    match actions.first().copied().unwrap_or("collect") {
        "collect" if args.options.has_own_end => session.send("start", &args.options.sampling),
        "collect" => session.collect(),
        action => session.send(action, &args.options.sampling),
    }
}

impl Session<'_> {
    fn collect(&self) -> anyhow::Result<()> {
        let (signals, Args { duration, options, .. }) = (QuitSignals::take(), self.args);
        let start =
            format!("start,quiet,timeout={}", duration.as_secs().saturating_add(GRACE_SECONDS));
        // Without a file the profile would go to the JVM's own output, should this command be killed.
        let stand_in = self.args.file.is_none().then(|| self.jvm.temporary_file()).transpose()?;
        let file = stand_in.as_ref().map(|it| it.path());
        self.command(&start, file.as_deref(), &options.sampling)?;
        terminal::to_stderr(|page| {
            page.line(format!("Profiling for {} seconds", duration.as_secs_f64()))
        });
        let start = Instant::now();
        let outcome = loop {
            let rest = duration.saturating_sub(start.elapsed());
            if !self.jvm.is_running() {
                break "Process exited";
            } else if rest.is_zero() {
                break "Done";
            } else if signals.come_within(rest.min(Duration::from_millis(100))) {
                break "Interrupted";
            }
        };
        terminal::to_stderr(|page| page.line(outcome));
        if self.jvm.is_running() {
            self.command("stop", file.as_deref(), "")?;
        }
        stand_in.iter().try_for_each(print)
    }

    fn send(&self, action: &str, sampling: &str) -> anyhow::Result<()> {
        if self.args.file.is_some() || matches!(action, "start" | "resume") {
            return self.command(action, None, sampling);
        }
        let reply = self.jvm.temporary_file()?;
        self.command(action, Some(&reply.path()), sampling)?;
        print(&reply)
    }

    /// `stand_in` is for the user's file.
    fn command(&self, action: &str, stand_in: Option<&Path>, sampling: &str) -> anyhow::Result<()> {
        let Args { file, output, options, .. } = self.args;
        let output = output.as_deref().or(options.implies_jfr.then_some("jfr"));
        let (log, file) =
            (self.jvm.temporary_file()?, file.as_ref().map(std::path::absolute).transpose()?);
        let output = output.map(|it| format!(",{it}")).unwrap_or_default();
        let mut text =
            format!("{action}{output}{}{sampling},log={}", options.style, log.path().display())
                .into_bytes();
        if let Some(file) = stand_in.or(file.as_deref()).map(|it| it.as_os_str().as_bytes()) {
            ensure!(
                !file.contains(&b','),
                "a command cannot hold a path with a comma; name another file"
            );
            text.extend([b",file=", file].concat());
        }
        ensure!(
            text.len() <= MAX_ARGUMENT_BYTES,
            "a JVM takes at most {MAX_ARGUMENT_BYTES} bytes of options; give fewer"
        );
        let status = self.jvm.load(&self.library, &text)?;
        let mut said = Vec::new();
        log.open()?.read_to_end(&mut said)?;
        let said = String::from_utf8_lossy(&said);
        let (errors, others): (Vec<&str>, Vec<&str>) =
            said.lines().partition(|line| line.starts_with("[ERROR]"));
        let (warnings, replies): (Vec<&str>, Vec<&str>) =
            others.into_iter().partition(|line| line.starts_with('['));
        terminal::to_stderr(|page| warnings.iter().try_for_each(|line| page.line(line)));
        terminal::to_stdout(|page| replies.iter().try_for_each(|line| page.line(line)))?;
        match errors.first() {
            _ if status == 0 => Ok(()),
            Some(line) => {
                bail!("{}", line.trim_start_matches("[ERROR] ").trim_start_matches("softstep: "))
            }
            None => bail!("the library failed with status {status}"),
        }
    }
}

fn print(file: &jvm::TemporaryFile) -> anyhow::Result<()> {
    Ok(io::copy(&mut file.open()?, &mut io::stdout()).map(drop)?)
}
