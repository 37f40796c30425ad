//! No files of the library import each other in a circle, so a reader can take them in some order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::Visit;
use syn::{ItemUse, UseTree};

type ItemPath = Vec<String>;

/// Every path that one file names, and those of them that it passes on with `pub use`.
#[derive(Default)]
struct Names {
    paths: Vec<ItemPath>,
    exported: BTreeMap<String, ItemPath>,
    /// Inside a `mod { .. }`, the first `super` means the file itself.
    depth: usize,
}

impl Names {
    fn add(&mut self, path: ItemPath) {
        if self.depth == 0 || path[0] != "super" {
            self.paths.push(path);
        }
    }

    fn add_tree(&mut self, before: &[String], tree: &UseTree, is_exported: bool) {
        let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(it) => return self.add_tree(&with(&it.ident), &it.tree, is_exported),
            UseTree::Group(it) => {
                return it.items.iter().for_each(|it| self.add_tree(before, it, is_exported));
            }
            UseTree::Glob(_) => return self.add(before.into()),
            UseTree::Name(it) => (&it.ident, with(&it.ident)),
            UseTree::Rename(it) => (&it.rename, with(&it.ident)),
        };
        match is_exported {
            true => drop(self.exported.insert(name.to_string(), path)),
            false => self.add(path),
        }
    }
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree, !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.depth += 1;
        syn::visit::visit_item_mod(self, item);
        self.depth -= 1;
    }

    /// The path in `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.add(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

fn read(path: &Path, module: ItemPath, files: &mut BTreeMap<ItemPath, Names>) {
    for path in fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_index = name == "mod" || name == "lib";
        let module = Vec::from_iter(module.iter().cloned().chain((!is_index).then_some(name)));
        if path.is_dir() {
            read(&path, module, files);
        } else {
            let file = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap();
            files.entry(module).or_default().visit_file(&file);
        }
    }
}

/// The file that defines what `path` names in `module`. It is `module` for another crate's items.
fn resolve(files: &BTreeMap<ItemPath, Names>, module: &[String], path: &[String]) -> ItemPath {
    let Some((first, rest)) = path.split_first() else { return module.into() };
    let child = [module, &path[..1]].concat();
    match (&**first, files[module].exported.get(first)) {
        ("crate", _) => resolve(files, &[], rest),
        ("self", _) => resolve(files, module, rest),
        ("super", _) => resolve(files, &module[..module.len() - 1], rest),
        _ if files.contains_key(&child) => resolve(files, &child, rest),
        (_, Some(source)) if source[0] != *first => {
            resolve(files, module, &[source, rest].concat())
        }
        _ => module.into(),
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut files = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), &mut files);
    let mut imports = BTreeMap::from_iter(files.iter().map(|(module, names)| {
        let imported = names.paths.iter().map(|path| resolve(&files, module, path));
        let imported = imported.filter(|it| it != module).map(|it| it.join("::"));
        (module.join("::"), BTreeSet::from_iter(imported))
    }));
    assert!(imports["stream::tracked"].contains("stream::registration"), "imports are not found");

    // A file that imports none of those that are left, or that none of them imports, is in no circle.
    while let Some((free, _)) = imports.iter().find(|(file, imported)| {
        imported.iter().all(|it| !imports.contains_key(it))
            || imports.values().all(|it| !it.contains(*file))
    }) {
        imports.remove(&free.clone());
    }
    assert_eq!(Vec::from_iter(imports.keys()), [""; 0]);
}
