//! LLVM's sample profile, as text. Counts are microseconds.
//!
//! ```text
//! function:TOTAL:ENTRIES
//!  LINE[.DISCRIMINATOR]: COUNT [callee:CALLS ...]
//!  LINE[.DISCRIMINATOR]: inlined_callee:TOTAL
//!   LINE: COUNT
//! ```
//!
//! A line is counted from its function's first, so a profile survives edits elsewhere in the file.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use softstep_profile::Profile;
use softstep_profile::model::{Line, Location, LocationId, Place, Sample};

/// Samples with deeper inlining are left out.
const MAX_INLINE_DEPTH: usize = 1000;
/// With fewer samples than this, chance decides which branches look cold.
const FEW_SAMPLES: usize = 2000;
const FLAGS: &str = "-gline-tables-only -fdebug-info-for-profiling";

/// Running time by source line, in functions as they were compiled.
#[derive(Default)]
pub struct SampleProfile<'a> {
    functions: BTreeMap<&'a str, Body<'a>>,
    usable_samples: usize,
    usable_ns: u64,
    running_ns: u64,
    has_discriminators: bool,
}

#[derive(Default)]
struct Body<'a> {
    total_ns: u64,
    entry_ns: u64,
    lines: BTreeMap<Spot, Tally<'a>>,
    inlined: BTreeMap<(Spot, &'a str), Body<'a>>,
}

/// One line's own time, and what stands for the calls that it makes.
#[derive(Default)]
struct Tally<'a> {
    ns: u64,
    callees: BTreeMap<&'a str, u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spot {
    offset: u16,
    discriminator: u32,
}

impl fmt::Display for Spot {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.discriminator {
            0 => write!(out, "{}", self.offset),
            discriminator => write!(out, "{}.{discriminator}", self.offset),
        }
    }
}

impl<'a> SampleProfile<'a> {
    /// Gathers the leaves of all running samples, and the calls that led to them.
    pub fn new(profile: &'a Profile) -> Self {
        let mut gathered = Self::default();
        let mut leaves = profile.stacks.map(|_| (0, 0u64));
        for sample in profile.samples().filter(Sample::is_running) {
            let (count, ns) = &mut leaves[sample.stack];
            *count += 1;
            *ns += sample.value;
        }
        // By the calling location and the callee: the callee's own time.
        let mut calls = BTreeMap::<(LocationId, &str), u64>::new();
        for (id, &(count, ns)) in leaves.iter().filter(|(_, (count, _))| *count > 0) {
            let stack = &profile.stacks[id];
            gathered.running_ns += ns;
            let Some(chain) = chain(profile, stack.location) else { continue };
            gathered.usable_samples += count;
            gathered.usable_ns += ns;
            if let Some(line) = gathered.reach(&chain, ns) {
                line.ns += ns;
            }
            if let Some(caller) = stack.caller {
                *calls.entry((profile.stacks[caller].location, chain[0].0)).or_default() += ns;
            }
        }
        gathered.add_calls(profile, calls);
        gathered
    }

