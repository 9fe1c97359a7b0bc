//! Running softstep, and the programs that read what it writes, in a scratch folder.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const SOFTSTEP: &str = env!("CARGO_BIN_EXE_softstep");

pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// The output of a run that has to succeed.
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The lines of that output, each with its spaces squeezed.
    #[track_caller]
    pub fn rows(self) -> Vec<String> {
        self.text().lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }

    #[track_caller]
    pub fn fails_with(self, words: &str) {
        let error = self.stderr.lines().last().unwrap_or_default();
        assert!(self.code == Some(1) && error.starts_with("error: "), "{self:?}");
        assert!(error.contains(words), "{self:?}");
    }
}

impl Scratch {
    /// A folder with the scripted recordings in it, as `shop` and `hostile`.
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.write("shop", crate::script::shop());
        scratch.write("hostile", crate::script::hostile());
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Runs softstep with arguments that are separated by spaces.
    pub fn softstep(&self, arguments: &str) -> Run {
        self.run(Command::new(SOFTSTEP).args(arguments.split(' ')))
    }

    pub fn run(&self, command: &mut Command) -> Run {
        self.feed(command, b"")
    }

    pub fn feed(&self, command: &mut Command, input: &[u8]) -> Run {
        command.current_dir(&self.0).env("NO_PROXY", "*").env("no_proxy", "*");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

/// A path from the root of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Whether these programs, or paths in the repository, are missing. In CI that is a failure.
pub fn lacks(needs: &[&str]) -> bool {
    let requirement = |need: &&str| match need.contains('/') {
        true => softstep_testing::require(in_repository(need).exists(), need),
        false => softstep_testing::installed(need),
    };
    !needs.iter().map(requirement).all(softstep_testing::satisfied)
}

#[track_caller]
pub fn assert_has_rows(rows: &[String], wanted: &[&str]) {
    let mut rest = rows.iter();
    for row in wanted {
        assert!(rest.any(|found| found == row), "no {row:?} in its place:\n{}", rows.join("\n"));
    }
}
