//! Go on x86-64.

mod switch;

pub(crate) use switch::{caller, goroutine_register};
