//! Starting and stopping.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::{fs, io};

use softstep_abi::table::{MEMORY, THIS_THREAD, WALL};

use crate::{Profile, agent};

const FILE_NAME: &str = "scope.softstep";

/// What to measure. The default is CPU time, at 1000 samples a second.
#[derive(Clone, Copy, Debug)]
pub struct Profiler {
    rate_hz: u32,
    flags: u32,
}

/// Marks a [`Scope`] that covers every thread.
#[derive(Debug)]
pub struct WholeProcess;

/// Marks a [`Scope`] that covers the thread which started it, and has to stay on that thread.
#[derive(Debug)]
pub struct ThisThread(PhantomData<*const ()>);

/// A profile that is being taken. Dropping it stops that, and discards the profile.
#[must_use = "sampling lasts only as long as this"]
#[derive(Debug)]
pub struct Scope<Of = WholeProcess> {
    /// 0 once it is closed.
    id: u64,
    folder: PathBuf,
    /// A forked child has a copy of this value, but not the scope.
    pid: u32,
    of: PhantomData<Of>,
}

impl Default for Profiler {
    fn default() -> Self {
        Self { rate_hz: 1000, flags: 0 }
    }
}

impl Profiler {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Samples per second of a thread's time. Totals are true at any rate.
    #[must_use]
    pub fn rate(self, rate_hz: u32) -> Self {
        Self { rate_hz, ..self }
    }

    /// Measures wall time: waiting for a CPU and sleeping, as well as running.
    #[must_use]
    pub fn wall_time(self) -> Self {
        Self { flags: self.flags | WALL, ..self }
    }

    /// Samples allocations too. See [`Profile::allocations`].
    #[must_use]
    pub fn memory(self) -> Self {
        Self { flags: self.flags | MEMORY, ..self }
    }

    /// Starts profiling every thread of the process.
    ///
    /// # Errors
    /// If the rate is 0, 16 such scopes are open, or the agent cannot run here, as in a statically
    /// linked program.
    pub fn start(self) -> io::Result<Scope> {
        self.open(0)
    }

    /// Starts profiling the calling thread alone.
    ///
    /// # Errors
    /// As for [`Self::start`].
    pub fn start_on_this_thread(self) -> io::Result<Scope<ThisThread>> {
        self.open(THIS_THREAD)
    }

    fn open<Of>(self, flags: u32) -> io::Result<Scope<Of>> {
        let period_ns = 1_000_000_000u64.checked_div(self.rate_hz.into());
        let period_ns = period_ns.ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "the rate must be at least 1")
        })?;
        let folder = tempfile::TempDir::with_prefix("softstep-scope-")?;
        let id = agent::open_scope(
            &folder.path().join(FILE_NAME),
            period_ns.max(1),
            self.flags | flags,
        )?;
        Ok(Scope { id, folder: folder.keep(), pid: std::process::id(), of: PhantomData })
    }
}

impl<Of> Scope<Of> {
    /// The profile so far. Sampling goes on.
    ///
    /// # Errors
    /// If the temporary folder is full, or this is a forked child.
    pub fn snapshot(&self) -> io::Result<Profile> {
        agent::flush_scope(self.id)?;
        Profile::open(self.folder.join(FILE_NAME))
    }

    /// Stops, and waits until the frames have their names.
    ///
    /// # Errors
    /// As for [`Self::snapshot`].
    pub fn stop(mut self) -> io::Result<Profile> {
        agent::close_scope(std::mem::take(&mut self.id))?;
        Profile::open(self.folder.join(FILE_NAME))
    }
}

impl<Of> Drop for Scope<Of> {
    fn drop(&mut self) {
        if self.pid == std::process::id() {
            if self.id != 0 {
                let _ = agent::close_scope(self.id);
            }
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}
