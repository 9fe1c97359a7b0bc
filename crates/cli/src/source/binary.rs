//! The executables and libraries of a profile, as they are on this machine now.

use std::time::{Duration, SystemTime};

use softstep_profile::Profile;
use softstep_profile::model::Module;
use softstep_symbols::source::JdkSource;
use softstep_symbols::{Binary, Identity};

/// A module's file at its recorded path, if that is still the build that ran.
pub fn open(profile: &Profile, module: &Module) -> Binary {
    let ended = Duration::from_nanos(profile.unix_time_ns.saturating_add(profile.duration_ns()));
    let identity = Identity {
        path: module.path.clone().into(),
        build_id: module.build_id.clone(),
        seen: SystemTime::UNIX_EPOCH + ended,
    };
    Binary::own_vdso(&identity).unwrap_or_else(|| Binary::open(&identity, None))
}

/// The source of the JDK that ran. With two JDKs in a profile, nothing says whose a line is.
pub fn jdk_source(profile: &Profile) -> Option<JdkSource> {
    let mut machines = profile.modules.values().filter(|module| module.name() == "libjvm.so");
    let machine = machines.next()?;
    let is_only_one =
        machines.all(|it| (&it.path, &it.build_id) == (&machine.path, &machine.build_id));
    (is_only_one && open(profile, machine).is_the_one_that_ran())
        .then(|| JdkSource::beside(machine.path.as_ref()))?
}
