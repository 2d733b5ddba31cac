//! Pictures: their files, their pixels, and how a model's processor resizes and cuts them. It knows no tensors.

#[cfg(feature = "image")]
mod decode;
mod picture;
mod pixels;
mod vision;

pub use picture::Image;
#[cfg(feature = "encoders")]
pub(crate) use pixels::Pixels;
pub(crate) use pixels::{CHANNELS, Size};
pub use vision::{LayoutPiece, Vision};
