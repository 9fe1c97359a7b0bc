use softstep_spool::{End, MAX_FRAMES};

use super::testing::{EVALUATOR, FakePython, TID, load_python};
use super::*;
use crate::testing::{FakeProcess, native};

/// Walks a thread whose native frames have these addresses, each with 64 bytes of the stack.
fn walk(
    fake: &FakePython,
    stack: u64,
    addresses: &[u64],
    end: End,
) -> (String, Result<End, WalkError>) {
    let frames = addresses.iter().map(|&address| native(fake.module.key, address));
    let walked = Vec::from_iter(frames.zip((stack..).step_by(64)));
    let state = KnownState::default();
    let thread = fake.process.view(&fake.module, TID, &state);
    let (entries, end) = FakeProcess::merge(&fake.python, &thread, (&walked, end));
    (fake.process.spell(entries.iter().map(|entry| entry.frame)), end)
}

/// `main` calls `sort`, which through native code calls `key`.
fn sorting(minor: u64) -> (FakePython, u64) {
    let mut fake = FakePython::new(minor);
    let stack = fake.process.allocate(1024);
    fake.call(stack + 3 * 64, &[("main", 10), ("sort", 20)]);
    fake.call(stack + 64, &[("key", 30)]);
    (fake, stack)
}

#[test]
fn each_group_of_frames_goes_on_the_leaf_side_of_the_call_that_runs_it() {
    for minor in [11, 12] {
        let (fake, stack) = sorting(minor);
        let walked = walk(&fake, stack, &[1, EVALUATOR, 2, EVALUATOR, 3], End::Root);
        assert_eq!(walked, ("1 key:31 900 2 sort:21 main:11 900 3".into(), Ok(End::Root)));
        assert_eq!(fake.process.functions.borrow()[0], ("key\0app.py".into(), 30));
    }
}

#[test]
fn old_versions_pair_frames_with_calls_and_skip_a_call_that_has_none_yet() {
    for minor in [9, 10] {
        let (fake, stack) = sorting(minor);
        let walked = walk(&fake, stack, &[EVALUATOR, 1, EVALUATOR, EVALUATOR, 2], End::Root);
        assert_eq!(walked.0, "key:31 900 1 sort:21 900 main:11 900 2");
        let walked = walk(&fake, stack, &[EVALUATOR; 4], End::Root);
        assert_eq!(walked.0, "900 key:31 900 sort:21 900 main:11 900");
    }
}

#[test]
fn a_deep_stack_of_an_old_version_is_paired_at_both_ends() {
    let mut fake = FakePython::new(9);
    let names = Vec::from_iter((0..MAX_FRAMES).map(|depth| format!("f{depth}")));
    names.iter().for_each(|name| fake.call(0, &[(name, 1)]));
    let (text, _) = walk(&fake, 0, &[EVALUATOR, 1].repeat(MAX_FRAMES), End::Root);
    assert!(text.starts_with("f2047:2 900 1 f2046:2 900 1 "), "{text}");
    assert!(text.ends_with(" f1:2 900 1 f0:2 900 1"), "{text}");
    assert_eq!(text.matches("...").count(), 1);
}

#[test]
fn python_callers_survive_a_native_walk_that_breaks_off() {
    for minor in 9..=12 {
        let (fake, stack) = sorting(minor);
        let walked = walk(&fake, stack, &[1, EVALUATOR, 2], End::NoUnwindInfo);
        assert_eq!(walked, ("1 key:31 900 2 sort:21 main:11".into(), Ok(End::NoUnwindInfo)));
    }
}

#[test]
fn a_thread_outside_the_interpreter_or_after_its_unloading_has_no_python_frames() {
    let (mut fake, stack) = sorting(12);
    assert_eq!(walk(&fake, stack, &[], End::Root), (String::new(), Ok(End::Root)));
    fake.process.unload(&fake.module);
    assert_eq!(walk(&fake, stack, &[1, EVALUATOR, 2], End::Root).0, "1 900 2");
}

#[test]
fn each_kind_of_broken_chain_has_its_reason() {
    let broken = |change: &dyn Fn(&mut FakePython) -> (u64, u64)| {
        let (mut fake, stack) = sorting(9);
        let (offset, word) = change(&mut fake);
        fake.process.set(fake.innermost_frame + offset, word);
        walk(&fake, stack, &[EVALUATOR, 1], End::Root).1
    };
    assert_eq!(broken(&|fake| (fake.layout.caller, 8)), Err(WalkError::Unreadable));
    assert_eq!(
        broken(&|fake| (fake.layout.code, fake.string("no code"))),
        Err(WalkError::WrongKind)
    );
    assert_eq!(broken(&|fake| (fake.layout.caller, fake.innermost_frame)), Err(WalkError::Endless));
}

#[test]
fn code_that_takes_the_place_of_freed_code_gets_its_own_name_and_line() {
    // From 3.12 code has a serial number, which another interpreter's can have too.
    for minor in [11, 12] {
        let (mut fake, stack) = sorting(minor);
        let walked = |fake: &FakePython| walk(fake, stack, &[1, EVALUATOR, 2], End::Root).0;
        assert!(walked(&fake).contains("key:31"));
        let code = fake.process.word(fake.innermost_frame + fake.layout.code).unwrap();
        let table = fake.process.word(code + fake.layout.line_table).unwrap();
        fake.process.write(table + fake.layout.bytes_data, &[0xe1]);
        assert!(walked(&fake).contains("key:32"), "{}", walked(&fake));
        let name = fake.process.word(code + fake.layout.name).unwrap();
        fake.process.write(name + fake.layout.ascii_data, b"new");
        assert!(walked(&fake).contains("new:32"), "{}", walked(&fake));
    }
}

#[test]
fn a_snapshot_sees_the_calls_that_a_walk_does() {
    let (fake, _) = sorting(12);
    let (mut calls, process) = (Vec::new(), &fake.process);
    assert_eq!(fake.python.calls(process, TID + 1, 0, &mut |call| calls.push(call)), Ok(None));
    assert_eq!(
        fake.python.calls(process, TID, 0, &mut |call| calls.push(call)),
        Ok(Some(fake.state))
    );
    let names = Names::new(process, CPython::LANGUAGE);
    let frames =
        calls.iter().filter_map(|&call| fake.python.describe(process, call, &names).unwrap());
    assert_eq!(process.spell(Vec::from_iter(frames)), "key:31 sort:21 main:11");
}

#[test]
fn only_a_sleep_on_the_gil_is_a_wait_for_it() {
    let (fake, _) = sorting(11);
    let state =
        KnownState { state: (fake.state, fake.python.runtime).into(), ..Default::default() };
    let waits = |offset| {
        let subject = Subject { futex: Some(fake.python.runtime + offset), ..Subject::default() };
        let module = Module::default();
        fake.python
            .waits_for(&ThreadView { subject, ..fake.process.view(&module, 0, &state) })
            .is_some()
    };
    assert_eq!([352, 360, 420, 576].map(waits), [false, true, true, false]);
}

#[test]
fn an_unknown_version_is_reported() {
    let mut process = FakeProcess::default();
    let (unknown, other) = (load_python(&mut process, 40), process.load());
    assert_eq!(CPython::detect(&unknown, &process, &process).err(), Some(UNKNOWN_VERSION));
    assert!(matches!(CPython::detect(&other, &process, &process), Ok(None)));
}
