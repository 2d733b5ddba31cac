//! The little that the client needs to do with URLs. The `url` crate would bring Unicode tables with it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// Escapes a file's path for use in a URL.
pub(super) fn escape_path(path: &str) -> PercentEncode<'_> {
    utf8_percent_encode(path, RESERVED_IN_PATH)
}

/// Escapes text, with its slashes, for use as one step of a URL's path.
pub(super) fn escape_step(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

/// Whether scheme, host and port are the same. Two spellings of one origin count as different, which is the safe side.
pub(super) fn same_origin(a: &str, b: &str) -> bool {
    origin(a).eq_ignore_ascii_case(origin(b))
}

pub(super) fn is_https(url: &str) -> bool {
    scheme(url).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https"))
}

/// Where `reference`, from a `Location` or `Link` header in the answer to `base`, leads.
pub(super) fn resolve(base: &str, reference: &str) -> String {
    let origin = origin(base);
    let path_and_query = &base[origin.len()..];
    let path = path_and_query.split_once('?').map_or(path_and_query, |(path, _)| path);
    if scheme(reference).is_some() {
        reference.into()
    } else if reference.starts_with("//") {
        format!("{}:{reference}", scheme(base).unwrap_or_default())
    } else if reference.starts_with('/') {
        format!("{origin}{reference}")
    } else if reference.starts_with('?') {
        format!("{origin}{path}{reference}")
    } else {
        format!("{origin}{}", resolve_relative_path(path, reference))
    }
}

fn resolve_relative_path(base_path: &str, reference: &str) -> String {
    let mut folder = parent(base_path);
    let mut reference = reference.trim_start_matches("./");
    while let Some(rest) = reference.strip_prefix("../") {
        folder = parent(folder);
        reference = rest;
    }
    format!("{folder}/{reference}")
}

fn scheme(url: &str) -> Option<&str> {
    let (scheme, _) = url.split_once("://")?;
    scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()).then_some(scheme)
}

/// The start of `url`, up to the end of its host and port.
fn origin(url: &str) -> &str {
    let host_start = scheme(url).map_or(0, |scheme| scheme.len() + "://".len());
    match url[host_start..].find(['/', '?', '#']) {
        Some(host_length) => &url[..host_start + host_length],
        None => url,
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}
