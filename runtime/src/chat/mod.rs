//! Text in and text out: templates, formats, tools and streaming. It knows nothing of tensors.

mod conversation;
mod event;
mod generation;
mod guides;
mod language;
mod options;
mod prepare;
mod reply;
mod session;

pub use conversation::Chat;
pub use event::{Event, Finish, Logprob, Usage};
pub use generation::Generation;
pub use guides::Guides;
pub(crate) use language::{Language, read_tokenizer};
pub use options::GenerateOptions;
pub use reply::Reply;
pub use session::Session;
