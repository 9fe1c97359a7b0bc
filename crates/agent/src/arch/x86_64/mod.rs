//! x86-64, with the System V ABI.

mod context;
mod load;
mod registers;
mod stack;
#[cfg(not(test))]
mod string;
mod system_call;
mod task;
mod trampolines;

pub use context::{Context, FRAME_ALIGNMENT, USUAL_FRAME_BYTES};
pub use load::{checked_load, debugger_interfaces};
pub use registers::*;
pub use stack::{leave_stack, on_stack};
pub use system_call::{is_under_valgrind, system_call, trap};
pub use task::{run_in_task, start_task};
pub(crate) use trampolines::{
    call_keeping_arguments, gather_arguments, if_check_was_on, prepare_and_jump, signal_entry,
    vfork_and_jump,
};
