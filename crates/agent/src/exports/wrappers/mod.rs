//! The functions that wrap libc's. Each has the contract of the one whose name it bears,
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

/// Defines exported functions. Each body is given two things: a closure that calls libc's own function
/// with the very same arguments, and that function itself. The closure is safe to call, because the
/// program has vouched for those arguments. All else in a body needs an `unsafe` block of its own.
macro_rules! interpose {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty
        = |$forward:pat_param, $real:pat_param| $body:expr;)*) => {$(
        $(#[$doc])*
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let real = $crate::loader::next!($name: fn($($type),*) -> $result);
            // SAFETY: the program keeps the contract of libc's function, whose arguments these are.
            let ($forward, $real) = (|| unsafe { real($($argument),*) }, real);
            $body
        }
    )*};
}
use interpose;
