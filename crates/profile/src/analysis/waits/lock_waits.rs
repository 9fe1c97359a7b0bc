//! Which sleeps are waits for a lock, and which of them are for the same one.

use std::cell::RefCell;
use std::fmt;

use rustc_hash::FxHashMap;

use crate::analysis::wall_time::Classifier;
use crate::model::{Line, Object, ObjectId, ObjectKind, Profile, Sample, StackId, State, StateId};

/// What tells one lock from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LockName {
    /// Its variable, its class or its file.
    Named(String),
    /// Its address in memory.
    Address(u64),
    /// The function and line that wait for it. A runtime's threads each sleep on a word of their own.
    Site(String),
    /// The one that lets one thread at a time run an interpreter.
    Interpreter,
}

impl fmt::Display for LockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Address(address) => write!(f, "at {address:#x}"),
            Self::Site(site) => write!(f, "in {site}"),
            Self::Interpreter => f.write_str("of the interpreter"),
        }
    }
}

/// Tells the waits for locks in one profile.
pub struct LockWaits<'a> {
    profile: &'a Profile,
    classifier: Classifier<'a>,
    known: RefCell<FxHashMap<(State, StackId), bool>>,
}

impl<'a> LockWaits<'a> {
    /// For the stacks that the profile has now.
    pub fn of(profile: &'a Profile) -> Self {
        Self { profile, classifier: Classifier::new(profile), known: RefCell::default() }
    }

    /// Whether time in this state is lost to a lock. That includes the wait for a CPU which follows
    /// the sleep.
    pub fn is_lock_wait(&self, state: StateId, stack: StackId, object: Option<ObjectId>) -> bool {
        let kind = object.map(|id| self.profile.objects[id].kind);
        let state = match (self.profile.states[state], kind) {
            (State::Running, _) | (State::Queued, None) => return false,
            (_, Some(kind)) if kind != ObjectKind::Futex => return kind.is_lock(),
            (State::Queued, _) => State::blocked_in("futex"),
            (state, _) => state,
        };
        let mut known = self.known.borrow_mut();
        *known.entry((state, stack)).or_insert_with(|| self.classifier.is_lock_wait(state, stack))
    }

    /// The lock that a sample's time was lost to, if any.
    pub fn lock_of(&self, sample: &Sample) -> Option<(ObjectKind, LockName)> {
        self.is_lock_wait(sample.state, sample.stack, sample.object).then(|| self.identify(sample))
    }

    /// For a sample that waits for a lock, or holds one.
    pub(super) fn identify(&self, sample: &Sample) -> (ObjectKind, LockName) {
        let object = sample.object.map(|id| &self.profile.objects[id]);
        let kind = match object.map(|it| it.kind) {
            _ if self.profile.states[sample.state] == State::InterpreterLock => {
                ObjectKind::InterpreterLock
            }
            None | Some(ObjectKind::Futex) => ObjectKind::Lock,
            Some(kind) => kind,
        };
        let is_in_runtime = || self.classifier.contents(sample.stack).has_language;
        let name = match object {
            _ if kind == ObjectKind::InterpreterLock => LockName::Interpreter,
            Some(Object { name: Some(name), .. }) => LockName::Named(name.clone()),
            Some(&Object { address: Some(at), .. })
                if kind != ObjectKind::Lock || !is_in_runtime() =>
            {
                LockName::Address(at)
            }
            _ => LockName::Site(self.site(sample.stack)),
        };
        (kind, name)
    }

    /// The innermost of the user's lines, or else of a runtime's, or else of any.
    fn site(&self, stack: StackId) -> String {
        let profile = self.profile;
        let find = |is_it: &dyn Fn(&Line) -> bool| profile.lines_of(stack).find(|line| is_it(line));
        let line = find(&|it| self.classifier.is_own(it.function))
            .or_else(|| find(&|it| profile.functions[it.function].is_runtime()))
            .or_else(|| find(&|_| true));
        line.map_or(String::new(), |line| {
            let name = &profile.functions[line.function].name;
            match profile.path_of(line.file).and_then(|path| path.rsplit('/').next()) {
                Some(file) if line.line != 0 => format!("{name} ({file}:{})", line.line),
                _ => name.clone(),
            }
        })
    }
}
