//! PHP.

use super::{Conventions, Patterns};
use crate::model::Language;

pub static PHP: Conventions = Conventions {
    language: Language::PHP,
    stand_in: "[PHP runtime]",
    modules: Patterns::NONE,
    native_functions: Patterns::NONE,
    allocators: Patterns::NONE,
    is_plumbing: |_, _| false,
    plain_names: &[],
    library: |_, _| None,
    housekeeping: Patterns::NONE,
    scheduler: Patterns::NONE,
    waits: &[],
};
