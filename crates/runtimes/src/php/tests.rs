//! The reader, on engines that the tests build in memory.

use softstep_spool::{End, Frame, TaskWriter, Tier};
use softstep_unwind::{Extent, Module, Registers};

use super::layout::{BAILOUT, Layout, fastcgi, frame, function, generator, op, sapi, string};
use super::{KnownState, Php, arch};
use crate::detected::Runtimes;
use crate::merge::StackEntry;
use crate::names::Names;
use crate::read::Fields;
use crate::runtime::{HeapFrames, Runtime, Step, WalkError};
use crate::testing::{FakeProcess, native};

const APIS: [u32; 5] = [20210902, 20220829, 20230831, 20240924, 20250925];
const NEWEST: u32 = APIS[4];
/// File addresses, in `execute_ex`, in `zend_call_function` and in other code.
const EVALUATOR: u64 = 10_000;
const CALL_FUNCTION: u64 = 500;
const OTHER: u64 = 7;
const OPS: u64 = 4;

struct Engine {
    process: FakeProcess,
    module: Module,
    php: Php,
    state: KnownState,
}

/// A module that exports what PHP does, and the word that counts its registered modules.
fn load(process: &mut FakeProcess, api: u32) -> (Module, u64) {
    let module = process.load();
    let core = process.object(16, &[(0, u64::from(api) << 32)]);
    let buckets = process.object(32, &[(0, core)]);
    let registry = process.object(56, &[(16, buckets), (24, 1)]);
    process.export(&module, "module_registry", registry);
    let names = "get_zend_version executor_globals sapi_globals sapi_module zend_extensions \
                 zend_flf_functions zend_flf_handlers";
    for name in names.split(' ') {
        let variable = process.allocate(600);
        process.export(&module, name, variable);
    }
    process.export(&module, "make_fcontext", module.bias + 90_000);
    (module, registry + 24)
}

impl Engine {
    fn new(api: u32) -> Self {
        let mut process = FakeProcess::default();
        let (module, _) = load(&mut process, api);
        let mut php: Php = process.detect(&module);
        php.evaluator[0] = EVALUATOR..EVALUATOR + 40_000;
        php.call_function[0] = CALL_FUNCTION..CALL_FUNCTION + 100;
        Self { process, module, php, state: KnownState::default() }
    }

    fn c_text(&mut self, text: &str) -> u64 {
        let address = self.process.allocate(text.len() as u64 + 1);
        self.process.write(address, text.as_bytes());
        address
    }

    fn text(&mut self, text: &str) -> u64 {
        let fields = [(0, u64::from(string::IS_STRING) << 32), (string::LENGTH, text.len() as u64)];
        let address = self.process.object(string::TEXT + text.len() as u64, &fields);
        self.process.write(address + string::TEXT, text.as_bytes());
        address
    }

    /// An empty name is none.
    fn internal(&mut self, name: &str) -> u64 {
        let function = self.process.object(200, &[(0, function::INTERNAL.into())]);
        let (class, name) = name.split_once("::").unwrap_or(("", name));
        if !name.is_empty() {
            let name = self.text(name);
            self.process.set(function + function::NAME, name);
        }
        if !class.is_empty() {
            let class = self.text(class);
            let class = self.process.object(16, &[(function::CLASS_NAME, class)]);
            self.process.set(function + function::CLASS, class);
        }
        function
    }

    /// It begins on line 10, and its ops are on the lines after that.
    fn user(&mut self, name: &str) -> u64 {
        let (function, file) = (self.internal(name), self.text("/srv/app.php"));
        let lines =
            Vec::from_iter((0..OPS).map(|index| (index * op::BYTES + op::LINE, 11 + index)));
        let ops = self.process.object(OPS * op::BYTES, &lines);
        let Layout { op_count, ops: ops_at, file: file_at, .. } = self.php.layout;
        self.process.write(function + op_count, &(OPS as u32).to_le_bytes());
        let fields = [
            (0, function::USER.into()),
            (ops_at, ops),
            (file_at, file),
            (file_at + 8, 20 << 32 | 10),
        ];
        self.process.set_fields(function, &fields);
        function
    }

    fn set_flags(&mut self, function: u64, flags: u32) {
        self.process.write(function + function::FLAGS, &flags.to_le_bytes());
    }

    fn op(&self, function: u64, index: u64) -> u64 {
        self.process.at(function, self.php.layout.ops).unwrap() + index * op::BYTES
    }

    fn current(&self) -> u64 {
        self.php.executor_globals + self.php.layout.current_frame
    }

