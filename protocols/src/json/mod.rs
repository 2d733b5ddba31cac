//! Options, messages and events as JSON, which is how C, a browser and the server pass them.

mod fields;
pub mod images;
mod messages;
mod options;
mod schema;
mod write;

pub use fields::{Case, Fields};
pub use messages::{messages, messages_with_images, tools};
#[cfg(feature = "encoders")]
pub(crate) use options::take_embed_options;
#[cfg(feature = "server")]
pub(crate) use options::{EFFORTS, stops};
#[cfg(feature = "encoders")]
pub use options::{embed_options, rerank_options};
pub use options::{generate_options, load_options};
pub(crate) use options::{sampling_options, template_options, tool_options};
pub(crate) use schema::schema;
pub use schema::with_schema;
pub use write::{finish_reason, logprob, message, message_with_images, tool_call, usage};
