//! The hot path, the user's own functions and the heaviest leaves.

use std::io;
use std::path::Path;

use softstep_profile::Profile;
use softstep_profile::analysis::{FlatProfile, OwnCode, OwnCost, Site, hot_path};
use softstep_profile::model::{Function, Language, StackId, Table};
use softstep_profile::names::{FunctionNames, NameId, shorten};
use softstep_profile::origin::is_start;

use crate::call_path::{self, Call};
use crate::terminal::Page;
use crate::units::{percent, size};

const OWN_ROWS: usize = 4;
const LEAF_ROWS: usize = 5;

/// One of the user's functions is named once it has one part in this many of the time.
const NOTABLE_RATIO: u64 = 100;

/// A longer path is given as its file's name.
const PATH_WIDTH: usize = 32;

/// The stacks of a profile, with the time that counts.
pub struct Code<'a> {
    profile: &'a Profile,
    values: &'a Table<StackId, u64>,
    whole: u64,
    pub names: FunctionNames,
    pub own: OwnCode,
    sites: Vec<(Site, u64)>,
}

impl<'a> Code<'a> {
    pub fn new(profile: &'a Profile, values: &'a Table<StackId, u64>) -> Self {
        let names = FunctionNames::of(profile);
        let own = OwnCode::of(profile, &names);
        let sites = own.sites(values.iter().map(|(stack, &value)| (stack, value)));
        Self { profile, values, whole: values.values().sum(), names, own, sites }
    }

    pub fn hot_path(&self, page: &mut Page<'_>) -> io::Result<()> {
        let mut path = hot_path(self.profile, &self.names, self.values);
        // Inside a library, the path goes only as far as most of the user's last call does.
        let last_own = path.iter().rfind(|&&(name, _)| self.is_own(name)).map(|it| it.1 / 3 * 2);
        let least = last_own.or(path.first().map(|&(_, root)| root / 3)).unwrap_or(0);
        path.retain(|&(_, total)| total >= least);
        let Some(&(_, total)) = path.last() else { return Ok(()) };
        let path = Vec::from_iter(path.into_iter().map(|(name, _)| name));
        // What leads to the user's first function, or to `main`, is the same in every run.
        let is_first = |&name: &NameId| self.is_own(name) || self.function(name).name == "main";
        let start = path.iter().rposition(|&name| is_start(&self.function(name).name));
        let after_start = start.map_or(0, |at| (at + 1).min(path.len() - 1));
        let first = path.iter().position(is_first).unwrap_or(after_start);
        let calls = (first..path.len()).map(|at| self.call(path[at], path.get(at + 1).copied()));
        let mut calls = Vec::from_iter(calls);
        let heading = format!("Hot path, {}: ", percent(total, self.whole));
        // It may wrap once. Beyond that its start gives way.
        let room = 2 * page.room(0).min(100) - heading.len();
        let mut start = "";
        loop {
            match call_path::text(&calls, room) {
                Some(text) => return page.line(format!("{heading}{start}{text}")),
                None => (_, start) = (calls.drain(..calls.len().div_ceil(8)), "… > "),
            }
        }
    }

    fn function(&self, name: NameId) -> &Function {
        &self.profile.functions[self.names.example(name)]
    }

    fn is_own(&self, name: NameId) -> bool {
        self.own.is_own(self.names.example(name))
    }

    /// Where the path leaves the user's code, the function has its line.
    fn call(&self, function: NameId, callee: Option<NameId>) -> Call {
        let leaves_there =
            |site: &Site| site.function == function && (callee.is_none() || site.callee == callee);
        let site = self.sites.iter().map(|it| it.0).find(leaves_there);
        let name = site.map_or_else(|| self.names[function].into(), |site| self.site_text(site));
        Call { name, is_own: self.is_own(function) }
    }

    /// `add_totals (orders.py:21)`. The file and the line also tell it from its namesakes.
    pub fn site_text(&self, site: Site) -> String {
        let Some(path) = self.profile.path_of(site.file).map(Path::new) else {
            return self.names[site.function].into();
        };
        let Function { name, language, first_line, .. } = self.function(site.function);
        let relative = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
        let path = (relative.or(Some(path).filter(|path| path.is_relative())))
            // A Java file's folders only repeat its package.
            .filter(|path| {
                path.as_os_str().len() <= PATH_WIDTH && *language != Some(Language::JAVA)
            })
            .or(path.file_name().map(Path::new))
            .unwrap_or(path);

        match if site.line == 0 { *first_line } else { site.line } {
            0 => format!("{name} ({})", path.display()),
            line => format!("{name} ({}:{line})", path.display()),
        }
    }

    pub fn own_functions(&self, page: &mut Page<'_>) -> io::Result<()> {
        let functions = self.notable_functions(OWN_ROWS);
        if !functions.is_empty() {
            page.line(
                "Your functions, each with the libraries that it calls, and its heaviest line:",
            )?;
        }
        for function in functions {
            let text = self.own_text(page, function.site, 10);
            page.line(format!("  {:>6}  {text}", percent(function.value, self.whole)))?;
        }
        Ok(())
    }

    fn notable_functions(&self, limit: usize) -> Vec<OwnCost> {
        let mut functions = OwnCode::functions(&self.sites, limit);
        functions.retain(|it| it.value >= self.whole / NOTABLE_RATIO);
        functions
    }

    /// One of the user's functions, for a row that has so many columns before it.
    fn own_text(&self, page: &Page<'_>, site: Site, indent: usize) -> String {
        let mut text = shorten(&self.site_text(site), page.room(indent)).into_owned();
        if let Some(callee) = site.callee {
            let room = page.room(indent + text.chars().count() + 12).min(60);
            text += &format!(", mostly in {}", shorten(&self.function(callee).name, room));
        }
        text
    }

    /// The functions that hold the most bytes: the user's own, and the leaves of other stacks.
    pub fn holders(&self, page: &mut Page<'_>, limit: usize) -> io::Result<()> {
        const INDENT: usize = 22;
        let own = self.notable_functions(limit).into_iter();
        let mut rows =
            Vec::from_iter(own.map(|it| (it.value, self.own_text(page, it.site, INDENT))));
        let others = (self.values.iter())
            .map(|(stack, &value)| if self.own.site_of(stack).is_none() { value } else { 0 })
            .collect();
        let flat = FlatProfile::new(self.profile, &self.names, &others);
        let leaves = flat.costs().into_iter().take(limit);
        let room = page.room(INDENT).min(100);
        rows.extend(leaves.map(|cost| (cost.self_value, shorten(cost.name, room).into_owned())));
        rows.retain(|&(bytes, _)| bytes > 0 && bytes >= self.whole / NOTABLE_RATIO);
        rows.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        rows.iter().take(limit).try_for_each(|&(bytes, ref text)| {
            page.line(format!("  {:>6}  {:>10}  {text}", percent(bytes, self.whole), size(bytes)))
        })
    }

    pub fn leaves(&self, page: &mut Page<'_>) -> io::Result<()> {
        let flat = FlatProfile::new(self.profile, &self.names, self.values);
        let mut leaves = flat.costs();
        leaves.truncate(LEAF_ROWS);
        leaves.retain(|cost| cost.self_value > 0 && cost.self_value >= self.whole / 1000);
        if !leaves.is_empty() {
            page.line("Heaviest leaves:")?;
        }
        let room = page.room(10).min(110);
        leaves.iter().try_for_each(|cost| {
            page.line(format!(
                "  {:>6}  {}",
                percent(cost.self_value, self.whole),
                shorten(cost.name, room)
            ))
        })
    }
}
