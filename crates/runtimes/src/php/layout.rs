//! Where the fields of the engine's structures are, in bytes.

/// What differs between versions.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// `current_execute_data`, in `executor_globals`.
    pub current_frame: u64,
    /// `last`, `opcodes` and `filename`, in a `zend_op_array`. Its first and last lines follow its file.
    pub op_count: u64,
    pub ops: u64,
    pub file: u64,
}

impl Layout {
    /// By `ZEND_MODULE_API_NO`, which changes whenever a structure does.
    pub fn of(api: u32) -> Option<Self> {
        let (current_frame, op_count, ops, file) = match api {
            20210902 => (488, 68, 72, 144),  // 8.1
            20220829 => (488, 80, 88, 152),  // 8.2
            20230831 => (488, 76, 80, 144),  // 8.3
            20240924 => (488, 96, 104, 168), // 8.4
            20250925 => (512, 96, 104, 168), // 8.5
            _ => return None,
        };
        Some(Self { current_frame, op_count, ops, file })
    }
}

/// In `executor_globals`: where a fatal error would jump to, which is on the stack that runs PHP.
pub(super) const BAILOUT: u64 = 416;

/// `zend_execute_data`.
pub(super) mod frame {
    pub const OP: u64 = 0;
    pub const FUNCTION: u64 = 24;
    pub const THIS: u64 = 32;
    pub const FLAGS: u64 = 40;
    pub const CALLER: u64 = 48;
    /// `ZEND_CALL_TOP`.
    pub const CALLED_FROM_C: u32 = 1 << 17;
}

/// `zend_function`.
pub(super) mod function {
    pub const KIND: u64 = 0;
    pub const FLAGS: u64 = 4;
    pub const NAME: u64 = 8;
    pub const CLASS: u64 = 16;
    /// In that class.
    pub const CLASS_NAME: u64 = 8;

    pub const INTERNAL: u8 = 1;
    pub const USER: u8 = 2;
    pub const EVAL: u8 = 4;

    /// It is in opcache's shared memory.
    pub const IMMUTABLE: u32 = 1 << 7;
    pub const CLOSURE: u32 = 1 << 22;
    /// The closure only wraps a named function.
    pub const FAKE_CLOSURE: u32 = 1 << 23;
}

/// `zend_op`.
pub(super) mod op {
    pub const BYTES: u64 = 32;
    pub const EXTENDED_VALUE: u64 = 20;
    pub const LINE: u64 = 24;
    pub const OPCODE: u64 = 28;
    /// From 8.4 these call an internal function without making a frame for it.
    pub const FRAMELESS_CALLS: core::ops::RangeInclusive<u8> = 204..=207;
}

/// `zend_generator`.
pub(super) mod generator {
    pub const FRAME: u64 = 56;
    /// `node.parent`: the one that it yields from.
    pub const DELEGATE: u64 = 152;
    /// `execute_fake`.
    pub const PLACEHOLDER: u64 = 184;
}

/// `zend_string`.
pub(super) mod string {
    pub const TYPE: u64 = 4;
    pub const LENGTH: u64 = 16;
    pub const TEXT: u64 = 24;
    /// In the low four bits of its type.
    pub const IS_STRING: u8 = 6;
}

/// `HashTable`, and the `zend_module_entry` that the registry of modules points to.
pub(super) mod registry {
    pub const BUCKETS: u64 = 16;
    pub const USED: u64 = 24;
    pub const API: u64 = 4;
}

/// `sapi_globals`.
pub(super) mod sapi {
    pub const SERVER_CONTEXT: u64 = 0;
    pub const REQUEST_URI: u64 = 48;
    pub const IS_STARTED: u64 = 436;
}

/// `fcgi_request`, and the buckets of its parameters.
pub(super) mod fastcgi {
    pub const BUCKETS: u64 = 8296;
    pub const BUCKET_COUNT: u64 = 128;
    pub const NAME: u64 = 8;
    pub const VALUE: u64 = 24;
    pub const NEXT: u64 = 32;
}

/// An element of the list `zend_extensions`, which holds a `zend_extension`.
pub(super) mod extension {
    pub const NEXT: u64 = 0;
    pub const STARTUP: u64 = 56;
}
