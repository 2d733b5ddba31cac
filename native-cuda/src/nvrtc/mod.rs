//! NVIDIA's run-time compiler, which does not come with the driver.
//!
//! It is loaded here and not through cudarc, which cannot be told where to look and knows only one version of it.

mod places;

use std::{
    ffi::{CString, c_char, c_int, c_void},
    path::Path,
    ptr,
    sync::Arc,
};

use libloading::Library;

use crate::{Card, Error, Kernel, Result, Source};

/// One of these is built and loaded before a compiler is taken. An installation that lacks a part fails only then.
const TRIAL: &str = "extern \"C\" __global__ void __launch_bounds__(32)\n    trial(int* out) { *out = 0; }\n";

type Program = *mut c_void;
type Strings = *const *const c_char;

/// One NVRTC, set up for one card.
pub struct Compiler {
    /// Its major and minor version.
    pub version: (i32, i32),
    /// What it is given with every source.
    pub options: Vec<String>,
    library: Library,
    _builtins: Vec<Library>,
}

/// `call!(library, function(argument => type, …))` fails if NVRTC does, or has no such function.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr => $kind:ty),*)) => {
        $library
            .get::<unsafe extern "C" fn($($kind),*) -> c_int>(concat!(stringify!($function), "\0").as_bytes())
            .map(|function| function($($argument),*))
            .map_err(|_| format!("has no {}", stringify!($function)))
            .and_then(|code| (code == 0).then_some(()).ok_or(format!("failed in {} ({code})", stringify!($function))))
    };
}

impl Compiler {
    /// The first NVRTC that suits the card and its driver. If there is none, the error gives a command that installs
    /// one into `own_folder`, where it is looked for first.
    pub fn find(card: &Arc<Card>, own_folder: Option<&Path>) -> Result<Self> {
        let mut refusal = None;
        for path in places::candidates(own_folder) {
            match Self::load(&path, card) {
                Ok(Some(compiler)) => return Ok(compiler),
                Ok(None) => {}
                Err(why) => _ = refusal.get_or_insert(format!("{} {why}", path.display())),
            }
        }
        if let Some(path) = places::chosen() {
            let why = refusal.unwrap_or_else(|| format!("{} cannot be loaded", path.display()));
            return Err(Error::NoCompiler(format!("{} is set, and {why}", places::VARIABLE)));
        }
        let why = refusal.unwrap_or_else(|| "NVRTC, the compiler for CUDA, was not found".into());
        let target = own_folder.map(|folder| format!(" --target \"{}\"", folder.display())).unwrap_or_default();
        let python = if cfg!(windows) { "py" } else { "python3" };
        let package = if card.driver.0 >= 13 { "nvidia-cuda-nvrtc==13.*" } else { "nvidia-cuda-nvrtc-cu12" };
        Err(Error::NoCompiler(format!(
            "{why}. To use CUDA on {}, run: {python} -m pip install --upgrade{target} \"{package}\"",
            card.name
        )))
    }

    /// `None` if there is no such library.
    fn load(path: &Path, card: &Arc<Card>) -> Result<Option<Self>, String> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the library is NVIDIA's by its name, and the signatures are those of `nvrtc.h`.
        let (library, cards) = unsafe {
            let Ok(library) = Library::new(path) else { return Ok(None) };
            call!(library, nvrtcVersion(&mut major => *mut c_int, &mut minor => *mut c_int))?;
            call!(library, nvrtcGetNumSupportedArchs(&mut count => *mut c_int))?;
            let mut cards = vec![0; count.max(0) as usize];
            call!(library, nvrtcGetSupportedArchs(cards.as_mut_ptr() => *mut c_int))?;
            (library, cards)
        };
        // Machine code, unlike PTX, runs on every driver of the same major version.
        let (driver_major, driver_minor) = card.driver;
        if major > driver_major {
            return Err(format!(
                "is NVRTC {major}.{minor}, and the driver supports only CUDA {driver_major}.{driver_minor}"
            ));
        }
        if major < 12 || !cards.contains(&card.capability) {
            return Err(format!("is NVRTC {major}.{minor}, which is too old for this card or for our kernels"));
        }
        // NVRTC asks for these by name, which fails outside the loader's path unless they are loaded already.
        // SAFETY: as above.
        let builtins = places::builtins_beside(path).filter_map(|path| unsafe { Library::new(path) }.ok()).collect();
        // With no contraction of its own, the compiler cannot round one variant of a kernel unlike another.
        let options = vec![format!("-arch=sm_{}", card.capability), "-std=c++17".into(), "-fmad=false".into()];
        let compiler = Self { version: (major, minor), options, library, _builtins: builtins };
        let trial = Source { text: TRIAL.into(), entry: "trial".into(), threads: 32 };
        // SAFETY: the image is the compiler's, whole.
        let loaded = compiler.compile(&trial).and_then(|image| unsafe { Kernel::load(card, &trial, &image) });
        loaded.map(|_| Some(compiler)).map_err(|cause| format!("does not work: {cause}"))
    }

    /// The machine code of a kernel.
    pub fn compile(&self, source: &Source) -> Result<Vec<u8>> {
        let fail = |why| Error::Kernel(format!("the kernel {} does not compile: NVRTC {why}", source.entry));
        let text = CString::new(&*source.text).map_err(|cause| fail(format!("takes no such text: {cause}")))?;
        let mut program: Program = ptr::null_mut();
        // SAFETY: the signatures are those of `nvrtc.h`, and the program is used only while it exists.
        unsafe {
            call!(self.library, nvrtcCreateProgram(
                &mut program => *mut Program, text.as_ptr() => *const c_char, c"kernel.cu".as_ptr() => *const c_char,
                0 => c_int, ptr::null() => Strings, ptr::null() => Strings
            ))
            .map_err(fail)?;
            let image = self.build(program);
            let _ = call!(self.library, nvrtcDestroyProgram(&mut program => *mut Program));
            image.map_err(fail)
        }
    }

    /// # Safety
    ///
    /// `program` is one of this compiler's.
    unsafe fn build(&self, program: Program) -> Result<Vec<u8>, String> {
        let options: Vec<_> = self.options.iter().filter_map(|option| CString::new(&**option).ok()).collect();
        let (pointers, mut size): (Vec<_>, _) = (options.iter().map(|option| option.as_ptr()).collect(), 0);
        let (library, count) = (&self.library, pointers.len() as c_int);
        // SAFETY: the signatures are those of `nvrtc.h`, and each vector has the size that NVRTC gave for it.
        unsafe {
            if let Err(why) =
                call!(library, nvrtcCompileProgram(program => Program, count => c_int, pointers.as_ptr() => Strings))
            {
                call!(library, nvrtcGetProgramLogSize(program => Program, &mut size => *mut usize))?;
                let mut log = vec![0; size];
                call!(library, nvrtcGetProgramLog(program => Program, log.as_mut_ptr() => *mut u8))?;
                let log = String::from_utf8_lossy(&log);
                return Err(format!(
                    "{why}: {}",
                    log.lines().find(|line| line.contains("error")).unwrap_or("no reason")
                ));
            }
            call!(library, nvrtcGetCUBINSize(program => Program, &mut size => *mut usize))?;
            let mut image = vec![0; size];
            call!(library, nvrtcGetCUBIN(program => Program, image.as_mut_ptr() => *mut u8))?;
            Ok(image)
        }
    }
}
