//! Every symbol that the library exports, as thin shells over the layers below.

#[cfg(feature = "async-profiler")]
mod async_profiler;
mod c_api;
mod constructor;
#[cfg(feature = "gperftools")]
mod gperftools;
mod jvm;
#[cfg(any(feature = "async-profiler", feature = "gperftools"))]
mod reply;
mod ruby;
mod table;
mod wrappers;
