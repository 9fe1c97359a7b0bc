//! CPython and PyPy.

use super::WaitHint::{AskCaller, Child, Condition, Lock, Peer, Thread, Work};
use super::{
    COMPILING, Conventions, GARBAGE_COLLECTION, Patterns, component_after, is_system_file,
};
use crate::model::{Function, Language};

pub static PYTHON: Conventions = Conventions {
    language: Language::PYTHON,
    stand_in: "[Python runtime]",
    modules: MODULES,
    native_functions: Patterns(&["_Py*", "PyEval_*", "PyObject_*", "PyRun_*", "PyVectorcall_*"]),
    allocators: ALLOCATORS,
    is_plumbing: |_, file| file.is_some_and(|file| file.starts_with("<frozen importlib._boot")),
    plain_names: &[
        (COLLECTOR, GARBAGE_COLLECTION),
        (COMPILER, COMPILING),
        (Patterns(&["_find_and_load"]), "[import]"),
    ],
    library,
    housekeeping: Patterns::NONE,
    scheduler: Patterns(&["*/asyncio/*", "*/selectors.py", "*/uvloop/*"]),
    // Names have no class before 3.11.
    waits: &[
        (Patterns(&["Condition.wait", "Condition.wait_for", "wait", "wait_for"]), Condition),
        (Patterns(&["Queue.get", "get", "_Queue.get"]), Condition),
        (Patterns(&["*Selector.select", "*SelectorImpl.select", "select"]), AskCaller),
        (Patterns(&["_ConnectionBase.*", "Connection._*", "_recv*", "recv_bytes"]), AskCaller),
        (
            Patterns(&[
                "*Semaphore.acquire",
                "Handler.acquire",
                "acquire",
                "*Lock.__enter__",
                "__enter__",
            ]),
            Lock,
        ),
        (POOLS, Work),
        (JOINS, Thread),
        (Patterns(&["Popen.*", "_communicate", "_try_wait", "BaseProcess.join"]), Child),
        (Patterns(&["SocketIO.*", "SSLSocket.*", "create_connection", "getaddrinfo"]), Peer),
    ],
};

/// The last few only wrap system calls, and most builds have them inside the interpreter.
const MODULES: Patterns = Patterns(&[
    "python",
    "python3*",
    "libpython3*",
    "pypy",
    "pypy3*",
    "libpypy*",
    "select.cpython*",
    "fcntl.cpython*",
    "_socket.cpython*",
    "_queue.cpython*",
    "_asyncio.cpython*",
    "_contextvars.cpython*",
    "_multiprocessing.cpython*",
    "_posixsubprocess.cpython*",
]);

const ALLOCATORS: Patterns = Patterns(&[
    "PyMem_*",
    "_PyMem_*",
    "PyObject_Malloc",
    "PyObject_Calloc",
    "PyObject_Realloc",
    "_PyObject_Malloc*",
    "_PyObject_Calloc",
    "_PyObject_Realloc",
    "_PyObject_New*",
    "_PyObject_GC_*",
    "PyType_GenericAlloc",
    "_PyType_Alloc*",
    "gc_alloc",
    "pymalloc_*",
]);

const COLLECTOR: Patterns = Patterns(&[
    "gc_collect*",
    "collect",
    "_PyGC_Collect*",
    "PyGC_Collect",
    "_Py_RunGC",
    "*MiniMarkGC_minor_collection*",
    "*MiniMarkGC_major_collection*",
]);

const COMPILER: Patterns = Patterns(&[
    "_PyAST_Compile",
    "PyAST_CompileObject",
    "_PyParser_ASTFrom*",
    "_PyPegen_run_parser*",
    "Py_CompileString*",
    "_Py_CompileString*",
    "_PyOptimizer_Optimize",
    "pypy_g_MetaInterp_*",
]);

const POOLS: Patterns = Patterns(&[
    "_worker",
    "worker",
    "_process_worker",
    "*Pool._handle_*",
    "*EventLoop._run_once",
    "_run_once",
    "*serve_forever",
    "SimpleQueue.get",
]);

const JOINS: Patterns = Patterns(&[
    "Thread.join",
    "Thread._wait_for_tstate_lock",
    "_wait_for_tstate_lock",
    "join",
    "_shutdown",
    "Event.wait",
    "Barrier.*",
    "Future.result",
    "result",
    "Queue.join",
    "Queue.put",
    "IMapIterator.next",
]);

fn library<'a>(function: &'a Function, file: Option<&'a str>) -> Option<&'a str> {
    const STANDARD: Patterns =
        Patterns(&["<frozen *", "<builtin>*", "*/lib/python3*", "*/lib64/python3*", "*/lib/pypy*"]);
    /// Dataclasses and named tuples make their methods from text, as `python -c` makes any function.
    const GENERATED: Patterns = Patterns(&["<*", "__*"]);
    let (name, file) = (function.name.as_str(), file?);
    let package = ["/site-packages/", "/dist-packages/"]
        .into_iter()
        .find_map(|folder| component_after(file, folder));
    match package {
        Some(package) => Some(package.strip_suffix(".py").unwrap_or(package)),
        None if STANDARD.matches(file) || is_system_file(file) => Some("Python's standard library"),
        None if file == "<string>" => GENERATED.matches(name).then_some("generated Python code"),
        // What pip writes to start a package's command has no extension.
        None => (file.rsplit_once("/bin/"))
            .filter(|(_, command)| name == "<module>" && !command.contains(['/', '.']))
            .map(|(_, command)| command),
    }
}