    /// Makes the frame at an address the running one, at its second op.
    fn enter_at(&mut self, address: u64, function: u64, is_from_c: bool) {
        let fields = [
            (frame::OP, if function == 0 { 0 } else { self.op(function, 1) }),
            (frame::FUNCTION, function),
            (frame::FLAGS, if is_from_c { frame::CALLED_FROM_C.into() } else { 0 }),
            (frame::CALLER, self.process.at(self.current(), 0).unwrap()),
        ];
        self.process.set_fields(address, &fields);
        self.process.set(self.current(), address);
    }

    fn enter(&mut self, function: u64, is_from_c: bool) -> u64 {
        let address = self.process.allocate(80);
        self.enter_at(address, function, is_from_c);
        address
    }

    /// Enters these functions, root first. `^` marks one that C calls, and `()` an internal one.
    fn call(&mut self, names: &str) -> (u64, u64) {
        let mut last = (0, 0);
        for word in names.split(' ') {
            let name = word.trim_start_matches('^');
            let function = match name.strip_suffix("()") {
                Some(name) => self.internal(name),
                None => self.user(name),
            };
            last = (self.enter(function, word.starts_with('^')), function);
        }
        last
    }

    fn entries(&self, walked: &[Frame], end: End) -> (Vec<StackEntry>, Result<End, WalkError>) {
        let walked = Vec::from_iter(walked.iter().copied().zip((1000..).step_by(100)));
        FakeProcess::merge(
            &self.php,
            &self.process.view(&self.module, 1, &self.state),
            (&walked, end),
        )
    }

    fn native(&self, addresses: &[u64]) -> Vec<Frame> {
        let frame = |&it| if it == 0 { Frame::Gap } else { native(self.module.key, it) };
        addresses.iter().map(frame).collect()
    }

    /// The stack, leaf first, with `E` for each call of the evaluator.
    fn merged_with(&self, addresses: &[u64], end: End) -> String {
        let (entries, result) = self.entries(&self.native(addresses), end);
        assert_eq!(result, Ok(end));
        self.process.spell(entries.iter().map(|it| it.frame)).replace(&EVALUATOR.to_string(), "E")
    }

    fn merged(&self, addresses: &[u64]) -> String {
        self.merged_with(addresses, End::Root)
    }

    /// Begins a walk that finds these in the evaluator's registers.
    fn interrupt(&self, frame: u64, op: u64) {
        let at = Registers::at(0, 0).with(arch::FRAME_REGISTER, frame).with(arch::OP_REGISTER, op);
        let thread = self.process.view(&self.module, 1, &self.state);
        assert!(self.php.note_registers(&thread, native(self.module.key, OTHER), &at));
        assert!(!self.php.note_registers(&thread, native(self.module.key, EVALUATOR), &at));
    }

    /// Their keys and values, with a space between each two.
    fn labels(&self) -> String {
        let (mut frames, thread) = (Vec::new(), self.process.view(&self.module, 1, &self.state));
        let stack = [StackEntry { frame: native(self.module.key, EVALUATOR), address: 0 }];
        self.php.running_task(&thread, &stack, &mut TaskWriter::new(&mut |it| frames.push(it)));
        let text = frames.into_iter().flat_map(|frame| match frame {
            Frame::Text(word) => word.to_le_bytes().into_iter().take(7),
            other => panic!("{other:?}"),
        });
        String::from_utf8(text.collect()).unwrap().trim_end_matches('\0').replace('\0', " ")
    }
}

#[test]
fn an_unknown_version_and_a_thread_safe_build_get_one_notice_each() {
    for (api, is_thread_safe, words) in [(20200930, false, "8.1 to 8.5"), (NEWEST, true, "ZTS")] {
        let (mut process, runtimes) = (FakeProcess::default(), Runtimes::new());
        let (module, _) = load(&mut process, api);
        if is_thread_safe {
            process.export(&module, "executor_globals_offset", 8);
        }
        assert!(runtimes.detect(&module, &process, &process));
        (0..200).for_each(|_| runtimes.detect_pending(&process, &process));
        assert_eq!(runtimes.generation(), 0);
        assert!(matches!(process.warnings.borrow()[..], [notice] if notice.contains(words)));
    }
}

