//! NVIDIA's run-time compiler, which does not come with the driver.
//!
//! It is loaded here and not through cudarc, which cannot be told where to look and knows only one version of it.

mod library;
mod places;

use std::{ffi::CString, path::Path, sync::Arc};

use libloading::Library;
use library::Nvrtc;

use crate::{Card, Error, Kernel, Result, Source};

/// The oldest major version that compiles our kernels.
const OLDEST_NVRTC: i32 = 12;
/// From this major version of CUDA on, NVIDIA's wheels have no version in their names.
const FIRST_UNSUFFIXED_WHEEL: i32 = 13;

/// A kernel that is built and loaded before a compiler is accepted. An installation that lacks a part fails only then.
const TRIAL: &str = "extern \"C\" __global__ void __launch_bounds__(32)\n    trial(int* out) { *out = 0; }\n";

/// One NVRTC, set up for one card.
pub struct Compiler {
    /// Its major and minor version.
    pub version: (i32, i32),
    /// The options that it is given with every source.
    pub options: Vec<String>,
    nvrtc: Nvrtc,
    _builtins: Vec<Library>,
}

impl Compiler {
    /// The first NVRTC that suits the card and its driver. If there is none, the error gives a command that installs
    /// one into `own_folder`, where it is looked for first.
    pub fn find(card: &Arc<Card>, own_folder: Option<&Path>) -> Result<Self> {
        let mut first_refusal = None;
        for path in places::candidates(own_folder) {
            let Some(nvrtc) = Nvrtc::open(&path) else { continue };
            match Self::new(nvrtc, &path, card) {
                Ok(compiler) => return Ok(compiler),
                Err(why) if first_refusal.is_none() => first_refusal = Some(format!("{} {why}", path.display())),
                Err(_) => {}
            }
        }
        if let Some(path) = places::chosen() {
            let why = first_refusal.unwrap_or_else(|| format!("{} cannot be loaded", path.display()));
            return Err(Error::NoCompiler(format!("{} is set, and {why}", places::VARIABLE)));
        }
        let why = first_refusal.unwrap_or_else(|| "NVRTC, the compiler for CUDA, was not found".into());
        let command = install_command(card, own_folder);
        Err(Error::NoCompiler(format!("{why}. To use CUDA on {}, run: {command}", card.name)))
    }

    /// Sets up the library that was loaded from `path`, and tries it. The error completes a sentence about the path.
    fn new(nvrtc: Nvrtc, path: &Path, card: &Arc<Card>) -> Result<Self, String> {
        let version = nvrtc.version()?;
        check_suits(version, &nvrtc.capabilities()?, card)?;
        // NVRTC asks for these by name, which fails outside the loader's path unless they are loaded already.
        let builtins = places::builtins_beside(path).into_iter();
        // SAFETY: the libraries are NVIDIA's by their names.
        let builtins = builtins.filter_map(|path| unsafe { Library::new(path) }.ok()).collect();
        // With no contraction of its own, the compiler cannot round one variant of a kernel unlike another.
        let options = vec![format!("-arch=sm_{}", card.capability), "-std=c++17".into(), "-fmad=false".into()];
        let compiler = Self { version, options, nvrtc, _builtins: builtins };
        compiler.load_trial(card).map_err(|cause| format!("does not work: {cause}"))?;
        Ok(compiler)
    }

    fn load_trial(&self, card: &Arc<Card>) -> Result<()> {
        let trial = Source { text: TRIAL.into(), entry: "trial".into(), threads: 32 };
        let image = self.compile(&trial)?;
        // SAFETY: the image is the compiler's, whole.
        unsafe { Kernel::load(card, &trial, &image) }?;
        Ok(())
    }

    /// The machine code of a kernel.
    pub fn compile(&self, source: &Source) -> Result<Vec<u8>> {
        let fail = |why| Error::Kernel(format!("the kernel {} does not compile: NVRTC {why}", source.entry));
        let text = CString::new(&*source.text).map_err(|cause| fail(format!("takes no such text: {cause}")))?;
        let options: Vec<_> = self.options.iter().filter_map(|option| CString::new(&**option).ok()).collect();
        self.nvrtc.compile(&text, &options).map_err(fail)
    }
}

/// Checks that an NVRTC of `version`, which knows these compute `capabilities`, can serve the card and its driver.
fn check_suits(version: (i32, i32), capabilities: &[i32], card: &Card) -> Result<(), String> {
    let (major, minor) = version;
    let (driver_major, driver_minor) = card.driver;
    // Machine code, unlike PTX, runs on every driver of the same major version.
    if major > driver_major {
        return Err(format!(
            "is NVRTC {major}.{minor}, and the driver supports only CUDA {driver_major}.{driver_minor}"
        ));
    }
    if major < OLDEST_NVRTC || !capabilities.contains(&card.capability) {
        return Err(format!("is NVRTC {major}.{minor}, which is too old for this card or for our kernels"));
    }
    Ok(())
}

/// The command that installs an NVRTC for the card's driver.
fn install_command(card: &Card, own_folder: Option<&Path>) -> String {
    let python = if cfg!(windows) { "py" } else { "python3" };
    let target = own_folder.map(|folder| format!(" --target \"{}\"", folder.display())).unwrap_or_default();
    let (driver_major, _) = card.driver;
    let package =
        if driver_major >= FIRST_UNSUFFIXED_WHEEL { "nvidia-cuda-nvrtc==13.*" } else { "nvidia-cuda-nvrtc-cu12" };
    format!("{python} -m pip install --upgrade{target} \"{package}\"")
}
