//! The offsets, sizes and addresses that a walk needs, from HotSpot's own tables.

use softstep_unwind::Memory;

use crate::process::Flag;
use crate::read::Fields;

const COARSE_INLINING: &str = "a JVM that was running already has noted its inlined methods only at \
    safepoints, so their time may read as a caller's or a neighbour's; start it under softstep, or \
    with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";

const ABSENT: u64 = u64::MAX;
const MAX_ROWS: u64 = 4096;
const WIDTH_SHIFT: u32 = 56;
const SIGNED: u64 = 1 << 63;

macro_rules! fields {
    ($($name:ident = $($owner:literal)|+, $($member:literal)|+;)*) => {
        /// A member of a structure, a static variable, or with the member "" a structure's size.
        #[derive(Clone, Copy)]
        pub(super) enum Field { $($name,)* }

        const WANTED: &[(&[&str], &[&str])] = &[$((&[$($owner),+], &[$($member),+]),)*];
    };
}

fields! {
    Version = "Abstract_VM_Version", "_vm_major_version";
    HeapMemory = "CodeHeap", "_memory";
    HeapMap = "CodeHeap", "_segmap";
    HeapSegmentBits = "CodeHeap", "_log2_segment_size";
    SpaceLow = "VirtualSpace", "_low";
    SpaceHigh = "VirtualSpace", "_high";
    BlockSize = "HeapBlock", "";
    BlockUsed = "HeapBlock::Header", "_used";
    Interpreter = "AbstractInterpreter", "_code";
    QueueStart = "StubQueue", "_stub_buffer";
    QueueLength = "StubQueue", "_buffer_limit";
    CallStubReturn = "StubRoutines", "_call_stub_return_address";
    BlobName = "CodeBlob", "_name";
    BlobHeaderSize = "CodeBlob", "_header_size";
    BlobFrameWords = "CodeBlob", "_frame_size";
    BlobFrameComplete = "CodeBlob", "_frame_complete_offset";
    CompiledSize = "nmethod", "";
    CompiledMethod = "nmethod" | "CompiledMethod", "_method";
    CompiledId = "nmethod", "_compile_id";
    CompiledLevel = "nmethod", "_comp_level";
    CompiledStubs = "nmethod", "_stub_offset";
    CompiledOriginalPc = "nmethod", "_orig_pc_offset";
    CompiledPcs = "nmethod", "_scopes_pcs_offset";
    PcSize = "PcDesc", "";
    PcOffset = "PcDesc", "_pc_offset";
    PcScope = "PcDesc", "_scope_decode_offset";
    MethodBody = "Method", "_constMethod";
    BodySize = "ConstMethod", "";
    BodyPool = "ConstMethod", "_constants";
    BodyFlags = "ConstMethod", "_flags" | "_flags._flags";
    BodyCodeSize = "ConstMethod", "_code_size";
    BodyName = "ConstMethod", "_name_index";
    BodySignature = "ConstMethod", "_signature_index";
    PoolSize = "ConstantPool", "";
    PoolClass = "ConstantPool", "_pool_holder";
    ClassName = "Klass", "_name";
    SymbolLength = "Symbol", "_length";
    SymbolText = "Symbol", "_body";
    // A walk can do without any one of the rest, or they differ between versions.
    OnlyHeap = "CodeCache", "_heap";
    Heaps = "CodeCache", "_heaps";
    ArrayLength = "GrowableArrayBase" | "GenericGrowableArray", "_len";
    ArrayData = "GrowableArray<int>", "_data";
    BlobCodeBegin = "CodeBlob", "_code_begin";
    BlobCodeOffset = "CodeBlob", "_code_offset";
    BlobDataOffset = "CodeBlob", "_data_offset";
    BlobMutableData = "CodeBlob", "_mutable_data";
    BlobRelocationSize = "CodeBlob", "_relocation_size";
    CompiledImmutableData = "nmethod", "_immutable_data";
    CompiledScopesBegin = "CompiledMethod", "_scopes_data_begin";
    CompiledScopesOffset = "nmethod", "_scopes_data_offset";
    CompiledDependencies = "nmethod", "_dependencies_offset";
    CompiledMetadata = "nmethod", "_metadata_offset";
    PoolSourceFile = "ConstantPool", "_source_file_name_index";
    ClassSourceFile = "InstanceKlass", "_source_file_name_index";
    SymbolUsers = "Symbol", "_refcount";
    NewestThread = "Threads", "_thread_list";
    ThreadNext = "JavaThread", "_next";
    Threads = "ThreadsSMRSupport", "_java_thread_list";
    ThreadsLength = "ThreadsList", "_length";
    ThreadsArray = "ThreadsList", "_threads";
    ThreadSystem = "JavaThread" | "Thread", "_osthread";
    ThreadObject = "JavaThread", "_threadObj";
    ThreadAnchor = "JavaThread", "_anchor";
    SystemThreadId = "OSThread", "_thread_id";
    ThreadStackBase = "JavaThread" | "Thread", "_stack_base";
    ThreadStackSize = "JavaThread" | "Thread", "_stack_size";
    ThreadPendingMonitor = "JavaThread" | "Thread", "_current_pending_monitor";
    ThreadOwnerId = "JavaThread", "_monitor_owner_id";
    ThreadLockStack = "JavaThread", "_lock_stack";
    LockStackTop = "LockStack", "_top";
    LockStackBase = "LockStack", "_base[0]";
    MonitorOwner = "ObjectMonitor", "_owner";
    MonitorObject = "ObjectMonitor", "_object";
    ClassBase = "CompressedKlassPointers" | "Universe", "_base" | "_narrow_klass._base";
    ClassShift = "CompressedKlassPointers" | "Universe", "_shift" | "_narrow_klass._shift";
    AnchorSp = "JavaFrameAnchor", "_last_Java_sp";
    AnchorPc = "JavaFrameAnchor", "_last_Java_pc";
    AnchorFp = "JavaFrameAnchor", "_last_Java_fp";
    ReferenceBase = "CompressedOops" | "Universe", "_base" | "_narrow_oop._base";
    ReferenceShift = "CompressedOops" | "Universe", "_shift" | "_narrow_oop._shift";
    Flags = "JVMFlag" | "Flag", "flags";
    FlagSize = "JVMFlag" | "Flag", "";
    FlagName = "JVMFlag" | "Flag", "_name";
    FlagAddress = "JVMFlag" | "Flag", "_addr";
    FlagOrigin = "JVMFlag" | "Flag", "_flags";
    // For virtual threads.
    ThreadMounted = "JavaThread", "_vthread";
    ClassFields = "InstanceKlass", "_fieldinfo_stream";
    ClassPool = "InstanceKlass", "_constants";
    ClassParent = "Klass", "_super";
    ClassLayout = "Klass", "_layout_helper";
    ClassMirror = "Klass", "_java_mirror";
    ClassLoader = "Klass", "_class_loader_data";
    ClassNext = "Klass", "_next_link";
    LoaderClasses = "ClassLoaderData", "_klasses";
    Heap = "Universe", "_collectedHeap";
    HeapCollections = "CollectedHeap", "_total_collections";
    HeapIsCollecting = "CollectedHeap", "_is_gc_active" | "_is_stw_gc_active";
}

