//! async-profiler's entry points for the JVM, as a shim over the table of functions.

mod bytes;
mod calendar;
mod failure;
mod file_name;
mod hotspot;
mod java_api;
mod jni;
mod log;
mod scope;
mod session;

use core::ffi::{CStr, c_char, c_int};

use failure::Kind;
use jni::VirtualMachine;
use session::Caller;

/// async-profiler's own statuses.
const ARGUMENTS_ERROR: c_int = 100;
const COMMAND_ERROR: c_int = 200;

/// # Safety
/// `options` must be null or a C string.
unsafe fn enter(machine: VirtualMachine, options: *const c_char, caller: Caller) -> c_int {
    hotspot::prepare(machine);
    // SAFETY: as the caller promises.
    let options = if options.is_null() { c"" } else { unsafe { CStr::from_ptr(options) } };
    match session::execute(options, caller) {
        Err(failure) if failure.kind == Kind::Argument => ARGUMENTS_ERROR,
        // At the launch, a failure would keep the JVM from starting.
        Err(_) if caller == Caller::Attach => COMMAND_ERROR,
        _ => 0,
    }
}

#[cfg_attr(not(test), unsafe(export_name = "Agent_OnLoad"))]
unsafe extern "C" fn on_launch(machine: VirtualMachine, options: *const c_char) -> c_int {
    // SAFETY: the JVM passes null or a C string.
    unsafe { enter(machine, options, Caller::Launch) }
}

/// # Safety
/// The arguments must be those that the JVM has given `Agent_OnAttach`.
pub(super) unsafe fn on_attach(machine: *const core::ffi::c_void, options: *const c_char) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { enter(VirtualMachine::from_pointer(machine), options, Caller::Attach) }
}

#[cfg_attr(not(test), unsafe(export_name = "Agent_OnUnload"))]
extern "C" fn on_exit() {
    session::end();
}

#[cfg_attr(not(test), unsafe(export_name = "JNI_OnLoad"))]
extern "C" fn on_system_load(machine: VirtualMachine) -> c_int {
    hotspot::prepare(machine);
    if let Some(env) = machine.env() {
        java_api::register_with_loading_class(env);
    }
    jni::VERSION_1_6
}
