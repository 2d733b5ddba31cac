//! One GET request: TLS, the proxy, timeouts, redirects and who may see the token.

use std::{io, sync::Arc, time::Duration};

use ureq::{
    Agent,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::{
    retry::{Attempt, Failure},
    settings::Settings,
    url,
};
use crate::error::error;

const MOST_REDIRECTS: usize = 10;

pub(super) struct Client<'a> {
    settings: &'a Settings,
    agent: Agent,
}

pub(super) struct Reply {
    /// The address that answered, after redirects.
    pub url: String,
    response: ureq::http::Response<ureq::Body>,
}

impl Reply {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub fn into_body(self) -> impl io::Read {
        self.response.into_body().into_reader()
    }
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(cryptography())
            .root_certs(root_certificates(settings));
        let stall = Some(settings.stall_timeout);
        let config = Agent::config_builder()
            .user_agent(concat!("tokmill/", env!("CARGO_PKG_VERSION")))
            // Sizes, ranges and hashes are those of the plain bytes.
            .accept_encoding("identity")
            .tls_config(tls.build())
            .proxy(settings.proxy.clone())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(stall)
            .timeout_connect(stall)
            .timeout_per_read(stall)
            .timeout_per_write(stall);
        Self { settings, agent: config.build().into() }
    }

    /// Gets `url` from byte `offset` on. Of the error statuses, only those worth a retry are failures.
    pub fn get(&self, url: &str, offset: u64, time_limit: Option<Duration>) -> Attempt<Reply> {
        let mut url = url.to_owned();
        for _ in 0..=MOST_REDIRECTS {
            let reply = self.send(url, offset, time_limit)?;
            match (reply.status(), reply.header("location")) {
                (301..=303 | 307 | 308, Some(location)) => url = url::resolve(&reply.url, location),
                (status @ (408 | 429 | 500..=599), _) => {
                    let pause = reply.header("retry-after").and_then(|seconds| seconds.parse().ok());
                    let cause = error!(Download, "the hub is busy or down (HTTP {status}): try again later");
                    return Err(Failure::Transient(cause, pause.map(Duration::from_secs)));
                }
                _ => return Ok(reply),
            }
        }
        Err(error!(Download, "the hub redirected more than {MOST_REDIRECTS} times").into())
    }

    fn send(&self, url: String, offset: u64, time_limit: Option<Duration>) -> Attempt<Reply> {
        let Settings { endpoint, token, .. } = self.settings;
        if url::is_https(endpoint) && !url::is_https(&url) {
            return Err(error!(Download, "the hub pointed to an address that is not HTTPS").into());
        }
        let mut request = self.agent.get(&url).config().timeout_global(time_limit).build();
        if let Some(token) = token.as_ref().filter(|_| url::same_origin(&url, endpoint)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let response = request.call().map_err(|cause| explain(endpoint, cause))?;
        Ok(Reply { url, response })
    }
}

fn explain(endpoint: &str, cause: ureq::Error) -> Failure {
    let is_tls = match &cause {
        ureq::Error::Io(cause) => cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
        other => matches!(other, ureq::Error::Rustls(_) | ureq::Error::Tls(_)),
    };
    if is_tls {
        let advice = "install the system's CA certificates, or name yours in SSL_CERT_FILE";
        error!(Download, "no secure connection to {endpoint} ({cause}): {advice}").into()
    } else if matches!(cause, ureq::Error::Http(_) | ureq::Error::BadUri(_)) {
        error!(Download, "cannot make a request to {endpoint} ({cause}): check HF_ENDPOINT and HF_TOKEN").into()
    } else {
        Failure::Transient(error!(Download, "cannot reach {endpoint} ({cause}): check the network and any proxy"), None)
    }
}

/// Naming a provider leaves rustls's process-wide default to the host application.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but AWS-LC, which has, is a far larger C build")]
pub(super) fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn root_certificates(settings: &Settings) -> RootCerts {
    use rustls_native_certs::{load_certs_from_paths, load_native_certs};

    let file = settings.certificate_file.iter().map(|file| load_certs_from_paths(Some(file), None));
    let folders = settings.certificate_folders.iter().map(|folder| load_certs_from_paths(None, Some(folder)));
    let mut stores: Vec<_> = file.chain(folders).collect();
    if stores.is_empty() {
        stores.push(load_native_certs());
    }
    for cause in stores.iter().flat_map(|store| &store.errors) {
        log::warn!("reading CA certificates: {cause}");
    }
    stores.iter().flat_map(|store| &store.certs).map(|der| Certificate::from_der(der).to_owned()).into()
}
