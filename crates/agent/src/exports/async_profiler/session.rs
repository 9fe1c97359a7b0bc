//! The process's one profiling session, and the commands that change it.

use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use libc::pthread_t;
use softstep_abi::async_profiler::{Action, Event, Options, Output};
use softstep_abi::table::VERSION;
use softstep_launch::search::{MAX_PATH, join};

use super::bytes::{Bytes, c_text};
use super::failure::{Failure, Kind, Result};
use super::log::{self, Log};
use super::scope::{Command, Scope};
use super::{calendar, file_name, hotspot};
use crate::exports::table::active;
use crate::lifecycle::unseen_threads;
use crate::loader::next;
use crate::sys::lock::Guarded;
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, text};

const MAX_COMMAND_BYTES: usize = 4000;
/// The version of async-profiler whose interface this is. Callers choose their options by it.
const INTERFACE_VERSION: &[u8] = b"4.5";
const EVENTS: &[u8] = b"Basic events:\n  cpu\n  wall\n  itimer\n  ctimer\n  alloc\n  nativemem\n  lock\n  nativelock\n";
const NO_OBJECTS: &[u8] = b"alloc: no objects are recorded; that needs JDK 11 or later, and no other agent that samples them";

/// Who gives a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Launch,
    Attach,
    /// The Java API, which takes the reply or the failure itself.
    Java,
}

struct Session {
    /// The latest `start` or `resume`.
    start: [u8; MAX_COMMAND_BYTES + 1],
    progress: Progress,
}

struct Progress {
    /// The latest one, running or stopped.
    scope: Option<Scope>,
    is_running: bool,
    was_launched: bool,
    start_ns: u64,
}

static SESSION: Guarded<Session> = Guarded::new(Session {
    start: [0; _],
    progress: Progress { scope: None, is_running: false, was_launched: false, start_ns: 0 },
});

/// The part of the session that is read without its lock, which a dump may hold for long.
struct Unlocked {
    /// Counts the stops, each of which ends the thread that serves `loop` and `timeout`. A futex.
    stops: AtomicU32,
    /// The latest scope, if it takes only chosen threads.
    filtered_scope: AtomicU64,
    /// Whether the latest scope takes Java objects.
    wants_objects: AtomicBool,
}

static UNLOCKED: Unlocked = Unlocked {
    stops: AtomicU32::new(0),
    filtered_scope: AtomicU64::new(0),
    wants_objects: AtomicBool::new(false),
};

fn stored(text: &[u8]) -> Command<'_> {
    let text = c_text(text);
    Command::parse(text).unwrap_or(Command { text, options: Options::default() })
}

impl Progress {
    fn open(&mut self, start: Command, number: u64, resumes: bool, log: &Log) -> Result<()> {
        let scope = Scope::open(start, number, resumes, log)?;
        let is_filtered = start.options.chosen_threads().is_some();
        UNLOCKED.filtered_scope.store(if is_filtered { scope.id } else { 0 }, SeqCst);
        UNLOCKED.wants_objects.store(start.options.records(Event::Alloc), SeqCst);
        (self.scope, self.is_running) = (Some(scope), true);
        Ok(())
    }

    /// The scope that was running, which the caller must stop.
    fn leave(&mut self) -> Option<Scope> {
        core::mem::take(&mut self.is_running).then_some(())?;
        sys::time::increment_and_wake(&UNLOCKED.stops);
        self.scope
    }

    fn seconds<'a>(&self, digits: &'a mut [u8; 20]) -> &'a [u8] {
        text::decimal(sys::time::now_ns().saturating_sub(self.start_ns) / 1_000_000_000, digits)
    }

    /// Stops a scope whose time is up, and puts its profile where `start` said.
    fn expire(&self, scope: Scope, start: Command, blocked: &Blocked) {
        let log = Log { options: &start.options, blocked };
        let prints = self.was_launched || start.options.named_output().is_some();
        match stop_and_write(scope, start, prints, blocked) {
            Ok(reply) => log.reply(&reply.unwrap_or_default()),
            Err(failure) => log.error(&failure.message),
        }
    }
}

/// With `prints`, a profile that has no file is returned.
fn stop_and_write(
    scope: Scope,
    start: Command,
    prints: bool,
    blocked: &Blocked,
) -> Result<Option<Bytes>> {
    scope.stop(start, true)?;
    let is_wanted = !scope.has_file && (prints || start.options.file.is_some());
    if is_wanted { scope.dump(start, blocked) } else { Ok(None) }
}

