//! What all kinds of recording share: of a command, of a running process, and of a tree whose
//! recorder has been killed.

mod attach;
mod continuous;
mod drain;
mod launch;
mod listener;
mod newest;
mod take_over;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

pub use attach::{QuitSignals, attach};
pub use launch::record;
pub use listener::{ProgressListener, Summary};
use softstep_launch::arguments::kept;
use softstep_profile::file::event::{Begin, Clock, Event, Measure, Mode};
use softstep_spool::Options;
pub use take_over::take_over;

use crate::command::{Ended, Standby};
use crate::events::EventBuilder;
use crate::machine::Machine;
use crate::output::Output;
use crate::recording::Recording;
use crate::settings::{Continuous, Retention};
use crate::sinks::FileSink;
use crate::sinks::journal::Journal;
use crate::sources::perf::PerfSampler;
use crate::sources::poll::Poller;
use crate::sources::writer::{Policy, SpoolWriter};
use crate::sources::{Outside, can_signal_resumption};
use crate::spool_folder::PauseWish;
use crate::spool_folder::{self, Owner, SpoolFolder};
use crate::time::{Origin, SECOND};
use crate::{Engine, Error, Settings, Threads, recover, sys};

/// How often to look for a signal.
const POLL: Duration = Duration::from_millis(25);

/// What is recorded.
trait Target {
    type Outcome;

    /// Sets it going, and gives the recording of it.
    fn start<'r>(
        &mut self,
        run: &'r Run,
        outside: Option<&'r Outside<'r>>,
    ) -> Result<Recording<'r>, Error>;

    /// Runs on the calling thread, while another drains the spool.
    fn supervise(self, run: &Run, drainer: &Drainer) -> Self::Outcome;
}

/// The thread that drains the spool. It holds the channel's other end until the recording is over.
struct Drainer(mpsc::Receiver<()>);

impl Drainer {
    /// Waits up to this long for the recording to be over, and says whether it still goes on.
    fn is_running_after(&self, patience: Duration) -> bool {
        self.0.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Timeout)
    }
}

/// How a running process is sampled.
#[derive(Clone, Copy)]
struct Attachment {
    /// Whether to poll even where perf events are allowed.
    prefers_polls: bool,
    enters_jvms: bool,
}

/// What the threads share.
struct Run<'a> {
    settings: &'a Settings,
    command: Vec<String>,
    machine: Machine,
    owner: Owner,
    folder: SpoolFolder,
    output: Output,
    /// Set once the first process has ended. It says how, if that was the recorder's child.
    ended: OnceLock<Option<Ended>>,
    /// The first process, if it is not the recorder's child; and a time by which it had started.
    foreign: Option<(u32, u64)>,
    attachment: Option<Attachment>,
    is_told_to_quit: AtomicBool,
}

