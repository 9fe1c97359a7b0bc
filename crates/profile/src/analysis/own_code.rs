//! What the user's own functions cost, each with the libraries that it calls.

use rustc_hash::FxHashMap;

use super::sums::sum_by;
use crate::conventions::Patterns;
use crate::model::{FileId, FunctionId, Interner, Profile, StackId, Table};
use crate::names::{FunctionNames, NameId};
use crate::origin::own_functions;
use crate::table::id;

/// The functions that have no name in the source.
const ANONYMOUS: Patterns =
    Patterns(&["*lambda*", "*comp>", "*<genexpr>", "block *", "*{closure*", "*operator()*"]);

id! {
    /// Names a [`Site`].
    SiteId
}

/// The place where a stack leaves the user's own code for the last time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// The user's function.
    pub function: NameId,
    /// The file of the line.
    pub file: Option<FileId>,
    /// The line, or 0.
    pub line: u32,
    /// The library function that it calls there.
    pub callee: Option<NameId>,
}

/// One of the user's functions.
pub struct OwnCost {
    /// Its heaviest line, with the callee if that has most of the function's cost.
    pub site: Site,
    /// Its self value, and the totals of the library functions that it calls.
    pub value: u64,
}

/// The [`Site`] of each stack that has samples.
pub struct OwnCode {
    is_own: Table<FunctionId, bool>,
    sites: Table<SiteId, Site>,
    stacks: FxHashMap<StackId, SiteId>,
}

impl OwnCode {
    /// Finds the user's code in a profile.
    pub fn of(profile: &Profile, names: &FunctionNames) -> Self {
        let is_own = own_functions(profile);
        let mut sites = Interner::<SiteId, Site>::default();
        let mut stacks = Table::<StackId, Option<SiteId>>::default();
        for stack in profile.stacks.values() {
            let mut site =
                stack.caller.and_then(|caller| stacks[caller]).map(|id| sites.table()[id]);
            for frame in profile.locations[stack.location].lines.iter().rev() {
                let (function, file, line) = (names.id_of(frame.function), frame.file, frame.line);
                // A lambda or a block that is written in a call is part of that line.
                let is_same_line = |site: Site| {
                    (site.file, site.line) == (file, line)
                        && line != 0
                        && (site.function == function
                            || ANONYMOUS.matches(&profile.functions[frame.function].name))
                };
                match &mut site {
                    Some(site) if !is_own[frame.function] => {
                        _ = site.callee.get_or_insert(function)
                    }
                    site if is_own[frame.function] && !site.is_some_and(is_same_line) => {
                        *site = Some(Site { function, file, line, callee: None })
                    }
                    _ => {}
                }
            }
            stacks.push(site.map(|site| sites.intern(site)));
        }
        // Most stacks are only the callers of others, and are not kept.
        let sampled = profile.sums().by_stack.iter().filter(|&(_, &value)| value > 0);
        let stacks = sampled.filter_map(|(id, _)| Some((id, stacks[id]?))).collect();
        Self { is_own, sites: sites.into_table(), stacks }
    }

    /// Whether a function is the user's.
    pub fn is_own(&self, function: FunctionId) -> bool {
        self.is_own[function]
    }

    /// `None` for a stack that has none of the user's code.
    pub fn site_of(&self, stack: StackId) -> Option<Site> {
        self.stacks.get(&stack).map(|&id| self.sites[id])
    }

    /// What each site costs in stacks with these values, heaviest first.
    pub fn sites(&self, values: impl IntoIterator<Item = (StackId, u64)>) -> Vec<(Site, u64)> {
        let sampled = values.into_iter().filter(|&(_, value)| value > 0);
        sum_by(sampled.filter_map(|(stack, value)| Some((self.site_of(stack)?, value))))
    }

    /// The first `limit` functions of these sites, heaviest first.
    pub fn functions(sites: &[(Site, u64)], limit: usize) -> Vec<OwnCost> {
        let functions = sum_by(sites.iter().map(|&(site, value)| (site.function, value)));
        let describe = |&(function, value): &(NameId, u64)| {
            let own = || sites.iter().filter(|(site, _)| site.function == function);
            let lines = own().map(|&(site, value)| (Site { callee: None, ..site }, value));
            let line = sum_by(lines)[0].0;
            let is_most = |&&(_, part): &&(Site, u64)| part > value / 2;
            OwnCost { site: own().find(is_most).map_or(line, |&(site, _)| site), value }
        };
        functions.iter().take(limit).map(describe).collect()
    }
}
