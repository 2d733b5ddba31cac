//! The name of a model on the hub, which is `owner/repo` or `owner/repo:TAG`.

use std::fmt;

const MAX_PART_BYTES: usize = 96;

#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    /// `owner/repo`, which is safe to use in a URL and in a folder name.
    pub repo: &'a str,
    /// Picks one of the repository's GGUF models.
    pub tag: Option<&'a str>,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (repo, tag) = match text.split_once(':') {
            Some((_, "")) => return None,
            Some((repo, tag)) => (repo, Some(tag)),
            None => (text, None),
        };
        let (owner, model) = repo.split_once('/')?;
        (is_valid_part(owner) && is_valid_part(model)).then_some(Self { repo, tag })
    }

    /// Whether this only has the form of a name, and is meant as a path, as `models/tiny.gguf` is.
    pub fn is_path(&self) -> bool {
        let lower = self.repo.to_lowercase();
        self.tag.is_none() && (lower.ends_with(".gguf") || lower.ends_with(".safetensors"))
    }
}

/// This is the hub's own rule, which also keeps out `./model`. A part cannot hold `--`, which is the cache's slash.
fn is_valid_part(part: &str) -> bool {
    (1..=MAX_PART_BYTES).contains(&part.len())
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !part.starts_with(['-', '.'])
        && !part.ends_with(['-', '.'])
        && !part.contains("--")
        && !part.contains("..")
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tag {
            Some(tag) => write!(f, "{}:{tag}", self.repo),
            None => f.write_str(self.repo),
        }
    }
}
