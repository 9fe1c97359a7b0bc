//! Recognises an interpreter and its version.

use core::ops::Range;

use softstep_spool::Frame;
use softstep_unwind::{Memory, Module};

use super::layout::{self, Layout};
use crate::elf;
use crate::process::{Getter, Loading, Process};
use crate::read::Fields;

pub(super) const LANGUAGE: &str = "Python";

/// From this version on `PyGILState_GetThisThreadState` reads a thread-local, which in a library
/// can allocate.
const USES_TLS: u32 = 0x30f;

/// CPython as it is loaded in one process.
#[derive(Clone, Debug)]
pub struct CPython {
    pub(super) layout: Layout,
    /// The address of `_PyRuntime`.
    pub(super) runtime: u64,
    pub(super) code_type: u64,
    /// Gives the calling thread's state, where a signal handler may call it.
    pub(super) own_state: Option<extern "C" fn() -> u64>,
    /// The key of its file.
    pub(super) module: u64,
    /// The parts of the function that runs frames.
    pub(super) evaluator: [Range<u64>; 2],
}

impl CPython {
    /// `None` if the version is unknown.
    pub(crate) fn identify(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Option<Self> {
        let symbol = |name| process.symbol(module, name);
        let runtime = symbol("_PyRuntime")?;
        let version = symbol("Py_Version").and_then(|address| memory.u32_at(address, 0));
        let version = version.map(|full| full >> 16);
        let layout = match version {
            Some(version) => Layout::of(memory, version, runtime)?,
            // The number was not exported yet, but each of these was new in its version.
            None if symbol("Py_NewRef").is_some() => layout::PYTHON_3_10,
            None => symbol("PyFrame_GetBack").and(Some(layout::PYTHON_3_9))?,
        };
        let evaluator = symbol("_PyEval_EvalFrameDefault")
            .and_then(|start| elf::function_parts(memory, module, start));
        let may_call = match process.loading(module) {
            Some(Loading::Program) => true,
            Some(Loading::AtStart) => version < Some(USES_TLS),
            Some(Loading::Later) | None => false,
        };
        let own_state = may_call.then_some(Getter("PyGILState_GetThisThreadState"));
        Some(Self {
            layout,
            runtime,
            code_type: symbol("PyCode_Type")?,
            own_state: own_state.and_then(|getter| process.getter(module, getter)),
            module: module.key,
            evaluator: evaluator.unwrap_or_default(),
        })
    }

    /// Whether a native frame is of the function that runs Python frames.
    #[inline]
    pub(super) fn runs_frames(&self, frame: Frame) -> bool {
        matches!(frame, Frame::Native { module, address }
            if module == self.module && self.evaluator.iter().any(|part| part.contains(&address)))
    }
}
