//! Sorting more samples than fit in memory.

/// So many samples are in memory at once, which is under 60 MB.
pub const MAX_HELD: usize = 1 << 20;

/// The items of a list that can be read many times, in the order of `key`, and like ones in the
/// list's order. Each pass over the list takes the smallest items that have not been yielded yet.
pub fn sorted_by<T: Copy, K: Ord, List: Iterator<Item = T>>(
    list: impl Fn() -> List,
    key: impl Fn(&T) -> K,
    max_held: usize,
) -> impl Iterator<Item = T> {
    let rank = move |(position, item): &(usize, T)| (key(item), *position);
    let (mut held, mut next) = (Vec::new(), 0);
    // The rank at which the next pass starts, if one is needed. The first has no bound.
    let mut resume_at = Some(None);
    std::iter::from_fn(move || {
        if next == held.len() {
            let start = resume_at.take()?;
            let mut end = None;
            held.clear();
            for entry in list().enumerate() {
                let own = Some(rank(&entry));
                if own < start || end.is_some() && own >= end {
                    continue;
                }
                held.push(entry);
                if held.len() == max_held {
                    let kept = max_held * 3 / 4;
                    end = Some(rank(held.select_nth_unstable_by_key(kept, &rank).1));
                    held.truncate(kept);
                }
            }
            held.sort_unstable_by_key(&rank);
            (next, resume_at) = (0, end.is_some().then_some(end));
        }
        let &(_, item) = held.get(next)?;
        next += 1;
        Some(item)
    })
}

#[test]
fn it_agrees_with_a_stable_sort_however_little_is_held() {
    let mut random = fastrand::Rng::with_seed(1);
    for (len, max_held) in [(0, 4), (3, 4), (4, 4), (500, 2), (500, 7), (500, 500), (500, 501)] {
        let list = Vec::from_iter((0..len).map(|position| (random.u8(..20), position)));
        let mut wanted = list.clone();
        wanted.sort_by_key(|item| item.0);
        let found = sorted_by(|| list.iter().copied(), |item| item.0, max_held);
        assert_eq!(Vec::from_iter(found), wanted);
    }
}
