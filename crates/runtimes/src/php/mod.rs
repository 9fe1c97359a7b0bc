//! PHP.
use softstep_unwind::{Memory, Module};

use crate::process::Process;
use crate::runtime::{Runtime, Unsupported};

/// The runtime.
#[derive(Clone)]
pub struct Php;

impl Runtime for Php {
    const LANGUAGE: &str = "PHP";
    type ThreadState = ();

    fn detect(_: &Module, _: &impl Memory, _: &dyn Process) -> Result<Option<Self>, Unsupported> {
        Ok(None)
    }
}
