//! The running kernel, as one module. Its addresses are counted from the start of its code, so that
//! a profile does not give away where that is.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use crate::frame::Frame;

/// The path of that module.
pub const KERNEL: &str = "[kernel]";
/// An offset keeps this many bits, so that code below the start has one too.
const OFFSET_MASK: u64 = u32::MAX as u64;

/// Where the kernel's code is, for as long as the machine is up.
#[derive(Clone, Debug)]
pub struct Kernel {
    start: u64,
    /// Tells this boot from any other.
    pub build_id: Vec<u8>,
}

/// Each function's address and name.
fn functions() -> impl Iterator<Item = (u64, String)> {
    let lines =
        File::open("/proc/kallsyms").into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        let address = u64::from_str_radix(words.next()?, 16).ok()?;
        words.next().filter(|kind| ["t", "T", "w", "W"].contains(kind))?;
        Some((address, words.next()?.to_owned()))
    })
}

impl Kernel {
    /// `None` if this user is not shown its addresses.
    pub fn find() -> Option<Self> {
        let (start, _) = functions().next().filter(|&(address, _)| address != 0)?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).ok()?;
        Some(Self { start, build_id: boot.to_be_bytes().into() })
    }

    /// The module's address for one of the kernel's own.
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start) & OFFSET_MASK
    }

    /// The function at each of the module's addresses.
    pub(crate) fn look_up(&self, offsets: &[u64]) -> Vec<Option<Frame>> {
        let functions = functions().map(|(address, name)| (self.offset_of(address), name));
        let mut functions = Vec::from_iter(functions);
        functions.sort_by_key(|&(start, _)| start);
        let frame = |&offset: &u64| {
            let before = functions.partition_point(|&(start, _)| start <= offset).checked_sub(1)?;
            let name = crate::demangle::without_suffixes(&functions[before].1).to_owned();
            Some(Frame { name, ..Frame::default() })
        };
        offsets.iter().map(frame).collect()
    }
}
