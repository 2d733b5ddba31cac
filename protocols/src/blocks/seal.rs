//! Reasoning as an opaque string, which a client carries to the next request in place of the text.
//!
//! It is an encoding and hides nothing: the client could have asked for the text.

use base64::prelude::{BASE64_STANDARD, Engine};

/// Tells our strings from another server's, and gives their version.
const PREFIX: &str = "tokmill.1.";

pub(crate) fn seal(reasoning: &str) -> String {
    format!("{PREFIX}{}", BASE64_STANDARD.encode(reasoning))
}

/// Gives nothing for a string that another server made.
pub(crate) fn unseal(sealed: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(sealed.strip_prefix(PREFIX)?).ok()?;
    String::from_utf8(bytes).ok()
}
