//! How a checkpoint spells and stores the tensors that a graph asks for.
//!
//! A graph always uses GGUF's names, such as `blk.3.attn_q.weight`. There `blk.3.` is the layer's prefix, `attn_q` is
//! the stem, and `.weight` is the suffix. A family describes any other spelling with a [`Naming`].

use std::collections::BTreeMap;

const LAYER_LIST: &str = "blk";
const WEIGHT: &str = ".weight";
const SUFFIXES: [&str; 4] = [WEIGHT, ".bias", ".scale", ".input_scale"];
/// Stands for an expert's number in a stored name.
const EXPERT: &str = "{expert}";

/// How a graph's names begin for the tensors of `layer`.
pub(crate) fn layer_prefix(layer: usize) -> String {
    format!("{LAYER_LIST}.{layer}.")
}

/// Pairs of a graph's name and a stored name.
type Renames<'a> = &'a [(&'a str, &'a str)];

/// The default is GGUF's own naming, which changes nothing.
///
/// A rename of a stem serves all its suffixes. A rename that includes the suffix serves only that tensor, and
/// suits a parameter that is stored without one. A later rename replaces an earlier one of the same name.
pub(crate) struct Naming {
    /// Pairs of a prefix that a stored name may have, and the one that the renames below give it.
    wrappers: Renames<'static>,
    /// Pairs of a part that a stored name may have, and the one that the renames below have in its place.
    spellings: Renames<'static>,
    /// What stands before a layer's number in a stored name.
    layer_list: &'static str,
    /// The stored prefixes of layers that are not in that list.
    moved_layers: BTreeMap<usize, &'static str>,
    whole_names: BTreeMap<String, String>,
    in_layers: BTreeMap<String, String>,
    by_expert: BTreeMap<String, String>,
    /// What is done to the elements of the tensors with each stem.
    transforms: BTreeMap<&'static str, fn(f32) -> f32>,
}

impl Default for Naming {
    fn default() -> Self {
        Self::with_layers_in(LAYER_LIST)
    }
}

impl Naming {
    /// A naming whose layers are stored as `{layer_list}.0.`, `{layer_list}.1.` and so on.
    pub fn with_layers_in(layer_list: &'static str) -> Self {
        Self {
            wrappers: &[],
            spellings: &[],
            layer_list,
            moved_layers: BTreeMap::new(),
            whole_names: BTreeMap::new(),
            in_layers: BTreeMap::new(),
            by_expert: BTreeMap::new(),
            transforms: BTreeMap::new(),
        }
    }

    /// Replaces the first prefix of each pair with the second in stored names, before anything is looked up.
    pub fn unwrap_prefixes(mut self, wrappers: Renames<'static>) -> Self {
        self.wrappers = wrappers;
        self
    }

    /// Replaces the first part of each pair with the second in stored names, for tensors that files spell in several
    /// ways. Parts begin and end with a dot, and a name counts as if it did too.
    pub fn respell(mut self, spellings: Renames<'static>) -> Self {
        self.spellings = spellings;
        self
    }

    /// Renames tensors by their whole names, as those outside the layers need.
    pub fn rename(mut self, renames: Renames) -> Self {
        insert_all(&mut self.whole_names, renames);
        self
    }

    /// Renames tensors of every layer. Both names leave out the layer's prefix.
    pub fn rename_in_layers(mut self, renames: Renames) -> Self {
        insert_all(&mut self.in_layers, renames);
        self
    }

    /// Names the matrices of single experts, for files that do not stack them. `{expert}` stands for the number.
    pub fn rename_by_expert(mut self, renames: Renames) -> Self {
        insert_all(&mut self.by_expert, renames);
        self
    }

    /// Says that the stored names of one layer begin with `prefix`.
    pub fn move_layer(mut self, layer: usize, prefix: &'static str) -> Self {
        self.moved_layers.insert(layer, prefix);
        self
    }

