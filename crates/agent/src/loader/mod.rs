//! What the dynamic loader has loaded, read from its lists without its lock, and what it gave the
//! program at start-up.
//!
//! `dlsym` and `dl_iterate_phdr` lock, allocate and disturb `dlerror`, so no sample uses either.
//!
//! A *permanent* object is one that was loaded at start-up. Any other may be unloaded by another
//! thread at any moment, so it is read only through checked loads, or under an `unsafe` promise.

mod environment;
mod find;
mod imports;
mod list;
mod next;
mod object;
mod rebinding;
mod redirection;
mod strings;

pub use environment::{
    ENVIRON, arguments, environ, first_arguments, name_at_exec, note_start_up, program_path,
    variable, variables,
};
pub use find::{object_at, permanent_object_at};
pub use imports::Import;
pub use list::{LinkMap, Listing, is_late, permanent, symbol_in_unloadable, unloadable};
pub(crate) use next::next;
pub use next::{Symbol, is_next_in_libc, missing};
pub use object::{Object, program};
pub use rebinding::rebind_libc;
pub use redirection::{Redirection, redefine, redirect_everywhere};
pub use strings::{Array, Strings};
