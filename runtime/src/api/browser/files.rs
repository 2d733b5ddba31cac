//! Which files a host should fetch.

#[cfg(feature = "encoders")]
use crate::repository::{ADDED_TOKENS, ENCODER_COMPANIONS, VOCABULARY};
use crate::{
    Result,
    repository::{COMPANIONS, FetchScope, INDEX, WEIGHTS, Wanted, select},
};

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

/// Of the `listed` files of a plain folder, those that make up its model.
///
/// `read` gives the content of a listed file that names others, such as a safetensors index.
pub fn choose_files(listed: &[&str], read: &mut dyn FnMut(&str) -> Result<Vec<u8>>) -> Result<Vec<String>> {
    choose(listed, &Wanted::by_tag(None), Role::Model, read)
}

pub(super) fn choose(
    listed: &[&str],
    wanted: &Wanted,
    role: Role,
    read: &mut dyn FnMut(&str) -> Result<Vec<u8>>,
) -> Result<Vec<String>> {
    let scope = match role {
        Role::Model => FetchScope::Model,
        Role::DraftHead => FetchScope::DraftHead,
        #[cfg(feature = "encoders")]
        Role::Projector => FetchScope::Projector,
        #[cfg(not(feature = "encoders"))]
        Role::Projector => crate::error::bail!(Unavailable, "a projector needs tokmill's `encoders` feature"),
    };
    Ok(select(listed, wanted, scope, read)?.paths())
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
