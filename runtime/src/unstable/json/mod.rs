//! Options, messages and events as JSON, which is how C, a browser and the server pass them.

mod fields;
mod read;
mod write;

pub use fields::{Case, Fields};
pub use read::{generate_options, load_options, messages, tools};
pub(super) use read::{sampling, tool_options};
pub use write::{finish_reason, logprob, message, tool_call, usage};

/// Calls a builder's setter with each value that was given.
pub fn set<B, T>(builder: B, given: impl IntoIterator<Item = T>, setter: impl Fn(B, T) -> B) -> B {
    given.into_iter().fold(builder, setter)
}
