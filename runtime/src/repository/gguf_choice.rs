//! Picking one GGUF model by its tag.

use crate::{
    Result,
    error::{bail, ensure},
};

const DEFAULT_TAG: &str = "Q4_K_M";
const EXTENSION: &str = ".gguf";

/// One GGUF file, or one set of `-00001-of-00003.gguf` shards.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Model<'a> {
    /// The path without shard numbers and extension.
    stem: &'a str,
    shard_count: Option<u32>,
    extension: &'a str,
}

/// The models among `files`. Vision projectors and importance matrices are GGUF files too, but not models.
pub(super) fn models<'a>(files: impl Iterator<Item = &'a str>) -> Vec<Model<'a>> {
    let is_auxiliary = |file| ["mmproj", "imatrix"].iter().any(|word| file_name(file).to_lowercase().contains(word));
    let mut models: Vec<_> = files.filter(|file| !is_auxiliary(*file)).filter_map(Model::parse).collect();
    models.sort();
    models.dedup();
    models
}

pub(super) fn choose<'a>(models: &'a [Model<'a>], tag: Option<&str>) -> Result<&'a Model<'a>> {
    ensure!(!models.is_empty(), NotFound, "a tag picks a GGUF model, and there is none: leave the tag out");
    if let ([only], None) = (models, tag) {
        return Ok(only);
    }
    let best = best_matches(models, tag.unwrap_or(DEFAULT_TAG));
    match (best.as_slice(), tag) {
        (&[only], _) => Ok(only),
        (_, None) => bail!(InvalidInput, "there are several models: add :TAG, one of {}", tags(models, models)),
        ([], Some(_)) => bail!(NotFound, "no model has this tag: use one of {}", tags(models, models)),
        _ => bail!(InvalidInput, "several models have this tag: use one of {}", tags(best, models)),
    }
}

fn best_matches<'a>(models: &'a [Model<'a>], tag: &str) -> Vec<&'a Model<'a>> {
    let best = models.iter().filter_map(|model| model.fit(tag)).max();
    models.iter().filter(|model| best.is_some() && model.fit(tag) == best).collect()
}

/// For each of `choices`, a short tag that picks it alone out of `models`.
fn tags<'a>(choices: impl IntoIterator<Item = &'a Model<'a>>, models: &[Model]) -> String {
    let tag = |model: &Model| {
        let last_word = model.stem.rsplit(['-', '.', '/']).next().unwrap_or_default();
        if best_matches(models, last_word) == [model] { last_word.into() } else { model.shard(1) }
    };
    choices.into_iter().map(tag).collect::<Vec<_>>().join(", ")
}

/// How well a tag fits a model, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Word,
    LastWord,
    FileName,
    Path,
}

impl<'a> Model<'a> {
    fn parse(file: &'a str) -> Option<Self> {
        let (stem, extension) = file.split_at_checked(file.len().checked_sub(EXTENSION.len())?)?;
        let (stem, shard_count) = split_shard_numbers(stem).map_or((stem, None), |(stem, count)| (stem, Some(count)));
        extension.eq_ignore_ascii_case(EXTENSION).then_some(Self { stem, shard_count, extension })
    }

    /// Every file that the model needs, whether or not it exists.
    pub fn shards(&self) -> Vec<String> {
        (1..=self.shard_count.unwrap_or(1)).map(|number| self.shard(number)).collect()
    }

    fn shard(&self, number: u32) -> String {
        let numbers = self.shard_count.map(|count| format!("-{number:05}-of-{count:05}")).unwrap_or_default();
        format!("{}{numbers}{}", self.stem, self.extension)
    }

    fn fit(&self, tag: &str) -> Option<Fit> {
        if let Some(named) = Model::parse(tag) {
            let names = |stem: &str| named.shard_count == self.shard_count && named.stem.eq_ignore_ascii_case(stem);
            return names(self.stem).then_some(Fit::Path).or(names(file_name(self.stem)).then_some(Fit::FileName));
        }
        let (stem, tag) = (self.stem.to_lowercase(), tag.to_lowercase());
        let fits = stem.match_indices(&tag).filter_map(|(start, _)| {
            // An underscore can come before a tag (`model_Q4_0`), but after one it continues it (`Q4_K_M`).
            let starts_word = start == 0 || stem[..start].ends_with(['-', '.', '/', '_', ' ']);
            match stem[start + tag.len()..].chars().next() {
                None if starts_word => Some(Fit::LastWord),
                Some('-' | '.' | '/' | ' ') if starts_word => Some(Fit::Word),
                _ => None,
            }
        });
        fits.max()
    }
}

/// `model-00001-of-00003` gives `model` and 3.
fn split_shard_numbers(stem: &str) -> Option<(&str, u32)> {
    let (rest, count) = stem.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    let shard_count = count.parse().ok()?;
    (is_number(number) && is_number(count) && shard_count > 0).then_some((stem, shard_count))
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
