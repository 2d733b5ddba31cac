//! What the npm package needs beyond the public API: it finds the files itself, and pauses between steps.

#[cfg(all(feature = "wgpu", target_family = "wasm"))]
pub use crate::backend::{kernel_cache, open_kernel_cache};
use crate::{
    Draft, Error, ErrorKind, Event, GenerateOptions, Message, Model, ModelBuilder, Reply, Result, Session,
    api::Generation, api::Origin, checkpoint::Files,
};
pub use crate::{
    api::Guides,
    scheduler::Guide,
    source::{Folder, Location, Source},
    wait::BoxFuture,
};

/// For a [`Source`] to fail with.
pub fn error(kind: ErrorKind, message: String) -> Error {
    Error::new(kind, message)
}

/// A builder for the given files, and for an MTP head that is stored apart.
pub fn builder(model: Location, mtp_head: Option<Location>) -> ModelBuilder {
    let mut builder = Model::builder("").draft(if mtp_head.is_some() { Draft::Mtp } else { Draft::None });
    (builder.origin, builder.draft_model) = (Origin::Given(model), mtp_head.map(Origin::Given));
    builder
}

/// Fails unless the files hold all the weights that their headers list.
pub async fn check_whole(model: Location) -> Result<()> {
    let tensors = Files::open(model).await?.tensors().await?;
    tensors.iter().try_for_each(|tensor| tensor.check_extent())
}

/// Control tokens that `text` spells are read as such.
pub fn tokenize(model: &Model, text: &str, add_special: bool) -> Result<Vec<u32>> {
    model.language.tokenizer.encode(text, add_special)
}

/// As [`Session::respond`], but drops the oldest turns from `messages` if the context is nearly full.
pub fn converse<'a>(
    session: &'a mut Session,
    messages: &mut Vec<Message>,
    options: &GenerateOptions,
) -> Result<Reply<'a>> {
    session.converse(messages, options)
}

/// Runs a prepared reply on `session`.
pub fn reply(session: &mut Session, generation: Generation) -> Reply<'_> {
    Reply::new(generation, session)
}

/// Whether a reply with these options must wait for [`install_guides`].
pub fn lacks_guides(model: &Model, options: &GenerateOptions) -> bool {
    options.needs_grammar() && model.language.guides.get().is_none()
}

/// `open` gets the text of each token, and the end tokens.
pub fn install_guides(model: &Model, open: impl FnOnce(Vec<Vec<u8>>, &[u32]) -> Result<Box<dyn Guides>>) {
    model.language.guides.get_or_init(|| open(model.words(), &model.language.end_tokens));
}

/// Takes one event of an unfinished reply, or runs at most one step towards it.
pub async fn step(reply: &mut Reply<'_>) -> Result<Option<Event>> {
    reply.step().await
}

/// The repository and the tag, if `text` is a hub name.
#[cfg(target_family = "wasm")]
pub fn hub_name(text: &str) -> Option<(&str, Option<&str>)> {
    crate::repository::Name::parse(text).filter(|name| !name.is_path()).map(|name| (name.repo, name.tag))
}

/// The files that make up the model, of those that are `listed`. `index` is the safetensors index, if there is one.
#[cfg(target_family = "wasm")]
pub fn choose_files(listed: &[&str], tag: Option<&str>, index: Vec<u8>) -> Result<Vec<String>> {
    use crate::repository::{FetchScope, select};

    Ok(select(listed, tag, FetchScope::Everything, |_| Ok(index))?.files)
}

/// What to look for in a safetensors folder that cannot be listed.
#[cfg(target_family = "wasm")]
pub fn folder_files() -> Vec<&'static str> {
    use crate::repository::{COMPANIONS, INDEX, WEIGHTS};

    [&COMPANIONS[..], &[WEIGHTS, INDEX]].concat()
}
