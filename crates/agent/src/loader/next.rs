//! Finds libc's own functions, behind the agent's wrappers. Unlike `dlsym` this is safe in a signal
//! handler, in a forked child and inside `malloc`, so each is looked up on first use.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::list::{LinkMap, permanent};
use crate::sys::once::CachedWord;

/// More than the agent has wrappers.
const MAX_REBOUND: usize = 128;

/// A function for which libc's own symbol table now names the agent's wrapper.
struct Rebound {
    wrapper: AtomicUsize,
    original: AtomicUsize,
}

#[unsafe(link_section = ".bss.tables")]
static REBOUND: [Rebound; MAX_REBOUND] =
    [const { Rebound { wrapper: AtomicUsize::new(0), original: AtomicUsize::new(0) } };
        MAX_REBOUND];
static REBOUND_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Notes that libc's table is about to name `wrapper` in place of `original`, and says whether there
/// was room to. Only one thread at a time may call it.
pub(super) fn note_rebinding(wrapper: usize, original: usize) -> bool {
    let count = REBOUND_COUNT.load(Relaxed);
    let Some(place) = REBOUND.get(count) else { return false };
    place.wrapper.store(wrapper, Relaxed);
    place.original.store(original, Relaxed);
    REBOUND_COUNT.store(count + 1, Release);
    true
}

/// The function that an address from a symbol table stood for before any rebinding.
fn original(address: usize) -> usize {
    // Pairs with the release by which the table was changed, which came after the note.
    core::sync::atomic::fence(Acquire);
    let mut rebound = REBOUND.iter().take(REBOUND_COUNT.load(Acquire));
    let found = rebound.find(|it| it.wrapper.load(Relaxed) == address);
    found.map_or(address, |it| it.original.load(Relaxed))
}

/// A symbol of a permanent object, whose address is remembered.
pub struct Symbol {
    name: &'static str,
    address: CachedWord,
}

impl Symbol {
    /// The definition that follows the agent's own, or failing that any other. It must not be an
    /// indirect function (`STT_GNU_IFUNC`), whose address would be its resolver's.
    pub const fn next(name: &'static str) -> Self {
        Self { name, address: CachedWord::new() }
    }

    #[inline]
    pub fn address(&self) -> Option<usize> {
        let look_up = || next_definition(self.name).map_or(0, |(_, address)| original(address));
        Some(self.address.get_or(look_up)).filter(|&address| address != 0)
    }
}

/// The object that defines a symbol after the agent, or failing that before it; and the address.
pub(super) fn next_definition(name: &str) -> Option<(&'static LinkMap, usize)> {
    let before = permanent().take_while(|entry| !entry.is_agent());
    let after = permanent().skip_while(|entry| !entry.is_agent()).skip(1);
    after.chain(before).find_map(|entry| Some((entry, entry.symbol(name)?)))
}

/// Whether the next definition is libc's own, and not another library's wrapper.
pub fn is_next_in_libc(name: &str) -> bool {
    next_definition(name).is_some_and(|(owner, _)| owner.is_part_of_libc())
}

/// libc's own definition of a function, or where this libc has none, one that fails.
macro_rules! next {
    ($name:ident: fn($($argument:ty),*) -> $result:ty) => {{
        static SYMBOL: $crate::loader::Symbol = $crate::loader::Symbol::next(stringify!($name));
        let address = SYMBOL.address().unwrap_or($crate::loader::missing as *const () as usize);
        #[allow(unused_unsafe)]
        // SAFETY: any address will do for a pointer to an unsafe function; each call answers for
        // the signature.
        unsafe {
            core::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> $result>(address)
        }
    }};
}
pub(crate) use next;

/// Stands in for a function that this libc does not have.
pub extern "C" fn missing() -> isize {
    crate::sys::set_errno(libc::ENOSYS);
    -1
}