    /// Says that `transform` turns each stored value of these vectors into the one that the graph uses.
    /// It applies in every layer, and never to a bias.
    pub fn transform(mut self, stems: &[&'static str], transform: fn(f32) -> f32) -> Self {
        for stem in stems {
            self.transforms.insert(stem, transform);
        }
        self
    }

    /// A stored name without its wrapper, and in the spelling that the renames have.
    pub(super) fn canonical(&self, stored_name: &str) -> String {
        let unwrap = |(wrapped, plain): &(&str, &str)| Some(format!("{plain}{}", stored_name.strip_prefix(wrapped)?));
        let unwrapped = self.wrappers.iter().find_map(unwrap);
        let mut dotted = format!(".{}.", unwrapped.as_deref().unwrap_or(stored_name));
        for (other, usual) in self.spellings {
            // A part that only lacks a suffix is also found in the name that has it.
            if !dotted.contains(usual) {
                dotted = dotted.replace(other, usual);
            }
        }
        dotted[1..dotted.len() - 1].to_owned()
    }

    pub(super) fn stored_name(&self, name: &str) -> String {
        if let Some(renamed) = look_up(&self.whole_names, name) {
            return renamed;
        }
        let Some((layer, rest)) = split_layer(name, LAYER_LIST) else { return name.to_owned() };
        let renamed = look_up(&self.in_layers, rest);
        self.stored_prefix(layer) + renamed.as_deref().unwrap_or(rest)
    }

    /// The stored name of one expert's part of `name`, if experts may be stored apart.
    pub(super) fn stored_name_of_expert(&self, name: &str, expert: usize) -> Option<String> {
        let (layer, rest) = split_layer(name, LAYER_LIST)?;
        let pattern = look_up(&self.by_expert, rest)?;
        Some(self.stored_prefix(layer) + &pattern.replace(EXPERT, &expert.to_string()))
    }

    /// The layer that a stored name belongs to, unless that layer was moved.
    pub(super) fn layer_of(&self, stored_name: &str) -> Option<usize> {
        split_layer(stored_name, self.layer_list).map(|(layer, _)| layer)
    }

    pub(super) fn transform_of(&self, name: &str) -> Option<fn(f32) -> f32> {
        let in_layer = split_layer(name, LAYER_LIST).map_or(name, |(_, rest)| rest);
        let stem = in_layer.strip_suffix(WEIGHT).unwrap_or(in_layer);
        self.transforms.get(stem).copied()
    }

    fn stored_prefix(&self, layer: usize) -> String {
        match self.moved_layers.get(&layer) {
            Some(&prefix) => prefix.to_owned(),
            None => format!("{}.{layer}.", self.layer_list),
        }
    }
}

fn insert_all(table: &mut BTreeMap<String, String>, renames: Renames) {
    for &(name, stored_name) in renames {
        table.insert(name.to_owned(), stored_name.to_owned());
    }
}

/// The entry for all of `name`, or else the entry for its stem with the suffix put back.
fn look_up(table: &BTreeMap<String, String>, name: &str) -> Option<String> {
    if let Some(renamed) = table.get(name) {
        return Some(renamed.clone());
    }
    let stem = SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))?;
    let suffix = &name[stem.len()..];
    Some(format!("{}{suffix}", table.get(stem)?))
}

/// Splits `{layer_list}.3.rest` into `3` and `rest`.
fn split_layer<'a>(name: &'a str, layer_list: &str) -> Option<(usize, &'a str)> {
    let numbered = name.strip_prefix(layer_list)?.strip_prefix('.')?;
    let (number, rest) = numbered.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naming() -> Naming {
        Naming::with_layers_in("net.blocks")
            .rename(&[("output", "head")])
            .rename_in_layers(&[("attn_q", "wrong"), ("ssm_dt.bias", "dt")])
            .rename_in_layers(&[("attn_q", "query")])
            .rename_by_expert(&[("ffn_up_exps", "moe.{expert}.w3")])
            .move_layer(9, "draft.")
            .transform(&["attn_norm"], |weight| weight + 1.0)
    }

    #[test]
    fn names_are_translated() {
        let naming = naming();
        for (name, stored_name) in [
            ("output.weight", "head.weight"),
            ("output_norm.weight", "output_norm.weight"),
            ("blk.12.attn_q.bias", "net.blocks.12.query.bias"),
            ("blk.0.ssm_dt.bias", "net.blocks.0.dt"),
            ("blk.0.ssm_dt.weight", "net.blocks.0.ssm_dt.weight"),
            ("blk.9.attn_q.weight", "draft.query.weight"),
        ] {
            assert_eq!(naming.stored_name(name), stored_name);
        }
        let of_expert = naming.stored_name_of_expert("blk.1.ffn_up_exps.weight", 7);
        assert_eq!(of_expert.as_deref(), Some("net.blocks.1.moe.7.w3.weight"));
    }

    #[test]
    fn only_listed_weights_are_transformed() {
        let naming = naming();
        let transformed = |name| naming.transform_of(name).map(|transform| transform(0.5));
        assert_eq!(transformed("blk.3.attn_norm.weight"), Some(1.5));
        assert_eq!(transformed("blk.3.attn_norm.bias"), None);
        assert_eq!(transformed("blk.3.ffn_norm.weight"), None);
    }
}
