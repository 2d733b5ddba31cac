//! Everything that the environment decides, read once.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{Cancel, Result, error::error};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
const UPDATE_CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);

// This does not derive `Debug`, so that the token cannot reach a log.
#[derive(Clone)]
pub(super) struct HubSettings {
    /// The hub's address, with no slash at the end.
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
    pub cache: PathBuf,
    pub symlinks: bool,
    pub proxy: Option<ureq::Proxy>,
    /// If this or `certificate_folders` is set, they replace the system's CA certificates.
    pub certificate_file: Option<PathBuf>,
    pub certificate_folders: Vec<PathBuf>,
    /// The longest silence on a connection.
    pub stall_timeout: Duration,
    /// The longest wait for the hub when the cache could answer instead.
    pub update_check_timeout: Duration,
    /// The pause before the first retry. Each later one is twice as long.
    pub first_backoff: Duration,
    /// Any of these ends such a pause, and the work with it.
    pub cancels: Vec<Cancel>,
}

#[cfg(test)]
thread_local! {
    /// Tests share the environment, so each points its own thread at its mock hub.
    pub(super) static TEST_SETTINGS: std::cell::RefCell<Option<HubSettings>> = const { std::cell::RefCell::new(None) };
}

impl HubSettings {
    pub fn from_environment() -> Result<Self> {
        #[cfg(test)]
        if let Some(settings) = TEST_SETTINGS.with_borrow(Clone::clone) {
            return Ok(settings);
        }
        let settings = Self::from_variables(|name| env::var_os(name), env::home_dir())?;
        Ok(Self { proxy: ureq::Proxy::try_from_env(), ..settings })
    }

    /// `lookup` gives the value of an environment variable. An empty value counts as none.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>, home: Option<PathBuf>) -> Result<Self> {
        let variable = |name| lookup(name).filter(|value| !value.is_empty());
        let text = |name| variable(name)?.into_string().ok().and_then(trimmed);
        let path = |name| variable(name).map(|value| expand_tilde(value.into(), home.as_deref()));
        let flag = |name| text(name).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"));

        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(home.as_ref()?.join(".cache")));
        let hf_home = path("HF_HOME").or_else(|| Some(user_cache?.join("huggingface")));
        let in_hf_home = |name| Some(hf_home.as_ref()?.join(name));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| in_hf_home("hub"));
        let token_file = path("HF_TOKEN_PATH").or_else(|| in_hf_home("token"));
        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());

        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            token: text("HF_TOKEN").or_else(|| read_token(&token_file?)),
            offline: flag("HF_HUB_OFFLINE"),
            cache: cache.ok_or_else(|| error!(Io, "there is no home folder to keep models in: set HF_HOME"))?,
            symlinks: !flag("HF_HUB_DISABLE_SYMLINKS"),
            proxy: None,
            certificate_file: path("SSL_CERT_FILE"),
            certificate_folders: variable("SSL_CERT_DIR").iter().flat_map(env::split_paths).collect(),
            stall_timeout: STALL_TIMEOUT,
            update_check_timeout: UPDATE_CHECK_TIMEOUT,
            first_backoff: FIRST_BACKOFF,
            cancels: Vec::new(),
        })
    }
}

fn read_token(file: &Path) -> Option<String> {
    trimmed(fs::read_to_string(file).ok()?)
}

/// `text` without the white space around it, unless that leaves nothing.
fn trimmed(text: String) -> Option<String> {
    let text = text.trim();
    if text.is_empty() { None } else { Some(text.to_owned()) }
}

/// No shell expands a `~` that was set in a service file or a container image.
fn expand_tilde(path: PathBuf, home: Option<&Path>) -> PathBuf {
    match (path.strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}
