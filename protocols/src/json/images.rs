//! Images as `data:` URLs. No other URL is taken, so nothing is ever fetched or opened.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokmill::{Error, ErrorKind, Image, Result};

/// Gives the image of an `image_url` part, from the part's URL.
pub type Reader<'a> = &'a dyn Fn(&str) -> Result<Image>;

/// The most images in one request. A small file can take long to decode.
#[cfg(feature = "image")]
pub(crate) const MAX_IMAGES: usize = 32;

/// Reads `data:image/png;base64,…`. The file's own bytes say what format it has, since clients often mislabel it.
#[cfg(feature = "image")]
pub fn from_data_url(url: &str) -> Result<Image> {
    use base64::{
        alphabet::STANDARD,
        engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    };

    let invalid = |message: String| Error::new(ErrorKind::InvalidInput, message);
    let Some(payload) = base64_payload(url) else {
        let form = "data:image/png;base64,…";
        return Err(invalid(format!("tokmill fetches nothing, so an image needs a URL like {form}, not {url:.60}")));
    };
    // Browsers take base64 that is broken into lines or lacks its padding, so clients send both.
    let digits: Vec<u8> = payload.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let config = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let file = GeneralPurpose::new(&STANDARD, config).decode(digits);
    Image::from_bytes(file.map_err(|cause| invalid(format!("an image's URL is not sound base64: {cause}")))?)
}

/// Always fails, since this build lacks the feature `image`.
#[cfg(not(feature = "image"))]
pub fn from_data_url(_url: &str) -> Result<Image> {
    Err(Error::new(ErrorKind::Unsupported, "an image's file needs tokmill's `image` feature"))
}

#[cfg(feature = "image")]
fn base64_payload(url: &str) -> Option<&str> {
    let (heading, payload) = url.split_once(',')?;
    let (scheme, _) = heading.split_once(':')?;
    let (_, encoding) = heading.rsplit_once(';')?;
    (scheme.eq_ignore_ascii_case("data") && encoding.eq_ignore_ascii_case("base64")).then_some(payload)
}

/// The URL of an image's file.
pub(super) fn to_data_url(image: &Image) -> String {
    let file = image.file().map_or_else(|| Cow::Owned(to_png(image).unwrap_or_default()), Cow::Borrowed);
    let media_type = match *file {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, ..] => "image/jpeg",
        [b'R', b'I', b'F', b'F', ..] => "image/webp",
        _ => "application/octet-stream",
    };
    format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(file))
}

/// A file for an image that was made from pixels.
#[cfg(feature = "image")]
fn to_png(image: &Image) -> Option<Vec<u8>> {
    use image::{ExtendedColorType, ImageEncoder, codecs::png::PngEncoder};

    let mut file = Vec::new();
    let pixels = image.to_rgb().ok()?;
    PngEncoder::new(&mut file).write_image(&pixels, image.width(), image.height(), ExtendedColorType::Rgb8).ok()?;
    Some(file)
}

#[cfg(not(feature = "image"))]
fn to_png(_image: &Image) -> Option<Vec<u8>> {
    None
}

/// Counts the images in a list of messages, before any is decoded.
#[cfg(feature = "image")]
pub(crate) fn refuse_too_many(messages: &serde_json::Value) -> crate::Result<()> {
    let contents = messages.as_array().into_iter().flatten().filter_map(|message| message["content"].as_array());
    let count = contents.flatten().filter(|part| part["type"] == "image_url").count();
    if count > MAX_IMAGES {
        let message = format!("the request has {count} images, but the limit is {MAX_IMAGES}");
        return Err(crate::Error::invalid(message).about("messages"));
    }
    Ok(())
}