impl Session {
    /// The reply, or `None` if it has gone to a file.
    fn run(&mut self, command: Command, caller: Caller, log: &Log) -> Result<Option<Bytes>> {
        let (options, mut digits) = (&command.options, [0; 20]);
        let remark = |parts: &[&[u8]]| {
            let is_quiet = options.quiet || caller == Caller::Launch;
            Ok(Some(Bytes::join(if is_quiet { &[] } else { parts })))
        };
        let answer = |parts: &[&[u8]]| answer(options, Bytes::join(parts), log.blocked);
        match options.action() {
            None => remark(&[]),
            Some(Action::Start | Action::Resume) => {
                self.start(command, caller, log)?;
                remark(&[b"Profiling started\n"])
            }
            Some(Action::Stop) if options.named_output().is_none() => {
                let scope = self.progress.leave();
                let scope = scope.ok_or_else(|| Failure::state("Profiler is not active"))?;
                stop_and_write(scope, stored(&self.start), false, log.blocked)?;
                remark(&[
                    b"Profiling stopped after ",
                    self.progress.seconds(&mut digits),
                    b" seconds\n",
                ])
            }
            Some(Action::Dump)
                if self.progress.scope.is_none() && options.output() == Output::Metrics =>
            {
                answer(&[b"samples_total 0\n"])
            }
            Some(Action::Stop | Action::Dump) => self.dump(command, log.blocked),
            Some(Action::Status) if self.progress.is_running => answer(&[
                b"Profiling is running for ",
                self.progress.seconds(&mut digits),
                b" seconds\n",
            ]),
            Some(Action::Status) => answer(&[b"Profiler is not active\n"]),
            Some(Action::List) => answer(&[EVENTS]),
            Some(Action::Version) => answer(&[INTERFACE_VERSION]),
        }
    }

    fn start(&mut self, command: Command, caller: Caller, log: &Log) -> Result<()> {
        let options = &command.options;
        if self.progress.is_running {
            return Err(Failure::state("Profiler already started"));
        } else if options.output() == Output::Jfr && options.file.is_none() {
            return Err(Failure::state("jfr needs file=PATH"));
        } else if active().version < VERSION {
            return Err(Failure::state("an older softstep is in this process; use one version"));
        }
        self.progress.open(command, 0, options.action() == Some(Action::Resume), log)?;
        join(&mut self.start, &[command.text.to_bytes()]);
        self.progress.was_launched = caller == Caller::Launch;
        self.progress.start_ns = sys::time::now_ns();
        if options.repeat.or(options.timeout).is_some() {
            start_timer_thread()
                .map_err(|error| Failure::system(Kind::State, b"loop or timeout", error))?;
        }
        Ok(())
    }

    /// `stop` or `dump`, with an output.
    fn dump(&mut self, command: Command, blocked: &Blocked) -> Result<Option<Bytes>> {
        let (options, start) = (&command.options, stored(&self.start));
        let not_started = || Failure::state("Profiler has not started; give it the option start");
        let scope = self.progress.scope.ok_or_else(not_started)?;
        let output =
            options.named_output().ok_or_else(|| Failure::state("No output format selected"))?;
        // A JFR file is named at the start, and is written whatever else is asked for.
        let has_jfr = start.options.output() == Output::Jfr;
        let is_that_file = has_jfr
            && output == Output::Jfr
            && options.file.is_none_or(|file| Some(file) == start.options.file);
        let stopped = (options.action() == Some(Action::Stop)).then(|| self.progress.leave());
        match stopped.flatten() {
            Some(_) if has_jfr => drop(stop_and_write(scope, start, false, blocked)?),
            Some(_) => scope.stop(start, false)?,
            None if is_that_file && self.progress.is_running => scope.flush(start, blocked)?,
            None => {}
        }
        if is_that_file { Ok(Some(Bytes::default())) } else { scope.dump(command, blocked) }
    }

    /// Begins a loop's next file, and only then ends the one before, so that no sample falls between.
    /// Says whether it could; if not, the reason has gone to the log.
    fn begin_next_file(&mut self, blocked: &Blocked) -> bool {
        let Some(earlier) = self.progress.scope else { return false };
        let start = stored(&self.start);
        let log = Log { options: &start.options, blocked };
        let opened = self.progress.open(start, earlier.number + 1, false, &log);
        match &opened {
            Ok(()) => self.progress.expire(earlier, start, blocked),
            Err(failure) => log.error(&failure.message),
        }
        opened.is_ok()
    }

    fn end(&mut self, blocked: &Blocked) {
        if let Some(scope) = self.progress.leave() {
            self.progress.expire(scope, stored(&self.start), blocked);
        }
    }
}

