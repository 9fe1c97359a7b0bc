//! The kinds of environment variable that both profilers have.

use core::ffi::c_int;

use crate::exports::table::active;
use crate::loader::{next, variable};
use crate::signals::action::Action;

pub fn number(name: &[u8]) -> Option<u64> {
    core::str::from_utf8(variable(name)?.trim_ascii()).ok()?.parse().ok()
}

/// Takes the signal that a variable names, if that has no handler. The recorder is started now, since a
/// handler should be brief.
pub fn handle_signal(name: &[u8], handler: extern "C" fn(c_int)) {
    let Some(signal @ 1..=64) = number(name).and_then(|it| c_int::try_from(it).ok()) else {
        return;
    };
    let set_action = next!(sigaction: fn(c_int, Option<&libc::sigaction>, Option<&mut libc::sigaction>) -> c_int);
    let switch = Action { handler: handler as usize, flags: libc::SA_RESTART, mask: 0 };
    let mut before = Action::default().to_libc();
    // SAFETY: libc's own function, with a handler that is fit for any signal; null asks for any
    // recorder.
    unsafe {
        if set_action(signal, None, Some(&mut before)) == 0
            && !Action::from_libc(&before).has_handler()
        {
            (active().connect)(core::ptr::null());
            set_action(signal, Some(&switch.to_libc()), None);
        }
    }
}
