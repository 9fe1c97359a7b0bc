//! Joining symbol tables, DWARF and unwind tables into frames.

use std::cell::LazyCell;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

use crate::advice::Adviser;
use crate::arch::{Plt, jump_targets};
use crate::binary::{Absence, Binary};
use crate::debug_files::Search;
use crate::debuginfod::{Client, Debuginfod};
use crate::demangle::demangle;
use crate::dwarf;
use crate::eh_frame::FunctionBounds;
use crate::elf::Elf;
use crate::frame::Frame;
use crate::go::GoProgram;
use crate::kernel::{KERNEL, Kernel};
use crate::probes::functions_with_probes;
use crate::symbol_table::SymbolTable;
use crate::variables::Variables;

/// The names of a binary's addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    /// For each address, the innermost inlined function first and the one that holds the code
    /// last. Never empty.
    pub frames: Vec<Vec<Frame>>,
    /// If some frames are unnamed: why, and what would name them, as one sentence.
    pub advice: Option<String>,
}

/// Names addresses. Several threads may use one at once.
pub struct Symbolizer {
    debug_folders: Vec<PathBuf>,
    debuginfod: Option<Client>,
    adviser: Adviser,
}

impl Symbolizer {
    /// Looks for debug files in these folders, and then on these servers.
    pub fn new(debug_folders: Vec<PathBuf>, debuginfod: Option<Debuginfod>) -> Self {
        Self { debug_folders, debuginfod: debuginfod.map(Client::new), adviser: Adviser::default() }
    }

    /// Looks in `SOFTSTEP_DEBUG_DIRS`, the system's debug folders and `DEBUGINFOD_URLS`.
    pub fn from_environment() -> Self {
        let chosen = std::env::var_os("SOFTSTEP_DEBUG_DIRS").unwrap_or_default();
        let folders = std::env::split_paths(&chosen)
            .filter(|folder| !folder.as_os_str().is_empty())
            .chain(["/usr/lib/debug", "/usr/local/lib/debug"].map(PathBuf::from))
            .collect();
        Self::new(folders, Debuginfod::from_environment())
    }

    /// Names virtual addresses of the ELF file; those of callers must lie inside the call. One in
    /// writable data is named after its variable.
    ///
    /// The binary's tables are read anew at each call, so pass all its addresses at once.
    pub fn name(&self, binary: &Binary, addresses: &[u64]) -> Named {
        let mut sorted = addresses.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        if sorted.is_empty() {
            return Named { frames: Vec::new(), advice: None };
        }

        if binary.identity.path.as_os_str() == KERNEL {
            return name_kernel(binary, addresses);
        }

        let stamp = binary.stamp();
        let mut own = binary.elf();
        let mut frames = self.name_sorted(binary, own.as_ref().ok(), &sorted);
        if binary.stamp() != stamp {
            // It was written to while we read, so the tables may be those of two builds.
            own = Err(Absence::Rebuilt);
            frames = self.name_sorted(binary, None, &sorted);
        }

        let advice = frames.iter().flatten().any(|frame| frame.unnamed).then(|| {
            let server_problems = self.debuginfod.iter().flat_map(Client::problems);
            let absence = own.err().or(binary.is_partial.then_some(Absence::Gone));
            self.adviser.advise(binary, absence, server_problems)
        });
        let frames_of = |address: &u64| frames[sorted.partition_point(|a| a < address)].clone();
        Named { frames: addresses.iter().map(frames_of).collect(), advice }
    }

    /// Whether there is debug information for a binary that was named without any. If it
    /// `lacks_names`, a symbol table counts too, and servers are asked.
    pub fn knows_more(&self, binary: &Binary, lacks_names: bool) -> bool {
        let own = binary.elf().ok();
        let debuginfod = self.debuginfod.as_ref().filter(|_| lacks_names);
        let has_symbols = |elf: &Elf| lacks_names && elf.section(".symtab").is_some();
        own.as_ref().is_some_and(|elf| elf.has_dwarf() || has_symbols(elf))
            || Search { binary, folders: &self.debug_folders, debuginfod }
                .separate(own.as_ref())
                .is_some()
    }

    /// The symbols of a binary and of its debug file.
    pub(crate) fn symbol_table(&self, binary: &Binary, own: &Elf) -> SymbolTable {
        let search =
            Search { binary, folders: &self.debug_folders, debuginfod: self.debuginfod.as_ref() };
        let separate = (!own.has_dwarf()).then(|| search.separate(Some(own))).flatten();
        let other = separate.map(|file| file.elf).or_else(|| own.mini_debug_info());
        SymbolTable::read(std::iter::once(own).chain(&other), binary.is_vdso())
    }

    fn name_sorted(
        &self,
        binary: &Binary,
        own: Option<&Elf>,
        addresses: &[u64],
    ) -> Vec<Vec<Frame>> {
        let search =
            Search { binary, folders: &self.debug_folders, debuginfod: self.debuginfod.as_ref() };
        // A parser's bug on a strange file must cost that file's names, not the whole profile.
        panic::catch_unwind(AssertUnwindSafe(|| look_up(&search, own, addresses))).unwrap_or_else(
            |_| addresses.iter().map(|&address| vec![unnamed(binary, address)]).collect(),
        )
    }
}

