//! A test's own working folder, and running softstep in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{
    Finished, NOBODY, OVERRUNS_FILE, Profile, Running, SOFTSTEP, is_root, program, wait_until,
};

/// Who records, and with what.
#[derive(Clone, Copy, Debug)]
pub enum Setup {
    /// No flag: softstep chooses.
    Plain,
    /// With this `--clock`.
    Clock(&'static str),
    /// As an ordinary user with no home, from a lone copy of the binary.
    Ordinary,
    /// With `perf_event_open` and `process_vm_readv` failing with this error number.
    PerfRefused(i32),
    /// Both of those.
    OrdinaryRefused(i32),
}

/// A temporary folder that any user may write to.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("softstep-test-").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o1777)).unwrap();
        let folder = Self(folder);
        folder.write(OVERRUNS_FILE, "");
        fs::set_permissions(folder.path(OVERRUNS_FILE), Permissions::from_mode(0o666)).unwrap();
        folder
    }

    /// One with a copy of the files in `programs/NAME`, which any user can read.
    pub fn with_programs(name: &str) -> Self {
        let folder = Self::new();
        let entries = fs::read_dir(format!("{}/programs/{name}", super::SOURCES)).unwrap();
        for entry in entries.flatten().filter(|entry| entry.path().is_file()) {
            folder.write(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Waits until a program has made this file.
    pub fn await_file(&self, name: &str) {
        wait_until(&format!("the file {name}"), || self.path(name).exists().then_some(()));
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The names in it that start with `prefix`, in order.
    pub fn files(&self, prefix: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path("")).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let is_wanted = |name: &String| name.starts_with(prefix) && name != OVERRUNS_FILE;
        let mut names = Vec::from_iter(names.filter(is_wanted));
        names.sort();
        names
    }

    pub fn command(&self, words: &[impl AsRef<str>]) -> Command {
        let mut command = Command::new(words[0].as_ref());
        command.args(words[1..].iter().map(AsRef::as_ref));
        command.current_dir(&self.0).env_remove("DEBUGINFOD_URLS");
        command
    }

    pub fn start(&self, words: &[impl AsRef<str>]) -> Running {
        Running::start(self.command(words))
    }

    #[track_caller]
    pub fn run(&self, words: &[impl AsRef<str>]) -> Finished {
        self.start(words).wait()
    }

    #[track_caller]
    pub fn softstep(&self, arguments: &[&str]) -> Finished {
        self.run(&[&[SOFTSTEP], arguments].concat())
    }

    /// The words that run softstep for this setup, up to its subcommand.
    pub fn launcher(&self, setup: Setup) -> Vec<String> {
        match setup {
            Setup::Plain | Setup::Clock(_) => vec![SOFTSTEP.to_owned()],
            Setup::PerfRefused(errno) => {
                vec![program("refuse_perf"), errno.to_string(), SOFTSTEP.to_owned()]
            }
            Setup::OrdinaryRefused(errno) => {
                [vec![program("refuse_perf"), errno.to_string()], self.launcher(Setup::Ordinary)]
                    .concat()
            }
            Setup::Ordinary => {
                self.run(&["install", SOFTSTEP, "softstep"]).success();
                let words = ["env", "-i", "PATH=/usr/bin:/bin", "HOME=/nonexistent", "./softstep"];
                Self::as_ordinary_user(&words).into_iter().map(str::to_owned).collect()
            }
        }
    }

    pub fn as_ordinary_user<'a>(words: &[&'a str]) -> Vec<&'a str> {
        [if is_root().is_ok() { &NOBODY[..] } else { &[] }, words].concat()
    }

    /// Starts `softstep record FLAGS -- COMMAND`.
    pub fn start_recording(&self, setup: Setup, flags: &[&str], command: &[&str]) -> Running {
        let clock = match setup {
            Setup::Clock(clock) => vec!["--clock", clock],
            _ => Vec::new(),
        };
        let mut words = self.launcher(setup);
        words.extend(
            [&["record"], &clock[..], flags, &["--"], command]
                .concat()
                .into_iter()
                .map(str::to_owned),
        );
        self.start(&words)
    }

    /// Records a command to the default file, however it ends.
    #[track_caller]
    pub fn record(&self, flags: &[&str], command: &[&str]) -> Finished {
        self.start_recording(Setup::Plain, flags, command).wait()
    }

    /// Records a command that must succeed, and reads the profile.
    #[track_caller]
    pub fn profile_of(&self, setup: Setup, command: &[&str]) -> Profile {
        self.start_recording(setup, &[], command).wait().success();
        self.profile()
    }

    /// Reads the default file.
    #[track_caller]
    pub fn profile(&self) -> Profile {
        Profile::read(self, "out.softstep")
    }

    /// Reads one measure of the default file.
    #[track_caller]
    pub fn measure(&self, name: &str) -> Profile {
        Profile::of_measure(self, "out.softstep", name)
    }
}