    /// Samples do not count calls. But a function's first line runs once in each, so that line's
    /// time, shared out among the callers as the function's own time is, stands for their calls.
    fn add_calls(&mut self, profile: &'a Profile, calls: BTreeMap<(LocationId, &'a str), u64>) {
        let shares = calls.into_iter().map(|((location, callee), ns)| {
            let body = &self.functions[callee];
            let first = body.lines.values().next().map_or(0, |line| line.ns);
            let share = u128::from(first) * u128::from(ns) / u128::from(body.total_ns.max(1));
            (location, callee, share as u64)
        });
        for (location, callee, ns) in Vec::from_iter(shares.filter(|&(.., ns)| ns > 0)) {
            self.functions.entry(callee).or_default().entry_ns += ns;
            if let Some(line) = chain(profile, location).and_then(|chain| self.reach(&chain, ns)) {
                *line.callees.entry(callee).or_default() += ns;
            }
        }
    }

    /// Adds to the totals of the functions in a chain, and gives the line that it ends in.
    fn reach(&mut self, chain: &[(&'a str, Option<Spot>)], ns: u64) -> Option<&mut Tally<'a>> {
        let (&(name, mut spot), inlined) = chain.split_first()?;
        let mut body = self.functions.entry(name).or_default();
        body.total_ns += ns;
        // Line 0 is code that the compiler made up or merged. It counts only in the totals.
        for &(name, inner_spot) in inlined {
            body = body.inlined.entry((spot?, name)).or_default();
            body.total_ns += ns;
            spot = inner_spot;
        }
        self.has_discriminators |= spot?.discriminator != 0;
        Some(body.lines.entry(spot?).or_default())
    }

    /// Why nothing can be written, if so. Compilers refuse an empty profile.
    pub fn why_empty(&self) -> Option<String> {
        self.functions.is_empty().then(|| match self.running_ns {
            0 => "there are no samples of running code; record a longer run".to_owned(),
            _ => format!("no sample is in code with line numbers; build with {FLAGS}"),
        })
    }

    /// What will make the profile a poor guide.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.usable_ns < self.running_ns / 2 {
            let percent = self.usable_ns as f64 / self.running_ns as f64 * 100.0;
            warnings.push(format!(
                "only {percent:.0}% of the time is in code with debug information; \
                 build what you mean to optimise with {FLAGS}"
            ));
        }
        if self.usable_samples < FEW_SAMPLES {
            warnings.push(format!(
                "only {} samples are usable, which is too few to guide a compiler well; \
                 record for longer, or with a higher --rate, to get at least {FEW_SAMPLES}",
                self.usable_samples
            ));
        } else if !self.has_discriminators {
            warnings.push(format!(
                "the debug information does not tell apart branches on one line; build with {FLAGS}"
            ));
        }
        warnings
    }

    /// Writes the text that `-fprofile-sample-use` takes.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (name, body) in &self.functions {
            writeln!(out, "{name}:{}:{}", count(body.total_ns), count(body.entry_ns))?;
            body.write(1, out)?;
        }
        Ok(())
    }
}

impl Body<'_> {
    fn write(&self, depth: usize, out: &mut dyn Write) -> io::Result<()> {
        for (spot, Tally { ns, callees }) in &self.lines {
            write!(out, "{:depth$}{spot}: {}", "", count(callees.values().sum::<u64>().max(*ns)))?;
            for (name, &ns) in callees {
                write!(out, " {name}:{}", count(ns))?;
            }
            writeln!(out)?;
        }
        for ((spot, name), callee) in &self.inlined {
            writeln!(out, "{:depth$}{spot}: {name}:{}", "", count(callee.total_ns))?;
            callee.write(depth + 1, out)?;
        }
        Ok(())
    }
}

fn count(ns: u64) -> u64 {
    ns.div_ceil(1000)
}

/// The functions at a location, outermost first, each with the place in it.
fn chain(profile: &Profile, location: LocationId) -> Option<Vec<(&str, Option<Spot>)>> {
    let Location { place: Place::Native { .. }, lines } = &profile.locations[location] else {
        return None;
    };
    let chain = lines.iter().rev().map(|line| locate(profile, line));
    chain.collect::<Option<_>>().filter(|_| (1..=MAX_INLINE_DEPTH).contains(&lines.len()))
}

/// The linker's name for a line's function and the place in it, if the format can say them.
fn locate<'a>(profile: &'a Profile, line: &Line) -> Option<(&'a str, Option<Spot>)> {
    let function = &profile.functions[line.function];
    let name = function.linkage_name.as_deref().unwrap_or(&function.name);
    let is_symbol = name.starts_with(|first: char| first.is_alphabetic() || "_$.".contains(first))
        && !name.contains(|c: char| c.is_whitespace() || c.is_control());
    let spot = (line.line != 0).then(|| Spot {
        offset: line.line.wrapping_sub(function.first_line) as u16,
        discriminator: base_discriminator(line.discriminator),
    });
    (is_symbol && function.first_line != 0).then_some((name, spot))
}

/// LLVM packs a block's number together with how often the block was unrolled or copied.
fn base_discriminator(packed: u32) -> u32 {
    let base = packed >> 1;
    match (packed & 1, base & 32) {
        (1, _) => 0,
        (_, 0) => base & 31,
        _ => base & 31 | base >> 1 & 0xfe0,
    }
}

#[test]
fn base_discriminators_are_unpacked() {
    assert_eq!([0, 1, 2, 8, 0x209, 0x202, 0xd0].map(base_discriminator), [0, 0, 1, 4, 0, 1, 40]);
}