impl<'a> Run<'a> {
    /// Finds whatever would keep the recording from starting. The file is not changed yet.
    fn prepare(
        settings: &'a Settings,
        command: Vec<String>,
        attachment: Option<Attachment>,
    ) -> Result<Self, Error> {
        let machine = Machine::examine(settings.clock != Some(Clock::Timer));
        match machine.perf_refusal().map(String::from) {
            Some(why) if settings.engine == Engine::Outside && attachment.is_none() => {
                return Err(Error::Outside(why));
            }
            Some(why) if settings.clock == Some(Clock::Perf) => return Err(Error::Perf(why)),
            _ => {}
        }
        let output = Output::open(&settings.output, settings.append, &command)
            .map_err(|cause| Error::Output { path: settings.output.clone(), cause })?;
        if let Some(Continuous { retention: Retention::KeepLast(_), .. }) = settings.continuous {
            newest::check(&output)
                .map_err(|cause| Error::Output { path: settings.output.clone(), cause })
                .inspect_err(|_| output.abandon(0))?;
        }
        let owner = Owner {
            recording: spool_folder::random_id(),
            origin: Origin::now(),
            file: sys::file::identity(&output.file),
            next_file: sys::file::identity(&output.file),
            threads: settings.threads.clone(),
            path: output.path.clone(),
        };
        let folder = SpoolFolder::create(&owner, settings.spool_bytes)
            .map_err(Error::trying_to("make a spool"))
            .inspect_err(|_| output.abandon(owner.recording))?;
        let control = folder.spool().control();
        machine.describe_to(control);
        control.period_ns.store(settings.period_ns(), Relaxed);
        control.allocations.interval.store(settings.memory_interval.unwrap_or(0), Relaxed);
        let wish = match (settings.paused, settings.delay) {
            (_, Some(_)) => PauseWish::Delay,
            (true, None) => PauseWish::Open,
            (false, None) => PauseWish::None,
        };
        control.wants_pause.store(wish as u32, Relaxed);
        control.pauses.store((settings.paused || settings.delay.is_some()).into(), Relaxed);
        control.open(Options {
            signals_resumption: machine.perf_refusal().is_none() && can_signal_resumption(),
            first_process_only: !settings.children,
            main_thread_only: matches!(settings.threads, Threads::Main),
            wall: settings.mode == Mode::Wall,
            outside_only: settings.engine == Engine::Outside,
            arguments: settings.arguments,
            ..machine.options()
        });
        if settings.engine == Engine::Outside && !output.is_regular() {
            // No agent looks for it, and there is no file to recover it into.
            folder.remove();
        }
        let text = kept(command.iter().map(String::as_bytes), settings.arguments);
        let command = crate::procfs::arguments(&Vec::from_iter(text.flatten().copied()));
        let (ended, is_told_to_quit) = Default::default();
        Ok(Self {
            settings,
            command,
            machine,
            owner,
            folder,
            output,
            ended,
            foreign: None,
            attachment,
            is_told_to_quit,
        })
    }

    fn clock(&self) -> Clock {
        if self.machine.perf_refusal().is_none() { Clock::Perf } else { Clock::Timer }
    }

