//! The sampled heap, as async-profiler's events. Readers add their sizes up, so each size that they
//! add is what its sample stands for.

use super::allocated_class;
use super::pools::{Code, Pools};
use super::schema::{Bytes, Type};

/// Adds an event for each block, and where they are wanted one for each live object and each free.
pub fn add<'a>(
    code @ (profile, _): Code<'a>,
    (wants_live_objects, wants_frees): (bool, bool),
    pools: &mut Pools<'a>,
    events: &mut Bytes,
) {
    let mut add = |kind: Type, fields: &[u64]| {
        events.event(&Bytes::default().numbers(&[kind as u64]).numbers(fields).0)
    };
    // An address serves only to pair a free with its block, so each block gets one of its own.
    for (block, address) in profile.blocks().zip((16..).step_by(16)) {
        let (sample, thread) = (block.sample, &profile.threads[block.sample.thread]);
        let thread = pools.thread(thread.tid.into(), thread.name_at(u64::MAX));
        let leaf = profile.lines_of(sample.stack).next().map(|it| &profile.functions[it.function]);
        let Some(class) = leaf.filter(|leaf| allocated_class(leaf).is_some()) else {
            let stack = pools.stack(code, sample.stack);
            add(Type::Malloc, &[sample.time_ns, thread, stack, address, sample.value]);
            if wants_frees && !block.is_never_freed {
                add(Type::Free, &[block.held_ns.end, thread, 0, address]);
            }
            continue;
        };
        let stack = pools.stack(code, profile.stacks[sample.stack].caller.unwrap_or(sample.stack));
        let class = pools.class(class.linkage_name.as_deref().unwrap_or(&class.name));
        add(Type::Allocation, &[sample.time_ns, thread, stack, class, sample.size, sample.value]);
        if wants_live_objects && block.is_never_freed {
            let end_ns = profile.duration_ns();
            add(Type::LiveObject, &[end_ns, thread, stack, class, sample.value, sample.time_ns]);
        }
    }
}
