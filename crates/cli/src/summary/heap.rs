//! For a recording with memory: what held it at the peak, and what was never freed.

use std::io;

use softstep_profile::Profile;
use softstep_profile::model::{Ending, HeapMeasure, Process, Sample};

use super::code::Code;
use crate::terminal::Page;
use crate::units::{count, size};
use crate::{caveats, memory};

const PEAK_ROWS: usize = 3;
const END_ROWS: usize = 2;

/// What was never freed is named once it is one part in this many of the peak.
const NOTABLE_RATIO: u64 = 10;

/// The profile is left showing a measure of the heap.
pub fn print(page: &mut Page<'_>, profile: &mut Profile) -> io::Result<()> {
    page.line(memory::overview(profile, false))?;
    let peak = profile.total();
    if peak > 0 {
        page.line(format!("What held it, {}:", memory::peak_time(profile)))?;
        Code::new(profile, &profile.sums().by_stack).holders(page, PEAK_ROWS)?;
        profile.show_heap(Some(HeapMeasure::Live));
        left_at_end(page, profile, peak)?;
    }
    caveats::unseen_heaps(profile).iter().try_for_each(|text| page.line(format!("note: {text}")))
}

/// A killed process may have been killed for what it held, so that goes before the rest.
fn left_at_end(page: &mut Page<'_>, profile: &Profile, peak: u64) -> io::Result<()> {
    let is_killed = |process: &Process| matches!(process.ending, Some(Ending::Killed(_)));
    let process_of = |sample: &Sample| profile.image_of(sample).process;
    let (mut by_stack, mut victims) =
        (profile.stacks.map(|_| 0), std::collections::BTreeSet::new());
    for sample in profile.samples().filter(|it| is_killed(&profile.processes[process_of(it)])) {
        by_stack[sample.stack] += sample.value;
        victims.insert(process_of(&sample));
    }
    let is_notable = |bytes: u64| bytes > 0 && bytes >= peak / NOTABLE_RATIO;
    let (heading, by_stack) = match victims.first().and_then(|&id| profile.last_image(id)) {
        Some(image) if is_notable(by_stack.values().sum()) => match victims.len() {
            1 => (format!("Live when {:.40} was killed", image.program()), &by_stack),
            several => (format!("Live when {} were killed", count(several, "process")), &by_stack),
        },
        _ if !is_notable(profile.total()) => return Ok(()),
        _ if profile.processes.len() > 1 => {
            ("Never freed, summed over processes".into(), &profile.sums().by_stack)
        }
        _ => ("Never freed".into(), &profile.sums().by_stack),
    };
    let bytes: u64 = by_stack.values().sum();
    // In one process, so much can only be the blocks that held the peak.
    if profile.processes.len() == 1 && bytes >= peak - peak / NOTABLE_RATIO {
        return page.line(format!("{heading}: {}, as at the peak", size(bytes)));
    }
    page.line(format!("{heading}: {}", size(bytes)))?;
    Code::new(profile, by_stack).holders(page, END_ROWS)
}
