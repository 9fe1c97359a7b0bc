//! HotSpot on x86-64.

#[cfg(test)]
mod tests;
mod walk;
