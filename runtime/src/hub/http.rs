//! Makes one GET request. This covers TLS, the proxy, timeouts, redirects, and which hosts may see the token.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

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

pub(super) struct Client {
    pub settings: HubSettings,
    agent: Agent,
    /// Whether the hub has refused the token for something that it serves without one.
    token_is_rejected: AtomicBool,
}

/// What a request asks for besides its address.
#[derive(Clone, Copy, Default)]
pub(super) struct RequestOptions<'a> {
    /// The value of a `Range` header.
    pub range: Option<&'a str>,
    pub time_limit: Option<Duration>,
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

impl Client {
    pub fn new(settings: &HubSettings) -> Self {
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
            // Redirects are followed here, to decide at each one whether the token may go along.
            .max_redirects(0)
            .timeout_resolve(stall)
            .timeout_connect(stall)
            .timeout_per_read(stall)
            .timeout_per_write(stall);
        Self { settings: settings.clone(), agent: config.build().into(), token_is_rejected: AtomicBool::new(false) }
    }

    /// Gets `url`. An error status is a failure only if it is worth a retry.
    pub fn get(&self, url: &str, options: RequestOptions) -> Attempt<HttpResponse> {
        let token = self.settings.token.as_deref().filter(|_| !self.token_is_rejected.load(Relaxed));
        let response = self.follow(url, token, options)?;
        if token.is_none() || !self.is_denied_by_hub(&response) {
            return Ok(response);
        }
        // The hub refuses an expired token even where it needs none.
        let anonymous = self.follow(url, None, options)?;
        if !anonymous.status().is_success() {
            return Ok(response);
        }
        self.token_is_rejected.store(true, Relaxed);
        log::warn!("the hub rejected your token (HF_TOKEN or the token file), so tokmill goes on without it");
        Ok(anonymous)
    }

    /// Whether the hub itself, and not a host that it redirected to, refused access.
    fn is_denied_by_hub(&self, response: &HttpResponse) -> bool {
        matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && url::same_origin(&response.url, &self.settings.endpoint)
    }

    fn follow(&self, url: &str, token: Option<&str>, options: RequestOptions) -> Attempt<HttpResponse> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(url, token, options)?;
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

    fn send(&self, url: String, token: Option<&str>, options: RequestOptions) -> Attempt<HttpResponse> {
        let endpoint = &self.settings.endpoint;
        if url::is_https(endpoint) && !url::is_https(&url) {
            return Err(error!(Download, "the hub pointed to an address that is not HTTPS").into());
        }
        let mut request = self.agent.get(&url).config().timeout_global(options.time_limit).build();
        if let Some(token) = token
            && url::same_origin(&url, endpoint)
        {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(range) = options.range {
            request = request.header("range", range);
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
    let is_rate_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
    let reset = response.header("ratelimit").filter(|_| is_rate_limited).and_then(seconds_to_reset);
    let asked = response.header("retry-after").and_then(|seconds| seconds.parse().ok());
    let seconds = reset.max(asked);

    let when = seconds.map_or("later".into(), |seconds| format!("in {seconds} s"));
    let cause = if is_rate_limited {
        error!(Download, "the hub's rate limit is reached (HTTP {status}), which HF_TOKEN raises: try again {when}")
    } else {
        error!(Download, "the hub is busy or down (HTTP {status}): try again {when}")
    };
    Failure::Transient { cause, retry_after: seconds.map(Duration::from_secs) }
}

/// The wait that a `RateLimit` header asks for. In `"api";r=0;t=55`, no requests remain for the next 55 seconds.
fn seconds_to_reset(header: &str) -> Option<u64> {
    let parameter = |limit: &str, wanted: &str| {
        let mut parameters = limit.split(';').filter_map(|parameter| parameter.split_once('='));
        let (_, value) = parameters.find(|(name, _)| name.trim() == wanted)?;
        value.trim().parse::<u64>().ok()
    };
    let spent_limits = header.split(',').filter(|limit| parameter(limit, "r") == Some(0));
    let whole_seconds = spent_limits.filter_map(|limit| parameter(limit, "t")).max()?;
    // The count may have been rounded down.
    Some(whole_seconds.saturating_add(1))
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