fn name_kernel(binary: &Binary, addresses: &[u64]) -> Named {
    let kernel = Kernel::find().filter(|kernel| kernel.build_id == binary.identity.build_id);
    let advice = "the kernel's names are gone once it has been restarted: record again.";
    let advice = kernel.is_none().then(|| advice.to_owned());
    let mut found = kernel.map(|kernel| kernel.look_up(addresses)).unwrap_or_default().into_iter();
    let frames = |&address: &u64| vec![found.next().flatten().unwrap_or(unnamed(binary, address))];
    Named { frames: addresses.iter().map(frames).collect(), advice }
}

/// Go's own table comes first, so that a program has the same names whether or not it is stripped.
fn look_up(search: &Search, own: Option<&Elf>, addresses: &[u64]) -> Vec<Vec<Frame>> {
    let Some(mut all_frames) = own.and_then(|elf| GoProgram::read(elf)?.look_up(elf, addresses))
    else {
        return look_up_native(search, own, addresses);
    };
    let others = addresses.iter().zip(&mut all_frames).filter(|(_, frames)| frames.is_empty());
    let (others, places): (Vec<u64>, Vec<_>) = others.unzip();
    if !others.is_empty() {
        let found = look_up_native(search, own, &others);
        places.into_iter().zip(found).for_each(|(place, frames)| *place = frames);
    }
    all_frames
}

fn look_up_native(search: &Search, own: Option<&Elf>, addresses: &[u64]) -> Vec<Vec<Frame>> {
    let binary = search.binary;
    let own_dwarf = own.filter(|elf| elf.has_dwarf());
    let separate = own_dwarf.is_none().then(|| search.separate(own)).flatten();
    let with_dwarf = match &separate {
        Some(file) => Some((&file.elf, file.path.as_deref())),
        None => own_dwarf.map(|elf| (elf, Some(binary.identity.path.as_path()))),
    };
    let mut all_frames = match with_dwarf {
        Some((elf, path)) => dwarf::look_up(elf, path, search, addresses),
        None => vec![Vec::new(); addresses.len()],
    };

    let mini = own.filter(|_| separate.is_none()).and_then(Elf::mini_debug_info);
    let files = own.into_iter().chain(separate.as_ref().map(|file| &file.elf)).chain(&mini);
    let symbols = SymbolTable::read(files.clone(), binary.is_vdso());
    let variables = LazyCell::new(|| Variables::read(files));
    let plt = own.and_then(|elf| Plt::read(elf, addresses));
    let bounds = LazyCell::new(|| own.map(FunctionBounds::read).unwrap_or_default());
    let probed = LazyCell::new(|| own.map(functions_with_probes).unwrap_or_default());
    let vdso_bodies = own.filter(|_| binary.is_vdso()).map(|elf| jump_targets(elf, &symbols));

    for (&address, frames) in addresses.iter().zip(&mut all_frames) {
        if let Some(target) = plt.as_ref().and_then(|plt| plt.target(address, &symbols)) {
            let name = format!("{}@plt", demangle(&target).unwrap_or(target));
            *frames = vec![Frame { name, ..Frame::default() }];
            continue;
        }
        if own.is_some_and(|elf| elf.is_variable(address)) {
            let name = variables.name_at(address).unwrap_or_else(|| unnamed(binary, address).name);
            *frames = vec![Frame { name, ..Frame::default() }];
            continue;
        }
        let mut outermost = frames.pop().unwrap_or_default();
        // DWARF has the name in the source, which in libraries is often an internal alias.
        let symbol = symbols.covering(address).or_else(|| {
            let function = outermost.name.is_empty().then(|| bounds.start_of(address))?;
            let entry = vdso_bodies.iter().flatten().find(|(body, _)| Some(*body) == function);
            entry.map(|&(_, start)| start).or_else(|| symbols.open_ended(address, function))
        });
        if let Some(symbol) = symbol.and_then(|start| symbols.name_at(start)) {
            outermost.set_symbol(symbol);
        } else if outermost.name.is_empty()
            && let Some((_, name)) = probed.iter().find(|it| Some(it.0) == bounds.start_of(address))
        {
            outermost.name = name.to_string();
        }
        if outermost.name.is_empty() {
            let Frame { name, unnamed, .. } =
                unnamed(binary, bounds.start_of(address).unwrap_or(address));
            outermost = Frame { name, unnamed, ..outermost };
        }
        frames.retain(|inlined| !inlined.name.is_empty());
        frames.push(outermost);
    }
    all_frames
}

fn unnamed(binary: &Binary, function_start: u64) -> Frame {
    let library = binary.short_name();
    if binary.is_vdso() {
        // Its helpers differ from kernel to kernel, and its caller says what they were doing.
        return Frame { name: library, ..Frame::default() };
    }
    Frame { name: format!("{library}+{function_start:#x}"), unnamed: true, ..Frame::default() }
}
