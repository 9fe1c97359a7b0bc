//! What the names and paths of each language mean: which frames are a runtime's plumbing, which
//! belong to a library, and what a sleeping thread waits for.
//!
//! This is read from a profile and never stored in one, so it holds for old and imported profiles
//! too. A language that has no conventions here keeps all its frames, and they count as the user's.

mod java;
mod javascript;
pub(crate) mod native;
mod php;
mod python;
mod ruby;

use crate::model::{Function, Language, Profile};

/// The plain name of a collector's work.
const GARBAGE_COLLECTION: &str = "[garbage collection]";
/// The plain name of a compiler's work.
const COMPILING: &str = "[compiling]";

/// Names, each of which may start or end with `*` for any text.
#[derive(Clone, Copy)]
pub(crate) struct Patterns(pub &'static [&'static str]);

impl Patterns {
    pub const NONE: Self = Self(&[]);

    pub fn matches(self, name: &str) -> bool {
        self.0.iter().any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
            (Some(_), Some(_)) => name.contains(&pattern[1..pattern.len() - 1]),
            (Some(end), None) => name.ends_with(end),
            (None, Some(start)) => name.starts_with(start),
            (None, None) => name == *pattern,
        })
    }
}

/// The value of the first entry that matches a name.
pub(crate) fn look_up<T: Copy>(entries: &[(Patterns, T)], name: &str) -> Option<T> {
    entries.iter().find(|(patterns, _)| patterns.matches(name)).map(|&(_, value)| value)
}

/// What a function's name says about a thread that sleeps in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitHint {
    /// Nothing: several kinds of wait pass through it, and its caller may tell which this is.
    AskCaller,
    /// It waits until another thread signals, which is how most pools wait for work.
    Condition,
    /// It waits for something to do.
    Work,
    Lock,
    Peer,
    Thread,
    Child,
    Sleep,
    /// It waits until the runtime has collected garbage, or has let all threads go on.
    Runtime,
}

/// What is known about one runtime.
pub(crate) struct Conventions {
    pub language: Language,
    /// The one frame of a stack that has nothing but this runtime's plumbing.
    pub stand_in: &'static str,
    /// The file names of the executables and libraries that are all plumbing.
    pub modules: Patterns,
    /// Its native functions, for a program that has it linked in.
    pub native_functions: Patterns,
    /// Its native functions that only hand out memory, or report that they have.
    pub allocators: Patterns,
    /// Whether a function in the language itself is plumbing, given its file.
    pub is_plumbing: fn(&Function, Option<&str>) -> bool,
    /// The plumbing that is shown under a plain name, together with all the plumbing that it calls.
    pub plain_names: &'static [(Patterns, &'static str)],
    /// The library of a function in the language, given its file; `None` for the user's own.
    pub library: for<'a> fn(&'a Function, Option<&'a str>) -> Option<&'a str>,
    /// Functions in the language that only the runtime's own threads run.
    pub housekeeping: Patterns,
    /// The files of the library that schedules its tasks.
    pub scheduler: Patterns,
    /// For library functions in the language, and for plain names.
    pub waits: &'static [(Patterns, WaitHint)],
}

static RUNTIMES: [&Conventions; 5] =
    [&python::PYTHON, &ruby::RUBY, &java::JAVA, &javascript::JAVASCRIPT, &php::PHP];

impl Conventions {
    pub fn of(language: Language) -> Option<&'static Self> {
        RUNTIMES.into_iter().find(|runtime| runtime.language == language)
    }

    /// The runtime whose plumbing fills the executable or library of this name.
    pub fn of_module(name: &str) -> Option<&'static Self> {
        RUNTIMES.into_iter().find(|runtime| runtime.modules.matches(name))
    }

    /// Whether a function only hands out memory, in any language.
    pub fn is_allocator(name: &str) -> bool {
        native::ALLOCATORS.matches(name) || RUNTIMES.iter().any(|it| it.allocators.matches(name))
    }

    /// The runtimes that have frames in a profile. One that could not be read has only its native
    /// frames to show, so those are not plumbing.
    pub fn present_in(profile: &Profile) -> Vec<&'static Self> {
        let is_present = |runtime: &&Self| {
            profile.functions.values().any(|it| it.language == Some(runtime.language))
        };
        RUNTIMES.into_iter().filter(is_present).collect()
    }
}

/// The component of a path that follows the last of these folders.
fn component_after<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.rsplit_once(folder)?.1.split('/').next()
}

/// Whether a file is one that the system's packages install. `/usr/src` is where containers
/// commonly keep the application.
fn is_system_file(path: &str) -> bool {
    const SYSTEM: Patterns = Patterns(&["/usr/*", "/lib/*", "/lib64/*", "/bin/*", "/sbin/*"]);
    const APPLICATION: Patterns = Patterns(&["/usr/src/*", "/usr/local/src/*", "/usr/local/app*"]);
    SYSTEM.matches(path) && !APPLICATION.matches(path)
}