/// A reply that is no profile goes to the command's file too, if it names one.
fn answer(options: &Options, reply: Bytes, blocked: &Blocked) -> Result<Option<Bytes>> {
    let Some(pattern) = options.file else { return Ok(Some(reply)) };
    let mut buffer = [0; MAX_PATH];
    let path = file_name::expand(pattern, 0, &mut buffer)?;
    log::write_file(path, log::REPLACE, &reply, blocked)
        .map_err(|error| Failure::file(path, error))?;
    Ok(None)
}

/// The new thread inherits the caller's mask, which blocks everything.
fn start_timer_thread() -> sys::Result<()> {
    let create = next!(pthread_create: fn(*mut pthread_t, usize, extern "C" fn(usize) -> usize, usize) -> c_int);
    let mut id = 0;
    // SAFETY: libc's own functions, the second on the thread that the first has just made.
    unsafe {
        match create(&raw mut id, 0, run_timer, UNLOCKED.stops.load(SeqCst) as usize) {
            0 => Ok(_ = next!(pthread_detach: fn(pthread_t) -> c_int)(id)),
            error => Err(Errno(error)),
        }
    }
}

/// The thread that serves `loop` and `timeout`, until the next stop.
extern "C" fn run_timer(stops: usize) -> usize {
    unseen_threads::take_own_name();
    let is_wanted = || UNLOCKED.stops.load(SeqCst) == stops as u32;
    let Some((repeat, timeout, mut due_ns)) = SESSION.with(|session, _| {
        let Options { repeat, timeout, .. } = stored(&session.start).options;
        (repeat, timeout, session.progress.start_ns)
    }) else {
        return 0;
    };
    let end_ns = calendar::next(timeout, due_ns);
    while is_wanted() {
        due_ns = calendar::next(repeat, due_ns).min(end_ns);
        while let rest_ns @ 1.. = due_ns.saturating_sub(sys::time::now_ns())
            && is_wanted()
        {
            if !sys::time::sleep_on(&UNLOCKED.stops, stops as u32, rest_ns) {
                return 0;
            }
        }
        SESSION.with(|session, blocked| {
            if is_wanted() && (due_ns == end_ns || !session.begin_next_file(blocked)) {
                session.end(blocked);
            }
        });
    }
    0
}

/// Carries out a command. The reply is `None` if it has gone to a file. The JVM must have called the library on this thread.
pub fn execute(text: &CStr, caller: Caller) -> Result<Option<Bytes>> {
    // SAFETY: only the JVM's calls lead here, and the session's lock is not held at either use.
    let refuses_objects =
        || UNLOCKED.wants_objects.load(SeqCst) && !unsafe { hotspot::sample_objects() };
    // A dump is to have the frees of the collections before it.
    refuses_objects();
    let result = execute_locked(text, caller);
    if let Ok(Command { options, .. }) = Command::parse(text)
        && matches!(options.action(), Some(Action::Start | Action::Resume))
        && result.is_ok()
        && refuses_objects()
        && let Some(blocked) = Blocked::all()
    {
        Log { options: &options, blocked: &blocked }.warn(&[NO_OBJECTS]);
    }
    result
}

fn execute_locked(text: &CStr, caller: Caller) -> Result<Option<Bytes>> {
    let work = |session: &mut Session, blocked: &Blocked| {
        let command = match text.count_bytes() {
            ..=MAX_COMMAND_BYTES => Command::parse(text),
            _ => Err(Failure::argument("options", "they are over 4000 bytes long")),
        };
        let options = match &command {
            Ok(command) => command.options,
            Err(_) => Options::log_alone(text.to_str().unwrap_or_default()),
        };
        let log = Log { options: &options, blocked };
        log.begin();
        for (option, why) in options.warnings() {
            log.warn(&[option.as_bytes(), b": ", why.as_bytes()]);
        }
        let result = command.and_then(|command| session.run(command, caller, &log));
        match &result {
            _ if caller == Caller::Java => {}
            Ok(reply) => log.reply(reply.as_deref().unwrap_or_default()),
            Err(failure) => log.error(&failure.message),
        }
        result
    };
    SESSION.with(work).unwrap_or_else(|| Err(Failure::state("a sandbox forbids profiling")))
}

/// For when the JVM exits.
pub fn end() {
    SESSION.with(Session::end);
}

/// Adds a thread to those that `filter` lets through, or takes it out.
pub fn choose_thread(tid: impl FnOnce() -> Option<u32>, is_chosen: bool) {
    if let scope @ 1.. = UNLOCKED.filtered_scope.load(SeqCst)
        && let Some(tid) = tid()
    {
        (active().choose_thread)(scope, tid, is_chosen);
    }
}