/// For each field, its offset or address, with its width in the top byte.
#[derive(Clone)]
pub struct Layout([u64; Layout::WORDS]);

/// The start of a C string.
fn text<'a>(memory: &impl Memory, address: u64, buffer: &'a mut [u8; 48]) -> &'a [u8] {
    let bytes = memory.bytes(address, buffer.len() as u64).take_while(|&byte| byte != 0);
    let length = buffer.iter_mut().zip(bytes).map(|(place, byte)| *place = byte).count();
    &buffer[..length]
}

fn width(type_name: &[u8]) -> u64 {
    let (bytes, sign) = match type_name.strip_prefix(b"const ").unwrap_or(type_name) {
        b"bool" | b"CompLevel" => (1, 0),
        b"u2" | b"uint16_t" | b"unsigned short" => (2, 0),
        b"int16_t" => (2, SIGNED),
        b"int" | b"jint" | b"uint" | b"u4" | b"pid_t" | b"OSThread::thread_id_t" => (4, SIGNED),
        b"JVMFlag::Flags" | b"Flag::Flags" | b"unsigned int" => (4, 0),
        _ => (8, 0),
    };
    bytes << WIDTH_SHIFT | sign
}

impl Layout {
    /// Its length.
    const WORDS: usize = WANTED.len();
    /// What tells HotSpot's library from any other.
    pub const SYMBOL: &str = "gHotSpotVMStructs";

