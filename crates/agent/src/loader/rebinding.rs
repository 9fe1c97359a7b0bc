//! Makes libc's own symbol table name the agent's wrappers.
//!
//! A library that is loaded with `RTLD_DEEPBIND` looks symbols up in libc before it looks in what
//! was preloaded, and so does `dlsym` with a handle on libc. Either would get past every wrapper.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use softstep_launch::kernel::calls::READ_WRITE;

use super::{LinkMap, Object, next_definition, permanent};
use crate::sys::gate::Permit;
use crate::sys::lock::Guarded;
use crate::sys::{Call, call};
use crate::x86_64::PAGE_BYTES;

/// More than the agent has wrappers.
const MAX_WRAPPERS: usize = 128;

/// Each wrapper that libc's table names, and the function that it named before.
#[unsafe(link_section = ".bss.tables")]
static ORIGINALS: [[AtomicUsize; 2]; MAX_WRAPPERS] =
    [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; MAX_WRAPPERS];
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static IS_DONE: Guarded<bool> = Guarded::new(false);

/// The function that an address from a symbol table stood for before [`rebind_libc`].
pub(super) fn original(address: usize) -> usize {
    let mut pairs = ORIGINALS.iter().take_while(|_| HAS_BEGUN.load(Acquire));
    let pair = pairs.find(|[wrapper, _]| wrapper.load(Acquire) == address);
    pair.map_or(address, |[_, original]| original.load(Relaxed))
}

/// Does it, once.
pub fn rebind_libc() {
    IS_DONE.with(|is_done, _| {
        let agent = permanent().find(|entry| entry.is_agent());
        if let Some(agent) = agent.filter(|_| !core::mem::replace(is_done, true)) {
            HAS_BEGUN.store(true, Release);
            let mut originals = ORIGINALS.iter();
            for libc in permanent().filter(|entry| entry.is_part_of_libc()) {
                rebind(libc, agent, &mut originals);
            }
        }
    });
}

fn rebind<'a>(
    libc: &'static LinkMap,
    agent: &LinkMap,
    originals: &mut impl Iterator<Item = &'a [AtomicUsize; 2]>,
) -> Option<()> {
    // A function that another library wraps after the agent is left alone, since that library's
    // call of libc would come back to the agent.
    let wrapped = || {
        agent.exports().filter_map(|name| {
            let (owner, original) = next_definition(name)?;
            core::ptr::eq(owner, libc).then_some((name, original, agent.symbol(name)?))
        })
    };
    let values = |name| {
        let offset = core::mem::offset_of!(libc::Elf64_Sym, st_value);
        libc.definitions(name).map(move |(symbol, _)| symbol as usize + offset)
    };
    let places = || wrapped().flat_map(|(name, ..)| values(name));
    let (start, last) = (places().min()? & !(PAGE_BYTES - 1), places().max()?);
    Object::permanent(libc).filter(|it| it.holds_only_constants(start as u64..last as u64))?;

    let _permit = Permit::new(Call::Unseal.bit()).ok()?;
    // SAFETY: each place is an aligned word of libc's table, which is never unmapped. Its pages hold
    // only tables that are read-only, and they stay readable throughout.
    unsafe {
        call!(Unseal, start, last + 8 - start, READ_WRITE).ok()?;
        for ((name, original, wrapper), pair) in wrapped().zip(originals) {
            pair[1].store(original, Relaxed);
            pair[0].store(wrapper, Release);
            // Older versions of the symbol are changed too, where they are the same function.
            let [before, after] = [original, wrapper].map(|it| (it as u64).wrapping_sub(libc.bias));
            for place in values(name) {
                let _ = AtomicU64::from_ptr(place as *mut u64)
                    .compare_exchange(before, after, Release, Relaxed);
            }
        }
        call!(Seal, start, last + 8 - start, libc::PROT_READ).ok().map(drop)
    }
}
