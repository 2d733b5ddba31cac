//! `/v1/responses`. A request brings its whole conversation, and no response can be fetched again.

mod custom_input;
mod input;
mod output;
mod recent;
mod request;
mod response;
mod tools;

pub(crate) use request::read;
