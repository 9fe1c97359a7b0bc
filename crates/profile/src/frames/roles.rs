//! The part that each location plays, whatever stack it is in.

use std::ops::Index;

use crate::conventions::{Conventions, look_up, native};
use crate::model::{Language, Location, LocationId, Profile, Table};
use crate::origin::module_of;

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// A remark about the stack.
    Marker,
    /// The program's code in a runtime's language.
    Language,
    /// A runtime's own, with the plain name of its work if it has one.
    Plumbing(&'static Conventions, Option<&'static str>),
    /// What comes before the first frame of a program or a thread.
    Start,
    /// What a runtime calls only for its own needs, such as `malloc`.
    Support,
    /// Any other function of the C library.
    CLibrary,
    /// Any other native code.
    Native,
}

pub(crate) struct Roles(Table<LocationId, Role>);

impl Roles {
    pub fn of(profile: &Profile) -> Self {
        let runtimes = Conventions::present_in(profile);
        Self(profile.locations.map(|location| role(profile, &runtimes, location)))
    }
}

impl Index<LocationId> for Roles {
    type Output = Role;

    fn index(&self, location: LocationId) -> &Role {
        &self.0[location]
    }
}

fn role(profile: &Profile, runtimes: &[&'static Conventions], location: &Location) -> Role {
    let mut names = location.lines.iter().map(|line| &profile.functions[line.function].name);
    let mut plumbing = |runtime: &'static Conventions| {
        Role::Plumbing(runtime, names.find_map(|name| look_up(runtime.plain_names, name)))
    };
    let outermost = location.lines.last().expect("every location has a line");
    let function = &profile.functions[outermost.function];
    let Some(language) = function.language else { return Role::Marker };
    if language != Language::NATIVE {
        let (name, file) = (function.name.as_str(), profile.path_of(function.declared_in));
        let Some(runtime) = Conventions::of(language) else { return Role::Language };
        // In a profile whose plumbing is hidden already, the plain names are what is left of it.
        let plain_name = runtime.plain_names.iter().map(|it| it.1).find(|&plain| plain == name);
        return match plain_name {
            Some(_) => Role::Plumbing(runtime, plain_name),
            None if name == runtime.stand_in => Role::Plumbing(runtime, None),
            None if (runtime.is_plumbing)(function, file) => plumbing(runtime),
            None => Role::Language,
        };
    }

    let module = module_of(profile, location.place, outermost).map_or("", |module| module.name());
    let holds_it = |runtime: &&&Conventions| {
        runtime.modules.matches(module) || runtime.native_functions.matches(&function.name)
    };
    if native::START.matches(&function.name) {
        Role::Start
    } else if let Some(runtime) = runtimes.iter().find(holds_it) {
        plumbing(runtime)
    } else if native::SUPPORT_LIBRARIES.matches(module) {
        Role::Support
    } else if !native::C_LIBRARY.matches(module) {
        Role::Native
    } else if function.is_unnamed || native::SUPPORT_FUNCTIONS.matches(&function.name) {
        // What a stripped C library leaves unnamed is mostly its variants of `memcpy` and the like.
        Role::Support
    } else {
        Role::CLibrary
    }
}