    /// Reads the tables. `None` if they are of an unknown version, or not filled in yet.
    pub fn read(memory: &impl Memory, symbol: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let value = |name| memory.word(symbol(name)?);
        let mut layout = Self([ABSENT; Self::WORDS]);
        let mut buffers = [[0; 48]; 3];
        let mut scan = |table,
                        stride,
                        owner,
                        member: Option<u64>,
                        found: &dyn Fn(u64, &mut [u8; 48]) -> Option<u64>| {
            let [owner_buffer, member_buffer, type_buffer] = &mut buffers;
            let (table, stride, owner) = (value(table)?, value(stride)?, value(owner)?);
            for row in (0..MAX_ROWS).map(|index| table.wrapping_add(index.wrapping_mul(stride))) {
                let Some(name @ 1..) = memory.at(row, owner) else { break };
                let owner = text(memory, name, owner_buffer);
                let is_among =
                    |names: &[&str], name| names.iter().any(|known| known.as_bytes() == name);
                if WANTED.iter().any(|(owners, _)| is_among(owners, owner)) {
                    let member = member
                        .and_then(|at| memory.at(row, at))
                        .map_or(&[][..], |at| text(memory, at, member_buffer));
                    if let Some(index) = WANTED.iter().position(|(owners, members)| {
                        is_among(owners, owner) && is_among(members, member)
                    }) {
                        layout.0[index] = found(row, type_buffer)?;
                    }
                }
            }
            Some(())
        };
        let [member, type_name, is_static, offset, address, size] = [
            "gHotSpotVMStructEntryFieldNameOffset",
            "gHotSpotVMStructEntryTypeStringOffset",
            "gHotSpotVMStructEntryIsStaticOffset",
            "gHotSpotVMStructEntryOffsetOffset",
            "gHotSpotVMStructEntryAddressOffset",
            "gHotSpotVMTypeEntrySizeOffset",
        ]
        .map(value);
        let place = |row, buffer: &mut [u8; 48]| {
            let place = memory
                .at(row, if memory.u32_at(row, is_static?)? == 0 { offset? } else { address? })?;
            Some(place | width(text(memory, memory.at(row, type_name?)?, buffer)))
        };
        scan(
            Self::SYMBOL,
            "gHotSpotVMStructEntryArrayStride",
            "gHotSpotVMStructEntryTypeNameOffset",
            Some(member?),
            &place,
        )?;
        scan(
            "gHotSpotVMTypes",
            "gHotSpotVMTypeEntryArrayStride",
            "gHotSpotVMTypeEntryTypeNameOffset",
            None,
            &|row, _| memory.at(row, size?),
        )?;

        let has_any =
            |fields: [Field; 2]| fields.iter().any(|&field| layout.place(field).is_some());
        let is_whole = !layout.0[..=Field::SymbolText as usize].contains(&ABSENT)
            && has_any([Field::OnlyHeap, Field::Heaps])
            && has_any([Field::BlobCodeBegin, Field::BlobCodeOffset])
            && has_any([Field::CompiledScopesBegin, Field::CompiledScopesOffset])
            && has_any([Field::CompiledMetadata, Field::BlobMutableData]);
        is_whole.then_some(layout)
    }

    /// One of the areas of the code cache. JDK 8 has only one.
    pub(super) fn code_heap(&self, memory: &impl Memory, index: u64) -> Option<u64> {
        if self.is_jdk_8() {
            return self.get(memory, 0, Field::OnlyHeap).filter(|_| index == 0);
        }
        let heaps = self.get(memory, 0, Field::Heaps)?;
        self.get(memory, heaps, Field::ArrayLength).filter(|&length| index < length)?;
        memory.at(self.get(memory, heaps, Field::ArrayData)?, index * 8)
    }

