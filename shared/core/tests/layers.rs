//! The folders show the stages only for as long as the imports follow them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;
use syn::{Item, UseTree};

/// Each may import from those before it.
const FOLDERS: [&str; 7] = ["model", "observe", "estimate", "demand", "allocate", "steer", "decide"];

/// A path from the crate's root, such as `["observe", "load"]`.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    defines: BTreeSet<String>,
    /// As written. A glob ends in `*`.
    imports: Vec<Name>,
    /// Paths in the code itself that begin with `crate` or `super`.
    inline_paths: Vec<Name>,
}

impl Visit<'_> for Module {
    fn visit_path(&mut self, path: &syn::Path) {
        let name: Name = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        if name.len() > 1 && (name[0] == "crate" || name[0] == "super") {
            self.inline_paths.push(name);
        }
        syn::visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read() -> Self {
        let mut modules = Self(BTreeMap::new());
        modules.add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
        modules
    }

    fn add(&mut self, source: &Path, name: Name) {
        let base = source.join(name.join("/"));
        let files = [base.join("lib.rs"), base.join("mod.rs"), base.with_extension("rs")];
        let text = files.iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap();
        let mut module = Module::default();
        for item in syn::parse_file(&text).unwrap().items {
            match &item {
                Item::Mod(child) if child.ident == "tests" => continue,
                Item::Mod(child) if child.content.is_none() => self.add(source, join(&name, &child.ident.to_string())),
                Item::Use(import) => flatten(&import.tree, Vec::new(), &mut module.imports),
                _ => module.defines.extend(names_defined_by(&item)),
            }
            module.visit_item(&item);
        }
        self.0.insert(name, module);
    }

    /// The file in which the thing that `from` calls `path` is written. `None` if that is in another crate.
    fn origin(&self, from: &Name, path: &[String]) -> Option<Name> {
        let (first, rest) = path.split_first()?;
        let is_last = rest.is_empty() || rest == ["*"] || rest == ["self"];
        let child = join(from, first);
        let module = match first.as_str() {
            "crate" => Vec::new(),
            "super" => from[..from.len() - 1].to_vec(),
            _ if self.0.contains_key(&child) => child,
            _ if self.0[from].defines.contains(first) => return Some(from.clone()),
            _ => return self.origin_through_imports(from, path),
        };
        if is_last { Some(module) } else { self.origin(&module, rest) }
    }

    fn origin_through_imports(&self, from: &Name, path: &[String]) -> Option<Name> {
        self.0[from].imports.iter().find_map(|import| {
            let (last, start) = import.split_last()?;
            let is_ours = import[0] == "crate" || import[0] == "super" || self.0.contains_key(&join(from, &import[0]));
            let may_have_it = *last == path[0] || last == "*";
            if is_ours && may_have_it { self.origin(from, &[start, path].concat()) } else { None }
        })
    }

    /// For each file, the others that it uses.
    fn dependencies(&self) -> BTreeMap<Name, BTreeSet<Name>> {
        let used_by = |name: &Name, module: &Module| {
            let paths = module.imports.iter().chain(&module.inline_paths);
            paths.filter_map(|path| self.origin(name, path)).filter(|used| used != name).collect()
        };
        self.0.iter().map(|(name, module)| (name.clone(), used_by(name, module))).collect()
    }
}

fn join(name: &Name, last: &str) -> Name {
    name.iter().cloned().chain([last.to_owned()]).collect()
}

fn flatten(tree: &UseTree, start: Name, imports: &mut Vec<Name>) {
    match tree {
        UseTree::Path(path) => flatten(&path.tree, join(&start, &path.ident.to_string()), imports),
        UseTree::Group(group) => group.items.iter().for_each(|tree| flatten(tree, start.clone(), imports)),
        UseTree::Name(name) => imports.push(join(&start, &name.ident.to_string())),
        UseTree::Rename(rename) => imports.push(join(&start, &rename.ident.to_string())),
        UseTree::Glob(_) => imports.push(join(&start, "*")),
    }
}

fn names_defined_by(item: &Item) -> Vec<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Mod(item) => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Macro(call) => match &call.ident {
            Some(name) => name,
            None => return call.mac.tokens.clone().into_iter().map(|token| token.to_string()).collect(),
        },
        _ => return Vec::new(),
    };
    vec![name.to_string()]
}

#[test]
fn imports_are_followed_to_the_file_that_has_the_definition() {
    let dependencies = Crate::read().dependencies();
    let used: Vec<String> =
        dependencies[&vec!["estimate".into(), "overdue".into()]].iter().map(|n| n.join("/")).collect();
    for file in ["estimate/backlog", "observe/facts", "model/units", "model/observation/queue"] {
        assert!(used.iter().any(|used| used == file), "{file} is not in {used:?}");
    }
}

#[test]
fn no_stage_imports_from_a_later_one() {
    let position = |name: &Name| FOLDERS.iter().position(|folder| name.first().is_some_and(|first| first == folder));
    for (file, used) in Crate::read().dependencies().into_iter().filter(|(file, _)| !file.is_empty()) {
        let own = position(&file).unwrap_or_else(|| panic!("{file:?} is in no stage's folder"));
        for used in used {
            assert!(position(&used).is_some_and(|theirs| theirs <= own), "{file:?} imports {used:?}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    // What is left, once every file at the start or the end of a chain of imports has been taken away, is a circle.
    let mut left = Crate::read().dependencies();
    loop {
        let before = left.clone();
        let is_used = |file: &Name| before.values().any(|used| used.contains(file));
        left.retain(|file, used| is_used(file) && used.iter().any(|used| before.contains_key(used)));
        if left.len() == before.len() {
            break;
        }
    }
    assert_eq!(Vec::from_iter(left.keys().map(|name| name.join("/"))), [""; 0]);
}
