//! The head that a sentence-transformers folder describes, as a list of modules.

use serde_json::json;

use super::{
    head::{Activation, Answers, Head, Layer},
    pooling::Pooling,
};
use crate::{
    Result,
    checkpoint::{Files, Tensors, read_safetensors},
    error::{bail, ensure, error},
    families::shared::limits::MAX_WIDTH,
    metadata::Metadata,
    plan::Function,
    repository::{MODULES, Module},
    source::Folder,
};

/// What modules call a text's one row, unlike the rows of its tokens.
const POOLED_FEATURE: &str = "sentence_embedding";

/// `None` unless the files are a sentence-transformers folder.
pub(crate) async fn read_modules(files: &Files) -> Result<Option<Vec<Module>>> {
    let Files::Safetensors { folder, .. } = files else { return Ok(None) };
    let Some(json) = folder.read_text(MODULES).await? else { return Ok(None) };
    Module::parse_list(json.as_bytes()).map(Some).map_err(|error| error.within(folder.name()))
}

/// Adds the modules' weights to `tensors`. It gives `None` if the transformer is the only module.
pub(super) async fn read_head(folder: &dyn Folder, modules: &[Module], tensors: &mut Tensors) -> Result<Option<Head>> {
    let origin = folder.name();
    let Some((transformer, after)) = modules.split_first() else { bail!(InvalidModel, "{origin}: {MODULES} is empty") };
    let mut head = None;
    let unsupported = |module: &Module| {
        error!(Unsupported, "{origin}: the module {} is not supported where {MODULES} has it", module.class)
    };
    if transformer.kind() != Some("Transformer") {
        return Err(unsupported(transformer));
    }
    let is_beside = matches!(transformer.path.as_str(), "" | ".");
    ensure!(is_beside, Unsupported, "{origin}: a transformer in the subfolder {} is not supported", transformer.path);

    for module in after {
        match (module.kind(), &mut head) {
            // It acts only in training.
            (Some("Dropout"), _) => {}
            (Some("Pooling"), None) => {
                let pooling = Pooling::read(&config_of(folder, module).await?)?;
                head = Some(Head { pooling, layers: Vec::new() });
            }
            (Some("LogitScore"), None) => {
                let config = config_of(folder, module).await?;
                let rows = Answers { yes: config.require("true_token_id")?, no: config.get("false_token_id")? };
                head = Some(Head::answering(tensors, rows));
            }
            (Some("Dense"), Some(head)) => {
                head.layers.push(dense(&config_of(folder, module).await?, &module.path)?);
                add_weights(folder, module, tensors).await?;
            }
            (Some("LayerNorm"), Some(head)) => {
                head.layers.push(Layer::Norm { stem: format!("{}/norm", module.path) });
                add_weights(folder, module, tensors).await?;
            }
            (Some("Normalize"), Some(head)) => head.layers.push(Layer::UnitLength),
            _ => return Err(unsupported(module)),
        }
    }
    Ok(head)
}

async fn config_of(folder: &dyn Folder, module: &Module) -> Result<Metadata> {
    let file = module.config_file();
    let config = Metadata::read_json(folder, &file).await?;
    config.ok_or_else(|| error!(NotFound, "{file} is missing from {}, though {MODULES} names it", folder.name()))
}

/// Each tensor gets the name of the module's folder in front, since all modules of a kind use the same names.
async fn add_weights(folder: &dyn Folder, module: &Module, tensors: &mut Tensors) -> Result<()> {
    for mut stored in read_safetensors(folder, &module.weights_file()).await? {
        stored.name = format!("{}/{}", module.path, stored.name);
        tensors.put(&stored.name.clone(), stored);
    }
    Ok(())
}

fn dense(config: &Metadata, path: &str) -> Result<Layer> {
    config.refuse_unless(&[("module_input_name", json!(POOLED_FEATURE))])?;
    let has_shortcut = config.get("use_residual")?.unwrap_or(false);
    Ok(Layer::Dense {
        stem: format!("{path}/linear"),
        rows: config.size("out_features", MAX_WIDTH)?,
        activation: activation(config)?,
        shortcut: has_shortcut.then(|| format!("{path}/residual")),
    })
}

fn activation(config: &Metadata) -> Result<Activation> {
    const KEY: &str = "activation_function";
    let class = config.get(KEY)?.unwrap_or("torch.nn.Tanh");
    Ok(match class.strip_prefix("torch.").and_then(|class| class.rsplit('.').next()) {
        Some("Identity") => Activation::Identity,
        Some("ReLU") => Activation::Relu,
        Some("Tanh") => Activation::Function(Function::Tanh),
        Some("GELU") => Activation::Function(Function::GeluErf),
        Some("SiLU") => Activation::Function(Function::Silu),
        Some("Sigmoid") => Activation::Function(Function::Sigmoid),
        _ => bail!(Unsupported, "{}: {KEY} = {class} is not supported", config.origin),
    })
}
