//! `owner/repo` and `owner/repo:TAG`.

use std::fmt;

#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    /// `owner/repo`, safe to use in a URL and in a folder name.
    pub repo: &'a str,
    pub tag: Option<&'a str>,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (repo, tag) = text.split_once(':').map_or((text, None), |(repo, tag)| (repo, Some(tag)));
        let (owner, model) = repo.split_once('/')?;
        (is_part(owner) && is_part(model) && tag != Some("")).then_some(Self { repo, tag })
    }

    /// `models/tiny.gguf` has the form of a name, but is meant as a path.
    pub fn is_path(&self) -> bool {
        let lower = self.repo.to_lowercase();
        self.tag.is_none() && (lower.ends_with(".gguf") || lower.ends_with(".safetensors"))
    }
}

/// The hub's own rule, which also keeps out `./model`. The cache writes the slash as `--`.
fn is_part(part: &str) -> bool {
    (1..=96).contains(&part.len())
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
