//! The layout of HotSpot's frames, which differs between processors. Each has `Machine::pass`.

#[cfg(target_arch = "x86_64")]
mod x86_64;
