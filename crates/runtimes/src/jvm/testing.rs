//! A HotSpot that a test builds in memory, with the tables that describe it.

use softstep_unwind::Module;

use crate::testing::FakeProcess;

const ROW_BYTES: u64 = 48;
const SEGMENT_BITS: u64 = 8;
const HEAP_BYTES: u64 = 16 << SEGMENT_BITS;
const BLOCK_HEADER_BYTES: u64 = 16;
const COMPILED_BYTES: u64 = 128;
const BODY_BYTES: u64 = 48;
const POOL_BYTES: u64 = 16;

/// Each structure's size and its members, which are one word each and in this order.
const STRUCTURES: &[(&str, u64, &[&str])] = &[
    ("CodeHeap", 0, &["_memory", "", "_segmap", "", "_log2_segment_size"]),
    ("VirtualSpace", 0, &["_low", "_high"]),
    ("GrowableArrayBase", 0, &["_len"]),
    ("GrowableArray<int>", 0, &["", "_data"]),
    ("HeapBlock", BLOCK_HEADER_BYTES, &[]),
    ("HeapBlock::Header", 0, &["_used"]),
    ("StubQueue", 0, &["_stub_buffer", "_buffer_limit"]),
    (
        "CodeBlob",
        0,
        &["_name", "_header_size", "_frame_size", "_frame_complete_offset", "_code_offset"],
    ),
    (
        "nmethod",
        COMPILED_BYTES,
        &[
            "",
            "",
            "",
            "",
            "",
            "_method",
            "_compile_id",
            "_comp_level",
            "_stub_offset",
            "_orig_pc_offset",
            "_scopes_pcs_offset",
            "_dependencies_offset",
            "_scopes_data_offset",
            "_metadata_offset",
        ],
    ),
    ("PcDesc", 16, &["_pc_offset", "_scope_decode_offset"]),
    ("Method", 0, &["_constMethod"]),
    (
        "ConstMethod",
        BODY_BYTES,
        &["_constants", "_flags", "_code_size", "_name_index", "_signature_index"],
    ),
    ("ConstantPool", POOL_BYTES, &["_pool_holder"]),
    ("Klass", 0, &["_name"]),
    ("Symbol", 0, &["", "_length", "_body"]),
    ("JVMFlag", 24, &["_name", "_addr", "_flags"]),
];

pub struct FakeMachine {
    pub process: FakeProcess,
    pub module: Module,
    /// The address of `DebugNonSafepoints`.
    pub flag: u64,
    /// The variable that is set once the machine has started.
    pub call_stub_variable: u64,
    /// A return address in the interpreter.
    pub in_interpreter: u64,
    pub call_stub_return: u64,
    heap: u64,
    segment_map: u64,
}

fn text(process: &mut FakeProcess, text: &str) -> u64 {
    let address = process.allocate(text.len() as u64 + 1);
    process.write(address, text.as_bytes());
    address
}

fn words(process: &mut FakeProcess, words: &[u64]) -> u64 {
    let fields = Vec::from_iter((0..).step_by(8).zip(words.iter().copied()));
    process.object(8 * words.len() as u64 + 64, &fields)
}

/// Exports the tables of members and of sizes. A row is an owner, a member, a type, whether it is
/// static, and an offset, an address or a size.
fn publish(process: &mut FakeProcess, module: &Module, variables: &[(&str, &str, u64)]) {
    let (mut members, mut sizes) = (Vec::new(), Vec::new());
    let mut row = |rows: &mut Vec<u64>, owner, member, is_static, place| {
        let texts = [owner, member, "address"].map(|it| text(process, it));
        rows.extend(texts.into_iter().chain([is_static, place, 0]));
    };
    for &(owner, bytes, names) in STRUCTURES {
        row(&mut sizes, owner, "", 0, bytes);
        let named = names.iter().zip((0..).step_by(8)).filter(|(name, _)| !name.is_empty());
        named.for_each(|(name, offset)| row(&mut members, owner, name, 0, offset));
    }
    variables.iter().for_each(|&(owner, name, address)| row(&mut members, owner, name, 1, address));
    let exports = [
        ("gHotSpotVMStructs", words(process, &members)),
        ("gHotSpotVMTypes", words(process, &sizes)),
        ("gHotSpotVMStructEntryArrayStride", ROW_BYTES),
        ("gHotSpotVMTypeEntryArrayStride", ROW_BYTES),
        ("gHotSpotVMStructEntryTypeNameOffset", 0),
        ("gHotSpotVMTypeEntryTypeNameOffset", 0),
        ("gHotSpotVMStructEntryFieldNameOffset", 8),
        ("gHotSpotVMStructEntryTypeStringOffset", 16),
        ("gHotSpotVMStructEntryIsStaticOffset", 24),
        ("gHotSpotVMStructEntryOffsetOffset", 32),
        ("gHotSpotVMStructEntryAddressOffset", 32),
        ("gHotSpotVMTypeEntrySizeOffset", 32),
    ];
    for (name, value) in exports {
        let address = words(process, &[value]);
        process.export(module, name, address);
    }
}

