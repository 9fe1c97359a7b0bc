//! Where each version keeps the fields that are read. From 3.13 on it says so itself.

use softstep_unwind::Memory;

use crate::read::Fields;

/// How frames are linked, and how they line up with the native stack.
#[derive(Clone, Copy, Debug)]
pub(super) enum Chain {
    /// Each native call of the evaluator runs one frame, whose position counts in this unit.
    OnePerCall { unit: u64 },
    /// Each call has a record on the native stack, which points to its innermost frame.
    Records { innermost: u64, previous: u64 },
    /// Each call's frames end with a dummy that lies on the native stack.
    Dummies,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Gil {
    InRuntime(u64),
    /// The offset of a pointer to it.
    PerInterpreter(u64),
}

/// What shows where one native call's frames end.
#[derive(Clone, Copy, Debug)]
pub(super) enum Boundary {
    Always,
    /// The next record's frames begin there. The flag that says so is stale in a generator that is
    /// being thrown into.
    NextRecord,
    /// This byte is 3 or more in a dummy after the last frame.
    Owner(u64),
}

/// Where an instance of a class keeps its attributes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Attributes {
    /// In a dictionary, at an offset that its type gives.
    InDictionary,
    /// The rest have a dictionary only once it is asked for. Until then the type has the names, and
    /// the values are behind a pointer that lies before the object.
    BehindPointer,
    /// That pointer and the dictionary's share a word, and an odd one is to the values.
    BehindTaggedPointer,
    /// The values follow the object.
    Inline,
}

/// Where a coroutine has its frame, and that frame the top of its stack of values.
#[derive(Clone, Copy, Debug)]
pub(super) enum Coroutine {
    /// It points to a frame, which points to the top unless it is running.
    FrameWithTop,
    /// It points to a frame, which has a depth and a state.
    FrameWithDepth,
    /// It holds its frame at this offset, and its state five bytes before that. The states from
    /// `created` up to `running` are suspended ones.
    Inline { frame: u64, created: i8, running: i8, has_top_pointer: bool },
}

/// Where a thread's state says which event loop it runs.
#[derive(Clone, Copy, Debug)]
pub(super) enum RunningLoop {
    /// In the dictionary at this offset, by way of a holder that also has a process id.
    Held(u64),
    /// In the dictionary at this offset.
    InDictionary(u64),
    /// At this offset.
    InState(u64),
    /// So many bytes before the head of its list of tasks, and followed by the running task. That
    /// head is the first past `state_bytes`.
    BeforeTasks { state_bytes: u64, distance: u64 },
}

/// What is needed only for tasks.
#[derive(Clone, Copy, Debug)]
pub(super) struct TaskLayout {
    /// In an interpreter: `sys.modules`.
    pub modules: u64,
    /// In a thread state: its `contextvars.Context`.
    pub context: u64,
    pub running_loop: RunningLoop,
    pub coroutine: Coroutine,
    // After the header that every object has:
    pub future_state: u64,
    /// The future that a task waits for. Its coroutine, name, context and place in a list follow.
    pub task_waiter: u64,
    pub closure: u64,
    pub tuple_items: u64,
}

/// Offsets in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub chain: Chain,
    pub gil: Gil,
    // In the runtime and an interpreter:
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    // In a thread state:
    pub next_thread: u64,
    pub interpreter: u64,
    pub top: u64,
    pub pthread: u64,
    // In a frame:
    pub caller: u64,
    pub code: u64,
    pub position: u64,
    pub locals: u64,
    pub boundary: Boundary,
    /// Where threads have their own copies of bytecode: a frame's index, and a code object's array.
    pub copies: Option<[u64; 2]>,
    // In a code object:
    pub first_line: u64,
    pub file: u64,
    pub name: u64,
    pub line_table: u64,
    pub bytecode: u64,
    /// A number that no other code object of its interpreter has had.
    pub serial: Option<u64>,
    // In other objects:
    pub object_type: u64,
    pub length: u64,
    pub bytes_data: u64,
    pub text_state: u64,
    /// The place of the bits for kind, compactness and ASCII in that state.
    pub text_state_shift: u32,
    pub ascii_data: u64,
    pub wide_data: u64,
    pub attributes: Attributes,
    /// In a class: the names of its instances' attributes.
    pub shared_keys: u64,
    pub tasks: TaskLayout,
}

