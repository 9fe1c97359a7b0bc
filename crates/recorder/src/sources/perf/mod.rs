//! Samples processes from outside, with perf events that copy registers and stack. It never stops
//! a process, and all that it leaves there goes with the recorder's descriptors.
//!
//! To the rest of the recorder this engine is one more agent: it writes to the spool.
//! The [`engine`] takes the [`records`] of its [`perf_events`] and follows each [`process`] by them.
//! Its [`copiers`] add what the kernel does not copy.

mod attach;
mod ceiling;
mod copiers;
mod engine;
mod late;
mod once;
mod pause;
mod perf_events;
mod process;
mod records;
mod sample;

use std::fs::File;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use engine::Engine;
pub use once::sample_once;
pub use perf_events::sees_kernel_time;
use rustix::event::{PollFd, PollFlags, poll};

use crate::events::{AttachReason, AttachRequest};
use crate::sources::writer::SpoolWriter;

/// While processes come and go, their arguments must be read before they have gone.
const BUSY_PAUSE: Duration = Duration::from_millis(1);

/// Opens the engine's events on this process, and says whether they see time in the kernel.
pub fn try_out() -> io::Result<bool> {
    let mut perf_events = perf_events::PerfEvents::new(crate::time::SECOND, true)?;
    perf_events.attach(std::process::id()).map(|_| perf_events.sees_kernel_time)
}

#[derive(Default)]
enum State {
    /// No process has needed it yet.
    #[default]
    Unused,
    Running(Box<Engine>),
    Stopped,
}

pub struct PerfSampler<'a> {
    writer: SpoolWriter<'a>,
    /// Why there can be no perf events, and the remedy.
    refusal: Option<&'a str>,
    state: Mutex<State>,
    has_work: Condvar,
}

impl<'a> PerfSampler<'a> {
    pub fn new(writer: SpoolWriter<'a>, refusal: Option<&'a str>) -> Self {
        let (state, has_work) = Default::default();
        Self { writer, refusal, state, has_work }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self, work: impl FnOnce(&mut Engine) -> io::Result<()>) -> io::Result<()> {
        let mut state = self.state();
        if let Some(why) = self.refusal {
            return Err(io::Error::other(why));
        } else if let State::Unused = *state {
            *state = State::Running(Box::new(Engine::new(&self.writer)?));
        }
        let State::Running(engine) = &mut *state else { return Ok(()) };
        self.has_work.notify_one();
        let result = work(engine);
        if self.writer.is_paused() {
            engine.pause(&self.writer);
        }
        result
    }

    /// Follows the control page into a pause, or out of one.
    pub fn follow_pause(&self) {
        if let State::Running(engine) = &mut *self.state() {
            match self.writer.is_paused() {
                true => engine.pause(&self.writer),
                false => engine.resume(&self.writer),
            }
        }
        self.has_work.notify_one();
    }

    /// Samples a running process and its descendants.
    pub fn attach(&self, pid: u32) -> io::Result<()> {
        self.start(|engine| engine.attach_tree(pid, &self.writer))
    }

    /// Samples the program that the recorder's own child is about to run, as this image.
    pub fn await_exec(&self, pid: u32, image: u64) -> io::Result<()> {
        let started = self.start(|engine| engine.await_exec(pid, image, &self.writer));
        if self.writer.policy.covers_all { started } else { self.explain(started) }
    }

    /// Attaches to what an agent cannot sample, if the settings and the kernel allow it.
    pub fn handle_request(&self, request: AttachRequest) {
        let policy = self.writer.policy;
        let is_wanted = match request.kind {
            AttachReason::Starting | AttachReason::Declined | AttachReason::SilentThread { .. } => {
                policy.follows_children || request.is_first
            }
            // No time is known to be missed yet, so if perf events are refused the user is not
            // told.
            AttachReason::Silent | AttachReason::SpawnsWithoutLibc => {
                policy.follows_children && self.refusal.is_none()
            }
        };
        if is_wanted && !policy.covers_all {
            let _ = self.explain(self.start(|engine| engine.handle_request(request, &self.writer)));
        }
    }

    /// A process that has ended, or that belongs to someone else, is listed with its own reason.
    fn explain(&self, result: io::Result<()>) -> io::Result<()> {
        if let Err(error) = result
            && !matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EACCES | libc::EPERM))
        {
            self.writer.remark(&format!(
                "perf events could sample from outside what the agent cannot enter, but {error}"
            ));
        }
        Ok(())
    }

    /// Puts all that the kernel has recorded so far into the spool.
    pub fn catch_up(&self) {
        if let State::Running(engine) = &mut *self.state() {
            engine.pump(&self.writer);
        }
    }

    /// The file of each module that it has put into the spool, by the module's key.
    pub fn take_files(&self) -> Vec<(u64, File)> {
        self.writer.files().take()
    }

    /// Catches up, lets go of every process, and ends [`Self::run`].
    pub fn stop(&self) {
        if let State::Running(engine) = std::mem::replace(&mut *self.state(), State::Stopped) {
            engine.finish(&self.writer);
        }
        self.has_work.notify_one();
    }

    /// Keeps the rings empty. It needs a thread to itself.
    pub fn run(&self) {
        let mut state = self.state();
        loop {
            let engine = match &mut *state {
                State::Stopped => return,
                State::Running(engine) if !engine.perf_events.is_idle() => engine,
                _ => {
                    state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
                    continue;
                }
            };
            engine.pump_with_patience(engine.perf_events.pause.as_nanos() as u64, &self.writer);
            let pause = engine.perf_events.pause;
            let pause = if engine.is_busy() { pause.min(BUSY_PAUSE) } else { pause };
            let owners = engine.awaits_rings().then(|| engine.perf_events.owners.clone());
            drop(state);
            let rings = owners.iter().flat_map(|owners| owners.iter());
            let mut rings = Vec::from_iter(rings.map(|owner| PollFd::new(owner, PollFlags::IN)));
            let _ = poll(&mut rings, pause.try_into().ok().as_ref());
            state = self.state();
        }
    }
}
