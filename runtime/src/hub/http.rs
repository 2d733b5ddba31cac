//! Makes one GET request. This covers TLS, the proxy, timeouts, redirects, and which hosts may see the token.

use std::{io, sync::Arc, time::Duration};

use ureq::{
    Agent,
    http::StatusCode,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::{
    retry::{Attempt, Failure},
    settings::HubSettings,
    url,
};
use crate::error::error;

const MAX_REDIRECTS: usize = 10;

pub(super) struct Client<'a> {
    settings: &'a HubSettings,
    agent: Agent,
}

pub(super) struct HttpResponse {
    /// The address that answered, after redirects.
    pub url: String,
    inner: ureq::http::Response<ureq::Body>,
}

impl HttpResponse {
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    pub fn into_body(self) -> impl io::Read {
        self.inner.into_body().into_reader()
    }
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a HubSettings) -> Self {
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
            // `get` follows redirects itself, to decide at each one whether the token may go along.
            .max_redirects(0)
            .timeout_resolve(stall)
            .timeout_connect(stall)
            .timeout_per_read(stall)
            .timeout_per_write(stall);
        Self { settings, agent: config.build().into() }
    }

    /// Gets `url` from byte `offset` on. An error status is a failure only if it is worth a retry.
    pub fn get(&self, url: &str, offset: u64, time_limit: Option<Duration>) -> Attempt<HttpResponse> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(url, offset, time_limit)?;
            if may_pass(response.status()) {
                return Err(hub_is_busy(&response));
            }
            match response.header("location") {
                Some(location) if is_redirect(response.status()) => url = url::resolve(&response.url, location),
                _ => return Ok(response),
            }
        }
        Err(error!(Download, "the hub redirected more than {MAX_REDIRECTS} times").into())
    }

    fn send(&self, url: String, offset: u64, time_limit: Option<Duration>) -> Attempt<HttpResponse> {
        let HubSettings { endpoint, token, .. } = self.settings;
        if url::is_https(endpoint) && !url::is_https(&url) {
            return Err(error!(Download, "the hub pointed to an address that is not HTTPS").into());
        }
        let mut request = self.agent.get(&url).config().timeout_global(time_limit).build();
        if let Some(token) = token
            && url::same_origin(&url, endpoint)
        {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let inner = request.call().map_err(|cause| explain(endpoint, cause))?;
        Ok(HttpResponse { url, inner })
    }
}

fn is_redirect(status: StatusCode) -> bool {
    matches!(
        status,
        StatusCode::MOVED_PERMANENTLY
            | StatusCode::FOUND
            | StatusCode::SEE_OTHER
            | StatusCode::TEMPORARY_REDIRECT
            | StatusCode::PERMANENT_REDIRECT
    )
}

fn may_pass(status: StatusCode) -> bool {
    matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) || status.is_server_error()
}

fn hub_is_busy(response: &HttpResponse) -> Failure {
    let status = response.status().as_u16();
    let seconds = response.header("retry-after").and_then(|seconds| seconds.parse().ok());
    Failure::Transient {
        cause: error!(Download, "the hub is busy or down (HTTP {status}): try again later"),
        retry_after: seconds.map(Duration::from_secs),
    }
}

/// Turns a request that got no response into advice, and decides whether it is worth a retry.
fn explain(endpoint: &str, cause: ureq::Error) -> Failure {
    let is_tls = match &cause {
        ureq::Error::Io(cause) => cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
        other => matches!(other, ureq::Error::Rustls(_) | ureq::Error::Tls(_)),
    };
    if is_tls {
        let advice = "install the system's CA certificates, or name yours in SSL_CERT_FILE";
        error!(Download, "no secure connection to {endpoint} ({cause}): {advice}").with_source(cause).into()
    } else if matches!(cause, ureq::Error::Http(_) | ureq::Error::BadUri(_)) {
        let advice = "check HF_ENDPOINT and HF_TOKEN";
        error!(Download, "cannot make a request to {endpoint} ({cause}): {advice}").with_source(cause).into()
    } else {
        let advice = "check the network and any proxy";
        Failure::transient(error!(Download, "cannot reach {endpoint} ({cause}): {advice}").with_source(cause))
    }
}

/// Naming a provider leaves rustls's process-wide default to the host application.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but AWS-LC, which has, is a far larger C build")]
pub(super) fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn root_certificates(settings: &HubSettings) -> RootCerts {
    use rustls_native_certs::{load_certs_from_paths, load_native_certs};

    let mut stores = Vec::new();
    if let Some(file) = &settings.certificate_file {
        stores.push(load_certs_from_paths(Some(file), None));
    }
    for folder in &settings.certificate_folders {
        stores.push(load_certs_from_paths(None, Some(folder)));
    }
    if stores.is_empty() {
        stores.push(load_native_certs());
    }
    for cause in stores.iter().flat_map(|store| &store.errors) {
        log::warn!("reading CA certificates: {cause}");
    }
    stores.iter().flat_map(|store| &store.certs).map(|der| Certificate::from_der(der).to_owned()).into()
}
