//! A CPython that a test builds in memory.

use softstep_unwind::{Memory, Module};

use super::interpreter::CPython;
use super::layout::{Boundary, Chain, Layout};
use crate::testing::FakeProcess;

pub const TID: u32 = 77;
/// The part of the fake module's addresses that runs frames.
pub const EVALUATOR: u64 = 900;

/// Loads an interpreter of version 3.`minor`, which is from 9 to 12, that has no threads.
pub fn load_python(process: &mut FakeProcess, minor: u64) -> Module {
    let module = process.load();
    let type_name = process.allocate(8);
    let symbols = [
        (super::DETECT_SYMBOL, 1),
        ("_PyRuntime", process.allocate(1024)),
        ("PyCode_Type", process.object(32, &[(24, type_name)])),
        match minor {
            9 => ("PyFrame_GetBack", 1),
            10 => ("Py_NewRef", 1),
            _ => ("Py_Version", process.object(8, &[(0, (0x300 + minor) << 16)])),
        },
    ];
    symbols.into_iter().for_each(|(name, address)| process.export(&module, name, address));
    module
}

/// An interpreter with one thread, whose id is [`TID`].
pub struct FakePython {
    pub process: FakeProcess,
    pub module: Module,
    pub python: CPython,
    pub(super) layout: Layout,
    pub state: u64,
    pub innermost_frame: u64,
}

impl FakePython {
    pub fn new(minor: u64) -> Self {
        let mut process = FakeProcess::default();
        let module = load_python(&mut process, minor);
        let mut python: CPython = process.detect(&module);
        python.evaluator[0] = EVALUATOR..EVALUATOR + 1;
        let (layout, pthread) = (python.layout, process.pthread(TID));
        let interpreter = process.allocate(512);
        let state =
            process.object(256, &[(layout.pthread, pthread), (layout.interpreter, interpreter)]);
        process.set(interpreter + layout.first_thread, state);
        process.set(python.runtime + layout.first_interpreter, interpreter);
        Self { process, module, python, layout, state, innermost_frame: 0 }
    }

    pub fn string(&mut self, text: &str) -> u64 {
        const COMPACT_ASCII: u64 = 1 | 8 | 16;
        let Layout { length, text_state, text_state_shift, ascii_data, .. } = self.layout;
        let fields = [(length, text.len() as u64), (text_state, COMPACT_ASCII << text_state_shift)];
        let string = self.process.object(ascii_data + text.len() as u64, &fields);
        self.process.write(string + ascii_data, text.as_bytes());
        string
    }

    /// A function whose every instruction is on the line after its first.
    fn code(&mut self, name: &str, first_line: u64) -> u64 {
        let layout = self.layout;
        let lines: &[u8] = match layout.chain {
            Chain::OnePerCall { unit: 1 } => &[0, 1],
            Chain::OnePerCall { .. } => &[100, 1],
            _ => &[0xd9, 0, 0],
        };
        let table = self.process.object(64, &[(layout.length, lines.len() as u64)]);
        self.process.write(table + layout.bytes_data, lines);
        let fields = [
            (layout.object_type, self.python.code_type),
            (layout.first_line, first_line),
            (layout.name, self.string(name)),
            (layout.file, self.string("app.py")),
            (layout.line_table, table),
        ];
        let code = self.process.object(256, &fields);
        layout.serial.inspect(|at| self.process.write(code + at, &1u32.to_le_bytes()));
        code
    }

    fn push_frame(&mut self, code: u64) -> u64 {
        let layout = self.layout;
        let position = if layout.bytecode == 0 { 0 } else { code + layout.bytecode };
        let fields = [
            (layout.caller, self.innermost_frame),
            (layout.code, code),
            (layout.position, position),
        ];
        self.innermost_frame = self.process.object(128, &fields);
        self.innermost_frame
    }

    /// Enters the evaluator, whose native frame holds `anchor`, and calls these, outermost first.
    pub fn call(&mut self, anchor: u64, functions: &[(&str, u64)]) {
        let layout = self.layout;
        if let Boundary::Owner(owner) = layout.boundary {
            let dummy = self.push_frame(0);
            self.process.write(dummy + owner, &[3]);
        }
        for &(name, first_line) in functions {
            let code = self.code(name, first_line);
            self.push_frame(code);
        }
        let mut top = self.innermost_frame;
        if let Chain::Records { innermost, previous } = layout.chain {
            self.process.set(anchor + innermost, top);
            self.process
                .set(anchor + previous, self.process.word(self.state + layout.top).unwrap());
            top = anchor;
        }
        self.process.set(self.state + layout.top, top);
    }
}
