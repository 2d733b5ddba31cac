//! The little that the client needs to do with URLs. The `url` crate would bring Unicode tables with it.

/// Escapes a file's path for use in a URL.
pub(super) fn escape(path: &str) -> String {
    let escape_byte = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.bytes().map(escape_byte).collect()
}

/// Whether scheme, host and port are the same. Two spellings of one origin count as different, which is the safe side.
pub(super) fn same_origin(a: &str, b: &str) -> bool {
    split_origin(a).0.eq_ignore_ascii_case(split_origin(b).0)
}

pub(super) fn is_https(url: &str) -> bool {
    scheme(url).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https"))
}

/// Where `reference`, from a `Location` or `Link` header in the answer to `base`, leads.
pub(super) fn resolve(base: &str, reference: &str) -> String {
    let (origin, rest) = split_origin(base);
    let path = rest.split_once('?').map_or(rest, |(path, _)| path);
    if scheme(reference).is_some() {
        reference.into()
    } else if reference.starts_with("//") {
        format!("{}:{reference}", scheme(base).unwrap_or_default())
    } else if reference.starts_with('/') {
        format!("{origin}{reference}")
    } else if reference.starts_with('?') {
        format!("{origin}{path}{reference}")
    } else {
        let (mut folder, mut reference) = (parent(path), reference.trim_start_matches("./"));
        while let Some(rest) = reference.strip_prefix("../") {
            (folder, reference) = (parent(folder), rest);
        }
        format!("{origin}{folder}/{reference}")
    }
}

fn scheme(url: &str) -> Option<&str> {
    url.split_once("://").map(|(scheme, _)| scheme).filter(|scheme| scheme.bytes().all(|b| b.is_ascii_alphanumeric()))
}

fn split_origin(url: &str) -> (&str, &str) {
    let host = scheme(url).map_or(0, |scheme| scheme.len() + "://".len());
    url.split_at(url[host..].find(['/', '?', '#']).map_or(url.len(), |length| host + length))
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}
