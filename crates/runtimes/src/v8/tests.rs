//! V8's heap and stack, as the newest version lays them out, built in memory.

use std::cell::Cell;
use std::collections::BTreeMap;

use softstep_spool::End;
use softstep_unwind::{Module, Registers};

use super::builtins::Text;
use super::layout::{Layout, SCRIPT_ID, SCRIPT_NAME, SCRIPT_SOURCE, SHARED_DATA};
use super::lines::Place;
use super::{UNKNOWN_VERSION, V8, VERSION_SYMBOLS};
use crate::runtime::{Runtime, Step};
use crate::testing::FakeProcess;

const LATIN1: u16 = 8;
const UTF16: u16 = 0;
const CONS: u16 = 1;
const SLICED: u16 = 3;
const THIN: u16 = 5;
/// Addresses in V8's file.
const COMPILED: u64 = 0x1000;
const INTERPRETER: u64 = 0x9000;

fn integer(value: u64) -> u64 {
    value << 32
}

fn constant(name: &str) -> Option<u32> {
    Some(match name {
        "v8dbg_TaggedSize" => 8,
        "v8dbg_class_BytecodeArray__data__uintptr_t" => 64,
        // Any number will do that is apart from the others and from those of strings.
        _ => {
            name.bytes().fold(0, |hash: u32, byte| (hash * 31 + u32::from(byte)) % 2000) * 20 + 200
        }
    })
}

struct Node {
    process: FakeProcess,
    module: Module,
    v8: V8,
    maps: BTreeMap<u16, u64>,
}

impl Node {
    fn new() -> Self {
        let mut process = FakeProcess::default();
        let layout = Layout::new((14, 6), constant).unwrap();
        let v8 = V8 { layout, text: Text { all: 0..0x10000, builtins: 0x8000..0xa000 } };
        Self { module: process.load(), process, v8, maps: BTreeMap::new() }
    }

    /// A tagged pointer to a new object.
    fn object(&mut self, kind: u16, bytes: u64, fields: &[(u64, u64)]) -> u64 {
        let new_map = || self.process.object(16, &[(8, u64::from(kind) << 32)]) + 1;
        let map = *self.maps.entry(kind).or_insert_with(new_map);
        self.process.object(bytes.max(128), &[&[(0, map)], fields].concat()) + 1
    }

    fn string(&mut self, text: &str) -> u64 {
        let units = Vec::from_iter(text.encode_utf16());
        let (kind, bytes) = match units.iter().map(|&it| u8::try_from(it)).collect() {
            Ok(bytes) => (LATIN1, bytes),
            Err(_) => (UTF16, Vec::from_iter(units.iter().flat_map(|it| it.to_le_bytes()))),
        };
        let string =
            self.object(kind, 16 + bytes.len() as u64, &[(8, integer(units.len() as u64))]);
        self.process.write(string + 15, &bytes);
        string
    }

    /// The same as a tree: a thin string for a pair of a slice and a run.
    fn tangled_string(&mut self, text: &str, split: usize) -> u64 {
        let (first, second) = text.split_at(text.floor_char_boundary(split));
        let length = |text: &str| (8, integer(text.encode_utf16().count() as u64));
        let (parent, second) = (self.string(&format!("\n\n\n{first}\n")), self.string(second));
        let slice = self.object(SLICED, 0, &[length(first), (16, parent), (24, integer(3))]);
        let pair = self.object(CONS, 0, &[length(text), (16, slice), (24, second)]);
        self.object(THIN, 0, &[length(text), (16, pair)])
    }

    fn script(&mut self, name: &str, source: u64) -> u64 {
        let (kind, name) = (self.v8.layout.types.script, self.tangled_string(name, 5));
        self.object(
            kind,
            0,
            &[(SCRIPT_SOURCE, source), (SCRIPT_NAME, name), (SCRIPT_ID, integer(7))],
        )
    }

