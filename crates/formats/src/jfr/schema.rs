//! The encoding of numbers and text, and the description of the types that a file uses.

use rustc_hash::FxHashMap;

use super::METADATA_EVENT;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Boolean = 2,
    Char,
    Float,
    Double,
    Byte,
    Short,
    Int,
    Long,
    Text,
    Timestamp,
    Sample,
    WallSample,
    Setting,
    Thread,
    ThreadState,
    StackTrace,
    StackFrame,
    FrameKind,
    Method,
    Class,
    ClassLoader,
    Package,
    Symbol,
    Allocation,
    LiveObject,
    Malloc,
    Free,
    Timespan,
    MonitorEnter,
    ThreadPark,
    NativeLock,
}

/// How a field holds its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Held {
    Inline,
    ByKey,
    AsArray,
    /// A time.
    AsTicks,
    /// A duration.
    AsSpan,
}

type Field = (&'static str, Type, Held);
type Attribute<'a> = [&'a str; 2];

/// Each type's name, an attribute of it, and its fields in the order in which they are written.
const TYPES: &[(Type, &str, Option<Attribute>, &[Field])] = {
    use Held::{AsArray, AsSpan, AsTicks, ByKey, Inline};
    use Type::*;
    const SIMPLE: Option<Attribute> = Some(["simpleType", "true"]);
    &[
        // Readers look for the primitive types whether or not a field has them.
        (Boolean, "boolean", None, &[]),
        (Char, "char", None, &[]),
        (Float, "float", None, &[]),
        (Double, "double", None, &[]),
        (Byte, "byte", None, &[]),
        (Short, "short", None, &[]),
        (Int, "int", None, &[]),
        (Long, "long", None, &[]),
        (Text, "java.lang.String", None, &[]),
        (
            Timestamp,
            "jdk.jfr.Timestamp",
            Some(["superType", "java.lang.annotation.Annotation"]),
            &[("value", Text, Inline)],
        ),
        (
            Timespan,
            "jdk.jfr.Timespan",
            Some(["superType", "java.lang.annotation.Annotation"]),
            &[("value", Text, Inline)],
        ),
        (
            Sample,
            "jdk.ExecutionSample",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("sampledThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("state", ThreadState, ByKey),
            ],
        ),
        (
            WallSample,
            "profiler.WallClockSample",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("sampledThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("state", ThreadState, ByKey),
                ("samples", Int, Inline),
            ],
        ),
        (
            Allocation,
            "jdk.ObjectAllocationInNewTLAB",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("eventThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("objectClass", Class, ByKey),
                ("allocationSize", Long, Inline),
                ("tlabSize", Long, Inline),
            ],
        ),
        (
            LiveObject,
            "profiler.LiveObject",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("eventThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("objectClass", Class, ByKey),
                ("allocationSize", Long, Inline),
                ("allocationTime", Long, AsTicks),
            ],
        ),
        (
            Malloc,
            "profiler.Malloc",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("eventThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("address", Long, Inline),
                ("size", Long, Inline),
            ],
        ),
        (
            Free,
            "profiler.Free",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("eventThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("address", Long, Inline),
            ],
        ),
        (
            MonitorEnter,
            "jdk.JavaMonitorEnter",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("duration", Long, AsSpan),
                ("eventThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("monitorClass", Class, ByKey),
                ("previousOwner", Thread, ByKey),
                ("address", Long, Inline),
            ],
        ),
        (
            ThreadPark,
            "jdk.ThreadPark",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("duration", Long, AsSpan),
                ("eventThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("parkedClass", Class, ByKey),
                ("timeout", Long, AsSpan),
                ("until", Long, AsTicks),
                ("address", Long, Inline),
            ],
        ),
        (
            NativeLock,
            "profiler.NativeLock",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("duration", Long, AsSpan),
                ("eventThread", Thread, ByKey),
                ("stackTrace", StackTrace, ByKey),
                ("address", Long, Inline),
            ],
        ),
        (
            Setting,
            "jdk.ActiveSetting",
            Some(["superType", "jdk.jfr.Event"]),
            &[
                ("startTime", Long, AsTicks),
                ("id", Long, Inline),
                ("name", Text, Inline),
                ("value", Text, Inline),
            ],
        ),
        (
            Thread,
            "java.lang.Thread",
            None,
            &[
                ("osName", Text, Inline),
                ("osThreadId", Long, Inline),
                ("javaName", Text, Inline),
                ("javaThreadId", Long, Inline),
            ],
        ),
        (ThreadState, "jdk.types.ThreadState", SIMPLE, &[("name", Text, Inline)]),
        (
            StackTrace,
            "jdk.types.StackTrace",
            None,
            &[("truncated", Boolean, Inline), ("frames", StackFrame, AsArray)],
        ),
        (
            StackFrame,
            "jdk.types.StackFrame",
            None,
            &[
                ("method", Method, ByKey),
                ("lineNumber", Int, Inline),
                ("bytecodeIndex", Int, Inline),
                ("type", FrameKind, ByKey),
            ],
        ),
        (FrameKind, "jdk.types.FrameType", SIMPLE, &[("description", Text, Inline)]),
        (
            Method,
            "jdk.types.Method",
            None,
            &[
                ("type", Class, ByKey),
                ("name", Symbol, ByKey),
                ("descriptor", Symbol, ByKey),
                ("modifiers", Int, Inline),
                ("hidden", Boolean, Inline),
            ],
        ),
        (
            Class,
            "java.lang.Class",
            None,
            &[
                ("classLoader", ClassLoader, ByKey),
                ("name", Symbol, ByKey),
                ("package", Package, ByKey),
                ("modifiers", Int, Inline),
            ],
        ),
        (
            ClassLoader,
            "jdk.types.ClassLoader",
            None,
            &[("type", Class, ByKey), ("name", Symbol, ByKey)],
        ),
        (Package, "jdk.types.Package", None, &[("name", Symbol, ByKey)]),
        (Symbol, "jdk.types.Symbol", SIMPLE, &[("string", Text, Inline)]),
    ]
};

