//! The functions of NVRTC that we call, made safe. Each error completes a sentence that starts with the library's name.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    path::Path,
    ptr,
};

use libloading::Library;

type ProgramHandle = *mut c_void;
type Strings = *const *const c_char;

/// `call!(nvrtc, function(argument => type, …))` fails if NVRTC does, or has no such function.
macro_rules! call {
    ($nvrtc:expr, $function:ident($($argument:expr => $kind:ty),*)) => {{
        let name = stringify!($function);
        let symbol = concat!(stringify!($function), "\0").as_bytes();
        match $nvrtc.library.get::<unsafe extern "C" fn($($kind),*) -> c_int>(symbol) {
            Ok(function) => check(name, function($($argument),*)),
            Err(_) => Err(format!("has no {name}")),
        }
    }};
}

fn check(function: &str, code: c_int) -> Result<(), String> {
    const SUCCESS: c_int = 0;
    if code == SUCCESS { Ok(()) } else { Err(format!("failed in {function} ({code})")) }
}

pub(super) struct Nvrtc {
    library: Library,
}

impl Nvrtc {
    /// Gives `None` if there is no such library.
    pub fn open(path: &Path) -> Option<Self> {
        // SAFETY: the library is NVIDIA's by its name.
        let library = unsafe { Library::new(path) }.ok()?;
        Some(Self { library })
    }

    /// Its major and minor version.
    pub fn version(&self) -> Result<(i32, i32), String> {
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: the signature is that of `nvrtc.h`.
        unsafe { call!(self, nvrtcVersion(&mut major => *mut c_int, &mut minor => *mut c_int)) }?;
        Ok((major, minor))
    }

    /// The compute capabilities that it can compile for.
    pub fn capabilities(&self) -> Result<Vec<i32>, String> {
        let mut count = 0;
        // SAFETY: the signatures are those of `nvrtc.h`, and the vector has the length that NVRTC gave for it.
        unsafe {
            call!(self, nvrtcGetNumSupportedArchs(&mut count => *mut c_int))?;
            let mut capabilities = vec![0; count.max(0) as usize];
            call!(self, nvrtcGetSupportedArchs(capabilities.as_mut_ptr() => *mut c_int))?;
            Ok(capabilities)
        }
    }

    /// Compiles `text` to machine code.
    pub fn compile(&self, text: &CStr, options: &[CString]) -> Result<Vec<u8>, String> {
        let program = Program::new(self, text)?;
        if let Err(why) = program.compile(options) {
            let log = program.log()?;
            let first_error = log.lines().find(|line| line.contains("error"));
            return Err(format!("{why}: {}", first_error.unwrap_or("no reason")));
        }
        program.machine_code()
    }
}

/// One source in NVRTC's hands.
struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: ProgramHandle,
}

impl<'a> Program<'a> {
    fn new(nvrtc: &'a Nvrtc, text: &CStr) -> Result<Self, String> {
        let mut handle = ptr::null_mut();
        // SAFETY: the signature is that of `nvrtc.h`. The last three arguments say that there are no headers.
        unsafe {
            call!(nvrtc, nvrtcCreateProgram(
                &mut handle => *mut ProgramHandle,
                text.as_ptr() => *const c_char,
                c"kernel.cu".as_ptr() => *const c_char,
                0 => c_int,
                ptr::null() => Strings,
                ptr::null() => Strings
            ))?;
        }
        Ok(Self { nvrtc, handle })
    }

    fn compile(&self, options: &[CString]) -> Result<(), String> {
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the signature is that of `nvrtc.h`, and the program exists.
        unsafe {
            call!(self.nvrtc, nvrtcCompileProgram(
                self.handle => ProgramHandle,
                pointers.len() as c_int => c_int,
                pointers.as_ptr() => Strings
            ))
        }
    }

    fn log(&self) -> Result<String, String> {
        let mut size = 0;
        // SAFETY: the signatures are those of `nvrtc.h`, and the vector has the size that NVRTC gave for it.
        unsafe {
            call!(self.nvrtc, nvrtcGetProgramLogSize(self.handle => ProgramHandle, &mut size => *mut usize))?;
            let mut log = vec![0; size];
            call!(self.nvrtc, nvrtcGetProgramLog(self.handle => ProgramHandle, log.as_mut_ptr() => *mut u8))?;
            Ok(String::from_utf8_lossy(&log).into_owned())
        }
    }

    fn machine_code(&self) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the signatures are those of `nvrtc.h`, and the vector has the size that NVRTC gave for it.
        unsafe {
            call!(self.nvrtc, nvrtcGetCUBINSize(self.handle => ProgramHandle, &mut size => *mut usize))?;
            let mut image = vec![0; size];
            call!(self.nvrtc, nvrtcGetCUBIN(self.handle => ProgramHandle, image.as_mut_ptr() => *mut u8))?;
            Ok(image)
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the signature is that of `nvrtc.h`, and nothing uses the program after this.
        let _ = unsafe { call!(self.nvrtc, nvrtcDestroyProgram(&mut self.handle => *mut ProgramHandle)) };
    }
}
