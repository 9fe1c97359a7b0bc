//! Checks the frames that were read of a thread which may have been running meanwhile.

use softstep_runtimes::Call;

/// They count only if this many more reads agree.
const CONFIRMATIONS: usize = 8;

/// Keeps the outer calls on which further reads agree, and says whether that is all of them. A read
/// that failed tells only that the innermost ones are changing.
pub fn confirm(first: &mut Vec<Call>, mut reread: impl FnMut() -> Option<Vec<Call>>) -> bool {
    let (mut kept, mut is_whole, mut is_confirmed) = (first.len(), true, false);
    for _ in 0..CONFIRMATIONS {
        let Some(calls) = reread() else {
            is_whole = false;
            continue;
        };
        let mut pairs = first.iter().rev().zip(calls.iter().rev());
        let same = pairs.clone().take_while(|(one, other)| one == other).count();
        // A frame that has only gone on to another instruction is the last that is the same.
        let has_gone_on =
            pairs.nth(same).is_some_and(|(a, b)| (a.frame, a.code) == (b.frame, b.code));
        kept = kept.min(same + usize::from(has_gone_on));
        (is_whole, is_confirmed) = (is_whole && calls.len() == first.len(), true);
    }
    is_whole &= kept == first.len();
    if !is_whole {
        first.drain(..first.len() - if is_confirmed { kept } else { 0 });
    }
    is_whole
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is a code object and a position, root first. The last read is repeated.
    fn agreed(reads: &[&[(u64, u32)]]) -> Option<Vec<u64>> {
        let mut reads =
            reads.iter().chain(std::iter::repeat(&reads[reads.len() - 1])).map(|frames| {
                let call = |(frame, &(code, position))| Call { frame, code, position };
                let mut calls = Vec::from_iter((0..).zip(*frames).map(call));
                calls.reverse();
                Some(calls).filter(|calls| !calls.is_empty())
            });
        let mut calls = reads.next()??;
        (!confirm(&mut calls, || reads.next()?))
            .then(|| calls.iter().map(|call| call.frame).collect())
    }

    #[test]
    fn only_frames_that_hold_still_are_kept() {
        let first = &[(7, 1), (8, 1), (9, 1)][..];
        assert_eq!(agreed(&[first]), None);
        assert_eq!(agreed(&[first, &[(7, 1), (8, 1), (9, 2)]]), None);
        assert_eq!(agreed(&[first, first, &[(7, 1), (8, 2), (9, 1)]]), Some(vec![1, 0]));
        assert_eq!(agreed(&[first, &[(7, 1), (6, 1), (9, 1)]]), Some(vec![0]));
        assert_eq!(agreed(&[first, &[]]), Some(vec![]));
    }
}
