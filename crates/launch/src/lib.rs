//! Internal to softstep: how the agent gets into a program, and when it cannot.
//!
//! The recorder decides this for the first program and the agent for every later one, so the code
//! is shared and allocates nothing.

#![cfg_attr(not(test), no_std)]

pub mod arguments;
pub mod environment;
pub mod kernel;
pub mod program;
pub mod search;
