//! The one rule for whether two functions are the same.

use cpp_demangle::{DemangleOptions, DemangleWrite};

use crate::model::{Function, Language, Profile};

/// Two functions of one name are the same if all of this agrees.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity<'a> {
    /// The path of the declaring file, or else of the module, from its last component back.
    pub origin: Vec<&'a str>,
    pub language: Option<Language>,
    pub linkage: Linkage<'a>,
}

/// What a linkage name adds to the function's name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Linkage<'a> {
    None,
    /// The types of the parameters. They stand in for the linkage name, because a C++ constructor
    /// or destructor has several of those.
    Signature(String),
    /// A linkage name that has nothing for people to read, such as Rust's.
    Opaque(&'a str),
}

impl<'a> Identity<'a> {
    pub fn of(profile: &'a Profile, function: &'a Function) -> Self {
        let module = || Some(profile.modules[function.module?].path.as_str());
        let path = profile.path_of(function.declared_in).or_else(module);
        let linkage = match function.linkage_name.as_deref() {
            Some(symbol) => signature(symbol, &function.name)
                .map_or(Linkage::Opaque(symbol), Linkage::Signature),
            None => Linkage::None,
        };
        Self { origin: components(path.unwrap_or("")), language: function.language, linkage }
    }

    pub fn signature(&self) -> &str {
        match &self.linkage {
            Linkage::Signature(signature) => signature,
            Linkage::None | Linkage::Opaque(_) => "",
        }
    }
}

/// Last first. One header is often reached by several paths, such as `a/../x.h` and `b/../x.h`.
fn components(path: &str) -> Vec<&str> {
    // Ruby wraps the paths of some of its own files, as in `<internal:/lib/a.rb>`.
    let wrapped = path.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    let path = wrapped.filter(|rest| rest.contains('/')).unwrap_or(path);
    let mut components = Vec::new();
    for component in path.split('/').filter(|&part| !part.is_empty() && part != ".") {
        if component != ".." || components.pop_if(|last| *last != "..").is_none() {
            components.push(component);
        }
    }
    components.reverse();
    components
}

/// `(int, char*) const` for C++, or a descriptor such as `(I)V` where the linkage name ends in one.
fn signature(symbol: &str, name: &str) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return symbol.rfind('(').map(|at| symbol[at..].into());
    }
    let mut whole = Bounded(String::new());
    let options = DemangleOptions::new().no_return_type();
    cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut whole, &options).ok()?;
    whole.0.strip_prefix(name).filter(|rest| rest.starts_with('(')).map(Into::into)
}

/// A short mangled name can stand for an enormous one.
struct Bounded(String);

impl DemangleWrite for Bounded {
    fn write_string(&mut self, text: &str) -> std::fmt::Result {
        const MAX_BYTES: usize = 32 << 10;
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}
