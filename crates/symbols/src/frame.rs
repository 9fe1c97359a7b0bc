//! What an address is named with.

use crate::demangle::demangle;

/// One function that an address lies in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The name for people: demangled, without parameters or hash.
    pub name: String,
    /// The linker's name, where it differs.
    pub linkage_name: Option<String>,
    /// The source file that declares the function.
    pub declared_in: Option<String>,
    /// The source file that `line` is in.
    pub file: Option<String>,
    /// The line of the address, or of the call that was inlined here; 0 if unknown.
    pub line: u32,
    /// The line of the function's declaration; 0 if unknown.
    pub first_line: u32,
    /// The DWARF discriminator, which tells apart blocks on one line; usually 0.
    pub discriminator: u32,
    /// Whether nothing names the function, so that `name` is `library+0xoffset`.
    pub unnamed: bool,
}

impl Frame {
    pub(crate) fn set_symbol(&mut self, symbol: String) {
        (self.name, self.linkage_name) = match demangle(&symbol) {
            Some(name) => (name, Some(symbol)),
            None => (symbol, None),
        };
    }
}