#[test]
fn an_engine_that_is_still_starting_is_waited_for() {
    let (mut process, runtimes) = (FakeProcess::default(), Runtimes::new());
    let (module, count) = load(&mut process, NEWEST);
    process.set(count, 0);
    runtimes.detect(&module, &process, &process);
    (0..200).for_each(|_| runtimes.detect_pending(&process, &process));
    assert_eq!(runtimes.generation(), 0);
    process.set(count, 1);
    runtimes.detect_pending(&process, &process);
    assert!(runtimes.generation() == 1 && process.warnings.borrow().is_empty());
}

#[test]
fn each_kind_of_function_has_its_name_file_and_line_in_every_version() {
    for mut engine in APIS.map(Engine::new) {
        engine.call("^Loader:: App\\run class@anonymous\0/srv/app.php:3$0::go");
        let (_, closure) = engine.call("Cart::App\\{closure}");
        engine.set_flags(closure, function::CLOSURE);
        let (_, wrapped) = engine.call("wrapped");
        engine.set_flags(wrapped, function::CLOSURE | function::FAKE_CLOSURE);
        engine.call("PDO::query()");
        assert_eq!(
            engine.merged(&[OTHER, EVALUATOR]),
            "7 PDO::query:0 wrapped:12 Cart::{closure:10}:12 class@anonymous::go:12 App\\run:12 {main}:12 E"
        );
        let functions = engine.process.functions.borrow();
        assert_eq!(
            functions[..2],
            [("PDO::query".into(), 0), ("wrapped\0/srv/app.php".into(), 10)]
        );
    }
}

#[test]
fn a_function_that_takes_another_s_place_in_memory_has_its_own_name() {
    let mut engine = Engine::new(NEWEST);
    let (_, function) = engine.call("^first");
    assert_eq!(engine.merged(&[EVALUATOR]), "first:12 E");
    let name = engine.process.at(function, function::NAME).unwrap();
    engine.process.write(name + string::TEXT, b"other");
    assert_eq!(engine.merged(&[EVALUATOR]), "other:12 E");
    // Nor may the recorder remember it, unless opcache holds it.
    assert_eq!(engine.php.code_hash(&engine.process, function), None);
    engine.set_flags(function, function::IMMUTABLE);
    assert!(engine.php.code_hash(&engine.process, function).is_some());
}

#[test]
fn of_a_long_name_the_end_is_kept() {
    let mut engine = Engine::new(NEWEST);
    engine.call(&format!("^{0}::{0}end", "x".repeat(3001)));
    let merged = engine.merged(&[EVALUATOR]);
    assert!(merged.ends_with("xend:12 E") && (1000..1040).contains(&merged.len()), "{merged}");
}

#[test]
fn callbacks_lie_between_the_native_frames_that_made_them() {
    let mut engine = Engine::new(NEWEST);
    engine.call("^ usort() ^compare PDO::query() ^md5()");
    assert_eq!(
        engine.merged(&[1, CALL_FUNCTION, 2, EVALUATOR, CALL_FUNCTION, 3, EVALUATOR, 4]),
        "1 md5:0 500 2 PDO::query:0 compare:12 E 500 3 usort:0 {main}:12 E 4"
    );
}

#[test]
fn groups_and_calls_that_differ_in_number_are_paired_from_the_end_that_is_known() {
    let mut engine = Engine::new(NEWEST);
    engine.call("^a ^b ^c");
    const E: u64 = EVALUATOR;
    for (walked, end, expected) in [
        // One call is ending, or has not begun.
        (&[E, 1, E, 2, E, 3, E][..], End::Root, "E 1 c:12 E 2 b:12 E 3 a:12 E"),
        (&[1, E, 2, E], End::Root, "c:12 1 b:12 E 2 a:12 E"),
        (&[1, E, 2], End::PastCopy, "1 c:12 E 2 b:12 a:12"),
        (&[1, E, 0, 2, E], End::Root, "1 c:12 E b:12 ... 2 a:12 E"),
    ] {
        assert_eq!(engine.merged_with(walked, end), expected);
    }
}

#[test]
fn a_fiber_s_resumer_follows_the_root_of_its_native_stack() {
    let mut engine = Engine::new(NEWEST);
    engine.call("^ Fiber::resume() ^() ^work");
    assert_eq!(engine.merged(&[EVALUATOR, 1]), "work:12 E 1 Fiber::resume:0 {main}:12");
    let extent = |address| engine.php.frame_extent(&engine.module, &engine.process, address);
    assert_eq!([extent(90_040), extent(OTHER)], [Some(Extent::First), None]);
}

