//! Node.js and V8.

use super::WaitHint::{AskCaller, Child, Condition, Runtime, Sleep, Thread};
use super::{COMPILING, Conventions, GARBAGE_COLLECTION, Patterns};
use crate::model::{Function, Language};

pub static JAVASCRIPT: Conventions = Conventions {
    language: Language::JAVASCRIPT,
    stand_in: "[Node.js runtime]",
    modules: Patterns(&["node", "nodejs", "node-*", "libnode.so*", "libuv.so*", "libabsl_*"]),
    native_functions: Patterns(&["v8::*", "node::*", "Builtins_*"]),
    allocators: Patterns::NONE,
    is_plumbing,
    plain_names: &[
        (COLLECTOR, GARBAGE_COLLECTION),
        (COMPILER, COMPILING),
        (DEOPTIMISER, "[deoptimising]"),
        (COMPRESSION, "[compression]"),
        (Patterns(&["node::crypto::*"]), "[cryptography]"),
    ],
    library,
    housekeeping: Patterns::NONE,
    scheduler: Patterns::NONE,
    waits: &[
        (Patterns(&[GARBAGE_COLLECTION, COMPILING]), Runtime),
        (Patterns(&["spawnSync", "execSync", "execFileSync"]), Child),
        (Patterns(&["wait"]), Condition),
        (Patterns(&["waitForWorkerResponse", "makeSyncRequest"]), Thread),
        (Patterns(&["sleep"]), Sleep),
        (Patterns(&["*Sync"]), AskCaller),
    ],
};

/// What the thread that allocates runs, and the jobs of the threads that help it.
const COLLECTOR: Patterns = Patterns(&[
    "v8::internal::Heap::CollectGarbage*",
    "v8::internal::Heap::CollectAll*",
    "v8::internal::Heap::PerformGarbageCollection",
    "v8::internal::Heap::HandleGCRequest",
    "v8::internal::IncrementalMarking*",
    "v8::internal::ConcurrentMarking::*",
    "v8::internal::MarkCompactCollector::*",
    "v8::internal::Scavenger*",
    "v8::internal::Sweeper::*",
    "v8::internal::ArrayBufferSweeper::Sweeping*",
    "v8::internal::MemoryAllocator::Unmapper::*",
    "*PageEvacuationJob::*",
    "*PointersUpdatingJob::*",
    "*ParallelClearingJob::*",
    "*ScavengerJobTask::*",
]);

const COMPILER: Patterns = Patterns(&[
    "v8::internal::Compiler::*",
    "v8::internal::OptimizedCompilationJob::*",
    "v8::internal::OptimizingCompile*",
    "v8::internal::maglev::MaglevConcurrentDispatcher::*",
    "v8::internal::baseline::*",
    "v8::internal::RegExpImpl::Compile*",
    "v8::internal::CodeSerializer::*",
    "v8::internal::wasm::WasmCompilationUnit::*",
]);

const DEOPTIMISER: Patterns = Patterns(&[
    "v8::internal::Deoptimizer::*",
    "v8::internal::Runtime_NotifyDeoptimized",
    "Builtins_DeoptimizationEntry*",
]);

/// Most builds have these libraries linked in, and run them in threads that have no JavaScript.
const COMPRESSION: Patterns = Patterns(&[
    "*::ZlibContext::*",
    "*::BrotliEncoderContext::*",
    "*::BrotliDecoderContext::*",
    "*::ZstdCompressContext::*",
    "*::ZstdDecompressContext::*",
    "*::CompressionStream<*",
]);

/// A builtin without a name, such as the one that resumes an `await`; the way into WebAssembly; and what Node.js runs to load a
/// module or to call back from its event loop.
fn is_plumbing(function: &Function, file: Option<&str>) -> bool {
    const FILES: Patterns = Patterns(&[
        "node:internal/bootstrap/*",
        "node:internal/main/*",
        "node:internal/modules/run_main",
        "node:internal/per_context/primordials",
        "node:internal/process/task_queues",
        "node:internal/async_hooks",
        "node:diagnostics_channel",
        "wasm://*",
    ]);
    file.map_or(function.name == "(anonymous)", |file| FILES.matches(file))
}

/// A package's name, with its scope if it has one.
fn library<'a>(_: &'a Function, file: Option<&'a str>) -> Option<&'a str> {
    // A function that is built into V8 has no file.
    let Some(file) = file else { return Some("JavaScript's built-ins") };
    let Some((_, rest)) = file.rsplit_once("node_modules/") else {
        return file.starts_with("node:").then_some("Node.js");
    };
    let mut ends = rest.match_indices('/').map(|(at, _)| at);
    Some(&rest[..ends.nth(usize::from(rest.starts_with('@'))).unwrap_or(rest.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_named_as_npm_names_it() {
        let function = Function::marker("any");
        for (file, expected) in [
            ("/srv/shop/node_modules/express/lib/router.js", Some("express")),
            ("/srv/node_modules/.pnpm/a@1/node_modules/@babel/core/index.js", Some("@babel/core")),
            ("node_modules/zod/src/types.ts", Some("zod")),
            ("node:internal/streams/readable", Some("Node.js")),
            ("/usr/src/app/server.js", None),
        ] {
            assert_eq!(library(&function, Some(file)), expected, "{file}");
        }
    }
}
