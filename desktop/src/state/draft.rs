//! The message that is being written, and its pictures. A thread decodes them, so that the window stays responsive.

use std::{
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        mpsc::{self, Receiver, TryRecvError},
    },
    thread,
};

use egui::{ColorImage, TextureHandle};
use image::{RgbImage, imageops};
use tokmill::Image;

use super::{Wake, worker::Outbox};

/// Enough for the transcript on a display of two pixels a point.
const THUMBNAIL_SIDE: u32 = 480;

/// Where a picture comes from.
pub enum Source {
    File(PathBuf),
    Clipboard(Arc<ColorImage>),
}

pub struct Picture {
    pub image: Image,
    pub thumbnail: Arc<ColorImage>,
    /// The thumbnail on the GPU, from when it is first drawn.
    pub texture: OnceLock<TextureHandle>,
}

impl Picture {
    fn read(source: Source) -> tokmill::Result<Self> {
        let image = match source {
            Source::File(path) => Image::open(path)?,
            Source::Clipboard(pasted) => {
                let rgba: Vec<u8> = pasted.pixels.iter().flat_map(|pixel| pixel.to_srgba_unmultiplied()).collect();
                Image::from_rgba(pasted.width() as u32, pasted.height() as u32, rgba)?
            }
        };
        Ok(Self { thumbnail: thumbnail(&image)?.into(), image, texture: OnceLock::new() })
    }
}

/// The picture as the model gets it: upright, and over white.
fn thumbnail(image: &Image) -> tokmill::Result<ColorImage> {
    let whole = RgbImage::from_raw(image.width(), image.height(), image.to_rgb()?).unwrap_or_default();
    let divisor = image.width().max(image.height()).div_ceil(THUMBNAIL_SIDE);
    let [width, height] = [image.width(), image.height()].map(|side| side.div_ceil(divisor));
    Ok(ColorImage::from_rgb([width as usize, height as usize], &imageops::thumbnail(&whole, width, height)))
}

/// The pictures of the message that is being written, in the order in which they were added.
#[derive(Default)]
pub struct Attachments {
    pub pictures: Vec<Picture>,
    /// Why pictures that were added could not be read.
    pub failures: Vec<String>,
    /// Each gives the pictures of one drop or paste, and then closes.
    reading: Vec<Receiver<tokmill::Result<Picture>>>,
}

impl Attachments {
    /// They are decoded one after another, since a decoded photo can take hundreds of megabytes.
    pub fn add(&mut self, sources: Vec<Source>, wake: Wake) {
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

    pub fn poll(&mut self) {
        while let Some(oldest) = self.reading.first() {
            match oldest.try_recv() {
                Ok(Ok(picture)) => self.pictures.push(picture),
                Ok(Err(error)) => self.failures.push(error.to_string()),
                Err(TryRecvError::Disconnected) => _ = self.reading.remove(0),
                Err(TryRecvError::Empty) => return,
            }
        }
    }
}

/// The message that is being written. It outlasts a change of model.
#[derive(Default)]
pub struct Draft {
    pub text: String,
    pub attachments: Attachments,
}
