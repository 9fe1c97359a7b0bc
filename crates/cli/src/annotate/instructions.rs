//! A function's machine code beside its source, with the cost of each instruction.

use std::collections::BTreeMap;
use std::io;

use softstep_profile::Profile;
use softstep_profile::file::event::Begin;
use softstep_profile::model::{Function, Location, ModuleId, Place};
use softstep_profile::names::shorten;
use softstep_symbols::{Disassembly, Frame, Instruction, KERNEL, Symbolizer, Target};

use super::costs::{self, Cost, Visit};
use super::lines;
use super::listing::{Listing, Stretch};
use super::matching::Sampled;
use crate::source::bare_name;
use crate::terminal::Page;
use crate::units::count;

const STALL_NOTE: &str = "a stall is charged to the next instruction, so a cost often belongs to \
    the one that ran just before, such as a load or a division";

/// Where comments begin, if the instruction leaves room.
const INSTRUCTION_WIDTH: usize = 40;
/// A longer name of another function is shortened.
const NAME_WIDTH: usize = 60;

/// A module, and an address in it. `None` stands for all frames that have no address.
type Key = Option<(ModuleId, u64)>;

/// The instructions to show of one [`Disassembly`].
struct Part<'a> {
    module: ModuleId,
    start: u64,
    /// The name of the function that holds the code.
    holder: &'a str,
    /// Whether the function to show was inlined into that one.
    is_inlined: bool,
    /// Each with its frames from the innermost to that of the function to show.
    rows: Vec<(&'a Instruction, &'a [Frame])>,
}

/// Where there are no instructions it says why, and prints the source alone.
pub fn print(page: &mut Page<'_>, listing: &mut Listing<'_>, function: &Sampled) -> io::Result<()> {
    let (code, problems) = disassemble(listing, function);
    problems.iter().try_for_each(|why| page.line(format!("No instructions: {why}")))?;
    if code.is_empty() {
        return lines::print(page, listing, function);
    }
    // A caller's address lies inside its call instruction.
    let instruction_at = |module: ModuleId, address: u64| {
        let part = code.get(&module)?.iter().find(|part| part.extent.contains(&address))?;
        let after = part.instructions.partition_point(|it| it.address <= address);
        Some(part.instructions[..after].last()?.address)
    };
    let costs = costs_by_address(listing, function, instruction_at);
    let described = &listing.profile.functions[function.id];
    for (&module, disassemblies) in &code {
        for disassembly in disassemblies {
            let part = Part::of(listing.profile, described, module, disassembly, &costs);
            part.print(page, listing, function, &costs)?;
        }
    }
    listing.add_note(STALL_NOTE);
    match costs.get(&None) {
        Some(cost) => listing.row(page, Some(cost), false, "(code that could not be read)"),
        None => Ok(()),
    }
}

fn costs_by_address(
    listing: &Listing<'_>,
    function: &Sampled,
    key_of: impl Fn(ModuleId, u64) -> Option<u64>,
) -> BTreeMap<Key, Cost> {
    costs::by_key(listing.profile, |Location { place, lines }| {
        if !lines.iter().any(|line| listing.names.id_of(line.function) == function.name) {
            return Vec::new();
        }
        let key = match *place {
            Place::Native { module, address } => key_of(module, address).map(|it| (module, it)),
            _ => None,
        };
        vec![Visit { key, is_innermost: true, is_nested: false }]
    })
}

/// The code in which a function has samples, and why any of that cannot be read.
fn disassemble(
    listing: &Listing<'_>,
    function: &Sampled,
) -> (BTreeMap<ModuleId, Vec<Disassembly>>, Vec<String>) {
    let profile = listing.profile;
    let (mut code, mut problems) = (BTreeMap::new(), Vec::new());
    if let Some(why) = why_no_machine_code(profile, &profile.functions[function.id]) {
        return (code, vec![why]);
    }
    let sampled = costs_by_address(listing, function, |_, address| Some(address));
    let sampled = Vec::from_iter(sampled.into_keys().flatten());
    let symbolizer = Symbolizer::from_environment();
    for in_module in sampled.chunk_by(|a, b| a.0 == b.0) {
        let (module, addresses) = (in_module[0].0, Vec::from_iter(in_module.iter().map(|it| it.1)));
        let path = &profile.modules[module].path;
        if path == KERNEL {
            problems.push("the kernel's code cannot be read".into());
            continue;
        }
        match symbolizer.disassemble(&listing.binary(module), &addresses) {
            Ok(parts) if parts.is_empty() => {
                problems.push(format!("nothing in {path} says where this function begins"))
            }
            Ok(parts) => _ = code.insert(module, parts),
            Err(why) => problems.push(format!(
                "{path} {why}; record again, or name a folder that has that build with --source-path"
            )),
        }
    }
    (code, problems)
}