impl FakeMachine {
    /// A JDK 17 that has yet to generate its call stub.
    pub fn starting() -> Self {
        let mut fake = FakeProcess::default();
        let process = &mut fake;
        let module = process.load();
        let (heap, segment_map) = (process.allocate(HEAP_BYTES), process.allocate(16));
        process.write(segment_map, &[0xff; 16]);
        let record =
            words(process, &[heap, heap + HEAP_BYTES, segment_map, segment_map + 16, SEGMENT_BITS]);
        let (heaps, flag) = (words(process, &[record]), process.allocate(8));
        let flag_name = text(process, "DebugNonSafepoints");
        let values = [
            ("Abstract_VM_Version", "_vm_major_version", 17),
            ("CodeCache", "_heaps", words(process, &[1, heaps])),
            ("AbstractInterpreter", "_code", words(process, &[heap, 64])),
            ("JVMFlag", "flags", words(process, &[flag_name, flag, 0])),
            ("StubRoutines", "_call_stub_return_address", 0),
        ];
        let variables = values.map(|(owner, name, value)| (owner, name, words(process, &[value])));
        publish(process, &module, &variables);
        Self {
            process: fake,
            module,
            flag,
            call_stub_variable: variables[4].2,
            in_interpreter: heap + 32,
            call_stub_return: heap + 96,
            heap,
            segment_map,
        }
    }

    pub fn start(&mut self) {
        self.process.set(self.call_stub_variable, self.call_stub_return);
    }

    /// A method of the class `app/Main`, and the address of its bytecode. That has 8 bytes, of
    /// which the first 4 are on line 5 and the rest on line 7.
    pub fn method(&mut self, name: &str) -> (u64, u64) {
        let process = &mut self.process;
        let [class, name, signature] = ["app/Main", name, "()V"].map(|text| {
            let symbol = words(process, &[0, text.len() as u64]);
            process.write(symbol + 16, text.as_bytes());
            symbol
        });
        let class = words(process, &[class]);
        let pool = words(process, &[class, 0, name, signature]);
        let body = words(process, &[pool, 1, 8, 0, 1]);
        process.write(body + BODY_BYTES + 8, &[5, 4 << 3 | 2]);
        (words(process, &[body]), body + BODY_BYTES)
    }

    /// Compiles `outer`, with a frame of this size and `inner` inlined. Gives the address at which
    /// the 32 bytes of code start, all of which come from `inner`'s first line.
    pub fn compile(&mut self, outer: u64, inner: u64, frame_bytes: u64) -> u64 {
        const CODE: u64 = COMPILED_BYTES;
        const PCS: u64 = CODE + 32;
        const SCOPES: u64 = PCS + 16;
        const METHODS: u64 = SCOPES + 8;
        let block = self.heap + (1 << SEGMENT_BITS);
        let blob = block + BLOCK_HEADER_BYTES;
        self.process.write(self.segment_map + 1, &[0]);
        self.process.set(block, 1);
        let header = [0, COMPILED_BYTES, frame_bytes / 8, 0, CODE, outer, 1, 4, PCS, 0];
        let header = header.into_iter().chain([PCS, SCOPES, SCOPES, METHODS]);
        header.zip((blob..).step_by(8)).for_each(|(word, at)| self.process.set(at, word));
        let rest = [(PCS, 32), (PCS + 8, 4), (METHODS, outer), (METHODS + 8, inner)];
        rest.into_iter().for_each(|(offset, word)| self.process.set(blob + offset, word));
        // A scope is its caller's, a method, and one more than the index of a bytecode.
        self.process.write(blob + SCOPES, &[0, 0, 1, 6, 1, 2, 1]);
        blob + CODE
    }
}
