//! The front ends are built on the public API, so that a third party can build whatever they do.

use std::fs;

use super::*;

const FRONT_ENDS: [&str; 7] = ["capi", "cli", "desktop", "fuzz", "protocols", "web/grammar", "web/wasm"];
/// These commands show and time the runtime's internals.
const DIAGNOSTIC_COMMANDS: [&str; 3] = ["cli/src/bench.rs", "cli/src/plan.rs", "cli/src/tune.rs"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() && !path.ends_with("target") {
            found.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(path);
        }
    }
    found
}

/// The files under `folders` whose source satisfies `test`, sorted and relative to the repository's root.
fn files_where(folders: &[&str], test: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for file in folders.iter().flat_map(|folder| rust_files(&root().join(folder))) {
        if test(&fs::read_to_string(&file).unwrap()) {
            found.push(file.strip_prefix(root()).unwrap().to_owned());
        }
    }
    found.sort();
    found
}

/// Any path to a module must spell its name, whether in a group, after a glob or with an alias.
fn names_unstable(source: &str) -> bool {
    source.split(|character: char| !character.is_alphanumeric() && character != '_').any(|word| word == "unstable")
}

#[test]
fn only_the_diagnostic_commands_use_the_unstable_module() {
    assert_eq!(files_where(&FRONT_ENDS, names_unstable), DIAGNOSTIC_COMMANDS.map(Path::new));
}

#[test]
fn the_diagnostic_commands_pass_nothing_on() {
    for file in DIAGNOSTIC_COMMANDS {
        let source = fs::read_to_string(root().join(file)).unwrap();
        let is_export = |line: &&str| line.starts_with("pub") && (line.contains(" use ") || line.contains(" type "));
        assert_eq!(source.lines().find(is_export), None, "{file}");
    }
}

#[test]
fn nothing_else_is_hidden_from_the_documentation() {
    let hiding = files_where(&["runtime/src", "protocols/src"], |source| source.contains("doc(hidden)"));
    assert_eq!(hiding, [Path::new("runtime/src/lib.rs")]);
    let lib = fs::read_to_string(root().join(&hiding[0])).unwrap();
    assert_eq!(lib.matches("doc(hidden)").count(), 1);
}
