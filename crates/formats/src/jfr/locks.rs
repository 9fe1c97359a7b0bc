//! Waits for locks, as async-profiler's events. Readers add their durations up, and each is what its
//! sample stands for.

use softstep_profile::model::ObjectKind;

use super::Method;
use super::pools::{Code, Pools};
use super::schema::{Bytes, Type};

/// How JFR says that a duration or a time is not there.
const NONE: u64 = i64::MIN as u64;

pub fn add<'a>(code @ (profile, _): Code<'a>, pools: &mut Pools<'a>, events: &mut Bytes) {
    for sample in profile.samples().filter(|sample| !sample.is_running()) {
        let Some(lock) = sample.object.map(|id| &profile.objects[id]) else { continue };
        let mut callers =
            std::iter::successors(Some(sample.stack), |&it| profile.stacks[it].caller);
        let in_java = callers.find(|&it| {
            profile
                .lines_of(it)
                .next()
                .is_some_and(|line| Method::of(&profile.functions[line.function]).is_some())
        });
        let (kind, stack, rest) =
            match (lock.kind, lock.name.as_deref().map(|name| pools.class(name))) {
                (ObjectKind::Monitor, Some(class)) => {
                    (Type::MonitorEnter, in_java, vec![class, 0, 0])
                }
                (_, Some(class)) => (Type::ThreadPark, in_java, vec![class, NONE, NONE, 0]),
                (_, None) => (Type::NativeLock, None, vec![lock.address.unwrap_or(0)]),
            };
        let thread = &profile.threads[sample.thread];
        let thread = pools.thread(thread.tid.into(), thread.name_at(u64::MAX));
        let (start_ns, stack) = (
            sample.time_ns.saturating_sub(sample.value),
            pools.stack(code, stack.unwrap_or(sample.stack)),
        );
        events.event(
            &Bytes::default()
                .numbers(&[kind as u64, start_ns, sample.value, thread, stack])
                .numbers(&rest)
                .0,
        );
    }
}
