//! Picks one of a repository's GGUF files by a tag.

use super::{
    gguf_file::{GgufFile, is_gguf},
    gguf_kind::{Kind, is_named_as_model, mentions_mtp},
};
use crate::{
    Result,
    error::{bail, ensure},
    sort::sort,
};

const DEFAULT_TAG: &str = "Q4_K_M";

/// The GGUF files among `listed`, sorted by path.
pub(super) fn gguf_files<'a>(listed: &[&'a str]) -> Vec<GgufFile<'a>> {
    let mut files: Vec<_> = listed.iter().copied().filter_map(GgufFile::parse).collect();
    sort(&mut files);
    files.dedup();
    files
}

/// The first shard of each GGUF file in a local folder that the user may mean by that folder.
pub(crate) fn likeliest_ggufs(listed: &[&str]) -> Vec<String> {
    let files = those(&gguf_files(listed), &|file| Kind::of(file.stem) != Kind::Accessory);
    without_split_copies(&likeliest(&files)).iter().map(|file| file.shard(1)).collect()
}

/// A tag for each GGUF model among `listed` whose first shard `is_held`.
pub(crate) fn model_tags(listed: &[&str], is_held: &dyn Fn(&str) -> bool) -> Vec<String> {
    let files = gguf_files(listed);
    let held = those(&files, &|file| Kind::of(file.stem).may_be_model() && is_held(&file.shard(1)));
    let tag_of = |file: GgufFile| {
        let word = last_word(file);
        if choose_model(&files, Some(word)).is_ok_and(|chosen| chosen == file) { word.into() } else { file.shard(1) }
    };
    held.into_iter().map(tag_of).collect()
}

/// The model that `tag` picks. With no tag, that is the only model, or else the one that [`DEFAULT_TAG`] picks.
pub(super) fn choose_model<'a>(files: &[GgufFile<'a>], tag: Option<&str>) -> Result<GgufFile<'a>> {
    ensure!(!files.is_empty(), NotFound, "a tag picks a GGUF model, and there is none: leave the tag out");
    // A name is only a hint, so the user can ask for any file. Its header then shows what it is.
    if tag.is_some_and(|tag| is_gguf(tag) && !best_matches(files, tag).is_empty()) {
        return choose(files, tag);
    }
    let models = those(files, &|file| Kind::of(file.stem).may_be_model());
    ensure!(!models.is_empty(), NotFound, "there are only draft heads, projectors or the like: {}", paths(files));
    let asks_for_variant = tag.is_some_and(|tag| Kind::of(tag) != Kind::Model);
    let mut choices = if asks_for_variant { models.clone() } else { likeliest(&models) };
    if let Some(tag) = tag
        && best_matches(&choices, tag).is_empty()
    {
        choices = those(&models, &|file| choices.iter().any(|chosen| chosen == file) || is_named_as_model(file.stem));
    }
    choose(&choices, tag)
}

/// The MTP head that `tag` picks. If there is no such head, a model may have one inside.
pub(super) fn choose_head<'a>(files: &[GgufFile<'a>], tag: Option<&str>) -> Result<GgufFile<'a>> {
    let heads = those(files, &|file| mentions_mtp(file.stem));
    // Where the models' names mention it too, the heads are those that are least like models.
    let head_kind = heads.iter().map(|file| Kind::of(file.stem)).max();
    let heads = those(&heads, &|file| Some(Kind::of(file.stem)) == head_kind);
    let has_head = tag.map_or(!heads.is_empty(), |tag| !best_matches(&heads, tag).is_empty());
    if has_head { choose(&heads, tag) } else { choose_model(files, tag) }
}

pub(super) fn choose<'a>(choices: &[GgufFile<'a>], tag: Option<&str>) -> Result<GgufFile<'a>> {
    if let [only] = without_split_copies(choices)[..]
        && tag.is_none()
    {
        return Ok(only);
    }
    let best = best_matches(choices, tag.unwrap_or(DEFAULT_TAG));
    match best[..] {
        [only] => Ok(only),
        _ if tag.is_none() => {
            bail!(InvalidInput, "there are several models: add :TAG, one of {}", tags(choices, choices))
        }
        [] => bail!(NotFound, "no model has this tag: use one of {}, or a file's name", tags(choices, choices)),
        _ => bail!(InvalidInput, "several models have this tag: use one of {}", tags(&best, choices)),
    }
}

/// The files of the kind that is likeliest to be a model. A word that all their names have so counts against none.
fn likeliest<'a>(files: &[GgufFile<'a>]) -> Vec<GgufFile<'a>> {
    let best_kind = files.iter().map(|file| Kind::of(file.stem)).min();
    those(files, &|file| Some(Kind::of(file.stem)) == best_kind)
}

/// The files that `tag` fits better than any others.
pub(super) fn best_matches<'a>(files: &[GgufFile<'a>], tag: &str) -> Vec<GgufFile<'a>> {
    let Some(best_fit) = files.iter().filter_map(|file| file.fit(tag)).max() else { return Vec::new() };
    without_split_copies(&those(files, &|file| file.fit(tag) == Some(best_fit)))
}

fn without_split_copies<'a>(files: &[GgufFile<'a>]) -> Vec<GgufFile<'a>> {
    those(files, &|file| !files.iter().any(|other| file.is_split_copy_of(other)))
}

pub(super) fn those<'a>(files: &[GgufFile<'a>], is_wanted: &dyn Fn(&GgufFile) -> bool) -> Vec<GgufFile<'a>> {
    files.iter().copied().filter(|file| is_wanted(file)).collect()
}

/// Lists a tag for each of `shown`, for an error message.
fn tags(shown: &[GgufFile], choices: &[GgufFile]) -> String {
    let tags: Vec<_> = without_split_copies(shown).into_iter().map(|file| unique_tag(file, choices)).collect();
    tags.join(", ")
}

fn paths(files: &[GgufFile]) -> String {
    files.iter().map(|file| file.shard(1)).collect::<Vec<_>>().join(", ")
}

/// A tag that picks only `file` out of `choices`: its last word if that is enough, and otherwise its path.
fn unique_tag(file: GgufFile, choices: &[GgufFile]) -> String {
    let word = last_word(file);
    if best_matches(choices, word) == [file] { word.into() } else { file.shard(1) }
}

fn last_word(file: GgufFile<'_>) -> &str {
    file.stem.rsplit(['-', '.', '/']).next().unwrap_or_default()
}
