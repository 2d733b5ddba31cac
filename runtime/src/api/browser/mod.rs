//! What a host in a browser needs beyond the rest of the API. It exists only on WebAssembly.
//!
//! There the host fetches a model's files, decodes images, and keeps the kernel cache and saved states. It starts the
//! threads, and may load the grammar engine and the encoders as modules of their own.

#[cfg(feature = "encoders")]
mod encoders;
mod files;
mod hub;
mod images;

#[cfg(feature = "encoders")]
pub use encoders::{check_encoder, check_image_bytes, check_image_size, check_vision, load_vision};
#[cfg(feature = "encoders")]
pub use files::module_files;
pub use files::{Role, choose_files, folder_files};
pub use hub::HubName;
pub use images::{identified_image, identity_of, install_vision, is_made_for_images};

pub use super::guides::GuideCompiler;
use super::{GenerateOptions, Model, RangeReader, Reply, Session, files::given_file, saved};
#[cfg(feature = "wgpu")]
pub use crate::backend::{kernel_cache, open_kernel_cache};
use crate::{Cancel, Message, Result};
pub use crate::{
    backend::{LentThread, report_thread_failure},
    image::{LayoutPiece, Vision},
    repository::shards_of,
    scheduler::Guide,
};

/// Whether a reply with these options must wait for [`install_guide_compiler`].
pub fn needs_guide_compiler(model: &Model, options: &GenerateOptions) -> bool {
    options.needs_grammar() && model.language().is_ok_and(|language| language.guide_compiler.get().is_none())
}

/// Gives the model the compiler of its grammars, unless it has one. If `open` fails, so does each reply that needs it.
///
/// `open` gets the text of each token, and the tokens that end a reply.
pub fn install_guide_compiler(
    model: &Model,
    open: impl FnOnce(Vec<Vec<u8>>, &[u32]) -> Result<Box<dyn GuideCompiler>>,
) -> Result<()> {
    let language = model.language()?;
    language.guide_compiler.get_or_init(|| open(model.token_texts(language), &language.end_tokens));
    Ok(())
}

/// As [`Session::prefill`], but the host runs the steps. The reply's one token means nothing.
pub fn start_prefill<'a>(
    session: &'a mut Session,
    messages: &[Message],
    options: &GenerateOptions,
) -> Result<Reply<'a>> {
    session.start_prefill(messages, options)
}

/// Gives `write` the bytes that a chat would put in a file natively, a piece at a time.
pub async fn save(
    session: &mut Session,
    messages: &[Message],
    write: impl AsyncFnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let export = session.scheduler.get().await?.export(0)?;
    saved::write(&session.model, &export, Some(messages.to_vec()), write).await
}

/// Restores what [`save`] wrote, and gives its messages. Error messages call it `name`.
pub async fn restore(session: &mut Session, name: &str, reader: impl RangeReader) -> Result<Option<Vec<Message>>> {
    let restored = saved::read(&session.model, &*given_file(name.into(), reader), &Cancel::new()).await?;
    session.adopt(restored).await
}
