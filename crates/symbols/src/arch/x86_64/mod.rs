//! x86-64.

mod decoder;
mod stubs;

pub(crate) use decoder::decode;
pub(crate) use stubs::{Plt, jump_targets};
