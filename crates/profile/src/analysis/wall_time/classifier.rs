//! Tells what a sleeping thread waits for, from its innermost functions and its system call.

use super::reason::Reason;
use crate::conventions::{Conventions, Patterns, WaitHint, look_up, native};
use crate::frames::{Role, Roles};
use crate::model::{FunctionId, Language, Profile, StackId, State, Table, Tier};
use crate::origin::own_functions;

/// Starting a thread takes a runtime's library up to this many frames. With more than that above
/// it, the user's code is a job that a pool or a server has handed to the thread.
const THREAD_START_FRAMES: u8 = 3;

/// No chain of waiting functions is longer.
const MAX_WAITING_FRAMES: usize = 64;

const SYSTEM_CALLS: &[(Patterns, Reason)] = &[
    (Patterns(&["flock", "fcntl", "semop", "semtimedop"]), Reason::Lock),
    (Patterns(&["recv*", "send*", "connect", "poll", "ppoll", "splice"]), Reason::Peer),
    (Patterns(&["read", "readv", "write", "writev"]), Reason::InputOutput),
    (DISK_CALLS, Reason::Disk),
    (Patterns(&["wait4", "waitid", "vfork", "clone*"]), Reason::Child),
    (Patterns(&["nanosleep", "clock_nanosleep"]), Reason::Sleep),
    (Patterns(&["epoll_*", "io_uring_enter", "pause", "rt_sig*"]), Reason::Events),
    (Patterns(&["accept*", "msgrcv", "mq_timedreceive"]), Reason::Work),
    (Patterns(&["futex*"]), Reason::Wakeup),
];

const DISK_CALLS: Patterns = Patterns(&[
    "pread*",
    "pwrite*",
    "*sync",
    "sync*",
    "open*",
    "*stat",
    "*statat",
    "statx",
    "getdents*",
    "rename*",
    "unlink*",
    "mkdir*",
    "*truncate",
    "fallocate",
    "copy_file_range",
    "*getevents",
]);

/// What a stack has in it.
#[derive(Clone, Copy, Default)]
pub struct Contents {
    pub has_own_code: bool,
    pub has_language: bool,
    has_plumbing: bool,
    has_housekeeping_function: bool,
    /// How many frames of a runtime's language come before the first of the user's.
    frames_before_own: u8,
}

impl Contents {
    /// Whether it does the program's work, as far as a runtime's threads are concerned.
    pub fn has_program(self) -> bool {
        self.has_own_code || self.has_language && !self.has_housekeeping_function
    }

    pub fn is_housekeeping(self) -> bool {
        (self.has_plumbing || self.has_housekeeping_function) && !self.has_program()
    }
}

/// What is known of a thread beyond one stack.
#[derive(Clone, Copy)]
pub struct ThreadFacts {
    pub is_main: bool,
    /// Whether any stack of its program has the user's code.
    pub program_has_own_code: bool,
}

/// What the innermost functions of a stack say.
struct Waiting {
    hint: Option<WaitHint>,
    /// Whether the user's code calls those functions itself.
    is_called_by_own_code: bool,
}

pub struct Classifier<'a> {
    profile: &'a Profile,
    roles: Roles,
    is_own: Table<FunctionId, bool>,
    hints: Table<FunctionId, Option<WaitHint>>,
    contents: Table<StackId, Contents>,
}