    /// That JDK's HotSpot calls itself version 25, so it is known by its code cache.
    #[inline]
    pub(super) fn is_jdk_8(&self) -> bool {
        self.place(Field::OnlyHeap).is_some()
    }

    /// The JDK's major version.
    pub fn version(&self, memory: &impl Memory) -> Option<u64> {
        if self.is_jdk_8() { Some(8) } else { self.get(memory, 0, Field::Version) }
    }

    /// The kernel's id for one of HotSpot's `JavaThread`s.
    pub fn tid_of(&self, memory: &impl Memory, thread: u64) -> Option<u32> {
        let system_thread = self.get(memory, thread, Field::ThreadSystem)?;
        self.get(memory, system_thread, Field::SystemThreadId)?.try_into().ok()
    }

    /// A member's offset, a variable's address, or a structure's size.
    #[inline]
    pub(super) fn place(&self, field: Field) -> Option<u64> {
        Some(self.0[field as usize])
            .filter(|&word| word != ABSENT)
            .map(|word| word & ((1 << WIDTH_SHIFT) - 1))
    }

    /// A member of the structure at `base`, or with `base` 0 a variable.
    #[inline]
    pub(super) fn get(&self, memory: &impl Memory, base: u64, field: Field) -> Option<u64> {
        let (word, part) = (self.0[field as usize], memory.part_at(base, self.place(field)?)?);
        let spare_bits = 64 - 8 * (word >> WIDTH_SHIFT & 0xf).clamp(1, 8);
        Some(if word & SIGNED == 0 {
            part << spare_bits >> spare_bits
        } else {
            ((part << spare_bits) as i64 >> spare_bits) as u64
        })
    }

    /// `DebugNonSafepoints`, if it is off and the user has not set it. The machine must have read
    /// its flags.
    ///
    /// Without it the compiler says where code came from only at safepoints, and time in inlined
    /// methods goes to the wrong ones. The code that it generates is the same.
    pub fn inlining_flag(&self, memory: &impl Memory) -> Option<Flag> {
        let address = self.unset_flag(memory, "DebugNonSafepoints")?;
        (memory.u8_at(address, 0)? == 0).then_some(Flag { address, if_late: COARSE_INLINING })
    }

    /// Whether the collector moves objects while the program runs.
    pub(super) fn moves_concurrently(&self, memory: &impl Memory) -> bool {
        ["UseZGC", "UseShenandoahGC"].into_iter().any(|name| self.is_on(memory, name) == Some(true))
    }

    /// The value of a flag that is on or off.
    pub fn is_on(&self, memory: &impl Memory, name: &str) -> Option<bool> {
        Some(memory.u8_at(self.get(memory, self.flag(memory, name)?, Field::FlagAddress)?, 0)? != 0)
    }

    /// The address of a flag's value, unless the user has set it.
    fn unset_flag(&self, memory: &impl Memory, name: &str) -> Option<u64> {
        const ORIGIN: u64 = 7;
        let flag = self.flag(memory, name)?;
        self.get(memory, flag, Field::FlagAddress).filter(|_| {
            self.get(memory, flag, Field::FlagOrigin).is_some_and(|flags| flags & ORIGIN == 0)
        })
    }

    fn flag(&self, memory: &impl Memory, name: &str) -> Option<u64> {
        let (first, size) = (self.get(memory, 0, Field::Flags)?, self.place(Field::FlagSize)?);
        let flags = (0..MAX_ROWS).map(|index| first.wrapping_add(index * size));
        let mut named = flags.map_while(|flag| {
            Some((flag, self.get(memory, flag, Field::FlagName).filter(|&name| name != 0)?))
        });
        named
            .find(|&(_, address)| text(memory, address, &mut [0; 48]) == name.as_bytes())
            .map(|it| it.0)
    }
}
