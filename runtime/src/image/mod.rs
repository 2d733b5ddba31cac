//! Pictures: their files, their pixels, and how a model's processor resizes and cuts them. It knows no tensors.

#[cfg(feature = "image")]
mod decode;
#[cfg(feature = "image")]
mod extent;
mod picture;
mod pixels;
#[cfg(feature = "encoders")]
pub(crate) mod processor;
#[cfg(feature = "encoders")]
mod resize;
#[cfg(all(test, feature = "image"))]
mod tests;
mod vision;

pub use picture::Image;
#[cfg(all(feature = "encoders", target_family = "wasm"))]
pub(crate) use picture::{check_file_bytes, check_size};
#[cfg(feature = "encoders")]
pub(crate) use pixels::Pixels;
pub(crate) use pixels::{CHANNELS, Size};
pub use vision::{LayoutPiece, Vision};
