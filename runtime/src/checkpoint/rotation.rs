//! The `prism.hadamard.*` keys: which matrices are stored in a rotated basis, and what the rotation is.
//!
//! Anything unknown here is refused, because a model run without its rotation writes fluent nonsense.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Metadata;
use crate::{
    Result,
    error::{bail, ensure, error},
    weights::UNIT,
};

const PREFIX: &str = "prism.hadamard.";
const KEYS: [&str; 11] = [
    "version",
    "tied_output",
    "block_size",
    "transform",
    "axis",
    "sign_mode",
    "sign_widths",
    "sign_values",
    "weight_names",
    "inverse_weight_names",
    "gdn_v_grouped",
];
const EMBEDDING: &str = "token_embd.weight";
/// A block is transformed in workgroup memory, of which WebGPU promises 16 KiB.
const MAX_BLOCK: usize = 4096;

#[derive(Debug)]
pub(crate) struct Rotations {
    pub block: usize,
    /// By input width, or `None` if every sign is +1.
    signs: Option<BTreeMap<usize, Arc<[f32]>>>,
    /// The tensors whose rows are rotated, the embedding among them.
    pub names: BTreeSet<String>,
    /// Whether the embedding serves as the output matrix.
    pub tied: bool,
    /// Whether a rotated `ssm_out` reads value heads in Hugging Face's order.
    pub regrouped: bool,
}

impl Rotations {
    pub(super) fn read(metadata: &Metadata) -> Result<Option<Self>> {
        let own =
            metadata.values.iter().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?.into(), value.clone())));
        let keys = Metadata { origin: format!("{}: prism.hadamard", metadata.origin), values: own.collect() };
        let origin = &keys.origin;
        if keys.values.is_empty() {
            return Ok(None);
        }
        if let Some(key) = keys.values.keys().find(|key| !KEYS.contains(&key.as_str())) {
            bail!(Unsupported, "{origin}: {key} is an unknown setting of the rotation");
        }
        let (version, tied) = (keys.require::<u32>("version")?, keys.get("tied_output")?.unwrap_or(false));
        ensure!(matches!(version, 1 | 2), Unsupported, "{origin}: version {version} is not supported");
        ensure!(tied == (version == 2), InvalidModel, "{origin}: tied_output must be set in version 2 alone");
        for (key, known) in [("transform", "normalized-sylvester-walsh-hadamard"), ("axis", "input-last-dimension")] {
            let value: &str = keys.require(key)?;
            ensure!(value == known, Unsupported, "{origin}: {key} = {value} is not supported");
        }
        let block = keys.size("block_size", MAX_BLOCK)?;
        ensure!(block.is_power_of_two(), InvalidModel, "{origin}: block_size {block} is no power of two");
        ensure!(block >= UNIT, Unsupported, "{origin}: a block_size under {UNIT} is not supported");

        let listed: Vec<String> = keys.require("weight_names")?;
        let mut names: BTreeSet<_> = listed.iter().cloned().collect();
        let sound = !names.is_empty() && names.len() == listed.len() && !names.contains(EMBEDDING);
        ensure!(sound, InvalidModel, "{origin}: weight_names is empty, repeats a name or lists the embedding");
        match keys.get::<Vec<&str>>("inverse_weight_names")?.unwrap_or_default()[..] {
            [] => ensure!(!tied, InvalidModel, "{origin}: tied_output needs the embedding in inverse_weight_names"),
            [EMBEDDING] => names.extend([EMBEDDING.to_owned()]),
            ref other => bail!(Unsupported, "{origin}: inverse_weight_names = {other:?} is not supported"),
        }
        let signs = match keys.require("sign_mode")? {
            "identity" => None,
            "explicit" => Some(explicit_signs(&keys, block)?),
            other => bail!(Unsupported, "{origin}: sign_mode = {other} is not supported"),
        };
        Ok(Some(Self { block, signs, names, tied, regrouped: keys.get("gdn_v_grouped")?.unwrap_or(false) }))
    }

    /// The signs for an input of `width`.
    pub fn signs(&self, width: usize) -> Result<Arc<[f32]>> {
        let block = self.block;
        ensure!(
            width.is_multiple_of(block),
            InvalidModel,
            "{PREFIX}block_size {block} does not divide a width of {width}"
        );
        let Some(signs) = &self.signs else { return Ok(vec![1.0; width].into()) };
        signs.get(&width).cloned().ok_or_else(|| error!(InvalidModel, "{PREFIX}sign_widths lacks the width {width}"))
    }

    /// Takes over what `theirs` says of the tensors that begin with `prefix`.
    pub(super) fn adopt(ours: &mut Option<Self>, theirs: Option<Self>, prefix: &str) -> Result<()> {
        if let Some(ours) = ours {
            ours.names.retain(|name| !name.starts_with(prefix));
        }
        let Some(theirs) = theirs else { return Ok(()) };
        for name in theirs.names.into_iter().filter(|name| name.starts_with(prefix)) {
            match ours {
                Some(ours) if ours.block == theirs.block && ours.signs == theirs.signs => ours.names.insert(name),
                _ => bail!(Unsupported, "the MTP head's Hadamard rotation differs from the model's"),
            };
        }
        Ok(())
    }
}

fn explicit_signs(keys: &Metadata, block: usize) -> Result<BTreeMap<usize, Arc<[f32]>>> {
    let (origin, values) = (&keys.origin, keys.require::<Vec<f32>>("sign_values")?);
    ensure!(values.iter().all(|sign| sign.abs() == 1.0), InvalidModel, "{origin}: sign_values must all be 1 or -1");
    let (mut rest, mut signs) = (&values[..], BTreeMap::new());
    for width in keys.require::<Vec<usize>>("sign_widths")? {
        let fits = width > 0 && width.is_multiple_of(block);
        ensure!(fits, InvalidModel, "{origin}: block_size {block} does not divide the sign width {width}");
        let own = rest.split_off(..width).ok_or_else(|| error!(InvalidModel, "{origin}: sign_values is too short"))?;
        ensure!(signs.insert(width, own.into()).is_none(), InvalidModel, "{origin}: sign_widths repeats {width}");
    }
    ensure!(rest.is_empty(), InvalidModel, "{origin}: sign_values is longer than sign_widths says");
    Ok(signs)
}
