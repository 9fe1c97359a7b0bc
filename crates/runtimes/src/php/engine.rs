//! Recognises PHP's engine in a module, and finds its variables.

use core::ops::Range;

use softstep_spool::Frame;
use softstep_unwind::{Memory, Module};

use super::layout::{Layout, registry};
use crate::elf::function_parts;
use crate::process::Process;
use crate::read::Fields;
use crate::runtime::{Retry, Unsupported};

const UNKNOWN_VERSION: &str =
    "a PHP other than 8.1 to 8.5 has native stacks only; run the program with one of those";
const THREAD_SAFE: &str =
    "a thread-safe (ZTS) build of PHP has native stacks only; run the program with an NTS build";

/// `make_fcontext` is shorter, and the code that follows it is `jump_fcontext` or has unwind rules.
const FIBER_START_BYTES: u64 = 256;

/// PHP, as it is loaded in one process.
#[derive(Clone)]
pub struct Php {
    pub(super) layout: Layout,
    /// The key of its module.
    pub(super) module: u64,
    /// The code of `execute_ex` and of `zend_call_function`, as virtual addresses of the file.
    pub(super) evaluator: [Range<u64>; 2],
    pub(super) call_function: [Range<u64>; 2],
    /// The same of the assembly that starts fibers and switches between them.
    pub(super) fiber_start: Range<u64>,
    // The addresses of the variables of these names.
    pub(super) executor_globals: u64,
    pub(super) sapi_globals: u64,
    pub(super) sapi_module: u64,
    pub(super) zend_extensions: u64,
    /// Of `zend_flf_functions` and `zend_flf_handlers`, which came with 8.4.
    pub(super) frameless_tables: Option<(u64, u64)>,
}

impl Php {
    pub(super) fn identify(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Self, Unsupported> {
        let symbol = |name| process.symbol(module, name);
        let unknown = |retry| Unsupported { message: UNKNOWN_VERSION, retry };
        if symbol("executor_globals_offset").is_some() {
            return Err(Unsupported { message: THREAD_SAFE, retry: Retry::Never });
        }
        // No variable holds the version, but the first module to be registered is the engine's own.
        let modules = symbol("module_registry").ok_or(unknown(Retry::Never))?;
        if memory.at(modules, registry::USED) == Some(0) {
            return Err(unknown(Retry::WhenSet(modules + registry::USED)));
        }
        let core = memory.at(modules, registry::BUCKETS).and_then(|first| memory.word(first));
        let api = core.and_then(|core| memory.u32_at(core, registry::API));
        let layout = Layout::of(api.ok_or(unknown(Retry::Soon))?).ok_or(unknown(Retry::Soon))?;

        let code = |name| symbol(name).and_then(|start| function_parts(memory, module, start));
        let fiber_start = symbol("make_fcontext").map(|start| start.wrapping_sub(module.bias));
        let variable = |name| symbol(name).ok_or(unknown(Retry::Never));
        Ok(Self {
            layout,
            module: module.key,
            evaluator: code("execute_ex").unwrap_or_default(),
            call_function: code("zend_call_function").unwrap_or_default(),
            fiber_start: fiber_start.map_or(0..0, |start| start..start + FIBER_START_BYTES),
            executor_globals: variable("executor_globals")?,
            sapi_globals: variable("sapi_globals")?,
            sapi_module: variable("sapi_module")?,
            zend_extensions: variable("zend_extensions")?,
            frameless_tables: symbol("zend_flf_functions").zip(symbol("zend_flf_handlers")),
        })
    }

    /// Whether a native frame is of `execute_ex`.
    #[inline]
    pub(super) fn runs_frames(&self, frame: Frame) -> bool {
        self.is_in(frame, &self.evaluator)
    }

    /// Whether it is of the function through which C calls any function of PHP's.
    pub(super) fn calls_function(&self, frame: Frame) -> bool {
        self.is_in(frame, &self.call_function)
    }

    #[inline]
    fn is_in(&self, frame: Frame, code: &[Range<u64>; 2]) -> bool {
        matches!(frame, Frame::Native { module, address }
            if module == self.module && code.iter().any(|part| part.contains(&address)))
    }
}
