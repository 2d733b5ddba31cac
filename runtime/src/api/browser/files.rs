//! Which files a host should fetch.

#[cfg(feature = "encoders")]
use crate::repository::{ADDED_TOKENS, ENCODER_COMPANIONS, VOCABULARY};
use crate::{
    Result,
    repository::{COMPANIONS, FetchScope, INDEX, Name, WEIGHTS, Wanted, select},
};

/// A model's name on the hub.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HubName<'a> {
    /// `owner/repo`, which is safe to use in a URL.
    pub repo: &'a str,
    name: Name<'a>,
}

impl<'a> HubName<'a> {
    /// Gives `None` for any other text, such as a path, or a URL that is not of a model on the hub.
    pub fn parse(text: &'a str) -> Option<Self> {
        let name = Name::parse(text)?;
        Some(Self { repo: name.repo, name })
    }

    /// The branch, tag or commit, which is `main` unless the name has another.
    pub fn revision(&self) -> String {
        self.name.revision().into()
    }

    /// The folder of the repository that it points to. It is empty, or ends in a slash.
    pub fn folder(&self) -> String {
        Wanted::by_name(&self.name).folder
    }
}

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The model itself.
    Model,
    /// Its MTP head.
    DraftHead,
    /// Its vision projector, which only a build with the feature `encoders` can choose.
    Projector,
}

/// Of the `listed` files, those that `name` means, or with no name those of the model in a plain folder.
///
/// `read` gives the content of a listed file that names others, such as a safetensors index.
pub fn choose_files(
    listed: &[&str],
    name: Option<HubName>,
    role: Role,
    read: impl FnMut(&str) -> Result<Vec<u8>>,
) -> Result<Vec<String>> {
    let wanted = name.map_or(Wanted::by_tag(None), |name| Wanted::by_name(&name.name));
    let scope = match role {
        Role::Model => FetchScope::Model,
        Role::DraftHead => FetchScope::DraftHead,
        #[cfg(feature = "encoders")]
        Role::Projector => FetchScope::Projector,
        #[cfg(not(feature = "encoders"))]
        Role::Projector => crate::error::bail!(Unavailable, "a projector needs tokmill's `encoders` feature"),
    };
    Ok(select(listed, &wanted, scope, read)?.paths())
}

/// The files to look for in a safetensors folder that cannot be listed.
pub fn folder_files() -> Vec<&'static str> {
    let files = COMPANIONS.into_iter().chain([WEIGHTS, INDEX]);
    #[cfg(feature = "encoders")]
    let files = files.chain(ENCODER_COMPANIONS).chain([VOCABULARY, ADDED_TOKENS]);
    files.collect()
}

/// The further files to look for there, in the subfolders that its `modules.json` names.
#[cfg(feature = "encoders")]
pub fn module_files(modules: &[u8]) -> Result<Vec<String>> {
    crate::repository::module_files(modules)
}
