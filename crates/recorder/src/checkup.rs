//! What works on this machine, found by trying it.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use softstep_spool::{Batch, Options, Reader, Record};

use crate::machine::{Machine, kernel_version};
use crate::procfs;
use crate::sources::perf;
use crate::spool_folder::{Owner, SpoolFolder};
use crate::time::SECOND;

/// How well something works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// In full.
    Works,
    /// Profiles will be poorer for it.
    Limited,
    /// Nothing can be recorded.
    Broken,
}

/// One thing that was tried.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What it was.
    pub subject: &'static str,
    /// How well it works.
    pub verdict: Verdict,
    /// What was found, and the remedy if one is needed.
    pub text: String,
}

/// Tries everything that a recording depends on.
pub fn run() -> Vec<Finding> {
    let machine = Machine::examine(true);
    let folder = SpoolFolder::create(&Owner::default(), None);
    let findings = [
        ("kernel", kernel(&machine)),
        ("perf events", perf_events(&machine)),
        (
            "CPU timers",
            (Verdict::Works, format!("up to the kernel's tick, {} Hz", SECOND / machine.tick_ns)),
        ),
        ("spool", spool(&folder)),
        ("agent", agent(&machine, folder.as_ref().ok())),
        ("outside engine", outside_engine(&machine)),
        ("wall mode", wall_mode()),
        ("debug files", debug_files()),
    ];
    folder.iter().for_each(SpoolFolder::remove);
    findings.map(|(subject, (verdict, text))| Finding { subject, verdict, text }).into()
}

fn kernel(machine: &Machine) -> (Verdict, String) {
    let (major, minor) = kernel_version();
    match machine.defers_timers {
        true => (Verdict::Works, format!("Linux {major}.{minor}")),
        false => (
            Verdict::Limited,
            format!("Linux {major}.{minor}: time in the kernel is not sampled; that needs 5.9"),
        ),
    }
}

fn perf_events(machine: &Machine) -> (Verdict, String) {
    match machine.perf_refusal() {
        None => {
            (Verdict::Works, format!("allowed, up to {} Hz", SECOND / machine.shortest_period_ns()))
        }
        Some(why) => (Verdict::Limited, format!("denied, so CPU timers are used: {why}")),
    }
}

fn outside_engine(machine: &Machine) -> (Verdict, String) {
    let tried = machine.perf_refusal().map_or_else(perf::try_out, |why| Err(io::Error::other(why)));
    match tried {
        Ok(true) => (Verdict::Works, "samples static programs and --pid, in the kernel too".into()),
        Ok(false) => (
            Verdict::Limited,
            format!("samples static programs and --pid, but {}", crate::machine::NO_KERNEL_TIME),
        ),
        Err(why) => (
            Verdict::Limited,
            format!(
                "no static programs, and with --pid or top no native frames of running threads: {why}"
            ),
        ),
    }
}

fn spool(folder: &io::Result<SpoolFolder>) -> (Verdict, String) {
    let folder = match folder {
        Ok(folder) => folder,
        Err(error) => return (Verdict::Broken, error.to_string()),
    };
    let parent = folder.path().parent().unwrap_or(Path::new("/"));
    let text =
        format!("{:.1} MiB in {}", folder.bytes() as f64 / f64::from(1 << 20), parent.display());
    match parent == "/dev/shm" {
        true => (Verdict::Works, text),
        false => (
            Verdict::Limited,
            text + ", where it may be slow; make room in /dev/shm (in Docker, --shm-size)",
        ),
    }
}

/// Preloads the agent into a shell, and looks for its report.
fn agent(machine: &Machine, folder: Option<&SpoolFolder>) -> (Verdict, String) {
    let path = match softstep_embed::agent_path() {
        Ok(path) => path,
        Err(error) => return (Verdict::Broken, format!("cannot be written out: {error}")),
    };
    let Some(folder) = folder else { return (Verdict::Broken, "it needs a spool".into()) };
    let spool = folder.spool();
    spool.control().open(Options::default());
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", ":"]).env("LD_PRELOAD", &path).env("SOFTSTEP_SPOOL", folder.spool_path());
    let ran = shell
        .env("SOFTSTEP_REFUSED", format!("{:x}", machine.refused))
        .stderr(Stdio::null())
        .status();
    let mut batch = Batch::default();
    Reader::new(spool, 0).read(spool, &mut batch);
    let path = path.display();
    match batch.records.iter().any(|record| matches!(record.body, Record::Entered { .. })) {
        true => (Verdict::Works, format!("{path} starts in /bin/sh")),
        false if ran.is_err() => {
            (Verdict::Limited, format!("{path} is written, but there is no /bin/sh to try it in"))
        }
        false => (
            Verdict::Limited,
            format!(
                "{path} did not start in /bin/sh; that is static, or a security policy forbids LD_PRELOAD"
            ),
        ),
    }
}

fn wall_mode() -> (Verdict, String) {
    let is_root = rustix::process::geteuid().is_root();
    if !Path::new("/proc/self/schedstat").exists() {
        return (Verdict::Limited, "/proc has no schedstat, so waiting for a CPU counts as blocked; mount /proc, on a kernel with CONFIG_SCHED_INFO".into());
    }
    match procfs::setting("kernel/yama/ptrace_scope") {
        Some(scope) if scope > 2 || scope == 2 && !is_root => (
            Verdict::Limited,
            format!(
                "waits are timed but have no stacks, since kernel.yama.ptrace_scope is {scope}; set it to 1"
            ),
        ),
        _ => (Verdict::Works, "sleeping threads can be read".into()),
    }
}

fn debug_files() -> (Verdict, String) {
    let has_server = std::env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.is_empty());
    match (Path::new("/usr/lib/debug/.build-id").exists(), has_server) {
        (_, true) => (Verdict::Works, "fetched from DEBUGINFOD_URLS where none is installed".into()),
        (true, false) => (Verdict::Works, "in /usr/lib/debug; set DEBUGINFOD_URLS to fetch others".into()),
        (false, false) => (
            Verdict::Limited,
            "none, so stripped libraries show only exported names; install libc6-dbg and the like, or set DEBUGINFOD_URLS".into(),
        ),
    }
}
