//! Follows the program into the programs that it runs: puts the agent's variables back if they
//! were dropped, takes them out where the agent could not load, and tells the recorder.

mod exposure;
mod target;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;

use exposure::Exposure;
use softstep_launch::arguments::kept;
use softstep_launch::environment::{self, Change, Wanted};
use softstep_launch::kernel::calls::word_to_text;
use softstep_launch::program::Kind;
use softstep_launch::search::join;
use softstep_spool::{Obstacle, Record};
use target::{Buffers, Findings, Target};
pub use target::{pid_behind, remember_agent_file};

use super::pgo;
use crate::capture::Thread;
use crate::link::{self, Urgency};
use crate::loader::{Array, ENVIRON, Strings, environ};
use crate::scopes::inheritance;
use crate::signals::mask::Caller;
use crate::slots::ExecScratch;
use crate::sys::mapping::Scratch;
use crate::sys::memory::Reader;
use crate::sys::signal::Blocked;
use crate::sys::{self, gate};

/// Runs `work` with memory that is large enough for an environment.
fn with_scratch<T>(work: impl FnOnce(&Scratch) -> T) -> T {
    ExecScratch::lend(Thread::current().map(|thread| &thread.exec_scratch), work)
}

/// Whether the programs that this one runs are to have the agent.
fn follows() -> bool {
    link::control().is_some_and(|control| {
        !control.options().scopes_only || inheritance::is_anything_inherited()
    })
}

/// Runs `real` with the program's own view of the tick signal made real, and keeps its `errno`.
fn exposed<T>(caller: Caller, real: impl FnOnce() -> T) -> T {
    let exposure = Exposure::begin(caller);
    let result = real();
    let errno = sys::errno();
    exposure.end();
    sys::set_errno(errno);
    result
}

/// How a program is to be started.
#[derive(Clone, Copy)]
struct Plan {
    variables: Array,
    obstacle: Option<Obstacle>,
}

/// Decides the next program's environment; `None` if there is no such program.
///
/// # Safety
/// Nothing else may use `scratch` until the plan has been carried out.
unsafe fn plan(target: Target, variables: Strings, scratch: &Scratch) -> Option<Plan> {
    let unchanged = |obstacle| Some(Plan { variables: variables.as_ptr(), obstacle });
    let spool = environment::value_of(variables.bytes(), environment::SPOOL);
    if spool.is_some_and(|spool| !spool.is_empty() && spool != link::spool_path().to_bytes()) {
        return unchanged(Some(Obstacle::OtherRecorder));
    }
    // SAFETY: as the caller promises; any bytes are valid buffers; `environ` is libc's own.
    let (buffers, own_variables) = unsafe {
        let buffers = scratch
            .take(size_of::<Buffers>())
            .map(|bytes| &mut *bytes.as_mut_ptr().cast::<Buffers>());
        (buffers, Strings::trusted(environ()))
    };
    let search_path = own_variables.bytes().find_map(|entry| environment::value_in(entry, b"PATH"));
    let Findings { kind, barrier } = match (Blocked::all(), buffers) {
        (Some(blocked), Some(buffers)) => target::examine(&blocked, target, search_path, buffers)?,
        (Some(_), None) => Findings::default(),
        // The next agent could not start either, and the outside engine would leave the program to it.
        (None, _) => Findings { barrier: Some(Obstacle::Sandboxed), ..Findings::default() },
    };
    let is_finished = link::control().is_none_or(|control| control.finished.load(Relaxed) != 0);
    let follow = barrier.is_none() && kind != Kind::Foreign && !is_finished;
    let obstacle = kind.obstacle().or(barrier);
    // SAFETY: as the caller promises; the buffers are done with.
    match unsafe { edit(variables, follow.then_some(kind), scratch) } {
        Some(variables) => Some(Plan { variables, obstacle }),
        None => unchanged(obstacle),
    }
}

