//! The calling thread's stack, as plain addresses.

use core::cell::Cell;

use softstep_spool::Frame;
use softstep_unwind::{Memory, Module, Registers, Target};

use crate::memory::Reader;
use crate::modules::RecentModules;
use crate::sample::{OwnThread, RULES};

/// Remembers where the module of the latest frame is loaded.
struct Located<'a> {
    thread: OwnThread<'a>,
    modules: [Cell<Module>; 4],
}

impl Memory for Located<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.thread.word(address)
    }
}

impl Target for Located<'_> {
    fn module(&self, address: u64) -> Option<Module> {
        let module = self.thread.module(address)?;
        self.modules.iter().fold(module, |newer, place| place.replace(newer));
        Some(module)
    }

    fn bytes_from(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        self.thread.bytes_from(module, file_address)
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        None
    }
}

/// Stores the interrupted address and then return addresses, and says how many.
#[inline(never)]
pub fn walk(registers: Registers, skip: usize, addresses: &mut [usize]) -> usize {
    let modules = RecentModules::default();
    let target = Located {
        thread: OwnThread {
            modules: &modules,
            reader: Reader::default(),
            stack: Default::default(),
            blocked: None,
        },
        modules: Default::default(),
    };
    let bias_of = |key| {
        target
            .modules
            .iter()
            .map(Cell::get)
            .find(|module| module.key == key)
            .map_or(0, |module| module.bias)
    };
    let (mut depth, mut is_calling) = (0usize, false);
    softstep_unwind::walk(&target, &RULES, registers, |frame| {
        let address = match frame {
            Frame::Native { module, address } => address.wrapping_add(bias_of(module)),
            Frame::Generated(address) => address,
            _ => return,
        };
        let address = address + u64::from(is_calling);
        is_calling = target.word(address) != Some(crate::x86_64::SIGNAL_RETURN_CODE);
        if let Some(place) = depth.checked_sub(skip).and_then(|index| addresses.get_mut(index)) {
            *place = address as usize;
        }
        depth += 1;
    });
    depth.saturating_sub(skip).min(addresses.len())
}
