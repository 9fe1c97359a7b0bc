//! The sum of many processes' counters.

use std::collections::BTreeMap;

use md5::{Digest, Md5};

use crate::Error;
use crate::version::Kind;

/// Targets of indirect calls, and sizes given to `memcpy` and its kin.
pub(crate) const VALUE_KINDS: usize = 2;
pub(crate) const CALL_TARGETS: usize = 0;

/// How often each value was seen at one place. A call's target is the hash of its name.
/// Values stay in the order in which they were first seen, by which LLVM too breaks ties.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Site(pub Vec<[u64; 2]>);

impl Site {
    pub fn add(&mut self, value: u64, count: u64) {
        match self.0.iter_mut().find(|[known, _]| *known == value) {
            Some([_, total]) => add(total, count),
            None => self.0.push([value, count]),
        }
    }
}

/// One name may have several bodies, which a hash of their control flow tells apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Identity {
    pub name: Vec<u8>,
    pub hash: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Function {
    pub counters: Vec<u64>,
    pub sites: [Vec<Site>; VALUE_KINDS],
}

impl Function {
    pub fn shape(&self) -> Shape {
        Shape { counters: self.counters.len(), sites: self.sites.each_ref().map(Vec::len) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub counters: usize,
    pub sites: [usize; VALUE_KINDS],
}

/// Counters and value profiles, by function.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub(crate) kind: Option<Kind>,
    pub(crate) index: BTreeMap<Identity, usize>,
    pub(crate) functions: Vec<Function>,
    /// From clang 22 on, the front end clears the top bits of a function's hash. It looks for such
    /// hashes only in a file of the newest version.
    pub(crate) has_short_hashes: bool,
    clashes: usize,
}

impl Counts {
    /// How many functions there are.
    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// How many of them have run.
    pub fn run_count(&self) -> usize {
        let has_run = |function: &&Function| function.counters.iter().any(|&count| count != 0);
        self.functions.iter().filter(has_run).count()
    }

    /// How many functions were left out because another has their name and hash but not their shape.
    pub fn clashes(&self) -> usize {
        self.clashes
    }

    /// Adds all of `other`, or on an error none of it.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        other.kind.map_or(Ok(()), |kind| self.admit(kind))?;
        self.has_short_hashes |= other.has_short_hashes;
        for (identity, theirs) in other.iter() {
            let Some(index) = self.place(identity.clone(), theirs.shape()) else { continue };
            let ours = &mut self.functions[index];
            ours.counters.iter_mut().zip(&theirs.counters).for_each(|(to, &count)| add(to, count));
            for (to, site) in ours.sites.iter_mut().flatten().zip(theirs.sites.iter().flatten()) {
                site.0.iter().for_each(|&[value, count]| to.add(value, count));
            }
        }
        Ok(())
    }

    pub(crate) fn admit(&mut self, kind: Kind) -> Result<(), Error> {
        self.kind = Some(self.kind.map_or(Ok(kind), |ours| ours.join(kind))?);
        Ok(())
    }

    /// The index of a function, which is added with no counts if it is new.
    pub(crate) fn place(&mut self, identity: Identity, shape: Shape) -> Option<usize> {
        let index = *self.index.entry(identity).or_insert_with(|| {
            let sites = shape.sites.map(|count| vec![Site::default(); count]);
            self.functions.push(Function { counters: vec![0; shape.counters], sites });
            self.functions.len() - 1
        });
        let fits = self.functions[index].shape() == shape;
        self.clashes += usize::from(!fits);
        fits.then_some(index)
    }

    /// In order of name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Identity, &Function)> {
        self.index.iter().map(|(identity, &index)| (identity, &self.functions[index]))
    }
}

/// LLVM gives the two largest values other meanings.
pub(crate) fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count).min(u64::MAX - 2);
}

pub(crate) fn name_hash(name: &[u8]) -> u64 {
    u128::from_le_bytes(Md5::digest(name).into()) as u64
}
