//! Makes libc's own symbol table name the agent's wrappers.
//!
//! A library that is loaded with `RTLD_DEEPBIND` looks symbols up in libc before it looks in what
//! was preloaded, and so does `dlsym` with a handle on libc. Either would get past every wrapper.

use core::ffi::CStr;

use super::list::{LinkMap, permanent};
use super::next::{next_definition, note_rebinding};
use super::redirection::{Redirection, redefine};
use crate::sys;
use crate::sys::lock::Guarded;

static IS_DONE: Guarded<bool> = Guarded::new(false);

/// Changes the table, the first time that it is called.
pub fn rebind_libc() {
    IS_DONE.with(|is_done, _| {
        let agent = permanent().find(|entry| entry.is_agent());
        if let Some(agent) = agent.filter(|_| !core::mem::replace(is_done, true)) {
            for libc in permanent().filter(|entry| entry.is_part_of_libc()) {
                // If this fails, such a library merely gets past the wrappers.
                let _ = rebind(libc, agent);
            }
        }
    });
}

fn rebind(libc: &'static LinkMap, agent: &'static LinkMap) -> sys::Result<()> {
    // A function that another library wraps after the agent is left alone, since that library's
    // call of libc would come back to the agent.
    let wrapped = || {
        agent.symbols().defined_names().filter_map(|name| {
            // SAFETY: it is a C string in the agent's own string table.
            let name = unsafe { CStr::from_ptr(name as *const _) }.to_str().ok()?;
            let (owner, original) = next_definition(name)?;
            let replacement = agent.symbol(name)?;
            let redirection =
                Redirection { name, owner, original, replacement, spares_owner: false };
            core::ptr::eq(owner, libc).then_some(redirection)
        })
    };
    let noted = wrapped().take_while(|it| note_rebinding(it.replacement, it.original)).count();
    // SAFETY: each wrapper keeps the contract of the function that it is named after, and a lock is held.
    unsafe { redefine(libc, wrapped().take(noted)) }
}
