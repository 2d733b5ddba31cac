//! Text in and text out: templates, stop strings and streaming. It knows nothing of tensors.

mod conversation;
mod language;
mod options;
mod reply;
mod session;

pub use conversation::Chat;
pub(crate) use language::{Language, read_tokenizer};
pub use options::{Cancel, GenerateOptions};
pub use reply::{Finish, Reply, Usage};
pub use session::Session;