/// An environment that carries the agent into a program of some kind, or with `None` keeps it out.
/// It is `variables` itself if that is right already.
///
/// # Safety
/// Nothing else may use `scratch` while the result is in use.
unsafe fn edit(variables: Strings, follow: Option<Kind>, scratch: &Scratch) -> Option<Array> {
    let (mut refused, mut inherited) = ([0; 16], [[0; 16]; 4]);
    let wanted = Wanted {
        agent: target::agent_path().to_bytes(),
        spool: follow.map(|_| link::spool_path().to_bytes()),
        refused: word_to_text(gate::refused(), &mut refused),
        scope: inheritance::to_text(&mut inherited),
        address_sanitizer: follow == Some(Kind::SharedAddressSanitizer),
    };
    let changes = environment::changes(variables.bytes(), wanted);
    let changes = changes.iter().flatten();
    if changes.clone().next().is_none() {
        return Some(variables.as_ptr());
    }
    let added = changes.clone().filter_map(Change::entry);
    let length = |parts: &[&[u8]]| parts.iter().map(|part| part.len()).sum::<usize>() + 1;
    let array_bytes = (variables.iter().count() + added.clone().count() + 1) * size_of::<usize>();
    let text_bytes: usize = added.clone().map(|parts| length(&parts)).sum();
    // SAFETY: as the caller promises.
    let (array, mut text) =
        unsafe { scratch.take(array_bytes + text_bytes) }?.split_at_mut(array_bytes);

    let kept = variables
        .iter()
        .filter(|entry| !changes.clone().any(|change| change.replaces(entry.to_bytes())));
    let added = added.filter_map(|parts| {
        let place;
        (place, text) = core::mem::take(&mut text).split_at_mut(length(&parts));
        join(place, &parts)
    });
    let pointers = kept.chain(added).map(|entry| entry.as_ptr() as usize).chain([0]);
    for (place, pointer) in array.as_chunks_mut().0.iter_mut().zip(pointers) {
        *place = pointer.to_ne_bytes();
    }
    Some(array.as_ptr().cast())
}

/// A call that starts a program, as the program made it.
pub struct Request {
    /// The folder that `path` starts from, or `None` to search `PATH`.
    pub folder: Option<c_int>,
    pub path: *const c_char,
    pub arguments: Array,
    pub variables: Array,
}

impl Request {
    /// Carries the request out through `attempt`, which is given an environment and what to tell
    /// the recorder, and returns an error number or 0.
    ///
    /// # Safety
    /// What the request points to must not change meanwhile.
    unsafe fn carry_out(
        &self,
        caller: Caller,
        mut attempt: impl FnMut(Array, Option<Announcement>) -> c_int,
    ) -> c_int {
        if !follows() {
            return exposed(caller, || attempt(self.variables, None));
        }
        let reader = Reader::default();
        // SAFETY: as the caller promises.
        let checked = unsafe {
            let path = Strings::checked([self.path, core::ptr::null()].as_ptr(), &reader);
            let path = (path.is_some() && !self.path.is_null()).then(|| CStr::from_ptr(self.path));
            path.zip(Strings::checked(self.arguments, &reader))
                .zip(Strings::checked(self.variables, &reader))
        };
        let Some(((path, arguments), variables)) = checked else {
            return attempt(self.variables, None);
        };
        let target = self.folder.map_or(Target::Search(path), |folder| Target::At(folder, path));
        with_scratch(|scratch| {
            // SAFETY: the scratch memory is this call's.
            let Some(plan) = (unsafe { plan(target, variables, scratch) }) else {
                // A spawned child may still find it, from another folder.
                // SAFETY: as above.
                let variables = unsafe { edit(variables, Some(Kind::Ordinary), scratch) };
                return exposed(caller, || attempt(variables.unwrap_or(self.variables), None));
            };
            let exposure = Exposure::begin(caller);
            let mut error =
                attempt(plan.variables, Some(Announcement { arguments, obstacle: plan.obstacle }));
            if error == libc::E2BIG
                // SAFETY: as above; the first environment is done with.
                && let Some(bare) = unsafe { edit(variables, None, scratch) }
            {
                error = attempt(
                    bare,
                    Some(Announcement { arguments, obstacle: Some(Obstacle::EnvironmentFull) }),
                );
            }
            exposure.end();
            error
        })
    }

