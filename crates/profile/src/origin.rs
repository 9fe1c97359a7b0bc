//! Whose code a frame is: the user's own, or a library's.

use std::borrow::Cow;

use crate::conventions::{Conventions, native};
use crate::model::{FunctionId, Language, Line, Module, Place, Profile, Table};

const UNKNOWN: &str = "[unknown library]";

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    /// The user's own.
    Own,
    /// That of the executable, shared library, package or gem with this name.
    Library(&'a str),
    /// It is no code, but a remark or a plain name for a runtime's work.
    Remark,
}

impl<'a> Origin<'a> {
    /// Of one of a location's lines.
    pub fn of(profile: &'a Profile, place: Place, line: &Line) -> Self {
        let function = &profile.functions[line.function];
        let file = profile.path_of(function.declared_in.or(line.file));
        let module = module_of(profile, place, line);
        let Some(language) = function.language.filter(|_| !function.name.starts_with('[')) else {
            return Self::Remark;
        };
        let library = if language == Language::NATIVE {
            let is_plumbing = module.is_some_and(|it| Conventions::of_module(it.name()).is_some());
            (is_plumbing || native::is_library(function, file, module))
                .then(|| module.map_or(UNKNOWN, Module::name))
        } else {
            Conventions::of(language).and_then(|runtime| (runtime.library)(function, file))
        };
        library.map_or(Self::Own, Self::Library)
    }
}

/// The name of the executable, library, package or gem that a frame belongs to.
pub fn library_name<'a>(profile: &'a Profile, place: Place, line: &Line) -> Cow<'a, str> {
    let function = &profile.functions[line.function];
    match (Origin::of(profile, place, line), function.language) {
        (Origin::Library(name), _) => name.into(),
        (Origin::Own, Some(language)) if language.is_runtime() => {
            format!("[own {} code]", language.name()).into()
        }
        (Origin::Own, _) => module_of(profile, place, line).map_or(UNKNOWN, Module::name).into(),
        (Origin::Remark, _) => function.name.as_str().into(),
    }
}

/// The executable or shared library that holds a frame's code.
pub fn module_of<'a>(profile: &'a Profile, place: Place, line: &Line) -> Option<&'a Module> {
    let module = match place {
        Place::Native { module, .. } => Some(module),
        _ => profile.functions[line.function].module,
    };
    module.map(|module| &profile.modules[module])
}

/// Whether a function is one of those that come before the first of a program or a thread.
pub fn is_start(name: &str) -> bool {
    native::START.matches(name)
}

/// Whether each function is the user's own, wherever it was sampled.
pub fn own_functions(profile: &Profile) -> Table<FunctionId, bool> {
    let mut known = profile.functions.map(|_| None);
    for location in profile.locations.values() {
        for line in &location.lines {
            let is_own = || Origin::of(profile, location.place, line) == Origin::Own;
            known[line.function].get_or_insert_with(is_own);
        }
    }
    known.map(|&is_own| is_own == Some(true))
}
