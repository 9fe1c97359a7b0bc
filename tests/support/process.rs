//! Processes that cannot hang a test or outlive it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use tempfile::NamedTempFile;

use super::sized;

/// Polls until `attempt` gives something. The limit only keeps a hang from stalling the suite.
#[track_caller]
pub fn wait_until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(sized(120, 1800));
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Signals a process that the test started.
pub fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A figure from the `status` of a process.
pub fn status_kib(pid: u32, key: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

/// A command in a process group of its own, which is killed when this is dropped.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// How a command ended, and what it wrote.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let share = |file: &NamedTempFile| file.as_file().try_clone().unwrap();
        command.stdin(Stdio::null()).stdout(share(&stdout)).stderr(share(&stderr)).process_group(0);
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a whole line of output that starts with `prefix`, and returns the rest of it.
    /// The command may have ended, if its descendants are to write the line.
    #[track_caller]
    pub fn await_line(&self, prefix: &str) -> String {
        wait_until(prefix, || {
            let failed =
                self.status().is_some_and(|status| status.code().is_some_and(|code| code != 0));
            let stdout = text(&self.stdout);
            let line = stdout
                .split_inclusive('\n')
                .find_map(|line| line.strip_prefix(prefix)?.strip_suffix('\n'));
            assert!(line.is_some() || !failed, "no {prefix:?}: {}", text(&self.stderr));
            line.map(str::to_owned)
        })
    }

    /// All that it has written to its two streams so far.
    pub fn output(&self) -> String {
        text(&self.stdout) + &text(&self.stderr)
    }

    /// The process id that the program prints.
    #[track_caller]
    pub fn program_pid(&self) -> u32 {
        self.await_line("pid ").parse().unwrap()
    }

    /// Waits for the command itself; the rest of its group runs on.
    #[track_caller]
    pub fn wait(&self) -> Finished {
        let status = wait_until("the command to end", || self.status());
        Finished { status, stdout: text(&self.stdout), stderr: text(&self.stderr) }
    }

    /// Leaves the process unreaped, so that no other can take its group's id before the drop.
    fn status(&self) -> Option<ExitStatus> {
        use std::os::unix::process::ExitStatusExt;
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap()?;
        let raw = status.exit_status().map(|code| code << 8).or(status.terminating_signal());
        raw.map(ExitStatus::from_raw)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    pub fn warned(&self) -> bool {
        self.stderr.lines().any(|line| line.starts_with("warning:"))
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