impl<'a> Classifier<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (roles, is_own) = (Roles::of(profile), own_functions(profile));
        let hints = profile.functions.map(|function| match function.language? {
            Language::NATIVE => look_up(native::WAITS, &function.name),
            language => look_up(Conventions::of(language)?.waits, &function.name),
        });
        let is_housekeeping = profile.functions.map(|function| {
            let runtime = function.language.and_then(Conventions::of);
            runtime.is_some_and(|runtime| runtime.housekeeping.matches(&function.name))
        });
        let mut contents = Table::<StackId, Contents>::default();
        for stack in profile.stacks.values() {
            let mut own = stack.caller.map_or(Contents::default(), |caller| contents[caller]);
            let role = roles[stack.location];
            own.has_plumbing |= matches!(role, Role::Plumbing(..));
            for line in &profile.locations[stack.location].lines {
                own.has_own_code |= is_own[line.function] && !matches!(role, Role::Plumbing(..));
                own.has_housekeeping_function |= is_housekeeping[line.function];
            }
            // A runtime's own threads run generated code too.
            let language =
                profile.functions[profile.locations[stack.location].lines[0].function].language;
            if matches!(role, Role::Language) && language != Some(Language::JIT) {
                own.has_language = true;
                own.frames_before_own =
                    own.frames_before_own.saturating_add((!own.has_own_code).into());
            }
            contents.push(own);
        }
        Self { profile, roles, is_own, hints, contents }
    }

    pub fn contents(&self, stack: StackId) -> Contents {
        self.contents[stack]
    }

    pub fn reason(&self, state: State, stack: StackId, thread: ThreadFacts) -> Reason {
        let contents = self.contents[stack];
        match state {
            State::Running => return Reason::Running,
            State::Queued => return Reason::Queued,
            State::InterpreterLock => return Reason::InterpreterLock,
            State::AwaitsTask | State::Other(_) => return Reason::Blocked,
            State::Blocked(_) if contents.is_housekeeping() => return Reason::Housekeeping,
            State::Blocked(_) => {}
        }
        let waiting = self.waiting(stack);
        let by_call = state.system_call().and_then(|call| look_up(SYSTEM_CALLS, call));
        let is_call = |names| state.system_call().is_some_and(|call| Patterns(names).matches(call));
        let reason = match waiting.hint {
            Some(WaitHint::Condition) => {
                // A pool waits for work in its own loop. Within a job, or in a library that the
                // user's code has called, the same wait is for a result or a resource.
                let is_in_job = contents.frames_before_own > THREAD_START_FRAMES;
                let is_in_loop = waiting.is_called_by_own_code && !is_in_job;
                if is_in_loop || !contents.has_own_code { Reason::Work } else { Reason::Thread }
            }
            Some(WaitHint::Work) if by_call == Some(Reason::Events) => Reason::Events,
            Some(WaitHint::Work) => Reason::Work,
            Some(WaitHint::Lock) => Reason::Lock,
            Some(WaitHint::Peer) => Reason::Peer,
            Some(WaitHint::Thread) => Reason::Thread,
            Some(WaitHint::Child) => Reason::Child,
            Some(WaitHint::Sleep) => Reason::Sleep,
            Some(WaitHint::Runtime) => Reason::Runtime,
            // A runtime has functions for its other waits, but a lock may be a mere statement.
            _ if by_call == Some(Reason::Wakeup)
                && contents.has_language
                && contents.has_own_code =>
            {
                if self.ends_in_native_method(stack) {
                    Reason::Blocked
                } else {
                    Reason::Lock
                }
            }
            // In a library, `select` is a server's loop, even if the user's code has started that.
            _ if is_call(&["*select*"]) && !waiting.is_called_by_own_code => Reason::Events,
            Some(WaitHint::AskCaller) | None => by_call.unwrap_or(Reason::Blocked),
        };
        // An installed tool, such as `sleep` or `curl`, does its work on its main thread.
        let is_tool = thread.is_main && !thread.program_has_own_code && !contents.has_language;
        if contents.has_own_code || is_tool && matches!(reason, Reason::Sleep | Reason::Peer) {
            return reason;
        }
        // Libraries keep threads that do nothing but listen or tick.
        match reason {
            Reason::Sleep => Reason::Timer,
            Reason::Peer if is_call(&["*poll"]) && waiting.hint.is_none() => Reason::Events,
            Reason::Peer | Reason::InputOutput if thread.program_has_own_code => Reason::Events,
            reason => reason,
        }
    }

    /// Whether the stack of a thread that sleeps in this state says that it waits for a lock.
    pub fn is_lock_wait(&self, state: State, stack: StackId) -> bool {
        let thread = ThreadFacts { is_main: false, program_has_own_code: true };
        matches!(self.reason(state, stack, thread), Reason::Lock | Reason::InterpreterLock)
    }

    pub fn is_own(&self, function: FunctionId) -> bool {
        self.is_own[function]
    }

    fn ends_in_native_method(&self, stack: StackId) -> bool {
        let mut lines = self.profile.lines_of(stack);
        let innermost = lines.find(|line| self.profile.functions[line.function].is_runtime());
        innermost.is_some_and(|line| line.tier == Some(Tier::Native))
    }

    /// Follows the functions that do the waiting from the leaf outwards. The outermost knows best:
    /// a queue's `take` waits on a condition, and that parks the thread.
    fn waiting(&self, stack: StackId) -> Waiting {
        let mut hint = None;
        // Whether `hint` comes from the C library. Under a runtime that says nothing, since the
        // runtime builds all its waits from the same few functions.
        let mut is_from_support = false;
        for location in self.profile.locations_of(stack).take(MAX_WAITING_FRAMES) {
            let role = self.roles[location];
            if matches!(role, Role::Plumbing(..) | Role::Language) && is_from_support {
                (hint, is_from_support) = (None, false);
            }
            if let Role::Plumbing(runtime, plain_name) = role {
                hint = plain_name.and_then(|name| look_up(runtime.waits, name)).or(hint);
                continue;
            }
            for line in &self.profile.locations[location].lines {
                match (self.hints[line.function], role) {
                    _ if self.is_own[line.function] => {
                        return Waiting { hint, is_called_by_own_code: true };
                    }
                    (None, Role::Language) => {
                        return Waiting { hint, is_called_by_own_code: false };
                    }
                    (None, Role::Native) => is_from_support = false,
                    (None | Some(WaitHint::AskCaller), _) => {}
                    (found, _) => (hint, is_from_support) = (found, matches!(role, Role::Support)),
                }
            }
        }
        Waiting { hint, is_called_by_own_code: false }
    }
}
