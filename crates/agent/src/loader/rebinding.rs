//! Makes libc's own symbol table name the agent's wrappers.
//!
//! A library that is loaded with `RTLD_DEEPBIND` looks symbols up in libc before it looks in what
//! was preloaded, and so does `dlsym` with a handle on libc. Either would get past every wrapper.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use softstep_arch::page;

use super::list::{LinkMap, permanent};
use super::next::{next_definition, note_rebinding};
use super::object::Object;
use crate::sys::lock::Guarded;
use crate::sys::{self, Errno, mapping};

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
            core::ptr::eq(owner, libc).then_some((name, original, agent.symbol(name)?))
        })
    };
    let values = |name| libc.symbols().definitions(name).map(|it| it.value_place as usize);
    let places = || wrapped().flat_map(|(name, ..)| values(name));
    let Some((first, last)) = places().min().zip(places().max()) else { return Ok(()) };
    let pages = (first & !(page::bytes() - 1)) as u64..last as u64;
    if !Object::permanent(libc).is_some_and(|object| object.holds_only_constants(pages)) {
        return Err(Errno(libc::EACCES));
    }
    let write = || {
        let noted =
            wrapped().take_while(|&(_, original, wrapper)| note_rebinding(wrapper, original));
        for (name, original, wrapper) in noted {
            // Older versions of the symbol are changed too, where they are the same function.
            let [before, after] =
                [original, wrapper].map(|it| (it as u64).wrapping_sub(libc.bias()));
            for place in values(name) {
                // SAFETY: it is an aligned word of libc's table, which is writable for now.
                let value = unsafe { AtomicU64::from_ptr(place as *mut u64) };
                let _ = value.compare_exchange(before, after, Release, Relaxed);
            }
        }
    };
    // SAFETY: those pages hold only read-only tables, as was just checked, and a lock is held.
    unsafe { mapping::while_writable(first..last + size_of::<u64>(), write) }
}
