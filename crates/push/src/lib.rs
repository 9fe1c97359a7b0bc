//! Internal to softstep: sends profiles to Pyroscope and to OpenTelemetry collectors.
//!
//! A [`Sender`] cuts a profile into requests and a [`Store`] delivers them. A [`Queue`] does the
//! delivering on a thread of its own, for a recorder that must never wait.

mod backlog;
mod heap;
mod protocol;
mod queue;
mod sender;
mod store;

pub use backlog::Shortfall;
pub use protocol::Protocol;
pub use queue::Queue;
pub use sender::{Request, Sender};
pub use store::{Delivery, Failure, SettingError, Store};
