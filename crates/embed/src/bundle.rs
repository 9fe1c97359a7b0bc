//! Files that are to be written where a running process can load them, which may be in a container.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use crate::library::{ASYNC_PROFILER, ASYNC_PROFILER_NAME, RECORDER_NAME, with_recorder};
use crate::{AGENT, agent_name, digest};

/// A library, and what goes beside it.
#[derive(Clone, Copy)]
pub enum Bundle<'a> {
    /// The agent alone.
    Agent,
    /// The stand-in for async-profiler.
    AsyncProfiler {
        /// The softstep command, which is its recorder.
        program: &'a [u8],
    },
}

impl<'a> Bundle<'a> {
    /// Tells versions apart.
    pub fn digest(self) -> String {
        match self {
            Self::Agent => digest(AGENT),
            Self::AsyncProfiler { program } => digest(program),
        }
    }

    /// The name of the file that is to be loaded.
    pub fn library_name(self) -> String {
        match self {
            Self::Agent => agent_name(),
            Self::AsyncProfiler { .. } => ASYNC_PROFILER_NAME.into(),
        }
    }

    /// Each file's name and contents, for a folder that the process knows by this path.
    pub fn files(self, folder: &Path) -> io::Result<Vec<(String, Cow<'a, [u8]>)>> {
        Ok(match self {
            Self::Agent => vec![(self.library_name(), AGENT.into())],
            Self::AsyncProfiler { program } => vec![
                (RECORDER_NAME.into(), program.into()),
                (
                    self.library_name(),
                    with_recorder(ASYNC_PROFILER, &folder.join(RECORDER_NAME))?.into(),
                ),
            ],
        })
    }
}
