//! Internal to softstep: the profile model and its file.
//!
//! [`mod@file`] turns bytes into [`file::Stored`] events and back. [`Profile::from_stored`] checks
//! and joins those into the one model, which [`filter`] narrows and [`analysis`] sums up.

pub mod analysis;
mod arch;
mod conventions;
pub mod file;
pub mod filter;
pub mod frames;
pub mod load;
pub mod merge;
pub mod model;
pub mod names;
pub mod origin;
pub mod printable;
pub mod table;
pub mod tasks;
mod word;

pub use model::Profile;