pub(super) const PYTHON_3_9: Layout = Layout {
    chain: Chain::OnePerCall { unit: 1 },
    gil: Gil::InRuntime(352),
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    interpreter: 16,
    top: 24,
    pthread: 176,
    caller: 24,
    code: 32,
    position: 104,
    locals: 360,
    boundary: Boundary::Always,
    copies: None,
    first_line: 40,
    file: 104,
    name: 112,
    line_table: 120,
    bytecode: 0,
    serial: None,
    object_type: 8,
    length: 16,
    bytes_data: 32,
    text_state: 32,
    text_state_shift: 2,
    ascii_data: 48,
    wide_data: 72,
    attributes: Attributes::InDictionary,
    shared_keys: 864,
    tasks: TaskLayout {
        modules: 856,
        context: 240,
        running_loop: RunningLoop::Held(152),
        coroutine: Coroutine::FrameWithTop,
        future_state: 64,
        task_waiter: 128,
        closure: 32,
        tuple_items: 8,
    },
};

pub(super) const PYTHON_3_10: Layout = Layout {
    chain: Chain::OnePerCall { unit: 2 },
    position: 96,
    locals: 352,
    shared_keys: 872,
    tasks: TaskLayout {
        coroutine: Coroutine::FrameWithDepth,
        future_state: 72,
        task_waiter: 136,
        closure: 56,
        ..PYTHON_3_9.tasks
    },
    ..PYTHON_3_9
};

const PYTHON_3_11: Layout = Layout {
    chain: Chain::Records { innermost: 8, previous: 16 },
    gil: Gil::InRuntime(360),
    first_interpreter: 40,
    first_thread: 16,
    top: 56,
    pthread: 152,
    caller: 48,
    position: 56,
    locals: 72,
    boundary: Boundary::NextRecord,
    first_line: 72,
    file: 112,
    name: 128,
    line_table: 136,
    bytecode: 184,
    attributes: Attributes::BehindPointer,
    shared_keys: 872,
    tasks: TaskLayout {
        modules: 888,
        context: 224,
        running_loop: RunningLoop::Held(128),
        coroutine: Coroutine::Inline { frame: 80, created: -2, running: 0, has_top_pointer: false },
        task_waiter: 112,
        ..PYTHON_3_10.tasks
    },
    ..PYTHON_3_9
};

const PYTHON_3_12: Layout = Layout {
    chain: Chain::Records { innermost: 0, previous: 8 },
    gil: Gil::PerInterpreter(384),
    first_thread: 72,
    pthread: 136,
    caller: 8,
    code: 0,
    boundary: Boundary::Owner(70),
    first_line: 68,
    bytecode: 192,
    serial: Some(92),
    ascii_data: 40,
    wide_data: 56,
    attributes: Attributes::BehindTaggedPointer,
    shared_keys: 880,
    tasks: TaskLayout {
        modules: 944,
        context: 208,
        running_loop: RunningLoop::InDictionary(112),
        coroutine: Coroutine::Inline { frame: 72, created: -2, running: 0, has_top_pointer: false },
        ..PYTHON_3_11.tasks
    },
    ..PYTHON_3_11
};

/// Where the groups of `_Py_DebugOffsets` begin, and the entries that move within theirs.
struct Published {
    modules: u64,
    gil: u64,
    thread: u64,
    pthread: u64,
    frame: u64,
    code: u64,
    object: u64,
    bytes: u64,
    text: u64,
}

