//! The path of a GGUF file: its shards, and the tags that fit it.

const EXTENSION: &str = ".gguf";
const SHARD_NUMBER_DIGITS: usize = 5;
const WORD_SEPARATORS: [char; 4] = ['-', '.', '/', ' '];

/// One GGUF file, or one set of `-00001-of-00003.gguf` shards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GgufFile<'a> {
    /// The path without shard numbers and extension.
    pub stem: &'a str,
    /// `None` for a model that is not split.
    shard_count: Option<u32>,
    /// The extension in the file's own case.
    extension: &'a str,
}

/// How well a tag fits a model, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Word,
    LastWord,
    FileName,
    Path,
}

impl<'a> GgufFile<'a> {
    pub fn parse(file: &'a str) -> Option<Self> {
        let (stem, extension) = split_extension(file)?;
        Some(match split_shard_numbers(stem) {
            Some((stem, count)) => Self { stem, shard_count: Some(count), extension },
            None => Self { stem, shard_count: None, extension },
        })
    }

    /// Whether this is `other` in shards. Publishers offer both, and may give the shards a folder.
    pub fn is_split_copy_of(&self, other: &Self) -> bool {
        let have_one_name = file_name(self.stem).eq_ignore_ascii_case(file_name(other.stem));
        have_one_name && self.shard_count.is_some() && other.shard_count.is_none()
    }

    /// Every file that the model needs, whether or not it exists.
    pub fn shards(&self) -> Vec<String> {
        (1..=self.shard_count.unwrap_or(1)).map(|number| self.shard(number)).collect()
    }

    /// The path of one shard, counted from 1.
    pub fn shard(&self, number: u32) -> String {
        let Self { stem, shard_count, extension } = self;
        match shard_count {
            Some(count) => format!("{stem}-{number:0SHARD_NUMBER_DIGITS$}-of-{count:0SHARD_NUMBER_DIGITS$}{extension}"),
            None => format!("{stem}{extension}"),
        }
    }

    pub fn fit(&self, tag: &str) -> Option<Fit> {
        match GgufFile::parse(tag) {
            Some(named) => self.fit_of_file(&named),
            None => self.fit_of_word(tag),
        }
    }

    /// How well a tag fits that names a file. Any one shard stands for its model.
    fn fit_of_file(&self, named: &GgufFile) -> Option<Fit> {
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

pub(super) fn is_gguf(file: &str) -> bool {
    split_extension(file).is_some()
}

/// Every shard of the GGUF file `name`, whatever that name suggests that it holds. There are none for any other file.
#[cfg(target_family = "wasm")]
pub fn shards_of(name: &str) -> Vec<String> {
    GgufFile::parse(name).map_or(Vec::new(), |file| file.shards())
}

fn split_extension(file: &str) -> Option<(&str, &str)> {
    let stem_bytes = file.len().checked_sub(EXTENSION.len())?;
    file.split_at_checked(stem_bytes).filter(|(_, extension)| extension.eq_ignore_ascii_case(EXTENSION))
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
