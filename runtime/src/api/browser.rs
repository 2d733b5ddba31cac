//! What a host in a browser needs beyond the rest of the API. It exists only on WebAssembly.
//!
//! There the host fetches a model's files, keeps the kernel cache and saved states, and may load the grammar engine as a
//! second module.

pub use super::guides::GuideCompiler;
use super::{GenerateOptions, Model, RangeReader, Reply, Session, files::given_file, saved};
#[cfg(feature = "wgpu")]
pub use crate::backend::{kernel_cache, open_kernel_cache};
pub use crate::scheduler::Guide;
use crate::{
    Cancel, Message, Result,
    repository::{COMPANIONS, FetchScope, INDEX, Name, WEIGHTS, Wanted, select},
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

/// A model's name on the hub.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HubName<'a> {
    /// `owner/repo`, which is safe to use in a URL.
    pub repo: &'a str,
    /// What follows a colon, such as `Q4_K_M`.
    pub tag: Option<&'a str>,
    name: Name<'a>,
}

impl<'a> HubName<'a> {
    /// Gives `None` for any other text, such as a path, or a URL that is not of a model on the hub.
    pub fn parse(text: &'a str) -> Option<Self> {
        let name = Name::parse(text)?;
        Some(Self { repo: name.repo, tag: name.tag, name })
    }

    /// The branch, tag or commit, which is `main` unless the name has another.
    pub fn revision(&self) -> String {
        self.name.revision().into()
    }

    /// The path at which the repository may have a safetensors index that [`Self::choose_files`] needs.
    pub fn index(&self) -> Option<String> {
        Wanted::by_name(&self.name).index()
    }

    /// As [`choose_files`], for all that the name says. A draft head is chosen only if it is asked for.
    pub fn choose_files(&self, listed: &[&str], is_for_draft_head: bool, index: Vec<u8>) -> Result<Vec<String>> {
        let scope = if is_for_draft_head { FetchScope::DraftHead } else { FetchScope::Model };
        choose(listed, &Wanted::by_name(&self.name), scope, index)
    }
}

/// Of a repository's `listed` files, those that make up the model.
///
/// `index` is the content of the safetensors index, or is empty if the repository has none.
pub fn choose_files(listed: &[&str], tag: Option<&str>, index: Vec<u8>) -> Result<Vec<String>> {
    choose(listed, &Wanted::by_tag(tag), FetchScope::Model, index)
}

fn choose(listed: &[&str], wanted: &Wanted, scope: FetchScope, index: Vec<u8>) -> Result<Vec<String>> {
    Ok(select(listed, wanted, scope, |_| Ok(index))?.paths())
}

/// The files to look for in a safetensors folder that cannot be listed.
pub fn folder_files() -> Vec<&'static str> {
    COMPANIONS.into_iter().chain([WEIGHTS, INDEX]).collect()
}
