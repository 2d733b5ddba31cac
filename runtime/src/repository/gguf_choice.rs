//! Picks one of a repository's GGUF models by a tag.

use crate::{
    Result,
    error::{bail, ensure},
};

const DEFAULT_TAG: &str = "Q4_K_M";
const EXTENSION: &str = ".gguf";
const SHARD_NUMBER_DIGITS: usize = 5;
/// Vision projectors and importance matrices are GGUF files too, but not models. These words give them away.
const AUXILIARY_WORDS: [&str; 2] = ["mmproj", "imatrix"];
const WORD_SEPARATORS: [char; 4] = ['-', '.', '/', ' '];

/// One GGUF file, or one set of `-00001-of-00003.gguf` shards.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GgufModel<'a> {
    /// The path without shard numbers and extension.
    stem: &'a str,
    /// `None` for a model that is not split.
    shard_count: Option<u32>,
    /// The extension in the file's own case.
    extension: &'a str,
}

/// The models among `files`, sorted by path.
pub(super) fn models<'a>(files: impl Iterator<Item = &'a str>) -> Vec<GgufModel<'a>> {
    let mut models: Vec<_> = files.filter(|file| !is_auxiliary(file)).filter_map(GgufModel::parse).collect();
    models.sort();
    models.dedup();
    models
}

fn is_auxiliary(file: &str) -> bool {
    let name = file_name(file).to_lowercase();
    AUXILIARY_WORDS.iter().any(|word| name.contains(word))
}

/// The one model that `tag` picks. With no tag, that is the only model, or else the one that [`DEFAULT_TAG`] picks.
pub(super) fn choose<'a>(models: &'a [GgufModel<'a>], tag: Option<&str>) -> Result<&'a GgufModel<'a>> {
    ensure!(!models.is_empty(), NotFound, "a tag picks a GGUF model, and there is none: leave the tag out");
    if let [only] = models
        && tag.is_none()
    {
        return Ok(only);
    }
    let best = best_matches(models, tag.unwrap_or(DEFAULT_TAG));
    match best[..] {
        [only] => Ok(only),
        _ if tag.is_none() => {
            bail!(InvalidInput, "there are several models: add :TAG, one of {}", tags(models, models))
        }
        [] => bail!(NotFound, "no model has this tag: use one of {}", tags(models, models)),
        _ => bail!(InvalidInput, "several models have this tag: use one of {}", tags(best, models)),
    }
}

/// The models that `tag` fits better than any others.
fn best_matches<'a>(models: &'a [GgufModel<'a>], tag: &str) -> Vec<&'a GgufModel<'a>> {
    let Some(best_fit) = models.iter().filter_map(|model| model.fit(tag)).max() else { return Vec::new() };
    models.iter().filter(|model| model.fit(tag) == Some(best_fit)).collect()
}

/// Lists a tag for each of `choices`, for an error message.
fn tags<'a>(choices: impl IntoIterator<Item = &'a GgufModel<'a>>, models: &[GgufModel]) -> String {
    let tags: Vec<_> = choices.into_iter().map(|model| unique_tag(model, models)).collect();
    tags.join(", ")
}

/// A tag that picks only `model` out of `models`: its last word if that is enough, and otherwise its path.
fn unique_tag(model: &GgufModel, models: &[GgufModel]) -> String {
    let last_word = model.stem.rsplit(['-', '.', '/']).next().unwrap_or_default();
    if best_matches(models, last_word) == [model] { last_word.into() } else { model.shard(1) }
}

/// How well a tag fits a model, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Word,
    LastWord,
    FileName,
    Path,
}

impl<'a> GgufModel<'a> {
    fn parse(file: &'a str) -> Option<Self> {
        let stem_bytes = file.len().checked_sub(EXTENSION.len())?;
        let (stem, extension) = file.split_at_checked(stem_bytes)?;
        if !extension.eq_ignore_ascii_case(EXTENSION) {
            return None;
        }
        Some(match split_shard_numbers(stem) {
            Some((stem, count)) => Self { stem, shard_count: Some(count), extension },
            None => Self { stem, shard_count: None, extension },
        })
    }

    /// Every file that the model needs, whether or not it exists.
    pub fn shards(&self) -> Vec<String> {
        (1..=self.shard_count.unwrap_or(1)).map(|number| self.shard(number)).collect()
    }

    /// The path of one shard, counted from 1.
    fn shard(&self, number: u32) -> String {
        let Self { stem, shard_count, extension } = self;
        match shard_count {
            Some(count) => format!("{stem}-{number:0SHARD_NUMBER_DIGITS$}-of-{count:0SHARD_NUMBER_DIGITS$}{extension}"),
            None => format!("{stem}{extension}"),
        }
    }

    fn fit(&self, tag: &str) -> Option<Fit> {
        match GgufModel::parse(tag) {
            Some(named) => self.fit_of_file(&named),
            None => self.fit_of_word(tag),
        }
    }

    /// How well a tag fits that names a file. Any one shard stands for its model.
    fn fit_of_file(&self, named: &GgufModel) -> Option<Fit> {
        if named.shard_count != self.shard_count {
            None
        } else if named.stem.eq_ignore_ascii_case(self.stem) {
            Some(Fit::Path)
        } else if named.stem.eq_ignore_ascii_case(file_name(self.stem)) {
            Some(Fit::FileName)
        } else {
            None
        }
    }

    fn fit_of_word(&self, word: &str) -> Option<Fit> {
        let stem = self.stem.to_lowercase();
        let word = word.to_lowercase();
        let mut best = None;
        for (start, _) in stem.match_indices(&word) {
            let before = &stem[..start];
            let after = &stem[start + word.len()..];
            // An underscore can come before a tag (`model_Q4_0`), but after one it continues it (`Q4_K_M`).
            let starts_word = before.is_empty() || before.ends_with(WORD_SEPARATORS) || before.ends_with('_');
            if starts_word && after.is_empty() {
                return Some(Fit::LastWord);
            }
            if starts_word && after.starts_with(WORD_SEPARATORS) {
                best = Some(Fit::Word);
            }
        }
        best
    }
}

/// `model-00001-of-00003` gives `model` and 3.
fn split_shard_numbers(stem: &str) -> Option<(&str, u32)> {
    let (rest, count) = stem.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let is_number = |text: &str| text.len() == SHARD_NUMBER_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit());
    let shard_count = count.parse().ok()?;
    (is_number(number) && is_number(count) && shard_count > 0).then_some((stem, shard_count))
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