#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    /// Seven bits to a byte, but eight in the ninth.
    pub fn numbers(&mut self, numbers: &[u64]) -> &mut Self {
        for &(mut number) in numbers {
            for _ in 0..8 {
                if number >= 0x80 {
                    self.0.push(number as u8 | 0x80);
                    number >>= 7;
                }
            }
            self.0.push(number as u8);
        }
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        const UTF_8: u64 = 3;
        self.numbers(&[UTF_8, text.len() as u64]).0.extend(text.as_bytes());
        self
    }

    /// Adds an event, whose size includes the size.
    pub fn event(&mut self, body: &[u8]) {
        let size = (1..)
            .map(|digits| (digits, body.len() as u64 + digits))
            .find(|(digits, size)| size >> (7 * digits) == 0);
        self.numbers(&[size.map_or(0, |(_, size)| size)]).0.extend(body);
    }
}

/// A tree of elements, whose strings are stored apart.
#[derive(Default)]
struct Tree {
    strings: Bytes,
    indices: FxHashMap<String, u64>,
    elements: Bytes,
}

impl Tree {
    fn string(&mut self, text: &str) {
        let next = self.indices.len() as u64;
        let index =
            *self.indices.entry(text.into()).or_insert_with(|| (self.strings.text(text), next).1);
        self.elements.numbers(&[index]);
    }

    /// Its children are to follow.
    fn element(&mut self, name: &str, attributes: &[Option<Attribute>], children: usize) {
        self.string(name);
        self.elements.numbers(&[attributes.iter().flatten().count() as u64]);
        attributes.iter().flatten().flatten().for_each(|text| self.string(text));
        self.elements.numbers(&[children as u64]);
    }
}

/// The body of the event that describes the types.
pub fn metadata() -> Vec<u8> {
    let (mut tree, id) = (Tree::default(), |kind: Type| (kind as u8).to_string());
    tree.element("root", &[], 2);
    tree.element("metadata", &[], TYPES.len());
    for &(kind, name, attribute, fields) in TYPES {
        tree.element(
            "class",
            &[Some(["name", name]), Some(["id", &id(kind)]), attribute],
            fields.len(),
        );
        for &(name, kind, held) in fields {
            let attribute = match held {
                Held::ByKey => Some(["constantPool", "true"]),
                Held::AsArray => Some(["dimension", "1"]),
                Held::Inline | Held::AsTicks | Held::AsSpan => None,
            };
            let annotation = match held {
                Held::AsTicks => Some(Type::Timestamp),
                Held::AsSpan => Some(Type::Timespan),
                Held::Inline | Held::ByKey | Held::AsArray => None,
            };
            tree.element(
                "field",
                &[Some(["name", name]), Some(["class", &id(kind)]), attribute],
                annotation.is_some().into(),
            );
            if let Some(annotation) = annotation {
                tree.element(
                    "annotation",
                    &[Some(["class", &id(annotation)]), Some(["value", "TICKS"])],
                    0,
                );
            }
        }
    }
    tree.element("region", &[Some(["locale", "en_US"]), Some(["gmtOffset", "0"])], 0);
    let mut head = Bytes::default();
    // The event's type, start, duration and id.
    head.numbers(&[METADATA_EVENT, 0, 0, 1, tree.indices.len() as u64]);
    [head.0, tree.strings.0, tree.elements.0].concat()
}
