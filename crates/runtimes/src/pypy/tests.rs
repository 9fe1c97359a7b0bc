use super::*;
use crate::testing::{FakeProcess, native};

const TID: u32 = 77;

/// A thread whose stack has these kinds and code ids, leaf first. The ids 4 and 8 have names.
fn thread_with(stack: &[(u64, u64)]) -> FakeProcess {
    const BELOW_PTHREAD: u64 = 512;
    const STACK: u64 = 40;
    let mut process = FakeProcess::default();
    let top = stack.iter().rfold(0, |caller, &(kind, code)| {
        process.object(24, &[(0, caller), (8, code), (16, kind)])
    });
    let record = process.pthread(TID) - BELOW_PTHREAD;
    let ring = process.object(32, &[(24, record)]);
    process.set_fields(record, &[(0, 42), (24, ring), (STACK, top)]);

    let names = [(4u64, "py:main:1:app.py"), (8, "py:work:9:c:/app.py")].map(|(code, text)| {
        [&[NAME_TAG][..], &code.to_le_bytes(), &text.len().to_le_bytes(), text.as_bytes()].concat()
    });
    let buffers = process.object(BUFFERS_BYTES, &[(0, names.concat().len() as u64)]);
    process.write(buffers + 8, &names.concat());
    let words = [ring, BELOW_PTHREAD, STACK, buffers, 0, 0, 0];
    let directory = process.object(64, &Vec::from_iter((0..).step_by(8).zip(words)));
    process.agent_words.insert(DIRECTORY_SYMBOL, directory);
    process
}

/// Native frames below 10 are PyPy's own.
fn walk(process: &FakeProcess, tid: u32, walked: &[u64]) -> (String, End) {
    let (module, state) = (Module { key: 1, ..Module::default() }, PyPyThread::default());
    let frames = walked.iter().map(|&address| native(1 + u64::from(address >= 10), address));
    let walked = (&Vec::from_iter(frames.zip(1..))[..], End::NoUnwindInfo);
    let (merged, end) = FakeProcess::merge(&PyPy, &process.view(&module, tid, &state), walked);
    (process.spell(merged.iter().map(|entry| entry.frame)), end.unwrap())
}

#[test]
fn python_frames_replace_all_but_the_native_callees() {
    let process = thread_with(&[(INTERPRETED, 8), (INTERPRETED, 4)]);
    assert_eq!(walk(&process, TID, &[20, 21, 1, 2, 30]), ("20 21 work:0 main:0".into(), End::Root));
    assert_eq!(process.functions.borrow()[0], ("work\0c:/app.py".into(), 9));
    assert_eq!(walk(&process, TID, &[20]), ("20 work:0 main:0".into(), End::NoUnwindInfo));
    assert_eq!(walk(&process, TID + 1, &[20, 1]), ("20 1".into(), End::NoUnwindInfo));
}

#[test]
fn frames_that_cannot_be_shown_are_marked() {
    let compiled = thread_with(&[(COMPILED, 0), (INTERPRETED, 4)]);
    assert_eq!(walk(&compiled, TID, &[1]), ("main:0".into(), End::Incomplete));
    let unnamed = thread_with(&[(INTERPRETED, 12), (INTERPRETED, 4)]);
    assert_eq!(
        walk(&unnamed, TID, &[1]),
        ("[unreadable Python frames]:0 main:0".into(), End::Unreadable)
    );
}