    /// A closure and its bytecode, which has index 2 of the source until offset 4, and then index 7.
    fn function(&mut self, name: &str, script: u64) -> [u64; 2] {
        let Layout { types, function_shared, shared_name, bytecode_positions, .. } =
            self.v8.layout.clone();
        let table = u64::from_le_bytes([1 << 2, 3 << 2, 4 << 2, 5 << 2, 0, 0, 0, 0]);
        let table = self.object(types.bytes[0], 0, &[(8, integer(4)), (16, table)]);
        let bytecode =
            self.object(types.bytecode, 0, &[(8, integer(9)), (bytecode_positions, table)]);
        // It starts at index 1, and has one variable.
        let name = self.string(name);
        let scope = self.object(types.scope, 0, &[(24, integer(1)), (32, integer(1)), (64, name)]);
        let literal = (shared_name + 32, integer(1));
        let fields =
            [(SHARED_DATA, bytecode), (shared_name, scope), (shared_name + 16, script), literal];
        let shared = self.object(types.shared, 0, &fields);
        [self.object(types.function, 0, &[(function_shared, shared)]), bytecode]
    }

    /// The registers of a thread that has the interpreter's frames for these calls, leaf first.
    fn stack(&mut self, calls: &[([u64; 2], u64)]) -> Registers {
        let (sp, bias) = (self.process.allocate(64 * calls.len() as u64), self.module.bias);
        for (index, &([closure, bytecode], offset)) in calls.iter().enumerate() {
            let (base, is_last) = (sp + 64 * index as u64, index + 1 == calls.len());
            let caller = bias + if is_last { COMPILED } else { INTERPRETER };
            let slots = [(8, integer(63 + offset)), (16, bytecode), (32, closure), (40, closure)];
            self.process
                .set_fields(base, &[&slots[..], &[(48, base + 112), (56, caller)]].concat());
        }
        Registers::with_frame_pointer(bias + INTERPRETER, sp, sp + 48)
    }

    fn walk(&self, mut at: Registers) -> (String, Step) {
        let (state, mut frames) = (Cell::default(), Vec::new());
        let thread = self.process.view(&self.module, 1, &state);
        let step = self.v8.step(&thread, &mut at, false, &mut |frame| frames.push(frame));
        assert!(step != Step::Passed || at.pc() == self.module.bias + COMPILED);
        (self.process.spell(frames), step)
    }

    fn two_calls(file: &str) -> (Self, [[u64; 2]; 2], Registers) {
        let mut node = Self::new();
        let source = node.string("a(\n\n) {\n}");
        let script = node.script(file, source);
        let functions = ["größe", "面積𝒳"].map(|name| node.function(name, script));
        let at = node.stack(&[(functions[0], 3), (functions[1], 4)]);
        (node, functions, at)
    }
}

const BOTH: &str = "größe:1 面積𝒳:3";

#[test]
fn interpreted_frames_have_names_and_lines_and_in_a_file_columns() {
    let (node, _, at) = Node::two_calls("node:fs");
    assert_eq!(node.walk(at), (BOTH.into(), Step::Passed));

    let (node, _, at) = Node::two_calls("file:///my%20app/100%25%zz.mjs?version=2");
    for _ in 0..2 {
        assert_eq!(node.walk(at.clone()).0, "größe:1 @3 面積𝒳:3 @4");
    }
    let functions = node.process.functions.borrow();
    assert_eq!(functions[0], ("größe\0/my app/100%%zz.mjs\0größe@1:2".into(), 1));
    assert_eq!(functions.len(), 2);
}

#[test]
fn a_closure_that_has_moved_is_followed_and_one_that_was_replaced_is_never_believed() {
    let (mut node, [[closure, _], [other, _]], at) = Node::two_calls("node:fs");
    let (shared, kind) = (node.v8.layout.function_shared, node.v8.layout.types.function);
    let shared_of = |node: &Node, closure: u64| {
        softstep_unwind::Memory::word(&node.process, closure - 1 + shared).unwrap()
    };
    let own = shared_of(&node, closure);
    node.process.set(closure - 1 + shared, shared_of(&node, other));
    assert_eq!(node.walk(at.clone()).0, "[unreadable JavaScript frames]:0 面積𝒳:3");

    let copy = node.object(kind, 0, &[(shared, own)]);
    node.process.set(closure - 1, copy - 1);
    assert_eq!(node.walk(at.clone()).0, BOTH);

    // Its bytecode has been seen with it by now.
    node.process.set(closure - 1, 3);
    assert_eq!(node.walk(at).0, BOTH);
}

