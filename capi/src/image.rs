//! Pictures for a chat.

use std::{ffi::c_char, mem::MaybeUninit};

use crate::{
    arguments::{self, cleared},
    status::{Result, Status, guard, invalid},
};

const RGBA_BYTES: usize = 4;

/// A picture for a model to look at. Any thread may use it, in any number of chats.
pub struct Image(pub(crate) tokmill::Image);

fn make(place: Option<&mut MaybeUninit<*mut Image>>, read: impl FnOnce() -> Result<tokmill::Image>) -> Status {
    guard(|| {
        let place = cleared(place, "image")?;
        *place = Box::into_raw(Box::new(Image(read()?)));
        Ok(())
    })
}

/// Reads a PNG, JPEG or WebP file into `*image`, which is null on a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_image_open(
    path: *const c_char,
    image: Option<&mut MaybeUninit<*mut Image>>,
) -> Status {
    // SAFETY: the string is the caller's.
    make(image, || Ok(tokmill::Image::open(unsafe { arguments::text(path, "path") }?)?))
}

/// As tokmill_image_open, for a file that is in memory. The bytes are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_image_from_bytes(
    bytes: *const u8,
    length: usize,
    image: Option<&mut MaybeUninit<*mut Image>>,
) -> Status {
    // SAFETY: the caller has so many bytes there.
    make(image, || Ok(tokmill::Image::from_bytes(unsafe { arguments::list(bytes, length, "bytes") }?)?))
}

/// As tokmill_image_open, for `width` * `height` * 4 bytes of red, green, blue and alpha, row by row from the top.
///
/// The colours are not multiplied by alpha. The bytes are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_image_from_rgba(
    pixels: *const u8,
    width: u32,
    height: u32,
    image: Option<&mut MaybeUninit<*mut Image>>,
) -> Status {
    make(image, || {
        let most = tokmill::Image::MAX_PIXELS;
        let area = (width as usize).saturating_mul(height as usize);
        if area > most {
            return Err(invalid(format!("an image of {width} by {height} pixels is over the limit of {most}")));
        }
        // SAFETY: the caller has so many pixels there.
        let pixels = unsafe { arguments::list(pixels, area * RGBA_BYTES, "pixels") }?;
        Ok(tokmill::Image::from_rgba(width, height, pixels)?)
    })
}

/// Frees an image, or does nothing for null. The chats that it was sent to keep it.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_image_free(image: Option<Box<Image>>) {
    drop(image);
}
