//! What models are called, and which of them a request means.

use std::path::{self, Component, Path};

use axum::http::StatusCode;
use tokmill::Task;

use super::noun;
use crate::serve::errors::Refusal;

/// An error message names no more models than this.
const MOST_NAMES_SHOWN: usize = 10;
/// What Ollama's clients put around a hub name.
const HUB_PREFIXES: [&str; 2] = ["hf.co/", "huggingface.co/"];
const DEFAULT_TAG: &str = ":latest";

/// The hub name, or the end of a local path, since clients need not learn the server's folders. That end has as few
/// parts as tell it from the `others`. A link is named after its target, unless `keeps_links` is set.
pub fn name_of(model: &Path, others: &[&Path], keeps_links: bool) -> String {
    let parts_of = |path: &Path| local_parts(path, keeps_links);
    let Some(parts) = parts_of(model) else { return model.to_string_lossy().into_owned() };
    let others: Vec<_> = others.iter().filter_map(|other| parts_of(other)).filter(|other| *other != parts).collect();
    let mut ends = (0..parts.len()).rev().map(|start| &parts[start..]);
    let distinct = ends.find(|end| !others.iter().any(|other| other.ends_with(end)));
    distinct.unwrap_or(&parts).join("/")
}

fn local_parts(path: &Path, keeps_links: bool) -> Option<Vec<String>> {
    let mut whole = path.canonicalize().ok()?;
    if keeps_links && let Some(name) = path.file_name() {
        whole = path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(name);
    }
    let named = whole.components().filter(|part| matches!(part, Component::Normal(_)));
    Some(named.map(|part| part.as_os_str().to_string_lossy().into_owned()).collect())
}

/// Which of the models for `task` answers a request that gives this name, or none.
pub fn choose(known: &[&str], asked: Option<&str>, task: Task, is_cache: bool) -> Result<usize, Refusal> {
    match (known.len(), asked.filter(|name| !name.is_empty())) {
        (0, _) => {
            let advice = if is_cache { "fetch one with `tokmill pull`" } else { "name one after `tokmill serve`" };
            Err(not_found(format!("this route needs {}, and the server has none; {advice}", noun(task))))
        }
        (1, Some(name)) if is_cache && is_specific(known, name) => find(known, name, is_cache),
        (1, _) => Ok(0),
        (_, Some(name)) => find(known, name, is_cache),
        // The cache's order is only the alphabet's.
        (_, None) if is_cache => {
            let message = format!("the request must be JSON with a `model`: {}", some_of(known));
            Err(Refusal::new(StatusCode::BAD_REQUEST, None, message))
        }
        (_, None) => Ok(0),
    }
}

/// Whether a name means one model from the hub, unlike the `gpt-4` of a client that was never set up.
fn is_specific(known: &[&str], asked: &str) -> bool {
    let is_version_of_known = asked.split_once([':', '@']).is_some_and(|(repo, _)| find(known, repo, true).is_ok());
    asked.contains('/') || is_version_of_known
}

/// A name may leave out its owner, its revision and its tag, if it still fits only one model.
pub fn find(known: &[&str], asked: &str, is_cache: bool) -> Result<usize, Refusal> {
    if let Some(exact) = known.iter().position(|&name| name == asked) {
        return Ok(exact);
    }
    let asked = plain(asked);
    let names: Vec<_> = known.iter().map(|name| plain(name)).collect();
    let is_same = |name: &str| name == asked;
    let is_shortened = |name: &str| is_short_for(&asked, name);
    for fits in [&is_same as &dyn Fn(&str) -> bool, &is_shortened] {
        let found: Vec<_> = (0..names.len()).filter(|&index| fits(&names[index])).collect();
        match found[..] {
            [] => {}
            [only] => return Ok(only),
            _ => {
                let fitting: Vec<_> = found.iter().map(|&index| known[index]).collect();
                return Err(not_found(format!("the name fits several models: {}", some_of(&fitting))));
            }
        }
    }
    let advice = if is_cache { "; `tokmill pull` fetches others" } else { "" };
    Err(not_found(format!("there is no such model here; the server has {}{advice}", some_of(known))))
}

fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    let bare = HUB_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name);
    bare.strip_suffix(DEFAULT_TAG).unwrap_or(bare).to_owned()
}

fn is_short_for(asked: &str, name: &str) -> bool {
    let without_owner = name.split_once('/').map_or(name, |(_, rest)| rest);
    let is_start_of = |whole: &str| {
        let rest = whole.strip_prefix(asked);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '@']) || rest == ".gguf")
    };
    is_start_of(name) || is_start_of(without_owner)
}

fn some_of(names: &[&str]) -> String {
    match names.len() {
        0 => "none".into(),
        1..=MOST_NAMES_SHOWN => names.join(", "),
        _ => format!("{}, and more that /v1/models lists", names[..MOST_NAMES_SHOWN].join(", ")),
    }
}

fn not_found(message: String) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, Some("model_not_found"), message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_be_shortened_while_it_fits_one_model() {
        let known = ["acme/Tiny", "acme/Tiny@v1", "acme/Big-GGUF:Q4_0", "acme/Big-GGUF:Q8_0", "b/One:F16", "x.gguf"];
        for (asked, expected) in [
            ("acme/tiny", Some(0)),
            ("hf.co/acme/Tiny:latest", Some(0)),
            ("tiny@v1", Some(1)),
            ("big-gguf:q8_0", Some(3)),
            ("b/One", Some(4)),
            ("one", Some(4)),
            ("x", Some(5)),
            ("acme/Big-GGUF", None),
            ("acme/Big-GGUF:Q4", None),
            ("b/One:Q4_0", None),
            ("other/One", None),
            ("acme", None),
            ("", None),
        ] {
            assert_eq!(find(&known, asked, true).ok(), expected, "{asked}");
        }
    }
}
