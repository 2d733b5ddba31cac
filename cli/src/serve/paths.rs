//! Takes the server's folders out of what clients are told.

use std::{
    env,
    ffi::OsString,
    path::{self, Path, PathBuf},
    sync::OnceLock,
};

/// The variables that can name the folder of the hub's cache, or of tokmill's own.
const FOLDER_VARIABLES: [&str; 6] =
    ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "TOKMILL_CACHE"];

static FOLDERS: OnceLock<Folders> = OnceLock::new();

/// Notes the folders that a message could name, while they all exist: those of the command line, and of the caches.
///
/// `model_names` may look like paths in them, but clients need them whole.
pub fn note_folders(model_names: Vec<String>) {
    let named = env::args_os().skip(1).map(without_option).filter(|path| path.exists());
    let caches = FOLDER_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from);
    let usual = [env::home_dir(), env::current_dir().ok(), Some(env::temp_dir())].into_iter().flatten();
    let spellings = named.chain(caches).chain(usual).flat_map(|path| {
        let others = [path.canonicalize(), path::absolute(&path)];
        others.into_iter().flatten().chain([path])
    });
    FOLDERS.get_or_init(|| Folders::of(spellings, model_names));
}

/// `message` with only the last part of each path in a folder that has been noted.
pub fn without_folders(message: &str) -> String {
    FOLDERS.get().map_or_else(|| message.into(), |folders| folders.remove_from(message))
}

/// The value of `--option=value`, or any other argument as it is.
fn without_option(argument: OsString) -> PathBuf {
    let option = argument.to_str().filter(|text| text.starts_with("--")).and_then(|text| text.split_once('='));
    option.map_or_else(|| PathBuf::from(&argument), |(_, value)| value.into())
}

/// Only known folders are looked for, because a message may also quote a route, a JSON pointer or a client's own text.
struct Folders {
    /// The longest come first, and none ends in a separator.
    folders: Vec<String>,
    model_names: Vec<String>,
}

impl Folders {
    /// Each of `paths`, and the folders above it.
    fn of(paths: impl Iterator<Item = PathBuf>, model_names: Vec<String>) -> Self {
        let mut folders = Vec::new();
        for path in paths {
            let spelled = path.ancestors().map(Path::to_string_lossy);
            folders.extend(spelled.map(|folder| folder.trim_end_matches(path::is_separator).to_owned()));
        }
        folders.retain(|folder| !folder.is_empty());
        folders.sort_by_key(|folder| usize::MAX - folder.len());
        Self { folders, model_names }
    }

    fn remove_from(&self, message: &str) -> String {
        let mut cleaned = String::new();
        let mut rest = message;
        loop {
            rest = self.past_folders(rest);
            let Some((index, delimiter)) = rest.char_indices().find(|&(_, character)| is_delimiter(character)) else {
                return cleaned + rest;
            };
            let (word, after) = rest.split_at(index + delimiter.len_utf8());
            cleaned += word;
            rest = after;
        }
    }

    /// If `text` starts with a path in one of the folders, this skips to the last part of that path.
    fn past_folders<'a>(&self, text: &'a str) -> &'a str {
        let goes_on = |next: char| next.is_alphanumeric() || path::is_separator(next);
        if self.model_names.iter().filter_map(|name| text.strip_prefix(name)).any(|rest| !rest.starts_with(goes_on)) {
            return text;
        }
        let inside = |folder: &String| text.strip_prefix(folder.as_str())?.strip_prefix(path::is_separator);
        let has_name = |inner: &&str| inner.starts_with(|first| first != ':' && !is_delimiter(first));
        let Some(inner) = self.folders.iter().filter_map(inside).find(has_name) else { return text };
        let path_end = inner.find(is_delimiter).unwrap_or(inner.len());
        let last_part = inner[..path_end].trim_end_matches(path::is_separator).rfind(path::is_separator);
        &inner[last_part.map_or(0, |separator| separator + 1)..]
    }
}

/// Whether a path in a message may start after this character, or end before it.
fn is_delimiter(character: char) -> bool {
    character.is_whitespace() || "\"'`()[]=,".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_only_its_last_part_and_other_text_stays() {
        let given = ["/srv/my models (new)/a.gguf", "/home/ana", "models/b/", "/c.gguf", "d/e.gguf"];
        let folders = Folders::of(given.into_iter().map(PathBuf::from), vec!["d/e.gguf".into(), "models".into()]);
        for (message, expected) in [
            ("/srv/my models (new)/a.gguf: it has changed", "a.gguf: it has changed"),
            ("no projector (/srv/my models (new)/mmproj.gguf) and/or x", "no projector (mmproj.gguf) and/or x"),
            ("cannot read \"/home/ana/.cache/hub/models--a--b/blobs/12\".", "cannot read \"12\"."),
            ("/srv/my models (new): it is gone", "my models (new): it is gone"),
            ("models/b/ lacks models/b/config.json", "b/ lacks config.json"),
            ("cannot load d/e.gguf: d/f.gguf is gone", "cannot load d/e.gguf: f.gguf is gone"),
        ] {
            assert_eq!(folders.remove_from(message), expected);
        }
        for untouched in ["there is no GET /v1/models/b/c", "#/$defs/é is missing", "acme/tiny takes no images", ""] {
            assert_eq!(folders.remove_from(untouched), untouched);
        }
    }
}
