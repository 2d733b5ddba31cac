//! The runtime's modules depend on one another in one direction. Test code is free of this.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::Path,
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Each module may use only those before it. docs/architecture.md says what each is for.
const ORDER: &[&str] = &[
    "error",
    "cancel",
    "wait",
    "progress",
    "sort",
    "source",
    "metadata",
    "repository",
    "hub",
    "image",
    "weights",
    "plan",
    "checkpoint",
    "blocks",
    "families",
    "backend",
    "state",
    "engine",
    "scheduler",
    "text",
    "api",
    "unstable",
];

const MODEL_FILES: &[&str] = &["metadata", "checkpoint", "blocks", "families"];
const TENSORS: &[&str] = &["weights", "plan", "blocks", "families", "backend", "state", "engine", "scheduler"];

/// What some modules must not use, though it comes before them.
const KEPT_APART: &[(&str, &[&str])] = &[
    ("plan", MODEL_FILES),
    ("backend", MODEL_FILES),
    ("state", MODEL_FILES),
    ("engine", MODEL_FILES),
    ("scheduler", MODEL_FILES),
    ("text", TENSORS),
];

/// What one file refers to outside its test code.
#[derive(Default)]
struct Scan {
    /// Names in the crate's root: modules, and what the root exports from them.
    root_names: BTreeSet<String>,
    test_modules: BTreeSet<String>,
}

impl Scan {
    /// `depth` is the number of `super`s that lead from the file to the root.
    fn of(source: &str, depth: usize) -> Self {
        let mut scan = Self::default();
        scan.add(source.parse().unwrap(), depth);
        scan
    }

    fn add(&mut self, stream: TokenStream, depth: usize) {
        let mut tokens = stream.into_iter().filter(|token| !is_punctuation(token, ':'));
        let mut supers = 0;
        while let Some(token) = tokens.next() {
            let word = word_of(&token);
            let leads_to_root = word == "crate" || (word == "super" && supers + 1 == depth);
            if leads_to_root {
                self.root_names.extend(tokens.next().iter().flat_map(first_names));
            } else if is_test_attribute(&token) {
                let item: Vec<_> = tokens.by_ref().take_while(|token| !ends_item(token)).map(|t| word_of(&t)).collect();
                if let [.., keyword, name] = &item[..]
                    && keyword == "mod"
                {
                    self.test_modules.insert(name.clone());
                }
            } else if let TokenTree::Group(group) = &token {
                self.add(group.stream(), depth - supers);
            }
            supers = if word == "super" && !leads_to_root { supers + 1 } else { 0 };
        }
    }
}

/// It is empty for a token that is no word.
fn word_of(token: &TokenTree) -> String {
    if let TokenTree::Ident(word) = token { word.to_string() } else { String::new() }
}

fn is_punctuation(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == mark)
}

fn is_test_attribute(token: &TokenTree) -> bool {
    let TokenTree::Group(group) = token else { return false };
    let text = || group.stream().to_string().replace(' ', "");
    group.delimiter() == Delimiter::Bracket && (text() == "cfg(test)" || text().starts_with("cfg(all(test,"))
}

/// An item, a statement or a field ends here.
fn ends_item(token: &TokenTree) -> bool {
    let is_body = matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    is_body || is_punctuation(token, ';') || is_punctuation(token, ',')
}

/// The name itself, or the first name of each path in `{a::b, c}`.
fn first_names(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(group) = token else { return vec![token.to_string()] };
    let tokens: Vec<_> = group.stream().into_iter().collect();
    tokens.split(|token| is_punctuation(token, ',')).filter_map(<[_]>::first).flat_map(first_names).collect()
}

/// The module of each name that `pub use module::…;` brings into the root.
fn exports(root: &str) -> HashMap<String, String> {
    let tokens: Vec<_> = root.parse::<TokenStream>().unwrap().into_iter().collect();
    let mut exports = HashMap::new();
    for item in tokens.split(|token| is_punctuation(token, ';')) {
        let Some(keyword) = item.iter().position(|token| word_of(token) == "use") else { continue };
        for name in first_names(&item[item.len() - 1]) {
            exports.insert(name, word_of(&item[keyword + 1]));
        }
    }
    exports
}

/// Why `module` must not use each of the names that it may not.
fn faults(module: &str, scan: &Scan, exports: &HashMap<String, String>) -> Vec<String> {
    let rank = |module: &str| ORDER.iter().position(|&known| known == module);
    assert!(rank(module).is_some(), "the module {module} has no place in the order");
    let mut faults = Vec::new();
    for name in &scan.root_names {
        let used = exports.get(name).unwrap_or(name).as_str();
        if rank(used) > rank(module) {
            faults.push(format!("{module} uses {used}, which comes after it"));
        } else if KEPT_APART.iter().any(|(user, unknown)| *user == module && unknown.contains(&used)) {
            faults.push(format!("{module} uses {used}, of which it should know nothing"));
        }
    }
    faults
}

fn source_folder() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
}

/// Calls `visit` for each file of the modules in `folder` that is no test, with its scan.
fn walk(folder: &Path, depth: usize, test_modules: &BTreeSet<String>, visit: &mut impl FnMut(&Path, &Scan)) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let file = if path.is_dir() { path.join("mod.rs") } else { path.clone() };
        let is_module = file.exists() && file.extension().is_some_and(|extension| extension == "rs");
        if !is_module || ["lib", "mod"].contains(&name) || test_modules.contains(name) {
            continue;
        }
        let scan = Scan::of(&fs::read_to_string(&file).unwrap(), depth);
        visit(&file, &scan);
        if path.with_extension("").is_dir() {
            walk(&path.with_extension(""), depth + 1, &scan.test_modules, visit);
        }
    }
}

#[test]
fn each_module_uses_only_those_before_it() {
    let root = fs::read_to_string(source_folder().join("lib.rs")).unwrap();
    let exports = exports(&root);
    let mut modules = BTreeSet::new();
    let mut found = Vec::new();
    walk(source_folder(), 1, &Scan::of(&root, 0).test_modules, &mut |file, scan| {
        let file = file.strip_prefix(source_folder()).unwrap();
        let module = file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        found.extend(faults(module, scan, &exports).into_iter().map(|fault| format!("{}: {fault}", file.display())));
        modules.insert(module.to_owned());
    });
    assert!(found.is_empty(), "{found:#?}");
    assert_eq!(modules, ORDER.iter().map(|&module| module.to_owned()).collect());
}

#[test]
fn a_planted_cycle_is_found_however_it_is_spelled() {
    let exports = exports(&fs::read_to_string(source_folder().join("lib.rs")).unwrap());
    // As if the text stood in `plan/passes/mod.rs`.
    let faults_of = |source: &str| faults("plan", &Scan::of(source, 2), &exports);
    let cycles = [
        "use crate::backend::Step;",
        "use crate::{Result, weights::{BAND, UNIT}, backend::{Step, Column}};",
        "use crate::Backend;",
        "use super::super::backend;",
        "use super::{Graph, super::backend};",
        r#"fn name() { format!("{}", crate::backend::NO_TOKEN); }"#,
        "#[cfg(test)] mod tests; pub(crate) fn step(step: crate::backend::Step) {}",
    ];
    for source in cycles {
        assert_eq!(faults_of(source), ["plan uses backend, which comes after it"], "{source}");
    }
    assert_eq!(faults_of("use crate::metadata;"), ["plan uses metadata, of which it should know nothing"]);
    assert!(faults_of("use super::backend; #[cfg(test)] mod tests { use crate::backend::Step; }").is_empty());
}
