//! Puts lists that are nearly in the order of time into one that is.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How much older an item may be than those before it in its list. The recorder's batches are
/// several times shorter.
const SLACK_NS: u64 = 1_000_000_000;

/// The items of all lists, smallest first; their order must begin with their time. Only those of
/// the last [`SLACK_NS`] are held, so one that is later than that comes out late.
pub fn merged<T: Ord, List: Iterator<Item = T>>(
    lists: impl Iterator<Item = List>,
    time_ns: impl Fn(&T) -> u64,
) -> impl Iterator<Item = T> {
    let mut lists = Vec::from_iter(lists);
    // The lists that have not ended, by the time of the last item that was taken from each.
    let mut progress = BinaryHeap::from_iter((0..lists.len()).map(|index| Reverse((0, index))));
    let mut held = BinaryHeap::<Reverse<T>>::new();
    std::iter::from_fn(move || {
        while let Some(&Reverse((reached_ns, index))) = progress.peek()
            && held.peek().is_none_or(|it| time_ns(&it.0).saturating_add(SLACK_NS) > reached_ns)
        {
            progress.pop();
            if let Some(item) = lists[index].next() {
                progress.push(Reverse((time_ns(&item), index)));
                held.push(Reverse(item));
            }
        }
        held.pop().map(|Reverse(item)| item)
    })
}

#[test]
fn it_sorts_what_is_out_of_order_by_less_than_the_slack() {
    let mut random = fastrand::Rng::with_seed(1);
    let lists = [0, 3, 400, 900].map(|len| {
        Vec::from_iter((0..len).map(|step| step * SLACK_NS / 20 + random.u64(..SLACK_NS)))
    });
    let mut wanted = lists.concat();
    wanted.sort();
    assert_eq!(Vec::from_iter(merged(lists.into_iter().map(Vec::into_iter), |&ns| ns)), wanted);
}