    fn outside(&self) -> Option<Outside<'_>> {
        let (settings, refusal) = (self.settings, self.machine.perf_refusal());
        let polls = self.attachment.filter(|it| it.prefers_polls || refusal.is_some());
        let shortest_ns = if polls.is_some() { 0 } else { self.machine.shortest_period_ns() };
        let policy = Policy {
            period_ns: settings.period_ns().max(shortest_ns),
            covers_all: settings.engine == Engine::Outside,
            follows_children: settings.children,
            is_wall: settings.mode == Mode::Wall,
            enters_jvms: polls.is_some_and(|it| it.enters_jvms),
        };
        let writer = SpoolWriter::new(&self.folder, self.owner.origin, policy);
        if polls.is_some() {
            return Some(Outside::Polls(Box::new(Poller::new(writer))));
        }
        (settings.engine != Engine::Agent && settings.clock != Some(Clock::Timer))
            .then(|| Outside::Perf(PerfSampler::new(writer, refusal)))
    }

    /// Only agents go on sampling without a recorder, and only a file can be opened again.
    fn start_standby(&self) -> Option<Standby> {
        let can_go_on = self.settings.engine != Engine::Outside && self.output.is_regular();
        can_go_on.then(|| Standby::start(self.folder.path()))
    }

    fn note_end(&self, ended: Option<Ended>) {
        if self.ended.set(ended).is_ok() {
            self.folder.notify();
        }
    }

    /// Starts the recorder's threads and the target, and supervises that until the recording is over.
    fn record<T: Target>(
        &self,
        mut target: T,
        listener: &dyn ProgressListener,
    ) -> Result<T::Outcome, Error> {
        let outside = self.outside();
        let outside = outside.as_ref();
        let (to_drainer, from_here) = mpsc::channel::<Recording>();
        let (is_draining, drained) = mpsc::channel::<()>();
        thread::scope(move |scope| {
            let drain = move || {
                let _until_the_end = is_draining;
                for recording in from_here.into_iter().take(1) {
                    self.folder.survive_truncation();
                    self.drain(recording, listener);
                }
                outside.inspect(|outside| outside.stop());
            };
            let no_thread = Error::trying_to("start a thread");
            thread::Builder::new().spawn_scoped(scope, drain).map_err(&no_thread)?;
            if let Some(outside) = outside {
                thread::Builder::new().spawn_scoped(scope, || outside.run()).map_err(&no_thread)?;
            }
            let mut recording = target.start(self, outside)?;
            recording.sources.outside = outside;
            recording.store();
            let _ = to_drainer.send(recording);
            let abandoned: Vec<_> = SpoolFolder::abandoned().collect();
            if !abandoned.is_empty() {
                let _ = thread::Builder::new()
                    .spawn_scoped(scope, move || recover::sweep(&abandoned, self.owner.file));
            }
            Ok(target.supervise(self, &Drainer(drained)))
        })
    }

    /// Leaves no trace of a new recording that did not start.
    fn abandon(&self) {
        self.folder.remove();
        self.output.abandon(self.owner.recording);
    }

    fn file_sink(&self, journal: Journal) -> FileSink {
        FileSink::new(journal, self.folder.spool().control())
    }

    /// Calls `start`, which says what the first process's clock is. Only if that succeeds is the file
    /// replaced with a new recording.
    fn begin(&self, start: impl FnOnce() -> Result<Clock, Error>) -> Result<Recording<'_>, Error> {
        let file =
            self.output.file.try_clone().map_err(Error::trying_to("keep the output open"))?;
        let is_shared = !self.settings.append && self.output.is_shared(self.owner.recording);
        let clock = start()?;
        let (settings, origin) = (self.settings, self.owner.origin);
        let (kept, cleared) = match settings.append || is_shared {
            true => (Ok(()), Ok(())),
            false => (self.output.keep_as_old(), self.output.clear()),
        };
        let mut journal = Journal::new(file, self.owner.recording, 0);
        if settings.continuous.is_some() {
            journal.keep_events();
        }
        let mut builder = EventBuilder::new(origin, settings.threads.clone());
        builder.events.push(Event::Begin(Begin {
            command: self.command.clone(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            unix_time_ns: origin.unix_ns,
            clock: Some(clock),
            spool: Some(self.folder.path().into()),
            architecture: Some(Begin::OWN_ARCHITECTURE),
            is_of_task: None,
            kept_from_ns: None,
        }));
        builder.events.push(Event::Measure(Measure::time(settings.mode, settings.period_ns())));
        builder.events.extend(settings.memory_interval.map(Measure::allocated).map(Event::Measure));
        let mut recording = Recording::new(&self.folder, builder, Some(self.file_sink(journal)), 0);

        let path = settings.output.display();
        let warnings = [
            is_shared.then(|| format!("another softstep is recording to {path}, so this recording was added to that file; use -o or --append")),
            kept.err().map(|error| format!("the earlier {path} could not be kept as {path}.old: {error}")),
            cleared.err().map(|error| format!("{path} could not be emptied, so this recording was added to it: {error}")),
        ];
        warnings.into_iter().flatten().for_each(|text| recording.add_notice(true, text));
        self.remarks(clock).for_each(|text| recording.add_notice(false, text));
        Ok(recording)
    }

    fn remarks(&self, clock: Clock) -> impl Iterator<Item = String> {
        let machine = &self.machine;
        let remedy = machine.perf_refusal().filter(|_| self.settings.clock.is_none());
        let remedy = remedy
            .map(|why| format!("; perf events would lift that, but {why}"))
            .unwrap_or_default();
        let (shortest_ns, limit) = match clock {
            Clock::Poll => (0, String::new()),
            Clock::Perf => {
                (machine.shortest_period_ns(), "the most that this machine can take".into())
            }
            Clock::Timer | Clock::Other(_) => (
                machine.tick_ns,
                format!("the kernel's tick, which CPU timers cannot outrun{remedy}"),
            ),
        };
        let kept = match &self.settings.threads {
            Threads::All => None,
            Threads::Main => Some("only main threads were sampled".into()),
            Threads::Named(glob) => Some(format!("only threads named {glob} were kept")),
        };
        let remarks = [
            (shortest_ns > self.settings.period_ns()).then(|| format!("samples were taken at {} Hz, with weights to match: {limit}", SECOND / shortest_ns)),
            (!machine.defers_timers && self.settings.engine != Engine::Outside).then(|| "kernel time was not sampled, because before Linux 5.9 that would interrupt system calls".into()),
            machine.perf_refusal().filter(|_| clock == Clock::Poll && self.settings.clock.is_none()).map(|why| format!("perf events would add the native frames of running threads, but {why}")),
 kept, ];
        remarks.into_iter().flatten()
    }
}
