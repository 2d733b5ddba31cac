//! From the name that a file gives its architecture to the family that reads it.

use super::{
    FAMILIES,
    shared::{Architecture, Config, Gguf},
};
use crate::{
    Error, Result,
    checkpoint::{Files, Tensors},
    error::{ensure, error, native_or_npm},
    metadata::Metadata,
    sort::sort,
};

type GgufReader = fn(&mut Gguf) -> Result<Box<dyn Architecture>>;
type ConfigReader = fn(&mut Config) -> Result<Box<dyn Architecture>>;

/// One of the names by which files refer to a family.
pub(super) enum Name {
    /// A value of `general.architecture`.
    Gguf(&'static str, GgufReader),
    /// A `model_type`. It also stands for the same name with `_text`, which is a multimodal model's text part.
    ModelType(&'static str, ConfigReader),
    /// A `model_type` that means the same as another.
    Alias { name: &'static str, of: &'static str },
    /// A multimodal `model_type` whose `text_config` has a type of its own.
    Wrapper { name: &'static str, default_text_type: &'static str },
}

/// A model's settings, as its family has read them, and its tensors by that family's names.
pub(super) struct Recognized {
    /// The architecture's name in the file's format.
    pub name: &'static str,
    pub architecture: Box<dyn Architecture>,
    pub tensors: Tensors,
}

pub(super) async fn recognize(files: &Files) -> Result<Recognized> {
    match files {
        Files::Gguf { metadata, .. } => {
            let (name, read) = find_gguf_reader(metadata)?;
            let mut tensors = Tensors::read_headers(files).await?;
            let mut file = Gguf::new(metadata, name, &mut tensors);
            let architecture = read(&mut file)?;
            file.refuse_unknown_maths()?;
            Ok(Recognized { name, architecture, tensors })
        }
        Files::Safetensors { config, .. } => {
            let (name, read) = find_config_reader(config)?;
            Config::refuse_packed_weights(config)?;
            let mut tensors = Tensors::read_headers(files).await?;
            let mut config = Config::new(config, &mut tensors)?;
            let architecture = read(&mut config)?;
            config.refuse_unknown_maths()?;
            Ok(Recognized { name, architecture, tensors })
        }
    }
}

/// Whether a family of language models has the files' architecture.
#[cfg(feature = "encoders")]
pub(super) fn can_generate(files: &Files) -> bool {
    match files {
        Files::Gguf { metadata, .. } => find_gguf_reader(metadata).is_ok(),
        Files::Safetensors { config, .. } => find_config_reader(config).is_ok(),
    }
}

fn all_names() -> impl Iterator<Item = &'static Name> {
    FAMILIES.iter().copied().flatten()
}

fn find_gguf_reader(metadata: &Metadata) -> Result<(&'static str, GgufReader)> {
    let origin = &metadata.origin;
    let wanted: &str = metadata.require("general.architecture")?;
    ensure!(
        wanted != "clip",
        Unsupported,
        "{origin} is a vision projector (mmproj); give the language model beside it"
    );

    let mut known = Vec::new();
    for entry in all_names() {
        match *entry {
            Name::Gguf(name, read) if name == wanted => return Ok((name, read)),
            Name::Gguf(name, _) => known.push(name),
            _ => {}
        }
    }
    Err(unknown_architecture(origin, wanted, known))
}

fn find_config_reader(config: &Metadata) -> Result<(&'static str, ConfigReader)> {
    let wanted = text_model_type(config)?;
    let mut known = Vec::new();
    for entry in all_names() {
        match *entry {
            Name::ModelType(name, read) if name == wanted => return Ok((name, read)),
            Name::ModelType(name, _) | Name::Alias { name, .. } | Name::Wrapper { name, .. } => known.push(name),
            Name::Gguf(..) => {}
        }
    }
    Err(unknown_architecture(&config.origin, &wanted, known))
}

/// The `model_type` of the text model, once wrappers and aliases are resolved.
fn text_model_type(config: &Metadata) -> Result<String> {
    let mut model_type: &str = config.require("model_type")?;
    model_type = model_type.strip_suffix("_text").unwrap_or(model_type);

    let text_config = config.nested("text_config")?.unwrap_or_default();
    for entry in all_names() {
        if let Name::Wrapper { name, default_text_type } = *entry
            && name == model_type
        {
            model_type = text_config.get("model_type")?.unwrap_or(default_text_type);
        }
    }
    for entry in all_names() {
        if let Name::Alias { name, of } = *entry
            && name == model_type
        {
            model_type = of;
        }
    }
    Ok(model_type.to_owned())
}

fn unknown_architecture(origin: &str, name: &str, mut known: Vec<&str>) -> Error {
    sort(&mut known);
    let known = known.join(", ");
    // A build without the encoders knows none of their architectures, so it can only guess.
    let may_be_encoder = !cfg!(feature = "encoders") && (name.contains("bert") || name.contains("embedding"));
    let for_encoders = native_or_npm(
        ". For an embedder or a reranker, turn on the feature `encoders`",
        ". For an embedder or a reranker, use loadEmbedder or loadReranker",
    );
    let advice = if may_be_encoder { for_encoders } else { "" };
    error!(Unsupported, "{origin}: the architecture {name} is not supported; the known ones are {known}{advice}")
}
