//! The `prism.hadamard.*` keys: which matrices are stored in a rotated basis, and what the rotation is.
//!
//! Anything unknown here is refused, because a model run without its rotation writes fluent nonsense.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    Result,
    error::{bail, ensure, error},
    metadata::Metadata,
    plan::Rotation,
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
/// The keys of which only one value is defined.
const FIXED_VALUES: [(&str, &str); 2] =
    [("transform", "normalized-sylvester-walsh-hadamard"), ("axis", "input-last-dimension")];
/// The one tensor that `inverse_weight_names` may list.
const EMBEDDING: &str = "token_embd.weight";
/// A block is transformed in workgroup memory, of which WebGPU promises 16 KiB.
const MAX_BLOCK: usize = 4096;

/// The signs for each width of input.
type Signs = BTreeMap<usize, Arc<[f32]>>;

#[derive(Debug)]
pub(crate) struct Rotations {
    block: usize,
    /// `None` if every sign is +1.
    signs: Option<Signs>,
    /// The tensors whose rows are rotated, the embedding among them.
    names: BTreeSet<String>,
    /// Those of `names` whose rotation a graph has applied.
    applied: BTreeSet<String>,
    /// Whether the embedding serves as the output matrix.
    tied: bool,
    /// Whether rotated matrices that read GatedDeltaNet's value heads have them grouped by key head.
    groups_value_heads: bool,
}

impl Rotations {
    pub(super) fn read(metadata: &Metadata) -> Result<Option<Self>> {
        let mut keys = metadata.under(PREFIX);
        if keys.values.is_empty() {
            return Ok(None);
        }
        keys.origin += ": prism.hadamard";
        if let Some(key) = keys.values.keys().find(|key| !KEYS.contains(&key.as_str())) {
            bail!(Unsupported, "{}: {key} is an unknown setting of the rotation", keys.origin);
        }
        let tied = keys.get("tied_output")?.unwrap_or(false);
        check_scheme(&keys, tied)?;
        let block = block_size(&keys)?;
        let names = rotated_names(&keys, tied)?;
        let signs = match keys.require("sign_mode")? {
            "identity" => None,
            "explicit" => Some(explicit_signs(&keys, block)?),
            other => bail!(Unsupported, "{}: sign_mode = {other} is not supported", keys.origin),
        };
        let groups_value_heads = keys.get("gdn_v_grouped")?.unwrap_or(false);
        Ok(Some(Self { block, signs, names, applied: BTreeSet::new(), tied, groups_value_heads }))
    }

    /// The rotation that an input of `width` needs before the matrix `name`, if any. The caller must apply it.
    pub fn claim(&mut self, name: &str, width: usize) -> Result<Option<Rotation>> {
        if !self.names.contains(name) {
            return Ok(None);
        }
        self.applied.insert(name.to_owned());
        Ok(Some(Rotation { signs: self.signs(width)?, block: self.block, inverse: false }))
    }

    fn signs(&self, width: usize) -> Result<Arc<[f32]>> {
        let block = self.block;
        let divides = width.is_multiple_of(block);
        ensure!(divides, InvalidModel, "{PREFIX}block_size {block} does not divide a width of {width}");
        let Some(signs) = &self.signs else { return Ok(vec![1.0; width].into()) };
        signs.get(&width).cloned().ok_or_else(|| error!(InvalidModel, "{PREFIX}sign_widths lacks the width {width}"))
    }

    /// Whether the matrix `name` reads value heads grouped by key head. A rotation mixes a matrix's columns, so the
    /// converter could not put them into GGUF's usual order.
    pub fn groups_value_heads(&self, name: &str) -> bool {
        self.groups_value_heads && self.names.contains(name)
    }

    /// Fails unless `tied_output` says whether a rotated embedding stands in for the tensor `output`.
    pub fn check_tying(&self, output: &str, has_output: bool) -> Result<()> {
        let agrees = self.tied == (!has_output && self.names.contains(EMBEDDING));
        ensure!(agrees, InvalidModel, "{PREFIX}tied_output does not agree with the presence of {output}");
        Ok(())
    }

    /// Fails if a listed tensor was never claimed, unless its name begins with `optional`.
    pub fn check_all_applied(&self, optional: &str) -> Result<()> {
        if let Some(name) = self.names.difference(&self.applied).find(|name| !name.starts_with(optional)) {
            bail!(Unsupported, "{PREFIX}weight_names lists {name}, which is no matrix of this model");
        }
        Ok(())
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

/// Refuses a version or a kind of transform that we do not know.
fn check_scheme(keys: &Metadata, tied: bool) -> Result<()> {
    let origin = &keys.origin;
    let version: u32 = keys.require("version")?;
    ensure!(matches!(version, 1 | 2), Unsupported, "{origin}: version {version} is not supported");
    ensure!(tied == (version == 2), InvalidModel, "{origin}: tied_output must be set in version 2 alone");
    for (key, known) in FIXED_VALUES {
        let value: &str = keys.require(key)?;
        ensure!(value == known, Unsupported, "{origin}: {key} = {value} is not supported");
    }
    Ok(())
}

fn block_size(keys: &Metadata) -> Result<usize> {
    let origin = &keys.origin;
    let block = keys.size("block_size", MAX_BLOCK)?;
    ensure!(block.is_power_of_two(), InvalidModel, "{origin}: block_size {block} is no power of two");
    ensure!(block >= UNIT, Unsupported, "{origin}: a block_size under {UNIT} is not supported");
    Ok(block)
}

fn rotated_names(keys: &Metadata, tied: bool) -> Result<BTreeSet<String>> {
    let origin = &keys.origin;
    let listed: Vec<String> = keys.require("weight_names")?;
    let mut names: BTreeSet<_> = listed.iter().cloned().collect();
    let sound = !names.is_empty() && names.len() == listed.len() && !names.contains(EMBEDDING);
    ensure!(sound, InvalidModel, "{origin}: weight_names is empty, repeats a name or lists the embedding");

    let inverse: Vec<&str> = keys.get("inverse_weight_names")?.unwrap_or_default();
    match inverse[..] {
        [] => ensure!(!tied, InvalidModel, "{origin}: tied_output needs the embedding in inverse_weight_names"),
        [EMBEDDING] => {
            names.insert(EMBEDDING.to_owned());
        }
        _ => bail!(Unsupported, "{origin}: inverse_weight_names = {inverse:?} is not supported"),
    }
    Ok(names)
}

fn explicit_signs(keys: &Metadata, block: usize) -> Result<Signs> {
    let origin = &keys.origin;
    let values: Vec<f32> = keys.require("sign_values")?;
    ensure!(values.iter().all(|sign| sign.abs() == 1.0), InvalidModel, "{origin}: sign_values must all be 1 or -1");

    let mut signs = Signs::new();
    let mut rest = &values[..];
    for width in keys.require::<Vec<usize>>("sign_widths")? {
        let fits = width > 0 && width.is_multiple_of(block);
        ensure!(fits, InvalidModel, "{origin}: block_size {block} does not divide the sign width {width}");
        let own = rest.split_off(..width).ok_or_else(|| error!(InvalidModel, "{origin}: sign_values is too short"))?;
        ensure!(!signs.contains_key(&width), InvalidModel, "{origin}: sign_widths repeats {width}");
        signs.insert(width, own.into());
    }
    ensure!(rest.is_empty(), InvalidModel, "{origin}: sign_values is longer than sign_widths says");
    Ok(signs)
}
