//! Where NVRTC is usually installed.

use std::{
    env,
    path::{Path, PathBuf},
};

/// Names the one library to use.
pub(super) const VARIABLE: &str = "TOKMILL_NVRTC";

const NAMES: [&str; 2] =
    if cfg!(windows) { ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"] } else { ["libnvrtc.so.13", "libnvrtc.so.12"] };
const BUILTINS: &str = if cfg!(windows) { "nvrtc-builtins64_*.dll" } else { "libnvrtc-builtins.so.*" };
/// Under a toolkit, a conda environment or a wheel's folder.
const LIBRARIES: &[&str] =
    if cfg!(windows) { &["bin", "bin/x64", "bin/x86_64", "Library/bin"] } else { &["lib64", "lib"] };
/// Under the prefix of a Python installation or of a virtual environment.
const PACKAGES: &str = if cfg!(windows) { "[Ll]ib/site-packages" } else { "lib*/python3*/*-packages" };

pub(super) fn chosen() -> Option<PathBuf> {
    variable(VARIABLE)
}

/// Libraries to try, in order. Bare names are left to the system's loader.
pub(super) fn candidates(own_folder: Option<&Path>) -> Vec<PathBuf> {
    if let Some(path) = chosen() {
        return vec![path];
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let system = if cfg!(windows) { None } else { Some(["usr/local/cuda*", "opt/cuda*"]) };
    let system = system.into_iter().flatten().flat_map(|pattern| matches(Path::new("/"), pattern));
    let wheels = |packages: PathBuf| matches(&packages, "nvidia/cu*");

    let own = own_folder.map(Path::to_path_buf).into_iter().flat_map(wheels).flat_map(libraries_under);
    let others = toolkits.chain(system).chain(python_packages().flat_map(wheels)).flat_map(libraries_under);
    own.chain(NAMES.map(PathBuf::from)).chain(others).collect()
}

pub(super) fn builtins_beside(library: &Path) -> impl Iterator<Item = PathBuf> {
    library.parent().filter(|folder| *folder != Path::new("")).into_iter().flat_map(|folder| matches(folder, BUILTINS))
}

/// The folders into which pip installs: an active environment's, the user's and the system's.
fn python_packages() -> impl Iterator<Item = PathBuf> {
    let mut prefixes: Vec<_> = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    if cfg!(windows) {
        prefixes.extend(variable("LOCALAPPDATA").iter().flat_map(|folder| matches(folder, "Programs/Python/Python3*")));
    } else {
        prefixes.extend(env::home_dir().map(|home| home.join(".local")));
        prefixes.extend(["/usr/local", "/usr"].map(PathBuf::from));
    }
    let roaming = variable("APPDATA").into_iter().flat_map(|folder| matches(&folder, "Python/Python3*/site-packages"));
    prefixes.into_iter().flat_map(|prefix| matches(&prefix, PACKAGES)).chain(roaming)
}

fn libraries_under(root: PathBuf) -> Vec<PathBuf> {
    let paths = LIBRARIES.iter().flat_map(|folder| NAMES.map(|name| root.join(folder).join(name)));
    paths.filter(|path| path.is_file()).collect()
}

fn matches(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().collect()
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
