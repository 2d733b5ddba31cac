//! From a PNG, JPEG or WebP file to pixels.

use std::{io::Cursor, panic::catch_unwind};

use ::image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, metadata::Orientation};

use super::{
    Image, Pixels, Size,
    extent::{is_whole_jpeg, is_whole_webp},
    picture::{check_file_bytes, check_size},
    pixels::over_white,
};
use crate::{
    Error, Result,
    error::{bail, ensure, error},
};

const FORMATS: &str = "give a PNG, JPEG or WebP file";
/// It belongs to JPEG, but some programs write it in other formats too.
const EXIF_PREFIX: &[u8] = b"Exif\0\0";
/// A pixel of four 16-bit channels.
const MAX_PIXEL_BYTES: u64 = 8;

pub(super) fn decode(file: &[u8]) -> Result<Pixels> {
    check_file_bytes(file.len())?;
    let format = format_of(file)?;
    let outcome = catch_unwind(|| decode_as(format, file));
    outcome.unwrap_or_else(|_| Err(error!(InvalidInput, "the image is damaged: its decoder failed")))
}

/// The content decides, since names and media types are often wrong.
fn format_of(file: &[u8]) -> Result<ImageFormat> {
    ensure!(!file.is_empty(), InvalidInput, "the image's file is empty");
    let other = match ::image::guess_format(file) {
        Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP)) => return Ok(format),
        Ok(format) => format!("{format:?}").to_uppercase(),
        Err(_) if file.get(4..10) == Some(b"ftyphe") => "HEIC".into(),
        Err(_) => bail!(InvalidInput, "this is not an image in a known format: {FORMATS}"),
    };
    bail!(InvalidInput, "{other} images are not supported: {FORMATS}")
}

fn decode_as(format: ImageFormat, file: &[u8]) -> Result<Pixels> {
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(Image::MAX_PIXELS as u64 * MAX_PIXEL_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    check_size(Size::new(width, height))?;

    let is_whole = match format {
        ImageFormat::Jpeg => is_whole_jpeg(file),
        ImageFormat::WebP => is_whole_webp(file),
        _ => true,
    };
    ensure!(is_whole, InvalidInput, "the image is damaged: its file is cut short");

    // Viewers show an image whose EXIF data is damaged.
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    let orientation = Orientation::from_exif_chunk(exif.strip_prefix(EXIF_PREFIX).unwrap_or(&exif));
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    image.apply_orientation(orientation.unwrap_or(Orientation::NoTransforms));
    let size = Size::new(image.width(), image.height());
    let bytes =
        if image.has_alpha() { over_white(image.into_rgba8().into_raw()) } else { image.into_rgb8().into_raw() };
    Ok(Pixels { size, bytes })
}

fn damaged(cause: ImageError) -> Error {
    let error = match cause {
        ImageError::Unsupported(_) => error!(InvalidInput, "this kind of image is not supported: {cause}"),
        _ => error!(InvalidInput, "the image is damaged: {cause}"),
    };
    error.with_source(cause)
}
