//! What samples the processes that have no agent: perf events, or for a running process where those
//! are denied, polls.

use std::fs::File;
use std::io;

use super::perf::PerfSampler;
use super::poll::Poller;
use crate::events::AttachRequest;

pub enum Outside<'a> {
    Perf(PerfSampler<'a>),
    Polls(Box<Poller<'a>>),
}

impl Outside<'_> {
    /// Samples a running process and its descendants. Says whether that one has got an agent.
    pub fn attach(&self, pid: u32) -> io::Result<bool> {
        match self {
            Self::Perf(sampler) => sampler.attach(pid).map(|()| false),
            Self::Polls(poller) => poller.attach(pid),
        }
    }

    /// Samples the program that the recorder's own child is about to run, as this image.
    pub fn await_exec(&self, pid: u32, image: u64) -> io::Result<()> {
        match self {
            Self::Perf(sampler) => sampler.await_exec(pid, image),
            Self::Polls(_) => Ok(()),
        }
    }

    /// Attaches to what an agent cannot sample, if the settings and the kernel allow it.
    pub fn handle_request(&self, request: AttachRequest) {
        if let Self::Perf(sampler) = self {
            sampler.handle_request(request);
        }
    }

    /// Puts all that has been measured so far into the spool.
    pub fn catch_up(&self) {
        if let Self::Perf(sampler) = self {
            sampler.catch_up();
        }
    }

    /// Follows the control page into a pause, or out of one.
    pub fn follow_pause(&self) {
        match self {
            Self::Perf(sampler) => sampler.follow_pause(),
            Self::Polls(poller) => poller.follow_pause(),
        }
    }

    /// The file of each module that it has put into the spool, by the module's key.
    pub fn take_files(&self) -> Vec<(u64, File)> {
        match self {
            Self::Perf(sampler) => sampler.take_files(),
            Self::Polls(_) => Vec::new(),
        }
    }

    /// Catches up, lets go of every process, and ends [`Self::run`].
    pub fn stop(&self) {
        match self {
            Self::Perf(sampler) => sampler.stop(),
            Self::Polls(poller) => poller.stop(),
        }
    }

    /// Does the sampling. It needs a thread to itself.
    pub fn run(&self) {
        match self {
            Self::Perf(sampler) => sampler.run(),
            Self::Polls(poller) => poller.run(),
        }
    }
}
