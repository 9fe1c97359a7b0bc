//! The commands that read a profile, on recordings whose answers are known exactly.

mod annotate;
mod continuous;
mod critical_path;
mod diff;
mod exports;
mod heap;
mod imports;
mod jfr;
mod json;
mod long_names;
mod memory;
mod namesakes;
mod network;
mod outputs;
mod plumbing;
mod push;
mod reports;
mod script;
mod store;
mod support;
mod tasks;
mod units;
mod viewer;
mod waits;
