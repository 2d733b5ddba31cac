//! Tells by their names which vision projectors may belong to a GGUF model. Their headers then decide.

use std::cmp::Reverse;

use super::{
    gguf_choice::{best_matches, choose, choose_model, gguf_files, those},
    gguf_file::{GgufFile, is_gguf},
    gguf_kind::{Kind, is_projector, is_quantization, words},
};
use crate::{
    Result,
    error::{ensure, error},
    sort::sort,
};

/// The types to take first. F16 loses nothing that matters, at half the size of F32.
const PREFERRED_TYPES: [&str; 3] = ["f16", "bf16", "q8"];
/// These say what a file is, or how it is stored, and not which model it belongs to.
const PLAIN_WORDS: [&str; 13] =
    ["mmproj", "projector", "model", "vision", "gguf", "f16", "fp16", "bf16", "f32", "fp32", "ud", "i1", "imatrix"];
/// The words that go on from a type's first, as in `iq2_xxs`, have at most so many letters.
const TYPE_SUFFIX_LENGTH: usize = 3;

/// The projectors among `listed` that may go with the file `model`, from the likeliest to the least likely.
///
/// One counts if it lies in the model's folder or above it, and its name is a part of the model's. Where there is only
/// one model, in any number of types, a projector may have any name and place.
pub(crate) fn projectors_for(listed: &[&str], model: &str) -> Vec<String> {
    let model = GgufFile::parse(model).map_or(model, |file| file.stem);
    ranked_for(&gguf_files(listed), model).iter().map(|file| file.shard(1)).collect()
}

/// The projector that `tag` names, or else the one for the model that it picks.
pub(super) fn choose_projector<'a>(files: &[GgufFile<'a>], tag: Option<&str>) -> Result<GgufFile<'a>> {
    let mut projectors = those(files, &|file| is_projector(file.stem));
    ensure!(!projectors.is_empty(), NotFound, "there is no vision projector (mmproj)");
    let names_projector = tag.is_some_and(|tag| is_gguf(tag) && !best_matches(&projectors, tag).is_empty());
    if !names_projector && let Ok(model) = choose_model(files, tag) {
        let best = ranked_for(files, model.stem).first().copied();
        return best.ok_or_else(|| error!(NotFound, "no vision projector (mmproj) is named for {}", model.shard(1)));
    }
    if tag.is_none() {
        let best_type = projectors.iter().map(type_rank).min();
        projectors.retain(|file| Some(type_rank(file)) == best_type);
    }
    choose(&projectors, tag)
}

fn ranked_for<'a>(files: &[GgufFile<'a>], model_stem: &str) -> Vec<GgufFile<'a>> {
    let model_name = name_in(model_stem);
    let is_alone = files.iter().all(|file| !Kind::of(file.stem).may_be_model() || name_in(file.stem) == model_name);

    let mut ranked = Vec::new();
    for file in files.iter().filter(|file| is_projector(file.stem)) {
        let (folder, _) = split_folder(file.stem);
        let name = name_in(file.stem);
        let matched_letters = model_name.contains(&name).then_some(name.len());
        let is_in_reach = model_stem.starts_with(folder);
        if is_alone || (is_in_reach && matched_letters.is_some()) {
            ranked.push((Reverse((is_in_reach, matched_letters, folder.len())), type_rank(file), *file));
        }
    }
    sort(&mut ranked);
    ranked.into_iter().map(|(_, _, file)| file).collect()
}

fn type_rank(file: &GgufFile) -> usize {
    let has_type = |kind: &&str| words(file.stem).any(|word| word.eq_ignore_ascii_case(kind));
    PREFERRED_TYPES.iter().position(has_type).unwrap_or(PREFERRED_TYPES.len())
}

/// The folder ends in a slash, or is empty.
fn split_folder(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// The model's name in a file's, without case or punctuation. `mmproj-F16` has none.
fn name_in(stem: &str) -> String {
    let (_, file) = split_folder(stem);
    let mut name = String::new();
    let mut is_in_type = false;
    for word in words(&file.to_ascii_lowercase()) {
        // Ternary types are spelled `tq1_0`, `pq2_0` and `ptq1_0`.
        let starts_type = is_quantization(word.trim_start_matches(['p', 't']));
        is_in_type = starts_type || (is_in_type && word.len() <= TYPE_SUFFIX_LENGTH);
        if !is_in_type && !PLAIN_WORDS.contains(&word) {
            name.push_str(word);
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_gets_its_own_projector_in_the_spellings_of_publishers() {
        let pairs = [
            ("Qwen3VL-4B-Instruct-Q4_K_M.gguf", "mmproj-Qwen3VL-4B-Instruct-F16.gguf"),
            ("Qwen3VL-4B-Instruct-Tuned.i1-IQ2_XXS.gguf", "Qwen3VL-4B-Instruct-Tuned.mmproj-Q8_0.gguf"),
            ("Qwen3VL-4B-Thinking-UD-Q4_K_XL.gguf", "mmproj-qwen3vl_4b_thinking-bf16.gguf"),
            ("Bonsai-2-27B-PTQ1_0.gguf", "Bonsai-2-27B-mmproj-Q8_0.gguf"),
            ("Q8_0/Other-Q8_0-00001-of-00002.gguf", "mmproj-model-f16.gguf"),
            ("small/Other-Q8_0.gguf", "small/mmproj-F32.gguf"),
        ];
        let mut listed: Vec<_> = pairs.iter().flat_map(|(model, projector)| [*model, *projector]).collect();
        listed.extend(["mmproj-Qwen3VL-4B-Instruct-Q8_0.gguf", "mmproj-BF16.gguf"]);
        for (model, projector) in pairs {
            assert_eq!(projectors_for(&listed, model)[0], projector);
        }
    }

    #[test]
    fn a_projector_of_another_name_counts_only_beside_a_lone_model() {
        let listed = ["Tuned-Q4_K_M.gguf", "Tuned-Q8_0.gguf", "mmproj-Base-F16.gguf", "Base-Q8_0.gguf"];
        assert_eq!(projectors_for(&listed[..3], listed[0]), [listed[2]]);
        assert!(projectors_for(&listed, listed[0]).is_empty());
    }

    #[test]
    fn a_tag_picks_a_projector_or_its_model() {
        let listed = ["mmproj-F16.gguf", "mmproj-Q8_0.gguf", "mmproj-F32.gguf", "m-Q8_0.gguf"];
        let chosen = |listed, tag| choose_projector(&gguf_files(listed), tag).map(|file| file.shard(1)).ok();
        assert_eq!(chosen(&listed, Some("Q8_0")).unwrap(), listed[0]);
        assert_eq!(chosen(&listed, Some(listed[1])).unwrap(), listed[1]);
        assert_eq!(chosen(&listed, Some("F32")).unwrap(), listed[2]);
        assert_eq!(chosen(&listed[..3], None).unwrap(), listed[0]);
        assert_eq!(chosen(&listed[3..], None), None);
    }
}
