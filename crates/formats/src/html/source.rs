//! Source code in a page.

use std::collections::BTreeMap;

use serde::Serialize;
use softstep_profile::Profile;
use softstep_profile::model::{FileId, FunctionId};
use softstep_profile::names::FunctionNames;
use softstep_profile::printable::printable;

use super::trees::Trees;

/// What one function has in one file.
pub struct Excerpt {
    /// The function.
    pub function: FunctionId,
    /// The file, as the profile names it.
    pub file: FileId,
    /// Numbers and texts.
    pub lines: Vec<(u32, String)>,
    /// A sentence on why there are no lines, or why they may not be those that ran.
    pub remark: Option<String>,
}

/// The `Excerpt` of `viewer/src/model/profile.js`. It joins those of functions that are the same.
#[derive(Default, Serialize)]
pub struct Shown {
    lines: BTreeMap<u32, String>,
    remark: Option<String>,
}

/// The excerpts by the page's numbers for functions, and then for files.
pub fn by_function<'a>(
    excerpts: &[Excerpt],
    profile: &'a Profile,
    names: &'a FunctionNames,
    trees: &mut Trees<'a>,
) -> BTreeMap<u32, BTreeMap<u32, Shown>> {
    let mut functions = BTreeMap::<u32, BTreeMap<u32, Shown>>::new();
    for Excerpt { function, file, lines, remark } in excerpts {
        let function = trees.function_index(names.id_of(*function), profile, names);
        let file = trees.files.intern(&profile.files[*file]);
        let shown = functions.entry(function).or_default().entry(file).or_default();
        shown.lines.extend(lines.iter().map(|(number, text)| (*number, printable(text).into())));
        shown.remark = shown.remark.take().or(remark.as_deref().map(|it| printable(it).into()));
    }
    functions
}
