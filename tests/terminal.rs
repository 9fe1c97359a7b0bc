//! Ctrl-C, input and job control, on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::support::*;

const BASH: [&str; 5] = ["bash", "--norc", "--noprofile", "--noediting", "-i"];
const PROMPT: &str = "prompt> ";
const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
/// The job's leader stays outside the new namespace, where its group has no id.
const IN_PID_NAMESPACE: &str = "unshare --map-root-user --pid --fork --mount-proc";

/// A session on a terminal. Dropping it hangs up, which ends the shell and its jobs.
struct Terminal {
    master: File,
    leader: Child,
    unread: String,
}

impl Terminal {
    fn open(folder: &Folder, words: &[&str]) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = || rustix::fs::open(&name, flags, Mode::empty()).unwrap();
        // Tests started in the background inherit an ignored SIGINT.
        let mut command =
            folder.command(&[&["setsid", "--ctty", "env", "--default-signal"], words].concat());
        command.env("PS1", PROMPT).env("HISTFILE", "").env("TERM", "dumb").env("LC_ALL", "C");
        let leader = command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        let mut terminal = Self { master: master.into(), leader, unread: String::new() };
        terminal.expect(PROMPT);
        terminal
    }

    /// Types, and waits for the answer.
    #[track_caller]
    fn type_in(&mut self, keys: &str, answer: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
        self.expect(answer);
    }

    #[track_caller]
    fn expect(&mut self, text: &str) {
        let rest = wait_until(text, || {
            let mut buffer = [0; 4096];
            let count = self.master.read(&mut buffer).unwrap_or(0);
            let new = String::from_utf8_lossy(&buffer[..count]);
            print!("{new}");
            self.unread += &new;
            Some(self.unread.split_once(text)?.1.to_owned())
        });
        self.unread = rest;
    }

    /// Runs a job that is stopped, continued, and at last interrupted.
    fn stop_continue_interrupt(&mut self, folder: &Folder, wrapper: &str) {
        let job = format!(
            "{} alpha:300 say:first await:go beta:300 say:second await:never",
            program("work")
        );
        self.type_in(&format!("{wrapper} {job}\n"), "\nfirst");
        self.type_in(CTRL_Z, "Stopped");
        self.expect(PROMPT);
        folder.write("go", "");
        self.type_in("fg\n", "\nsecond");
        self.type_in(CTRL_C, PROMPT);
        self.type_in("echo status $?\n", "status 130");
    }

    fn exit(mut self, code: i32) {
        self.type_in(&format!("exit {code}\n"), "exit");
        let status = wait_until("the shell to end", || {
            let _ = self.master.read(&mut [0; 4096]);
            self.leader.try_wait().unwrap()
        });
        assert_eq!(status.code(), Some(code));
    }
}

fn assert_both_halves(folder: &Folder) {
    let profile = folder.profile();
    profile.assert_ms(&["alpha"], 300.0);
    profile.assert_ms(&["beta"], 300.0);
}

#[test]
fn a_recording_is_a_job_like_any_other() {
    let folder = Folder::new();
    let mut terminal = Terminal::open(&folder, &BASH);
    terminal.stop_continue_interrupt(&folder, &format!("{SOFTSTEP} record --"));
    terminal.exit(0);
    assert_both_halves(&folder);
}

#[test]
fn a_recorded_shell_controls_its_jobs() {
    let folder = Folder::new();
    let mut terminal = Terminal::open(&folder, &[&[SOFTSTEP, "record", "--"][..], &BASH].concat());
    terminal.stop_continue_interrupt(&folder, "");
    terminal.exit(3);
    assert_both_halves(&folder);
}

fn check_ctrl_c_reaches_once(wrapper: &str) {
    let folder = Folder::new();
    let script = "trap 'count=$((count + 1)); echo caught' INT; echo ready
                  until read line; do :; done; echo \"$line after $count\"; exit 5";
    folder.write("script", script);
    let mut terminal = Terminal::open(&folder, &BASH);
    terminal.type_in(&format!("{wrapper} {SOFTSTEP} record -- sh script\n"), "ready");
    terminal.type_in(CTRL_C, "caught");
    terminal.type_in("hello\n", "hello after 1");
    terminal.expect(PROMPT);
    terminal.type_in("echo status $?\n", "status 5");
    terminal.exit(0);
}

#[test]
fn ctrl_c_reaches_a_program_once_and_it_may_carry_on() {
    check_ctrl_c_reaches_once("");
}

#[test]
fn ctrl_c_reaches_a_program_once_in_a_pid_namespace() {
    need!(mount_namespaces());
    check_ctrl_c_reaches_once(IN_PID_NAMESPACE);
}

fn check_top_redraws_until_q(folder: &Folder, command: &str) {
    let mut terminal = Terminal::open(folder, &BASH);
    terminal.type_in(&format!("{command}\n"), "series");
    terminal.expect("\x1b[H");
    terminal.type_in("q", PROMPT);
    terminal.type_in("echo status $?; stty -a\n", "status 0");
    terminal.expect(" icanon iexten echo ");
}

#[test]
fn top_redraws_until_q_and_gives_the_terminal_back() {
    need!(perf_events());
    let folder = Folder::new();
    let target = folder.start(&[&program("steady")]);
    let top = format!("{SOFTSTEP} top --pid {} --every 200ms", target.program_pid());
    check_top_redraws_until_q(&folder, &top);
}

#[test]
fn top_reads_keys_in_a_pid_namespace() {
    need!(perf_events(), mount_namespaces());
    let folder = Folder::new();
    let script = format!(
        "mkfifo started; {} > started & read word pid < started
         {SOFTSTEP} top --pid $pid --every 200ms",
        program("steady")
    );
    folder.write("script", script);
    check_top_redraws_until_q(&folder, &format!("{IN_PID_NAMESPACE} sh script"));
}
