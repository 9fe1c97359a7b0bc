//! All that is particular to x86-64.

mod call_site;
mod frame_pointer;
mod frame_shape;
mod guess;
mod instruction;
mod prologue;
mod rule;
mod signal;
mod system_call;

pub use call_site::follows_call;
pub(crate) use call_site::is_in_stub;
pub(crate) use frame_pointer::{Recovery, recover_frame_pointer};
pub(crate) use guess::{
    by_frame_pointer, guess_caller, has_frames_above, is_described, is_outermost,
    is_return_address, starts_thread,
};
pub(crate) use prologue::{depth_in_prologue, has_frame_pointer};
pub(crate) use rule::{Action, Rule};
pub use signal::{interrupted_by_signal, is_signal_return};
pub use system_call::system_call_number;
