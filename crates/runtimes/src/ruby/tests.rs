use softstep_spool::{End, Frame};

use super::*;
use crate::testing::{FakeProcess, function, native, numbers};

const TID: u32 = 77;
const C: u64 = Entry::NATIVE;
const EXTENSION: u64 = Entry::NATIVE | Entry::EXTENSION;

/// One sleeping thread. Its frames are numbers: 0 is compiled code, those below 10 are the
/// interpreter's, those below 100 other native ones, Ruby's are from 100, and Python's from 200.
#[derive(Default)]
struct Sleeper {
    process: FakeProcess,
    state: RubyThread,
}

impl Sleeper {
    /// The first `leaves` of the walker's frames lie below the innermost entry.
    fn leave_snapshot(&mut self, lock: u64, leaves: u64, ruby: &[(u64, u64)]) {
        let entries = ruby.iter().map(|&(id, flags)| Entry::new(id, 0, flags).0);
        let words = [lock, 5000, ruby.len() as u64, leaves, 7, 0, 0, 0].into_iter().chain(entries);
        let snapshot = self.process.object(1024, &Vec::from_iter((0..).step_by(8).zip(words)));
        let directory =
            self.process.object(40, &[(0, 2), (8, 1), (24, TID.into()), (32, snapshot)]);
        self.process.agent_words.insert(DIRECTORY_SYMBOL, directory);
    }

    fn walk(&self, walked: &[u64], end: End) -> (Vec<u64>, End) {
        let module = Module { key: 1, ..Module::default() };
        let frames = walked.iter().map(|&number| match number {
            0 => Frame::Generated(0),
            200.. => function(number),
            _ => native(1 + u64::from(number >= 10), number),
        });
        let thread = self.process.view(&module, TID, &self.state);
        let (merged, end) =
            FakeProcess::merge(&CRuby::default(), &thread, (&Vec::from_iter(frames.zip(1..)), end));
        (numbers(&merged), end.unwrap())
    }
}

fn walk(walked: &[u64], leaves: u64, ruby: &[(u64, u64)]) -> (Vec<u64>, End) {
    let mut sleeper = Sleeper::default();
    sleeper.leave_snapshot(RELEASED, leaves, ruby);
    sleeper.walk(walked, End::Root)
}

#[test]
fn callees_extensions_and_callers_stay_and_dispatch_goes() {
    let ruby = [(100, C), (101, 0), (102, EXTENSION), (103, 0)];
    let merged = walk(&[20, 4, 3, 2, 1, 5, 30, 31, 3, 2, 1, 40, 41], 5, &ruby);
    assert_eq!(merged, (vec![20, 4, 100, 101, 30, 31, 102, 103, 40, 41], End::Root));
}

#[test]
fn a_walk_that_breaks_off_gets_the_root_of_an_earlier_one_and_is_marked() {
    let mut sleeper = Sleeper::default();
    sleeper.leave_snapshot(RELEASED, 2, &[(100, 0)]);
    assert_eq!(sleeper.walk(&[2, 1, 40], End::Root).0, [100, 40]);
    assert_eq!(sleeper.walk(&[20, 2], End::NoUnwindInfo), (vec![20, 100, 40], End::NoUnwindInfo));
    // Ruby's own frames stand for compiled code.
    assert_eq!(sleeper.walk(&[2, 0], End::NoUnwindInfo), (vec![100, 40], End::Root));
}

#[test]
fn another_language_stays_below_between_and_above_rubys_frames() {
    let ruby = [(100, EXTENSION), (101, 0), (102, EXTENSION), (103, 0)];
    // The extension in the middle has released the GVL, through frame 6.
    let walked = [200, 20, 3, 2, 1, 5, 201, 30, 6, 31, 3, 2, 1, 40, 202, 41];
    let merged = vec![200, 20, 100, 101, 201, 30, 6, 31, 102, 103, 40, 202, 41];
    assert_eq!(walk(&walked, 5, &ruby), (merged, End::Root));
}

#[test]
fn runs_that_cannot_be_paired_go_and_another_language_in_them_is_marked() {
    let ruby = [(100, 0), (101, 0)];
    assert_eq!(walk(&[1, 30, 1, 40], 1, &ruby), (vec![100, 101, 40], End::Root));
    assert_eq!(walk(&[1, 200, 30, 1, 40], 1, &ruby), (vec![100, 101, 200, 40], End::Guessed));
}

#[test]
fn only_a_thread_without_the_gvl_has_a_current_snapshot_and_one_that_wants_it_waits() {
    let mut sleeper = Sleeper::default();
    let mut look = |lock| {
        sleeper.leave_snapshot(lock, 2, &[(100, 0)]);
        let (frames, _) = sleeper.walk(&[20, 1, 40], End::Root);
        (frames, CRuby::default().queued(&sleeper.state, &sleeper.process))
    };
    assert_eq!(look(HOLDING), (vec![20, 1, 40], None));
    assert_eq!(look(RELEASED), (vec![20, 100, 40], None));
    let wait = Queued { since_ns: 5000, waker: Some(7) };
    assert_eq!(look(WANTING), (vec![20, 100, 40], Some(wait)));
}
