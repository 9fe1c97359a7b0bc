//! Announces each greenlet as it is created, in wall mode. A switch costs nothing.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use softstep_runtimes::greenlet::TYPE_SYMBOL;
use softstep_runtimes::new_tasks::Kind;

use super::new_tasks;
use crate::loader::LinkMap;

/// From a type's name to its `tp_new`, in words. The header before the name has three words, or
/// without a GIL five.
const NAME_TO_NEW: usize = 36;
const HEADER_WORDS: [usize; 2] = [3, 5];

type New = unsafe extern "C" fn(usize, usize, usize) -> usize;

/// The module's own `tp_new`.
static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

/// Whether a library of this name may be greenlet's module.
pub fn is_module(name: &[u8]) -> bool {
    name.starts_with(b"_greenlet.cpython-")
}

/// Wraps the function that creates a greenlet. Subclasses inherit that.
///
/// # Safety
/// The library must have just been loaded, and not yet have been initialised as a module.
pub unsafe fn wrap_creation(library: &LinkMap) {
    let Some(class) = library.symbol(TYPE_SYMBOL).map(|address| address as *mut usize) else {
        return;
    };
    let reader = crate::sys::memory::Reader::default();
    // SAFETY: the symbol is a type, which is longer than this, and nobody uses it yet.
    unsafe {
        let is_name =
            |&at: &usize| reader.string(*class.add(at) as _) == Some(c"greenlet.greenlet");
        let Some(place) =
            HEADER_WORDS.into_iter().find(is_name).map(|at| class.add(at + NAME_TO_NEW))
        else {
            return;
        };
        // The one wrapper can serve only one module.
        if *place != 0 && ORIGINAL.compare_exchange(0, *place, Relaxed, Relaxed).is_ok() {
            *place = create as New as usize;
            new_tasks::ring();
        }
    }
}

unsafe extern "C" fn create(class: usize, arguments: usize, keywords: usize) -> usize {
    // SAFETY: it was stored before this took its place, and the arguments are the caller's own.
    let greenlet = unsafe {
        core::mem::transmute::<usize, New>(ORIGINAL.load(Relaxed))(class, arguments, keywords)
    };
    announce(greenlet);
    greenlet
}

/// For a greenlet of the calling thread, or null.
pub extern "C" fn announce(greenlet: usize) {
    if greenlet != 0 {
        new_tasks::announce(Kind::Greenlet, greenlet as u64);
    }
}
