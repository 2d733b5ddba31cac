//! Which web pages may call the server.

use std::{str::FromStr, time::Duration};

use anyhow::{Error, Result, ensure};
use axum::{
    Router,
    http::{HeaderValue, Method, header},
};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

/// How long a browser may go by the answer to a preflight.
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);
const DEFAULT_PORTS: [(&str, &str); 2] = [("http", ":80"), ("https", ":443")];

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Any,
    /// It is spelled as a browser sends it.
    One(HeaderValue),
}

impl FromStr for Origin {
    type Err = Error;

    /// Takes an origin as an address bar shows it too. One that no browser would send is refused, since it would
    /// never match.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        match text.as_str() {
            "*" => return Ok(Self::Any),
            // A page that was opened from a file sends this.
            "null" => return Ok(Self::One(HeaderValue::from_static("null"))),
            _ => {}
        }
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let mut host = rest.strip_suffix('/').unwrap_or(rest);
        if let Some((_, port)) = DEFAULT_PORTS.iter().find(|(known, _)| *known == scheme) {
            host = host.strip_suffix(port).unwrap_or(host);
        }
        let is_plain = |part: &str| {
            !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._:[]".contains(&byte))
        };
        ensure!(
            is_plain(scheme) && is_plain(host),
            "an origin is a scheme, a host and perhaps a port, such as http://localhost:5173, or else * alone"
        );
        Ok(Self::One(format!("{scheme}://{host}").try_into()?))
    }
}

/// With no origins, the server gives no page its consent.
pub fn allow(router: Router, origins: &[Origin]) -> Router {
    if origins.is_empty() {
        return router;
    }
    let listed = origins.iter().map(|origin| match origin {
        Origin::Any => None,
        Origin::One(origin) => Some(origin.clone()),
    });
    let allowed = listed.collect::<Option<Vec<_>>>().map_or_else(AllowOrigin::any, AllowOrigin::list);
    let cors = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST])
        // Each client library sends headers of its own, and a wildcard would not cover `Authorization`.
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers([header::RETRY_AFTER])
        .max_age(PREFLIGHT_LIFETIME);
    router.layer(cors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_spelled_as_a_browser_would_send_it() {
        for (given, sent) in [
            ("HTTP://LocalHost:5173/", "http://localhost:5173"),
            (" https://app.example:443", "https://app.example"),
            ("http://app.example:443", "http://app.example:443"),
            ("http://[::1]:8080", "http://[::1]:8080"),
            ("chrome-extension://abcdef", "chrome-extension://abcdef"),
            ("null", "null"),
        ] {
            assert_eq!(given.parse::<Origin>().unwrap(), Origin::One(HeaderValue::from_static(sent)));
        }
        for never_sent in ["", "localhost:5173", "http://", "http://app.example/chat", "https://*.example"] {
            assert!(never_sent.parse::<Origin>().is_err(), "{never_sent}");
        }
    }
}