#[test]
fn generators_that_delegate_are_the_callers_of_the_one_that_runs() {
    for count in [1, 3, 64, 150] {
        let mut engine = Engine::new(NEWEST);
        let frames = Vec::from_iter((0..=count).map(|index| engine.call(&format!("^g{index}")).0));
        let outermost = frames.iter().rev().fold(0, |inner, &frame| {
            engine.process.object(280, &[(generator::FRAME, frame), (generator::DELEGATE, inner)])
        });
        engine.process.set(engine.current(), 0);
        engine.call("^");
        let placeholder = outermost + generator::PLACEHOLDER;
        engine.enter_at(placeholder, 0, false);
        engine.process.set(placeholder + frame::THIS, outermost);
        engine.call(&format!("^g{count}"));
        let generators = String::from_iter((0..count).rev().map(|index| format!("g{index}:12 ")));
        let expected = format!("g{count}:12 E {generators}{{main}}:12 E");
        assert_eq!(engine.merged(&[EVALUATOR, EVALUATOR]), expected);
    }
}

#[test]
fn the_running_line_is_the_register_s_and_never_another_function_s() {
    let mut engine = Engine::new(NEWEST);
    let ((caller, outer), (frame, inner)) = (engine.call("^outer"), engine.call("inner"));
    for (registers, stored, line) in [
        ((frame, engine.op(inner, 3)), engine.op(inner, 1), 14),
        ((frame, engine.op(outer, 3)), engine.op(inner, 1), 12),
        ((caller, engine.op(inner, 3)), engine.op(inner, 1), 12),
        ((frame, engine.op(inner, OPS)), engine.op(outer, 1), 10),
        ((frame, engine.op(inner, 1) + 8), 0, 10),
    ] {
        Php::begin_walk(&engine.state);
        engine.process.set(frame + frame::OP, stored);
        engine.interrupt(registers.0, registers.1);
        assert_eq!(engine.merged(&[EVALUATOR]), format!("inner:{line} outer:12 E"));
    }
}

#[test]
fn a_call_without_a_frame_is_shown_only_while_it_is_known_to_be_under_way() {
    let mut engine = Engine::new(NEWEST);
    let ((frame, function), implode) = (engine.call("^work"), engine.internal("implode"));
    let (functions, handlers) = engine.php.frameless_tables.unwrap();
    let table = engine.process.object(16, &[(8, implode)]);
    [functions, handlers].into_iter().for_each(|variable| engine.process.set(variable, table));
    let call = engine.op(function, 1);
    engine.process.write(call + op::EXTENDED_VALUE, &[1]);
    engine.process.write(call + op::OPCODE, &[206]);

    assert_eq!(engine.merged(&[EVALUATOR]), "work:12 E");
    engine.interrupt(frame, call);
    assert_eq!(engine.merged(&[EVALUATOR]), "implode:0 work:12 E");
    Php::begin_walk(&engine.state);
    engine.call("^Item::__toString");
    assert_eq!(engine.merged(&[EVALUATOR; 2]), "Item::__toString:12 E implode:0 work:12 E");
}

#[test]
fn a_broken_chain_is_an_error_but_a_file_that_is_being_left_is_not() {
    let mut engine = Engine::new(NEWEST);
    let ((root, _), (leaf, included)) = (engine.call("^outer"), engine.call(""));
    let result = |engine: &Engine| engine.entries(&engine.native(&[EVALUATOR]), End::Root).1;
    for (caller, error) in [(leaf, WalkError::Endless), (8, WalkError::Unreadable)] {
        engine.process.set(root + frame::CALLER, caller);
        assert_eq!(result(&engine), Err(error));
    }
    engine.process.set(root + frame::CALLER, 0);
    let file = engine.process.at(included, engine.php.layout.file).unwrap();
    for freed in [file, included] {
        engine.process.set(freed, 0x7f00_0000_1000);
        assert_eq!(engine.merged(&[EVALUATOR]), "outer:12 E");
    }
    engine.call("callee");
    assert_eq!(result(&engine), Err(WalkError::WrongKind));
}

#[test]
fn another_thread_gets_no_frames() {
    let mut engine = Engine::new(NEWEST);
    engine.call("^usleep()");
    engine.process.set(engine.php.executor_globals + BAILOUT, 1 << 40);
    assert_eq!(engine.merged(&[1, 2]), "1 2");
    engine.process.set(engine.php.executor_globals + BAILOUT, 1150);
    assert_eq!(engine.merged(&[1, 2]), "1 2 usleep:0");
}

