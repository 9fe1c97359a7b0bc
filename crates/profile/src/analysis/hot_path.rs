//! The one chain of calls that has most of the cost.
//!
//! It is found on the stacks themselves, since a whole [`CallTree`](super::CallTree) would take
//! several times their memory.

use rustc_hash::FxHashSet;

use super::children::Children;
use super::sums::sum_by;
use crate::model::{Profile, StackId, Table};
use crate::names::{FunctionNames, NameId};

/// A call on the path has one part in so many of its caller's total, and of the root's.
const CALLER_RATIO: u64 = 3;
const ROOT_RATIO: u64 = 5;

/// A root in the program is preferred once it has one part in this many of everything.
const PROGRAM_RATIO: u64 = 10;

/// One frame of a stack's last location, counted from the outermost.
type Frame = (StackId, usize);

/// Follows the heaviest call from a root on, for as long as that call has a fair part of its
/// caller's total. Each function is given once, with its total on the path.
pub fn hot_path(
    profile: &Profile,
    names: &FunctionNames,
    values: &Table<StackId, u64>,
) -> Vec<(NameId, u64)> {
    // Nine digits are enough for a share, and take half the memory.
    let whole: u64 = values.values().sum();
    let scale = whole / u64::from(u32::MAX) + 1;
    let totals = profile.with_callees(values.map(|&value| (value / scale) as u32));
    let children = Children::of(&profile.stacks, |stack| stack.caller);
    let lines = |stack: StackId| &profile.locations[profile.stacks[stack].location].lines;
    let name = |&(stack, depth): &Frame| {
        names.id_of(lines(stack)[lines(stack).len() - 1 - depth].function)
    };
    let called_from = |caller| children.all(caller).filter(|&id| totals[id] > 0).map(|id| (id, 0));
    let calls = |frames: &[Frame]| {
        sum_by(frames.iter().map(|frame| (name(frame), u64::from(totals[frame.0]) * scale)))
    };

    let mut frames = Vec::from_iter(called_from(None));
    let roots = calls(&frames);
    // A runtime's own threads, whose roots are in brackets, have no path to tell.
    let is_program = |&&(root, total): &&(NameId, u64)| {
        !names[root].starts_with('[') && total >= whole / PROGRAM_RATIO
    };
    let mut next = roots.iter().find(is_program).or(roots.first()).copied();
    let least = next.map_or(0, |(_, total)| total / ROOT_RATIO);

    let (mut path, mut seen) = (Vec::new(), FxHashSet::default());
    while let Some((function, total)) = next {
        path.extend(seen.insert(function).then_some((function, total)));
        let mut callees = Vec::new();
        for &(stack, depth) in frames.iter().filter(|&frame| name(frame) == function) {
            match depth + 1 < lines(stack).len() {
                true => callees.push((stack, depth + 1)),
                false => callees.extend(called_from(Some(stack))),
            }
        }
        frames = callees;
        let heaviest = calls(&frames).first().copied();
        next = heaviest.filter(|&(_, part)| part >= least.max(total / CALLER_RATIO));
    }
    path
}