#[rustfmt::skip]
const PUBLISHED: [Published; 3] = [
    Published { modules: 88, gil: 112, thread: 152, pthread: 192, frame: 224, code: 272, object: 352, bytes: 512, text: 536 },
    Published { modules: 96, gil: 120, thread: 176, pthread: 216, frame: 248, code: 312, object: 400, bytes: 592, text: 616 },
    Published { modules: 96, gil: 120, thread: 176, pthread: 240, frame: 312, code: 376, object: 464, bytes: 688, text: 712 },
];

impl Layout {
    /// For a version such as `0x30b`.
    pub fn of(memory: &impl Memory, version: u32, runtime: u64) -> Option<Self> {
        match version {
            0x30b => Some(PYTHON_3_11),
            0x30c => Some(PYTHON_3_12),
            _ => Self::published(memory, version, runtime),
        }
    }

    fn published(memory: &impl Memory, version: u32, runtime: u64) -> Option<Self> {
        const MAX_OFFSET: u64 = 1 << 20;
        /// Tables moved until the first release candidate.
        const CANDIDATE: u64 = 0xc;
        let table = PUBLISHED.get(version.checked_sub(0x30d)? as usize)?;
        let entry = |at| memory.at(runtime, at).filter(|&offset| offset < MAX_OFFSET);
        memory.word(runtime).filter(|cookie| cookie.to_le_bytes() == *b"xdebugpy")?;
        memory.at(runtime, 8).filter(|full| full >> 4 & 0xf >= CANDIDATE)?;
        let has_copies = entry(16)? != 0 && version >= 0x30e;
        let header = entry(table.object)?;
        let (first_line, ascii_data) = (entry(table.code + 40)?, entry(table.text + 24)?);
        let (is_3_13, state_bytes) = (version == 0x30d, entry(table.thread)?);
        let (created, running, distance) = if version < 0x30f { (-3, 0, 16) } else { (0, 4, 24) };
        let tasks = TaskLayout {
            modules: entry(table.modules)?,
            context: entry(table.pthread)? + 56,
            running_loop: match is_3_13 {
                true => RunningLoop::InState(state_bytes),
                false => RunningLoop::BeforeTasks { state_bytes, distance },
            },
            coroutine: Coroutine::Inline {
                frame: header + 56,
                created,
                running,
                has_top_pointer: !is_3_13,
            },
            future_state: if is_3_13 { 80 } else { 88 },
            task_waiter: if is_3_13 { 96 } else { 104 },
            closure: 56,
            tuple_items: if is_3_13 { 8 } else { 16 },
        };
        Some(Self {
            tasks,
            chain: Chain::Dummies,
            gil: Gil::PerInterpreter(entry(table.gil)?),
            first_interpreter: entry(40)?,
            next_interpreter: entry(64)?,
            first_thread: entry(72)?,
            next_thread: entry(table.thread + 16)?,
            interpreter: entry(table.thread + 24)?,
            top: entry(table.thread + 32)?,
            pthread: entry(table.pthread)?,
            caller: entry(table.frame + 8)?,
            code: entry(table.frame + 16)?,
            position: entry(table.frame + 24)?,
            locals: entry(table.frame + 32)?,
            boundary: Boundary::Owner(entry(table.frame + 40)?),
            copies: match has_copies {
                true => Some([entry(table.frame + 56)?, entry(table.code + 80)?]),
                false => None,
            },
            first_line,
            file: entry(table.code + 8)?,
            name: entry(table.code + 24)?,
            line_table: entry(table.code + 32)?,
            bytecode: entry(table.code + 72)?,
            serial: Some(first_line + 24),
            object_type: entry(table.object + 8)?,
            length: entry(table.bytes + 8)?,
            bytes_data: entry(table.bytes + 16)?,
            text_state: entry(table.text + 8)?,
            text_state_shift: if has_copies { 8 } else { 2 },
            ascii_data,
            wide_data: ascii_data + 16,
            attributes: Attributes::Inline,
            shared_keys: header + if version < 0x30f { 864 } else { 872 },
        })
    }
}
