//! Finds the threads that can only be woken by each other.

use rustc_hash::FxHashMap;
use softstep_profile::file::event::ObjectKind;

use super::look::Seen;
use super::{Deadlock, Holder};

pub fn find(threads: &[Seen]) -> Vec<Deadlock> {
    let mut places = FxHashMap::<Holder, Vec<usize>>::default();
    for (at, &Seen { pid, tid, .. }) in threads.iter().enumerate() {
        [None, Some(tid)]
            .into_iter()
            .for_each(|tid| places.entry(Holder { pid, tid }).or_default().push(at));
    }
    let wakers = threads.iter().map(|thread| {
        let known = thread.holders.iter().map(|holder| places.get(holder).cloned());
        Some(known.collect::<Option<Vec<_>>>()?.concat()).filter(|_| thread.needs_holder)
    });
    let is_within_process = |&at: &usize| {
        let kind = threads[at].object.as_ref().map(|object| object.kind);
        kind.is_some_and(|it| it.is_lock() || matches!(it, ObjectKind::Thread | ObjectKind::Child))
    };
    let deadlock = |threads: Vec<usize>| Deadlock {
        is_certain: threads.iter().all(is_within_process),
        threads,
    };
    cycles(&Vec::from_iter(wakers)).into_iter().map(deadlock).collect()
}

/// `wakers` has for each thread those of which any could wake it, or `None` if something else could.
fn cycles(wakers: &[Option<Vec<usize>>]) -> Vec<Vec<usize>> {
    let mut waiters = vec![Vec::new(); wakers.len()];
    for (at, own) in wakers.iter().enumerate() {
        own.iter().flatten().for_each(|&waker| waiters[waker].push(at));
    }
    let mut is_stuck = Vec::from_iter(wakers.iter().map(Option::is_some));
    let mut freed = Vec::from_iter((0..wakers.len()).filter(|&at| !is_stuck[at]));
    while let Some(at) = freed.pop() {
        freed.extend(waiters[at].iter().filter(|&&waiter| std::mem::take(&mut is_stuck[waiter])));
    }
    // All wakers of a thread that is stuck are stuck, so any way from it leads into a cycle.
    let (mut cycles, mut is_visited) = (Vec::new(), vec![false; wakers.len()]);
    for first in (0..wakers.len()).filter(|&at| is_stuck[at]) {
        let (mut way, mut at) = (Vec::new(), first);
        while !std::mem::replace(&mut is_visited[at], true) {
            way.push(at);
            let own = wakers[at].iter().flatten().copied();
            at = own.min_by_key(|&waker| waker == at).unwrap_or(at);
        }
        cycles.extend(way.iter().position(|&it| it == at).map(|start| way.split_off(start)));
    }
    cycles
}

#[test]
fn a_cycle_counts_only_if_nobody_outside_it_could_end_it() {
    let found = |wakers: &[&[usize]]| {
        cycles(&Vec::from_iter(wakers.iter().map(|own| (!own.is_empty()).then(|| own.to_vec()))))
    };
    assert_eq!(found(&[&[1], &[2], &[1], &[3], &[]]), [vec![1, 2], vec![3]]);
    assert!(found(&[&[1], &[0, 2], &[]]).is_empty());
    assert_eq!(found(&[&[0, 1], &[0]]), [vec![0, 1]]);
}
