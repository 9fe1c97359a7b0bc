//! Reads a crate's modules, and works out which of them names an item of which other.
//!
//! It follows `use` declarations, inline paths, paths inside macros, globs and re-exports. It leaves out
//! modules that are `#[cfg(test)]`. It does not see a method call on a value whose type is never named.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, UseTree};

use crate::workspace::read;

/// The segments of a path. A module's path starts below the crate's root.
pub type Segments = Vec<String>;

/// Re-exports are not followed further than this, since globs may import each other.
const MAX_DEPTH: usize = 16;

#[derive(Default)]
struct Module {
    /// In the order of their declarations.
    children: Vec<String>,
    items: BTreeSet<String>,
    imports: Vec<(String, Segments)>,
    globs: Vec<Segments>,
    /// Every path that occurs in it.
    paths: BTreeSet<Segments>,
}

/// What a path leads to.
enum Target {
    Module(Segments),
    /// An item that this module defines.
    ItemOf(Segments),
}

#[derive(Default)]
pub struct Crate {
    modules: BTreeMap<Segments, Module>,
}

impl Crate {
    /// Reads the crate whose root is this file.
    pub fn read(root: &Path) -> Self {
        let mut this = Self::default();
        this.add(Vec::new(), &parse(root), root.parent().unwrap());
        this
    }

    fn add(&mut self, path: Segments, items: &[Item], folder: &Path) {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(child) => {}
                Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let inner = folder.join(&name);
                    let files = [inner.with_extension("rs"), inner.join("mod.rs")];
                    let items = match &child.content {
                        Some((_, items)) => items.clone(),
                        None => parse(files.iter().find(|file| file.exists()).unwrap_or(&files[0])),
                    };
                    self.add([&path[..], std::slice::from_ref(&name)].concat(), &items, &inner);
                    module.children.push(name);
                }
                _ => {
                    module.items.extend(name_of(item));
                    module.visit_item(item);
                }
            }
        }
        self.modules.insert(path, module);
    }

    /// The modules directly below the root, in the order of their declarations.
    pub fn top_modules(&self) -> &[String] {
        &self.modules[&Vec::new()].children
    }

    /// Each module, with each module that it depends on.
    pub fn dependencies(&self) -> BTreeSet<(Segments, Segments)> {
        let pairs = self.modules.iter().flat_map(|(from, module)| {
            module.paths.iter().filter_map(move |path| match self.resolve(from, path, 0)? {
                // A lone word that is also a module's name is a variable.
                Target::Module(_) if path.len() == 1 => None,
                Target::Module(to) | Target::ItemOf(to) => Some((from.clone(), to)),
            })
        });
        pairs.collect()
    }

    /// `None` for a path that leads out of the crate, or to something local.
    fn resolve(&self, from: &Segments, path: &[String], depth: usize) -> Option<Target> {
        let mut at = from.clone();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                name => match self.look_up(&at, name, index + 1 == path.len(), depth) {
                    Some(Target::Module(module)) => at = module,
                    // A macro may have defined it.
                    None if index > 0 && !self.imports(&at, name) => {
                        return Some(Target::ItemOf(at));
                    }
                    other => return other,
                },
            }
        }
        Some(Target::Module(at))
    }

    fn imports(&self, module: &Segments, name: &str) -> bool {
        self.modules[module].imports.iter().any(|(imported, _)| imported == name)
    }

    /// A module and a function may share a name. Only the last segment of a path can mean the function.
    fn look_up(&self, at: &Segments, name: &str, is_last: bool, depth: usize) -> Option<Target> {
        let module = self.modules.get(at).filter(|_| depth < MAX_DEPTH)?;
        let child = module.children.iter().find(|child| *child == name);
        let child = child.map(|child| Target::Module([at, std::slice::from_ref(child)].concat()));
        let item = module.items.contains(name).then(|| Target::ItemOf(at.clone()));
        let defined = if is_last { item.or(child) } else { child.or(item) };
        let imported = || {
            let mut paths = module.imports.iter().filter(|(imported, _)| imported == name);
            paths.find_map(|(_, path)| self.resolve(at, path, depth + 1))
        };
        let by_glob = || {
            module.globs.iter().filter(|glob| glob[0] != name).find_map(|glob| {
                match self.resolve(at, glob, depth + 1)? {
                    Target::Module(source) => self.look_up(&source, name, is_last, depth + 4),
                    Target::ItemOf(_) => None,
                }
            })
        };
        defined.or_else(|| if self.imports(at, name) { imported() } else { by_glob() })
    }
}

fn parse(file: &Path) -> Vec<Item> {
    syn::parse_file(&read(file)).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

fn is_for_tests(module: &ItemMod) -> bool {
    let mut lists = module.attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let joined = |name: &syn::Ident| match name == "self" {
            true => prefix.to_vec(),
            false => [prefix, &[name.to_string()]].concat(),
        };
        let (path, alias) = match tree {
            UseTree::Path(it) => {
                return self.add_use(&[prefix, &[it.ident.to_string()]].concat(), &it.tree);
            }
            UseTree::Group(it) => return it.items.iter().for_each(|it| self.add_use(prefix, it)),
            UseTree::Glob(_) => {
                self.paths.insert(prefix.to_vec());
                return self.globs.push(prefix.to_vec());
            }
            UseTree::Name(it) => (joined(&it.ident), None),
            UseTree::Rename(it) => (joined(&it.ident), Some(it.rename.to_string())),
        };
        self.imports.push((alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone()));
        self.paths.insert(path);
    }

    /// A macro's tokens need not be Rust, so every run of words that `::` joins counts as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(word) if std::mem::take(&mut colons) == 2 => {
                    path.push(word.to_string())
                }
                other => {
                    self.paths.insert(std::mem::take(&mut path));
                    match other {
                        TokenTree::Ident(word) => path.push(word.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        _ => {}
                    }
                    colons = 0;
                }
            }
        }
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_tokens(tokens.clone());
    }

    /// `pub(in path)` is no dependency.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
