//! Writing the file that a command makes.

use std::fs::{self, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use rustix::fs::Access;
use softstep_formats::Format;
use softstep_profile::Profile;
use softstep_profile::names::FunctionNames;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Whether an output can be shown on a terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Binary,
}

/// Where a command's output is to go, once it is known that nothing is lost by that.
pub struct Target<'a> {
    path: &'a Path,
    format: Format,
}

impl<'a> Target<'a> {
    /// Refuses a name that promises another format, a file of another kind, and any of `inputs`.
    /// `profile` is what will be written, if it is at hand.
    pub fn check(
        path: &'a Path,
        format: Format,
        inputs: &[&Path],
        profile: Option<&Profile>,
    ) -> anyhow::Result<Self> {
        let is_function = |name: &str| {
            profile.is_some_and(|it| {
                it.functions.values().any(|function| function.name == name)
                    || FunctionNames::of(it).texts().values().any(|text| text == name)
            })
        };
        let check = || {
            if inputs.iter().any(|input| is_same_file(input, path)) {
                return Err(io::Error::other("it is also an input"));
            }
            let Some(file) = replaceable(path).filter(|_| path != "-") else { return Ok(()) };
            format.check_name(path)?;
            if file.exists() {
                rustix::fs::access(&file, Access::WRITE_OK)?;
            }
            format.check_contents(&file, &is_function)
        };
        check().map_err(|why| {
            anyhow!("cannot write {}: {why}; name another file with -o", path.display())
        })?;
        Ok(Self { path, format })
    }

    pub fn write(
        &self,
        produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        use Format::{Firefox, Folded, Html, Llvm, Speedscope, Svg};
        let is_text = [Folded, Html, Svg, Speedscope, Firefox, Llvm].contains(&self.format);
        write(self.path, if is_text { Kind::Text } else { Kind::Binary }, produce)
    }
}

/// Whether an input and an output are one regular file, by whatever links or descriptors.
pub fn is_same_file(input: &Path, output: &Path) -> bool {
    let identity = |path: &Path, stream: &str| {
        let found = fs::metadata(if path == "-" { stream.as_ref() } else { path }).ok()?;
        found.is_file().then(|| (found.dev(), found.ino()))
    };
    identity(input, "/dev/stdin").is_some_and(|it| Some(it) == identity(output, "/dev/stdout"))
}

/// Writes to `path`, where `-` is standard output. A file is replaced only by a complete new one.
pub fn write(
    path: &Path,
    kind: Kind,
    produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    if path == "-" {
        return stream(io::stdout().lock(), kind, produce)
            .context("cannot write to standard output");
    }
    match replaceable(path) {
        Some(target) => replace(&target, produce),
        // Appending keeps what a shell's `>>` has put behind a path like /dev/stdout.
        None => {
            softstep_formats::stream::open_to_write(path).and_then(|f| stream(f, kind, produce))
        }
    }
    .with_context(|| format!("cannot write {}", path.display()))
}

/// The regular file, present or not, that `path` leads to. `None` for a device, a pipe, or an open
/// descriptor that is named through `/proc`.
pub fn replaceable(path: &Path) -> Option<PathBuf> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return None;
    }
    let mut path = path.to_path_buf();
    for _ in 0..MAX_LINKS {
        let Ok(link) = fs::read_link(&path) else {
            return Some(path);
        };
        let folder = fs::canonicalize(folder_of(&path)).ok()?;
        if folder.starts_with("/proc") {
            return None;
        }
        path = folder.join(link);
    }
    None
}

fn folder_of(path: &Path) -> &Path {
    let folder = path.parent().filter(|folder| *folder != "");
    folder.unwrap_or(Path::new("."))
}

fn stream(
    out: impl Write + IsTerminal,
    kind: Kind,
    produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if kind == Kind::Binary && out.is_terminal() {
        return Err(io::Error::other(
            "this format is binary and that is a terminal; name a file with -o",
        ));
    }
    let mut out = BufWriter::new(out);
    produce(&mut out)?;
    out.flush()
}

fn replace(path: &Path, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let folder = folder_of(path);
    // The error from making a temporary file would name that file, which the user never asked for.
    let plain = |error: io::Error| io::Error::from(error.kind());
    let file = (tempfile::Builder::new().prefix(".softstep-"))
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(plain)?;
    if let Ok(old) = fs::metadata(path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    let mut out = BufWriter::new(file.as_file());
    produce(&mut out)?;
    out.into_inner()?.sync_all()?;
    file.persist(path)?;
    Ok(())
}
