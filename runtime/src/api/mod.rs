//! What a program uses: models and their loading, chats, sessions and replies.

mod builder;
mod conversation;
mod event;
mod generation;
mod guides;
mod language;
mod load;
mod model;
mod options;
mod origin;
mod prepare;
mod reply;
mod session;

pub use builder::ModelBuilder;
pub use conversation::Chat;
pub use event::{Event, Finish, Logprob, Usage};
pub use generation::Generation;
pub use guides::Guides;
pub(crate) use language::{Language, read_tokenizer};
pub use model::Model;
pub use options::GenerateOptions;
pub(crate) use origin::{Need, Origin};
pub use reply::Reply;
pub use session::Session;