    /// Replaces the program through `real`, one of libc's `exec` functions.
    ///
    /// # Safety
    /// What the request points to must not change meanwhile.
    pub unsafe fn exec(&self, real: impl Fn(Array) -> c_int) -> c_int {
        let attempt = |variables, announcement: Option<Announcement>| {
            let announced = announcement.zip(sys::pid()).map(|(announcement, pid)| {
                // A `vfork` child has had no clock.
                let cpu_ns = if pid == link::pid() { sys::time::process_cpu_ns() } else { Some(0) };
                let launched_ns = sys::time::now_ns();
                announcement.emit(pid, launched_ns, cpu_ns);
                (pid, launched_ns)
            });
            real(variables);
            if let Some((pid, launched_ns)) = announced {
                link::emit(Record::LaunchFailed { pid, launched_ns });
            }
            sys::errno()
        };
        // SAFETY: as the caller promises.
        sys::set_errno(pgo::around_exec(|| unsafe { self.carry_out(Caller::Replaced, attempt) }));
        -1
    }

    /// Starts a child through `real`, one of libc's `posix_spawn` functions, which gives its id
    /// if that can be found.
    ///
    /// # Safety
    /// What the request points to must not change meanwhile.
    pub unsafe fn spawn(&self, mut real: impl FnMut(Array) -> Result<Option<u32>, c_int>) -> c_int {
        let attempt = |variables, announcement: Option<Announcement>| {
            let before_ns = sys::time::now_ns();
            let spawned = real(variables);
            if let (Ok(Some(pid)), Some(announcement)) = (spawned, announcement) {
                announcement.emit(pid, before_ns, Some(0));
            }
            spawned.err().unwrap_or(0)
        };
        // SAFETY: as the caller promises.
        unsafe { self.carry_out(Caller::Continues, attempt) }
    }
}

/// What the recorder is told of a program that is being started.
#[derive(Clone, Copy)]
struct Announcement<'a> {
    arguments: Strings<'a>,
    obstacle: Option<Obstacle>,
}

impl Announcement<'_> {
    fn emit(self, pid: u32, time_ns: u64, cpu_ns: Option<u64>) {
        if let Some(spool) = link::spool() {
            let text = kept(self.arguments.bytes(), spool.control().options().arguments);
            let inherited_max_rss = self.obstacle.and_then(|_| sys::resident::max_rss());
            let thread = Thread::current().and_then(Thread::id_if_observed);
            link::emit_at(
                spool,
                time_ns,
                Record::Launching {
                    pid,
                    obstacle: self.obstacle,
                    cpu_ns,
                    inherited_max_rss,
                    thread,
                },
                text,
            );
            // The recorder may sample it from outside.
            self.obstacle.inspect(|_| link::notify(Urgency::Now));
        }
    }
}

/// Runs `real`, libc's `system` or `popen`, which starts a shell with `environ` by an inner call
/// that no wrapper sees. If that environment is wrong for the shell, a right one is substituted.
pub fn through_shell<T>(real: impl FnOnce() -> T) -> T {
    if !follows() {
        return exposed(Caller::Continues, real);
    }
    let original = environ();
    let result = with_scratch(|scratch| {
        // SAFETY: `environ` is libc's own, and the scratch memory is this call's.
        let plan = unsafe {
            plan(Target::At(libc::AT_FDCWD, c"/bin/sh"), Strings::trusted(original), scratch)
        };
        let substitute = plan.map(|plan| plan.variables).filter(|&variables| variables != original);
        if let Some(variables) = substitute {
            ENVIRON.store(variables.cast_mut(), Relaxed);
        }
        let result = exposed(Caller::Continues, real);
        let errno = sys::errno();
        if let Some(variables) = substitute {
            let _ = ENVIRON.compare_exchange(
                variables.cast_mut(),
                original.cast_mut(),
                Relaxed,
                Relaxed,
            );
            // Another thread may have got hold of the substitute, or of a string in it.
            if !sys::file::is_alone() {
                scratch.abandon();
            }
        }
        (result, errno)
    });
    sys::set_errno(result.1);
    result.0
}