fn why_no_machine_code(profile: &Profile, function: &Function) -> Option<String> {
    let mut architectures = profile.recordings.values().filter_map(|it| it.architecture);
    if function.language.is_none() {
        Some("this is a remark about stacks, and not code".into())
    } else if function.is_runtime() {
        Some("it was interpreted or compiled at run time, and a profile keeps no such code".into())
    } else if profile.recordings.values().any(|recording| recording.host.is_empty()) {
        Some("the addresses in another tool's profile need not be those of the binary".into())
    } else {
        let other = architectures.find(|&it| it != Begin::OWN_ARCHITECTURE)?;
        Some(format!("it was recorded on {}; run annotate on such a machine", other.as_str()))
    }
}

impl<'a> Part<'a> {
    fn of(
        profile: &Profile,
        function: &Function,
        module: ModuleId,
        disassembly: &'a Disassembly,
        costs: &BTreeMap<Key, Cost>,
    ) -> Self {
        let is_wanted = |frame: &Frame| {
            frame.name == function.name
                && frame.declared_in.as_deref() == profile.path_of(function.declared_in)
        };
        let all = &disassembly.instructions;
        let holder = all.first().and_then(|first| first.frames.last());
        // If no frame has the name, the debug information has come or gone since the recording.
        let is_inlined = !holder.is_some_and(is_wanted)
            && all.iter().any(|instruction| instruction.frames.iter().any(is_wanted));
        let rows = all.iter().filter_map(|instruction| {
            let frames = &instruction.frames[..];
            let own = frames.iter().rposition(is_wanted).map(|depth| &frames[..=depth]);
            let has_cost = costs.contains_key(&Some((module, instruction.address)));
            Some((instruction, own.or((!is_inlined || has_cost).then_some(frames))?))
        });
        let holder = holder.map_or("", |frame| &frame.name);
        Self { module, start: disassembly.extent.start, holder, is_inlined, rows: rows.collect() }
    }

    fn print(
        &self,
        page: &mut Page<'_>,
        listing: &mut Listing<'_>,
        function: &Sampled,
        costs: &BTreeMap<Key, Cost>,
    ) -> io::Result<()> {
        let place = format!("{} at {:#x}", listing.profile.modules[self.module].path, self.start);
        let inlined =
            self.is_inlined.then(|| format!(", inlined in {}", shorten(self.holder, NAME_WIDTH)));
        listing.header(page, &(place + &inlined.unwrap_or_default()))?;
        let key = |instruction: &Instruction| Some((self.module, instruction.address));
        let hottest = costs::hottest(costs);
        let costly = (0..).zip(&self.rows).filter(|(_, (it, _))| costs.contains_key(&key(it)));
        for stretch in listing.stretches(0..self.rows.len() as u64, costly.map(|(row, _)| row)) {
            let rows = match stretch {
                Stretch::Shown(rows) => &self.rows[rows.start as usize..rows.end as usize],
                Stretch::Folded(rows) => {
                    listing
                        .remark(page, &format!("... {}", count(rows as usize, "instruction")))?;
                    continue;
                }
            };
            for run in rows.chunk_by(|a, b| position(a.1) == position(b.1)) {
                if let Some((file, line)) = position(run[0].1) {
                    let text = source_row(listing, function, file, line);
                    listing.remark(page, &text)?;
                }
                for &(instruction, frames) in run {
                    let (key, text) = (key(instruction), self.text_of(instruction, frames));
                    listing.row(page, costs.get(&key), hottest == Some(key), &text)?;
                }
            }
        }
        Ok(())
    }

    fn text_of(&self, instruction: &Instruction, frames: &[Frame]) -> String {
        let Instruction { address, text, target, .. } = instruction;
        let text = match target {
            Some(Target::Offset(0)) => format!("{text} <{}>", bare_name(self.holder)),
            Some(Target::Offset(offset)) if !self.holder.contains("+0x") => {
                format!("{text} <{}+{offset:#x}>", bare_name(self.holder))
            }
            Some(Target::Function(name)) => format!("{text} <{}>", shorten(name, NAME_WIDTH)),
            Some(Target::Offset(_)) | None => text.clone(),
        };
        let comment = match frames {
            [innermost, _, ..] => format!(" ; {}", shorten(&innermost.name, NAME_WIDTH)),
            _ => String::new(),
        };
        format!("    {address:x}  {text:INSTRUCTION_WIDTH$}{comment}")
    }
}

/// The innermost line that is in the function's own file. A library's inlined code is shown at the
/// line that called it, and a closure's at its own.
fn position(frames: &[Frame]) -> Option<(&str, u32)> {
    let home = frames.last()?.file.as_deref()?;
    let frame = frames.iter().find(|it| it.line != 0 && it.file.as_deref() == Some(home))?;
    Some((home, frame.line))
}

fn source_row(listing: &mut Listing<'_>, function: &Sampled, path: &str, line: u32) -> String {
    let file = listing.profile.files.iter().find(|&(_, known)| known == path);
    let source = file.and_then(|(file, _)| listing.source_or_note(function.id, file));
    let text = source.as_ref().and_then(|source| source.line(line)).unwrap_or_default();
    format!("{}:{line}  {}", path.rsplit('/').next().unwrap_or(path), text.trim())
}
