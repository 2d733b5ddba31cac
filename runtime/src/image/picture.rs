//! An image as a caller gives it, and the limits on one.

use std::{fmt, sync::Arc};

use sha2::{Digest, Sha256};

use super::{CHANNELS, Size, pixels::over_white};
use crate::{Result, error::ensure};

/// A picture for a model to look at. Clones are cheap.
///
/// Two images are equal if they were made from the same file, or from the same pixels.
#[derive(Clone)]
pub struct Image(Arc<Content>);

struct Content {
    width: u32,
    height: u32,
    /// Whether `bytes` is a file and not pixels. A small file can have many pixels, so it is not kept decoded.
    is_file: bool,
    bytes: Vec<u8>,
    identity: [u8; 32],
}

impl Image {
    /// The most bytes in an image's file: 32 MiB.
    pub const MAX_BYTES: usize = 32 << 20;
    /// The most pixels in an image, as in a square of 8192.
    pub const MAX_PIXELS: usize = 1 << 26;
    /// The most pixels along a side.
    pub const MAX_SIDE: u32 = 65_535;

    /// Reads a PNG, JPEG or WebP file that is in memory. Of an animation it takes the first frame.
    ///
    /// The image is turned upright as its EXIF data says, and laid over white. The limits are checked before any pixel
    /// is decoded, and a damaged file fails here.
    #[cfg(feature = "image")]
    pub fn from_bytes(file: impl Into<Vec<u8>>) -> Result<Self> {
        let file = file.into();
        let Size { width, height } = super::decode::decode(&file)?.size;
        Self::new(width as u32, height as u32, true, file)
    }

    /// As [`Self::from_bytes`], for a file on this machine.
    #[cfg(all(feature = "image", not(target_family = "wasm")))]
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self> {
        use std::{fs::File, io::Read};

        let path = path.as_ref();
        let mut bytes = Vec::new();
        // A pipe has no size to ask for, so one byte more than the limit is read.
        let read = File::open(path).and_then(|file| file.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|cause| crate::Error::io(path.display(), cause))?;
        Self::from_bytes(bytes).map_err(|cause| cause.within(path.display()))
    }

    /// Takes pixels row by row from the top, each with a byte of red, green, blue and alpha, and lays them over white.
    ///
    /// The colours are not multiplied by alpha.
    pub fn from_rgba(width: u32, height: u32, pixels: impl Into<Vec<u8>>) -> Result<Self> {
        let size = Size::new(width, height);
        check_size(size)?;
        let pixels = pixels.into();
        let needed = size.area() * (CHANNELS + 1);
        let given = pixels.len();
        ensure!(given == needed, InvalidInput, "an image of {size} RGBA pixels has {needed} bytes, not {given}");
        Self::new(width, height, false, over_white(pixels))
    }

    fn new(width: u32, height: u32, is_file: bool, bytes: Vec<u8>) -> Result<Self> {
        // The clients of a server share prefixes, so nobody must be able to make two images with one identity.
        let mut hasher = Sha256::new();
        for part in [&width.to_le_bytes()[..], &height.to_le_bytes(), &[u8::from(is_file)], &bytes] {
            hasher.update(part);
        }
        Self::from_parts(hasher.finalize().into(), width, height, is_file, bytes)
    }

    /// An image that has been saved, or that a browser has identified. `bytes` is as [`Self::bytes`] gives it.
    ///
    /// A file is not looked at until its pixels are needed.
    pub(crate) fn from_parts(
        identity: [u8; 32],
        width: u32,
        height: u32,
        is_file: bool,
        bytes: Vec<u8>,
    ) -> Result<Self> {
        let size = Size::new(width, height);
        check_size(size)?;
        let is_whole = is_file || bytes.len() == size.area() * CHANNELS;
        ensure!(is_whole, InvalidInput, "an image of {size} pixels has the wrong number of bytes");
        Ok(Self(Arc::new(Content { width, height, is_file, bytes, identity })))
    }

    /// The pixels across, once it is upright.
    pub fn width(&self) -> u32 {
        self.0.width
    }

    /// The pixels down, once it is upright.
    pub fn height(&self) -> u32 {
        self.0.height
    }

    /// The file that it was made from, unless it was made from pixels.
    pub fn file(&self) -> Option<&[u8]> {
        self.0.is_file.then(|| self.bytes())
    }

    /// Its pixels as a model sees them: row by row from the top, each with a byte of red, green and blue.
    ///
    /// A file is decoded for each call.
    pub fn to_rgb(&self) -> Result<Vec<u8>> {
        match self.file() {
            None => Ok(self.bytes().to_vec()),
            #[cfg(feature = "image")]
            Some(file) => {
                let pixels = super::decode::decode(file)?;
                let size = Size::new(self.width(), self.height());
                ensure!(pixels.size == size, InvalidInput, "an image does not have the {size} pixels saved with it");
                Ok(pixels.bytes)
            }
            #[cfg(not(feature = "image"))]
            Some(_) => crate::error::bail!(Unavailable, "an image's file needs tokmill's `image` feature"),
        }
    }

    /// Its [file](Self::file), or else its [pixels](Self::to_rgb).
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    pub(crate) fn identity(&self) -> [u8; 32] {
        self.0.identity
    }
}

#[cfg(any(feature = "image", all(feature = "encoders", target_family = "wasm")))]
pub(crate) fn check_file_bytes(bytes: usize) -> Result<()> {
    let most_mib = Image::MAX_BYTES >> 20;
    ensure!(bytes <= Image::MAX_BYTES, InvalidInput, "the image's file is too large: the limit is {most_mib} MiB");
    Ok(())
}

pub(crate) fn check_size(size: Size) -> Result<()> {
    ensure!(size.area() > 0, InvalidInput, "an image of {size} pixels is empty");
    let fits = size.area() <= Image::MAX_PIXELS && size.width.max(size.height) <= Image::MAX_SIDE as usize;
    ensure!(
        fits,
        InvalidInput,
        "an image of {size} pixels is too large: the limits are {} pixels, and {} along a side",
        Image::MAX_PIXELS,
        Image::MAX_SIDE
    );
    Ok(())
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Image {}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Image").field("width", &self.width()).field("height", &self.height()).finish()
    }
}
