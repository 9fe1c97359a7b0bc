//! The libraries that programs link to or load themselves. Each is a copy of the agent that knows
//! where to find a recorder, with the files that go with it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softstep_abi::table::{RECORDER_PATH_BYTES, RECORDER_PLACEHOLDER};

use crate::{AGENT, InstallDir, digest};

pub(crate) const ASYNC_PROFILER: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/async_profiler.so"));
const GPERFTOOLS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gperftools.so"));
const OWN_NAME: &str = "libsoftstep.so";
pub(crate) const ASYNC_PROFILER_NAME: &str = "libasyncProfiler.so";
const GPERFTOOLS_NAME: &str = "libprofiler.so.0";
pub(crate) const RECORDER_NAME: &str = "softstep";
/// Under this name the softstep command is async-profiler's launcher.
pub const ASPROF_NAME: &str = "asprof";

/// Files from `bindings/`, each under the name that it is to have.
macro_rules! bindings {
    ($folder:literal: $($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("../bindings/", $folder, "/", $name)))),*]
    };
}

type Files = &'static [(&'static str, &'static [u8])];

const PYTHON: Files = bindings!("python":
    "softstep/__init__.py", "softstep/_agent.py", "softstep/_labels.py", "softstep/_middleware.py",
    "softstep/_profile.py", "softstep/_tasks.py",  "softstep/py.typed"
);
const VMPROF: Files = bindings!("python":
    "vmprof/__init__.py", "vmprof/__main__.py", "vmprof/_records.py", "vmprof/_session.py",
    "vmprof/_symbols.py", "vmprof/cli.py", "vmprof/profiler.py", "vmprof/reader.py",
    "vmprof/stats.py", "vmprof/py.typed"
);

/// A library that can be written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// The stand-in for async-profiler's `libasyncProfiler.so`.
    AsyncProfiler,
    /// `libsoftstep.so` and `softstep.h`.
    C,
    /// The stand-in for gperftools' `libprofiler`.
    Gperftools,
    /// A folder of Ruby files with stackprof's interface.
    Stackprof,
    /// The Python package.
    Python,
    /// The stand-in for vmprof, with that package beside it.
    Vmprof,
}

impl Library {
    /// Writes it out, into `folder` or else a place of softstep's choosing, and gives the path to
    /// use. A copy of `program`, the softstep command, goes beside it as its recorder.
    pub fn install(self, program: &Path, folder: Option<&Path>) -> io::Result<PathBuf> {
        let program = fs::read(program)?;
        match folder {
            Some(folder) => self.put(&InstallDir::chosen(folder)?, &program),
            None => InstallDir::with_any(|dir| {
                self.put(&dir.folder(&format!("softstep-{}", digest(&program)))?, &program)
            }),
        }
    }

    fn put(self, dir: &InstallDir, program: &[u8]) -> io::Result<PathBuf> {
        let recorder = dir.put(RECORDER_NAME, program)?;
        let put_all = |files: Files| {
            files.iter().try_for_each(|(name, bytes)| dir.put(name, bytes).map(drop))
        };
        match self {
            Self::AsyncProfiler => {
                link(dir, ASPROF_NAME, RECORDER_NAME)?;
                dir.put(ASYNC_PROFILER_NAME, &with_recorder(ASYNC_PROFILER, &recorder)?)
            }
            Self::C => {
                put_all(bindings!("c": "softstep.h"))?;
                dir.put(OWN_NAME, &with_recorder(AGENT, &recorder)?)
            }
            Self::Stackprof => {
                let folder = dir.folder("ruby")?;
                let files: Files = bindings!("ruby/lib": "softstep.rb", "softstep/middleware.rb",
                    "softstep/options.rb", "softstep/own_frames.rb", "softstep/session.rb",
                    "softstep/tally.rb",
                    "stackprof.rb", "stackprof/autorun.rb", "stackprof/middleware.rb");
                files.iter().try_for_each(|(name, bytes)| folder.put(name, bytes).map(drop))?;
                folder.folder("softstep")?.put(OWN_NAME, &with_recorder(AGENT, &recorder)?)?;
                Ok(folder.path().to_owned())
            }
            Self::Python | Self::Vmprof => {
                let folder = dir.folder(if self == Self::Python { "python" } else { "vmprof" })?;
                let mut files =
                    PYTHON.iter().chain(if self == Self::Python { &[] } else { VMPROF });
                files.try_for_each(|(name, bytes)| folder.put(name, bytes).map(drop))?;
                folder.folder("softstep")?.put(OWN_NAME, &with_recorder(AGENT, &recorder)?)?;
                Ok(folder.path().into())
            }
            Self::Gperftools => {
                put_all(
                    bindings!("gperftools": "gperftools/profiler.h", "gperftools/heap-profiler.h"),
                )?;
                let library = dir.put(GPERFTOOLS_NAME, &with_recorder(GPERFTOOLS, &recorder)?)?;
                // For `-lprofiler`.
                link(dir, "libprofiler.so", GPERFTOOLS_NAME).map(|()| library)
            }
        }
    }
}

/// Makes a symbolic link, unless the name is taken.
fn link(dir: &InstallDir, name: &str, target: &str) -> io::Result<()> {
    match std::os::unix::fs::symlink(target, dir.path().join(name)) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub(crate) fn with_recorder(agent: &[u8], recorder: &Path) -> io::Result<Vec<u8>> {
    let mut path = recorder.as_os_str().as_bytes().to_vec();
    if path.len() >= RECORDER_PATH_BYTES {
        return Err(io::Error::other(format!(
            "the folder's path is over {RECORDER_PATH_BYTES} bytes long"
        )));
    }
    path.resize(RECORDER_PATH_BYTES, 0);
    let place =
        agent.windows(RECORDER_PLACEHOLDER.len()).position(|bytes| bytes == RECORDER_PLACEHOLDER);
    let place = place.expect("the agent has room for that path");
    Ok([&agent[..place], &path, &agent[place + RECORDER_PATH_BYTES..]].concat())
}

/// Whether a path is that of one of these libraries.
pub fn is_library_path(path: &Path) -> bool {
    path.ends_with(OWN_NAME)
        || [GPERFTOOLS_NAME, ASYNC_PROFILER_NAME].iter().any(|name| path.ends_with(name))
            && path.with_file_name(RECORDER_NAME).exists()
}