#[test]
fn a_guess_from_a_regular_expression_counts_only_if_it_has_found_every_call() {
    let mut engine = Engine::new(NEWEST);
    engine.call("^ ^inner preg_match()");
    let end = |leaf, calls: &[u64]| {
        engine.entries(&[&[leaf], &engine.native(calls)[..]].concat(), End::Guessed).1.unwrap()
    };
    assert_eq!(end(Frame::Generated(5), &[EVALUATOR; 2]), End::Root);
    assert_eq!(end(Frame::Generated(5), &[EVALUATOR]), End::Guessed);
    assert_eq!(end(native(9, 5), &[EVALUATOR; 2]), End::Guessed);
}

#[test]
fn compiled_code_stands_for_the_evaluator_once_its_buffer_is_known() {
    const BYTES: u64 = 16 << 12;
    let mut engine = Engine::new(NEWEST);
    engine.call("^hot");
    let process = &mut engine.process;
    let start = process.allocate(2 * BYTES).next_multiple_of(BYTES);
    let end = start + BYTES - 16;
    process.set(end, start + 900);
    let (variables, status) = (process.object(24, &[(8, end)]), process.allocate(400));
    for index in 0..3 {
        let at = status + 50 * index;
        let offset = (variables + 8 * index).wrapping_sub(at + 7) as u32;
        process.write(at, &[&[0x48, 0x8b, 0x05], &offset.to_le_bytes()[..]].concat());
    }
    let opcache = process.load();
    process.export(&opcache, "zend_jit_status", status);
    let extension = process.object(64, &[(super::layout::extension::STARTUP, opcache.start)]);
    process.set(engine.php.zend_extensions, extension);

    let step = |engine: &Engine, pc| {
        let (thread, mut at) =
            (engine.process.view(&engine.module, 1, &engine.state), Registers::at(pc, 4000));
        let step = engine.php.step(&thread, &mut at, true, &mut |_| unreachable!());
        let frame = native(engine.module.key, at.pc() - engine.module.bias);
        (step == Step::Passed).then(|| (engine.php.runs_frames(frame), at.sp()))
    };
    assert_eq!(step(&engine, start + 500), None);
    engine.process.set(variables + 16, start);
    assert_eq!(step(&engine, start + BYTES), None);
    assert_eq!(step(&engine, start + 500), Some((true, 4000)));
    let leaf = engine.entries(&engine.native(&[EVALUATOR]), End::Root).0[0].frame;
    assert!(matches!(leaf, Frame::Runtime { tier: Some(Tier::Optimised), .. }), "{leaf:?}");
    engine.process.set(variables + 16, 0);
    assert_eq!(step(&engine, start + 500), None);
}

#[test]
fn the_label_is_the_path_that_the_client_asked_for_while_it_is_served() {
    let mut engine = Engine::new(NEWEST);
    let [server, script, uri, name, other_name, secret] =
        ["fpm-fcgi", "/index.php?q", "/cart/7?key=1", "REQUEST_URI", "REQUEST_URI2", "/secret"]
            .map(|text| engine.c_text(text));
    let process = &mut engine.process;
    let wanted = process.object(48, &[(fastcgi::NAME, name), (fastcgi::VALUE, uri)]);
    let fields = [(fastcgi::NAME, other_name), (fastcgi::VALUE, secret), (fastcgi::NEXT, wanted)];
    let first = process.object(48, &fields);
    let request = process.object(9400, &[(fastcgi::BUCKETS + 8 * 35, first)]);
    let globals = engine.php.sapi_globals;
    process.set_fields(globals, &[(sapi::SERVER_CONTEXT, request), (sapi::REQUEST_URI, script)]);

    assert_eq!(engine.labels(), "");
    engine.process.write(globals + sapi::IS_STARTED, &[1]);
    assert_eq!(engine.labels(), "path /index.php");
    engine.process.set(engine.php.sapi_module, server);
    assert_eq!(engine.labels(), "path /cart/7");
    engine.process.write(uri, b"ftp://a:b@c/");
    assert_eq!(engine.labels(), "path /index.php");
}

#[test]
fn calls_from_outside_read_as_a_walk_does() {
    let mut engine = Engine::new(NEWEST);
    engine.call("^ Fiber::start() ^() ^work usleep()");
    let (memory, names) = (&engine.process, Names::new(&engine.process, Php::LANGUAGE));
    let mut frames = Vec::new();
    let describe = |call| engine.php.describe(memory, call, &names).unwrap();
    engine.php.calls(memory, 1, 0, &mut |call| frames.extend(describe(call))).unwrap();
    assert_eq!(memory.spell(frames), "usleep:0 work:12 Fiber::start:0 {main}:12");
}
