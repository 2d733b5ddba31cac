//! The pictures of a message. A thread decodes them, so that the window stays responsive.

use std::{
    fmt,
    io::Cursor,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        mpsc::{self, Receiver, TryRecvError},
    },
    thread,
};

use egui::{ColorImage, TextureHandle};
use image::{ColorType, ImageFormat, RgbImage, imageops};
use tokmill::{Error, ErrorKind, Image};
use xxhash_rust::xxh3::xxh3_128;

use super::{Wake, worker::Outbox};

/// Enough for the transcript on a display of two pixels a point.
const THUMBNAIL_SIDE: u32 = 480;

/// Where a picture comes from.
pub enum Source {
    File(PathBuf),
    Clipboard(Arc<ColorImage>),
}

/// Clones are cheap.
#[derive(Clone)]
pub struct Picture {
    /// The name under which it is stored, made from a hash of its file.
    pub file_name: String,
    /// An error says why the stored file cannot be read. The picture keeps its place, in case the file comes back.
    pub decoded: Result<Decoded, String>,
}

#[derive(Clone)]
pub struct Decoded {
    pub image: Image,
    pub thumbnail: Arc<ColorImage>,
    /// The thumbnail on the GPU, from when it is first drawn.
    pub texture: Arc<OnceLock<TextureHandle>>,
}

impl Picture {
    pub(super) fn read(source: Source) -> tokmill::Result<Self> {
        let image = match source {
            Source::File(path) => Image::open(path)?,
            Source::Clipboard(pasted) => Image::from_bytes(to_png(&pasted)?)?,
        };
        let file_name = file_name(image.file().unwrap_or_default());
        let decoded = Decoded { thumbnail: thumbnail(&image)?.into(), image, texture: Arc::default() };
        Ok(Self { file_name, decoded: Ok(decoded) })
    }

    /// A picture of a stored chat. The chat opens even if this file does not.
    pub(super) fn read_stored(folder: &Path, name: &str) -> Self {
        Self::read(Source::File(folder.join(name)))
            .unwrap_or_else(|error| Self { file_name: name.into(), decoded: Err(error.to_string()) })
    }

    /// The PNG, JPEG or WebP file. A pasted picture has one too.
    pub(super) fn file(&self) -> Option<&[u8]> {
        self.decoded.as_ref().ok()?.image.file()
    }
}

impl PartialEq for Picture {
    fn eq(&self, other: &Self) -> bool {
        self.file_name == other.file_name && self.decoded.is_ok() == other.decoded.is_ok()
    }
}

impl fmt::Debug for Picture {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.file_name)
    }
}

fn to_png(pasted: &ColorImage) -> tokmill::Result<Vec<u8>> {
    let rgba: Vec<u8> = pasted.pixels.iter().flat_map(|pixel| pixel.to_srgba_unmultiplied()).collect();
    let [width, height] = pasted.size.map(|side| side as u32);
    let mut file = Cursor::new(Vec::new());
    image::write_buffer_with_format(&mut file, &rgba, width, height, ColorType::Rgba8, ImageFormat::Png)
        .map_err(|error| Error::new(ErrorKind::InvalidInput, format!("the pasted picture cannot be used: {error}")))?;
    Ok(file.into_inner())
}

fn file_name(file: &[u8]) -> String {
    let extension = image::guess_format(file).ok().and_then(|format| format.extensions_str().first());
    format!("{:032x}.{}", xxh3_128(file), extension.unwrap_or(&"image"))
}

/// The picture as the model gets it: upright, and over white.
fn thumbnail(image: &Image) -> tokmill::Result<ColorImage> {
    let whole = RgbImage::from_raw(image.width(), image.height(), image.to_rgb()?).unwrap_or_default();
    let divisor = image.width().max(image.height()).div_ceil(THUMBNAIL_SIDE);
    let [width, height] = [image.width(), image.height()].map(|side| side.div_ceil(divisor));
    Ok(ColorImage::from_rgb([width as usize, height as usize], &imageops::thumbnail(&whole, width, height)))
}

/// Reads the pictures that are dropped or pasted, in the order in which they were added.
#[derive(Default)]
pub struct PictureReader {
    /// Why pictures that were added could not be read.
    pub failures: Vec<String>,
    /// Each gives the pictures of one drop or paste, and then closes.
    reading: Vec<Receiver<tokmill::Result<Picture>>>,
}

impl PictureReader {
    /// They are decoded one after another, since a decoded photo can take hundreds of megabytes.
    pub(super) fn add(&mut self, sources: Vec<Source>, wake: Wake) {
        self.failures.clear();
        let (sender, outcomes) = mpsc::channel();
        let spawned = thread::Builder::new().name("pictures".into()).spawn(move || {
            let outbox = Outbox::new(sender, wake.clone());
            for source in sources {
                outbox.send(Picture::read(source));
            }
            drop(outbox);
            wake();
        });
        match spawned {
            Ok(_) => self.reading.push(outcomes),
            Err(error) => self.failures.push(format!("a thread could not be started: {error}")),
        }
    }

    pub fn is_reading(&self) -> bool {
        !self.reading.is_empty()
    }

    /// Adds those that are ready to `pictures`.
    pub(super) fn poll(&mut self, pictures: &mut Vec<Picture>) {
        while let Some(oldest) = self.reading.first() {
            match oldest.try_recv() {
                Ok(Ok(picture)) => pictures.push(picture),
                Ok(Err(error)) => self.failures.push(error.to_string()),
                Err(TryRecvError::Disconnected) => _ = self.reading.remove(0),
                Err(TryRecvError::Empty) => return,
            }
        }
    }
}
