//! The functions that stand in for libc's. Each has the contract of the one whose name it bears,
//! and is a thin shell over the module that does the work.
//!
//! Some are cancellation points, where libc unwinds the thread through them. They hold no value
//! with a destructor across that call.

mod children;
mod exec;
mod fork;
mod libraries;
mod profile_runtime;
mod rights;
mod sandbox;
mod signals;
mod system_call;
mod threads;
mod waits;

/// libc's own definition of a function, or where this libc has none, one that fails.
macro_rules! next {
    ($name:ident: fn($($argument:ty),*) -> $result:ty) => {{
        static SYMBOL: $crate::loader::Symbol = $crate::loader::Symbol::next(stringify!($name));
        let address = SYMBOL.address().unwrap_or($crate::interpose::missing as *const () as usize);
        #[allow(unused_unsafe)]
        // SAFETY: any address will do for a pointer to an unsafe function; each call answers for
        // the signature.
        unsafe {
            core::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> $result>(address)
        }
    }};
}
pub(crate) use next;

pub extern "C" fn missing() -> isize {
    crate::sys::set_errno(libc::ENOSYS);
    -1
}

/// Defines exported functions. In each body, the name before the arrow is libc's own definition.
macro_rules! interpose {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty
        = |$real:pat_param| $body:expr;)*) => {$(
        $(#[$doc])*
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let $real = $crate::interpose::next!($name: fn($($type),*) -> $result);
            #[allow(unused_unsafe)]
            // SAFETY: the program keeps the contract of libc's function, and the body passes its
            // arguments on under that same contract.
            unsafe {
                $body
            }
        }
    )*};
}
pub(crate) use interpose;
