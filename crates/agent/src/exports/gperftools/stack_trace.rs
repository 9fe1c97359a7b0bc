//! The calling thread's stack, as plain addresses.

use core::cell::Cell;

use softstep_spool::Frame;
use softstep_unwind::{Memory, Module, Registers, Target};

use crate::slots::StackExtent;
use crate::sys::memory::Reader;
use crate::walk::{OwnThread, RULES, RecentModules};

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
///
/// # Safety
/// The registers must be those of a live frame of the calling thread.
#[inline(never)]
pub unsafe fn walk(registers: Registers, skip: usize, addresses: &mut [usize]) -> usize {
    let modules = RecentModules::default();
    // SAFETY: the caller promises that the stack is this thread's own.
    let thread =
        unsafe { OwnThread::new(&modules, Reader::default(), StackExtent::default(), None) };
    let target = Located { thread, modules: Default::default() };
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
        is_calling = target.word(address) != Some(crate::arch::SIGNAL_RETURN_CODE);
        if let Some(place) = depth.checked_sub(skip).and_then(|index| addresses.get_mut(index)) {
            *place = address as usize;
        }
        depth += 1;
    });
    depth.saturating_sub(skip).min(addresses.len())
}
