//! Finds the driver and a card, and holds the card's context.

use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    ptr,
    sync::Arc,
};

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};

use crate::{Error, Result};

/// CUDA 12.0, as the driver encodes it. It has every function that we call, and cudarc panics on one that is missing.
const OLDEST_DRIVER: i32 = 12_000;
/// The first compute capability with `mma` for both f16 and int8. The GTX 16 series runs it slowly, without tensor
/// cores.
const OLDEST_CARD: i32 = 75;

/// A card, with its primary context, which it shares with any other user of CUDA in the process.
pub struct Card {
    /// Its name, as the driver gives it.
    pub name: String,
    /// The compute capability, such as 90 for 9.0.
    pub capability: i32,
    /// The major and minor version of CUDA that the driver supports.
    pub driver: (i32, i32),
    /// The number of its streaming multiprocessors.
    pub multiprocessors: usize,
    device: sys::CUdevice,
    context: Handle<sys::CUctx_st>,
}

/// A pointer to something that the driver owns.
pub(crate) struct Handle<T>(pub *mut T);

// SAFETY: any thread may use the driver's handles once their context is current, which `call!` sees to.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// `call!(card, function(…))` calls the driver in the card's context. With `-> _` after the name, the function's
/// first argument receives the value.
macro_rules! call {
    ($card:expr, $function:ident($($argument:expr),*)) => {
        $card.make_current().and_then(|()| {
            $crate::card::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
        })
    };
    ($card:expr, $function:ident -> _($($argument:expr),*)) => {
        $card.make_current().and_then(|()| {
            $crate::card::receive(stringify!($function), |into| cudarc::driver::sys::$function(into, $($argument),*))
        })
    };
}

pub(crate) use call;

/// Turns the code that the driver's `function` returned into a result.
pub(crate) fn check(function: &str, code: CUresult) -> Result<()> {
    match code {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory(String::new())),
        _ => Err(Error::Driver(format!("{function} failed: {} (CUDA error {})", error_text(code), code as u32))),
    }
}

fn error_text(code: CUresult) -> String {
    let mut text = ptr::null();
    // SAFETY: the driver leaves null, or a static string.
    let text = unsafe {
        sys::cuGetErrorString(code, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    text.to_string_lossy().into_owned()
}

/// Calls a function of the driver that gives its value through a pointer.
///
/// # Safety
///
/// `call` writes a value whenever it succeeds.
pub(crate) unsafe fn receive<T>(function: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(function, call(value.as_mut_ptr()))?;
    // SAFETY: the call succeeded, so by the caller's promise it wrote the value.
    Ok(unsafe { value.assume_init() })
}

impl Card {
    /// The first card that is new enough. The driver lists the fastest first, and heeds `CUDA_VISIBLE_DEVICES`.
    pub fn open() -> Result<Arc<Self>> {
        let driver = start_driver()?;
        // SAFETY: the driver has started, and writes the count.
        let count = unsafe { receive("cuDeviceGetCount", |count| sys::cuDeviceGetCount(count)) }?;
        let mut refusal = "the NVIDIA driver has no card".to_owned();
        for ordinal in 0..count {
            // SAFETY: the driver has started, and writes the device.
            let device = unsafe { receive("cuDeviceGet", |device| sys::cuDeviceGet(device, ordinal)) }?;
            let name = device_name(device)?;
            let major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let capability = 10 * major + minor;
            if capability < OLDEST_CARD {
                refusal = format!("{name} has compute capability {major}.{minor}, and the CUDA kernels need 7.5");
                continue;
            }
            let multiprocessors = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1) as usize;
            let context = retain_context(device)?;
            return Ok(Arc::new(Self { name, capability, driver, multiprocessors, device, context }));
        }
        Err(Error::NoCard(refusal))
    }

    /// The bytes of its memory that are free. Under Windows the driver grants more, from the system's slower memory.
    pub fn free_bytes(&self) -> Result<usize> {
        let mut total = 0;
        // SAFETY: the driver writes both counts.
        unsafe { call!(self, cuMemGetInfo_v2 -> _(&mut total)) }
    }

    pub(crate) fn make_current(&self) -> Result<()> {
        // SAFETY: the context is retained.
        check("cuCtxSetCurrent", unsafe { sys::cuCtxSetCurrent(self.context.0) })
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        // SAFETY: whatever lives in the context holds the card, and so is gone.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// Starts the driver, and gives the major and minor version of CUDA that it supports.
fn start_driver() -> Result<(i32, i32)> {
    // SAFETY: loading NVIDIA's library is sound, and every version of it has the functions that are called here.
    let version = unsafe {
        if !sys::is_culib_present() {
            return Err(Error::NoCard("no NVIDIA driver was found".into()));
        }
        check("cuInit", sys::cuInit(0))
            .map_err(|cause| Error::NoCard(format!("the NVIDIA driver did not start: {cause}")))?;
        receive("cuDriverGetVersion", |version| sys::cuDriverGetVersion(version))?
    };
    // The driver encodes a version as `1000 × major + 10 × minor`.
    let major = version / 1000;
    let minor = version % 1000 / 10;
    if version < OLDEST_DRIVER {
        return Err(Error::NoCard(format!(
            "the NVIDIA driver supports CUDA {major}.{minor}, and the kernels need 12.0; update it to 525 or later"
        )));
    }
    Ok((major, minor))
}

fn attribute(device: sys::CUdevice, which: sys::CUdevice_attribute) -> Result<i32> {
    // SAFETY: the driver has started, and writes the value.
    unsafe { receive("cuDeviceGetAttribute", |into| sys::cuDeviceGetAttribute(into, which, device)) }
}

fn device_name(device: sys::CUdevice) -> Result<String> {
    const MAX_NAME_BYTES: usize = 255;
    let mut name: [c_char; MAX_NAME_BYTES + 1] = [0; MAX_NAME_BYTES + 1];
    // SAFETY: the driver has started and writes within the length, so the last byte stays zero.
    unsafe {
        check("cuDeviceGetName", sys::cuDeviceGetName(name.as_mut_ptr(), MAX_NAME_BYTES as i32, device))?;
        Ok(CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned())
    }
}

/// Retains a device's primary context, which [`Card`] releases when it is dropped.
fn retain_context(device: sys::CUdevice) -> Result<Handle<sys::CUctx_st>> {
    // SAFETY: the device is the driver's own, and the driver writes the context.
    let context = unsafe { receive("cuDevicePrimaryCtxRetain", |into| sys::cuDevicePrimaryCtxRetain(into, device)) }?;
    Ok(Handle(context))
}
