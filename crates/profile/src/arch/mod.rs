//! The names of system calls. A profile holds names, so that it reads the same on any machine.

use syscalls::{Sysno, x86_64};

/// The architecture of every file of format version 1.
pub const OF_VERSION_1: &str = "x86_64";

/// The name of one of this machine's system calls.
pub fn system_call(number: u16) -> Option<&'static str> {
    Sysno::new(number.into()).map(|call| call.name())
}

/// The name of a system call whose number is in a file of format version 1.
pub fn system_call_in_version_1(number: u16) -> Option<&'static str> {
    x86_64::Sysno::new(number.into()).map(|call| call.name())
}

/// Whether any architecture that softstep knows has a system call of this name.
pub fn is_system_call(name: &str) -> bool {
    name.parse::<Sysno>().is_ok() || name.parse::<x86_64::Sysno>().is_ok()
}
