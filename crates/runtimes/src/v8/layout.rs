//! Where things are in each version of V8.
//!
//! V8 exports its numbers for types under stable names. The symbols for offsets come and go, and
//! some are wrong, so those are listed here by version.

use super::bytecodes::{self, Operands};

// Offsets that every version shares.
pub const MAP_TYPE: u64 = 12;
/// An array's length is a small integer. Its elements follow.
pub const ARRAY_LENGTH: u64 = 8;
pub const ARRAY_DATA: u64 = 16;
/// A function's bytecode, or its baseline code.
pub const SHARED_DATA: u64 = 8;
pub const SCRIPT_SOURCE: u64 = 8;
pub const SCRIPT_NAME: u64 = 16;
pub const SCRIPT_LINE_OFFSET: u64 = 24;
pub const SCRIPT_COLUMN_OFFSET: u64 = 32;
pub const SCRIPT_ID: u64 = 64;
/// Up to Node.js 20, a debugger puts a `DebugInfo` in the place of a function's script.
pub const DEBUG_INFO_SCRIPT: u64 = 24;
pub const SCOPE_LOCAL_COUNT: u64 = 24;

/// So many types follow that of `JSFunction`, for its subclasses.
const FUNCTION_KINDS: u16 = 16;

/// A major and a minor number.
pub type Version = (u32, u32);

/// The numbers in the maps of objects.
#[derive(Clone, Default)]
pub struct Types {
    pub function: u16,
    pub last_function: u16,
    pub shared: u16,
    pub script: u16,
    pub debug_info: u16,
    pub scope: u16,
    pub bytecode: u16,
    pub code: u16,
    /// The object that machine code lies in.
    pub instructions: u16,
    pub bytes: [u16; 2],
}

/// The fields of a `Code`.
#[derive(Clone, Copy)]
pub struct CodeFields {
    /// How far the instructions are from the start of the object that they lie in.
    pub header_bytes: u64,
    /// Whether that object is an `InstructionStream`, which points to its `Code`.
    pub is_apart: bool,
    /// Optimised code's `DeoptimizationData`, or baseline code's bytecode.
    pub data: u64,
    /// Optimised code's source positions, or baseline code's lengths for each bytecode.
    pub positions: u64,
    pub flags: u64,
    pub size: u64,
    pub baseline_kind: u32,
    pub regexp_kind: u32,
}

#[derive(Clone)]
pub struct Layout {
    pub types: Types,
    pub code: CodeFields,
    pub function_shared: u64,
    /// The name of a `SharedFunctionInfo`, or its `ScopeInfo`. The others follow at fixed distances.
    pub shared_name: u64,
    pub script_source_url: u64,
    /// Whether a `ScopeInfo` has its place in the source before its variables.
    pub has_early_scope_position: bool,
    pub bytecode_positions: u64,
    pub bytecode_header_bytes: u64,
    /// The index of the literals in `DeoptimizationData`. The others follow at fixed distances.
    pub literals_index: u64,
    /// How many flags are packed below each distance in a table of source positions.
    pub position_flags: u32,
    /// Where a table of safepoints has its count of entries.
    pub safepoint_count: u64,
    pub operands: &'static Operands,
    pub builtin_exit_frame: u64,
    pub wasm_frame: Option<u64>,
}

impl Layout {
    /// `constant` gives the value of an exported `int`. `None` for a version that no release of
    /// Node.js 18 to 26 has, and for a build with compressed pointers.
    pub fn new(version: Version, constant: impl Fn(&str) -> Option<u32>) -> Option<Self> {
        let operands = bytecodes::of_version(version)?;
        constant("v8dbg_TaggedSize").filter(|&bytes| bytes == 8)?;
        let since = |first: Version, before: u64, after: u64| match version >= first {
            true => after,
            false => before,
        };
        let (header_bytes, data, flags, size) = match version {
            (..11, _) => (128, 16, 48, 40),
            (11, 3) => (16, 16, 48, 56),
            (11, _) => (32, 8, 40, 44),
            (12, _) => (32, 8, 48, 52),
            _ => (32, 8, 52, 56),
        };
        Some(Self {
            types: Types::read(|name| constant(name).map(|number| number as u16))?,
            code: CodeFields {
                header_bytes,
                is_apart: version >= (11, 0),
                data,
                positions: data + 8,
                flags,
                size,
                baseline_kind: constant("v8dbg_CodeKindBaseline")?,
                regexp_kind: since((14, 6), 3, 4) as u32,
            },
            function_shared: since((11, 8), 24, 32),
            shared_name: since((12, 9), 16, 24),
            script_source_url: since((11, 3), 104, 112),
            has_early_scope_position: version >= (12, 9),
            bytecode_positions: since((12, 4), 32, 24),
            bytecode_header_bytes: constant("v8dbg_class_BytecodeArray__data__uintptr_t")?.into(),
            literals_index: since((13, 6), 2, 3),
            position_flags: since((14, 1), 1, 2) as u32,
            safepoint_count: since((13, 6), 0, 4),
            operands,
            builtin_exit_frame: constant("v8dbg_frametype_BuiltinExitFrame")?.into(),
            wasm_frame: constant("v8dbg_frametype_WasmFrame").map(u64::from),
        })
    }

    pub fn shared_script(&self) -> u64 {
        self.shared_name + 16
    }

    /// Of the four bytes that number a function within its script.
    pub fn shared_literal_id(&self) -> u64 {
        self.shared_name + 36
    }
}

impl Types {
    fn read(number: impl Fn(&str) -> Option<u16>) -> Option<Self> {
        let function = number("v8dbg_type_JSFunction__JS_FUNCTION_TYPE")?;
        let code = number("v8dbg_type_Code__CODE_TYPE")?;
        let bytes = number("v8dbg_type_ByteArray__BYTE_ARRAY_TYPE")?;
        let stream = number("v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE");
        let trusted_bytes = number("v8dbg_type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE");
        Some(Self {
            function,
            last_function: function.checked_add(FUNCTION_KINDS)?,
            shared: number("v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
            script: number("v8dbg_type_Script__SCRIPT_TYPE")?,
            debug_info: number("v8dbg_type_DebugInfo__DEBUG_INFO_TYPE")?,
            scope: number("v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE")?,
            bytecode: number("v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
            code,
            instructions: stream.unwrap_or(code),
            bytes: [bytes, trusted_bytes.unwrap_or(bytes)],
        })
    }
}