#[test]
fn code_is_not_taken_for_freed_code_whose_header_is_still_there() {
    let mut node = Node::new();
    let (Layout { types, code: fields, .. }, space) =
        (node.v8.layout.clone(), node.process.allocate(4096));
    node.object(types.instructions, 0, &[]);
    for start in [space + 64, space + 512] {
        let code = node.object(types.code, 0, &[(fields.size, 1024)]);
        let header = [(0, node.maps[&types.instructions]), (8, code)];
        node.process.set_fields(start - fields.header_bytes, &header);
        node.process.set(space + 1000, start);
        let state = Cell::default();
        let thread = node.process.view(&node.module, 1, &state);
        let routines = node.v8.routines(&thread);
        assert_eq!(routines.code_at(space + 1000).map(|it| it.object), Some(code - 1));
        assert_eq!(routines.heap.known_code(space + 1001).map(|it| it.start), Some(start));
        assert_eq!(routines.code_at(start + 1024), None);
    }
}

#[test]
fn a_chain_that_goes_round_in_circles_ends() {
    let (mut node, _, at) = Node::two_calls("node:fs");
    node.process.set_fields(at.sp() + 112, &[(0, at.sp() + 48), (8, at.pc())]);
    let (frames, step) = node.walk(at);
    assert_eq!(
        (&*frames, step),
        (&*format!("{BOTH} [unreadable JavaScript frames]:0"), Step::Failed(End::BadUnwindInfo))
    );
}

#[test]
fn lines_are_counted_in_every_kind_of_string_with_and_without_checkpoints() {
    // Half of each wide character is a line feed's byte.
    for filler in ["ab\u{8a}\u{b}", "a\u{a0a}\u{10a}\u{a00}"] {
        let lines = (0..900).map(|it| filler.repeat(it * it % 11) + ["\n", "\r\n"][it % 2]);
        let (text, mut node) = (String::from_iter(lines), Node::new());
        let units = Vec::from_iter(text.encode_utf16());
        for source in [node.string(&text), node.tangled_string(&text, 10_001)] {
            let (script, state) = (node.script("/a.js", source) - 1, Cell::default());
            let thread = node.process.view(&node.module, 1, &state);
            let heap = node.v8.routines(&thread).heap;
            for index in (0..300).map(|it| it * 7919 % units.len()).chain([4096, 8192, units.len()])
            {
                let lines = Vec::from_iter(units[..index].split(|&it| it == 10));
                let place = Place {
                    line: lines.len() as u32,
                    column: lines[lines.len() - 1].len() as u32 + 1,
                };
                assert_eq!(heap.place_in(script, script, index as u64), Some(place), "{index}");
            }
            assert_eq!(heap.place_in(script, script, units.len() as u64 + 1), None);
        }
    }
}

#[test]
fn an_unknown_version_and_compressed_pointers_are_refused() {
    assert!(Layout::new((14, 7), constant).is_none());
    let compressed = |name: &str| if name == "v8dbg_TaggedSize" { Some(4) } else { constant(name) };
    assert!(Layout::new((14, 6), compressed).is_none());

    let Node { mut process, module, .. } = Node::new();
    assert!(matches!(V8::detect(&module, &process, &process), Ok(None)));
    for name in VERSION_SYMBOLS {
        let number = process.object(8, &[(0, 99)]);
        process.export(&module, name, number);
    }
    assert_eq!(V8::detect(&module, &process, &process).err().unwrap().message, UNKNOWN_VERSION);
}
