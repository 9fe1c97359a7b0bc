//! The life of an image and of its threads: start, fork, exec and exit. Here too is all that a program
//! can ask for, such as a scope or a sandbox, since that may start the agent or stop it.

mod activation;
pub mod attach;
pub mod exec;
pub mod exit;
pub mod fork;
mod leave;
pub mod pgo;
pub mod recorder;
pub mod sandbox;
pub mod scopes;
pub mod start;
pub mod threads;
pub mod unseen_threads;
