//! Internal to softstep: the interfaces that bindings and drop-ins are built on.
//!
//! Released bindings depend on them, so they may grow but never change.

#![cfg_attr(not(test), no_std)]

pub mod async_profiler;
pub mod table;
