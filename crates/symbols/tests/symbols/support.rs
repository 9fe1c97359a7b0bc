//! Real programs, and binutils' account of them to check ours against.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use softstep_symbols::{Binary, Frame, Identity, Named, Symbolizer};
use tempfile::TempDir;

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/symbols/programs");
pub const LIBC: &str = "/lib/x86_64-linux-gnu/libc.so.6";

/// Whether a program or file is installed. In CI it must be.
pub fn have(what: &str) -> bool {
    softstep_testing::satisfied(softstep_testing::installed(what))
}

/// A folder in which `script` has built a program called `app`.
pub struct Build(TempDir);

impl Build {
    pub fn new(script: &str) -> Self {
        let build = Self(TempDir::new().unwrap());
        build.run(script);
        build
    }

    /// Runs a shell script in the folder, with the sources in `$S`.
    pub fn run(&self, script: &str) -> String {
        output(Command::new("sh").args(["-ec", script]).env("S", SOURCES).current_dir(&self.0))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self) -> Binary {
        Binary::open(&identity(&self.path("app")), None)
    }
}

pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn build_id(path: &Path) -> String {
    let notes = output(Command::new("readelf").arg("-n").arg(path));
    notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: ")).unwrap_or("").to_owned()
}

pub fn identity(path: &Path) -> Identity {
    let hex = build_id(path);
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let build_id = (0..hex.len()).step_by(2).map(byte).collect();
    Identity { path: path.to_owned(), build_id, seen: SystemTime::now() }
}

/// The extent of the first symbol that `nm` lists under a name that `accept` likes.
pub fn extent_where(path: &Path, flag: &str, accept: impl Fn(&str) -> bool) -> Range<u64> {
    let listing = output(Command::new("nm").args(["-S", flag]).arg(path));
    let mut symbols = listing.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let fields = symbols.find(|fields| fields.len() == 4 && accept(fields[3])).expect("the symbol");
    hex(fields[0])..hex(fields[0]) + hex(fields[1])
}

pub fn extent(path: &Path, name: &str) -> Range<u64> {
    extent_where(path, "--defined-only", |symbol| symbol == name)
}

/// An address inside the first call whose target `objdump` shows as containing `callee`.
pub fn call_to(path: &Path, callee: &str) -> u64 {
    let listing = output(Command::new("objdump").args(["-d", "--no-show-raw-insn"]).arg(path));
    let line = listing.lines().find(|line| line.contains("call") && line.contains(callee));
    hex(line.expect("the call").split(':').next().unwrap().trim()) + 1
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

/// Names addresses with no debug folder and no server.
pub fn name(binary: &Binary, addresses: &[u64]) -> Named {
    Symbolizer::new(Vec::new(), None).name(binary, addresses)
}

pub fn names(frames: &[Frame]) -> Vec<&str> {
    frames.iter().map(|frame| frame.name.as_str()).collect()
}

/// The line of `sample.c` that ends with this comment.
pub fn line_marked(comment: &str) -> u32 {
    let mut lines = include_str!("programs/sample.c").lines();
    lines.position(|line| line.ends_with(&format!("// {comment}"))).unwrap() as u32 + 1
}

/// Checks the frames of the call to `rand` in `sample.c`.
pub fn assert_call_to_rand(frames: &[Frame]) {
    assert_eq!(names(frames), ["inner", "middle", "hidden"]);
    let lines: Vec<_> = frames.iter().map(|frame| frame.line).collect();
    assert_eq!(lines, ["inner's call", "middle's call", "hidden's call"].map(line_marked));
    assert_eq!([frames[0].first_line, frames[2].first_line], ["inner", "hidden"].map(line_marked));
    for frame in frames {
        assert_eq!(frame.file, Some(format!("{SOURCES}/sample.c")));
    }
}
