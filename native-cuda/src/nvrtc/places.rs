//! Where NVRTC is usually installed.

use std::{
    env,
    path::{Path, PathBuf},
};

/// The environment variable that names the one library to use.
pub(super) const VARIABLE: &str = "TOKMILL_NVRTC";

/// The library's file names, the newest first.
const FILE_NAMES: [&str; 2] =
    if cfg!(windows) { ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"] } else { ["libnvrtc.so.13", "libnvrtc.so.12"] };
const BUILTINS_PATTERN: &str = if cfg!(windows) { "nvrtc-builtins64_*.dll" } else { "libnvrtc-builtins.so.*" };
/// The folders that hold libraries, under a toolkit, a conda environment or a wheel.
const LIBRARY_FOLDERS: &[&str] =
    if cfg!(windows) { &["bin", "bin/x64", "bin/x86_64", "Library/bin"] } else { &["lib64", "lib"] };
/// The folders that hold packages, under a Python installation or a virtual environment.
const PACKAGES_PATTERN: &str = if cfg!(windows) { "[Ll]ib/site-packages" } else { "lib*/python3*/*-packages" };

/// The library that the user chose.
pub(super) fn chosen() -> Option<PathBuf> {
    variable(VARIABLE)
}

/// The libraries to try, in order.
pub(super) fn candidates(own_folder: Option<&Path>) -> Vec<PathBuf> {
    if let Some(path) = chosen() {
        return vec![path];
    }
    let mut paths = Vec::new();
    if let Some(folder) = own_folder {
        paths.extend(libraries_in_wheels(folder));
    }
    // Bare names are left to the system's loader.
    paths.extend(FILE_NAMES.map(PathBuf::from));
    for toolkit in toolkits() {
        paths.extend(libraries_under(&toolkit));
    }
    for packages in python_package_folders() {
        paths.extend(libraries_in_wheels(&packages));
    }
    paths
}

/// The libraries of built-in functions in the folder of `library`. A bare name has no folder to look in.
pub(super) fn builtins_beside(library: &Path) -> Vec<PathBuf> {
    match library.parent() {
        Some(folder) if folder != Path::new("") => matches(folder, BUILTINS_PATTERN),
        _ => Vec::new(),
    }
}

/// The folders that may hold a CUDA toolkit.
fn toolkits() -> Vec<PathBuf> {
    let mut toolkits: Vec<_> = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    if !cfg!(windows) {
        toolkits.extend(matches(Path::new("/"), "usr/local/cuda*"));
        toolkits.extend(matches(Path::new("/"), "opt/cuda*"));
    }
    toolkits
}

/// The folders into which pip installs: an active environment's, the user's and the system's.
fn python_package_folders() -> Vec<PathBuf> {
    let mut prefixes: Vec<_> = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    if !cfg!(windows) {
        prefixes.extend(env::home_dir().map(|home| home.join(".local")));
        prefixes.extend(["/usr/local", "/usr"].map(PathBuf::from));
    } else if let Some(local) = variable("LOCALAPPDATA") {
        prefixes.extend(matches(&local, "Programs/Python/Python3*"));
    }
    let mut folders: Vec<_> = prefixes.iter().flat_map(|prefix| matches(prefix, PACKAGES_PATTERN)).collect();
    if let Some(roaming) = variable("APPDATA") {
        folders.extend(matches(&roaming, "Python/Python3*/site-packages"));
    }
    folders
}

/// The libraries in those of NVIDIA's wheels that pip installed into `packages`.
fn libraries_in_wheels(packages: &Path) -> Vec<PathBuf> {
    matches(packages, "nvidia/cu*").iter().flat_map(|wheel| libraries_under(wheel)).collect()
}

fn libraries_under(root: &Path) -> Vec<PathBuf> {
    let paths = LIBRARY_FOLDERS.iter().flat_map(|folder| FILE_NAMES.map(|name| root.join(folder).join(name)));
    paths.filter(|path| path.is_file()).collect()
}

/// The paths under `folder` that match a glob. What cannot be read is left out.
fn matches(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let literal_folder = glob::Pattern::escape(&folder.to_string_lossy());
    let pattern = Path::new(&literal_folder).join(pattern);
    match glob::glob(&pattern.to_string_lossy()) {
        Ok(paths) => paths.filter_map(Result::ok).collect(),
        Err(_) => Vec::new(),
    }
}

/// The path in an environment variable, unless it is unset or empty.
fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
