//! The Cargo features that a build can leave out. Their commands and options are still parsed, so that the error can
//! name the feature.

use anyhow::{Result, ensure};

pub struct Feature {
    name: &'static str,
    is_built: bool,
}

pub const GRAMMAR: Feature = Feature { name: "grammar", is_built: cfg!(feature = "grammar") };
pub const IMAGE: Feature = Feature { name: "image", is_built: cfg!(feature = "image") };

impl Feature {
    /// Fails if this build lacks the feature. `user` is the command or option that needs it.
    pub fn require(&self, user: &str) -> Result<()> {
        ensure!(self.is_built, missing(self.name, user));
        Ok(())
    }
}

pub fn missing(feature: &str, user: &str) -> anyhow::Error {
    let advice = format!("build with `--features {feature}`, or without `--no-default-features`");
    anyhow::anyhow!("{user} needs the feature `{feature}`, which this build of tokmill lacks; {advice}")
}

/// The arguments of a command that was left out. It takes any, and `--help` too.
#[cfg(not(feature = "server"))]
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Ignored {
    #[arg(hide = true, allow_hyphen_values = true, trailing_var_arg = true)]
    _arguments: Vec<std::ffi::OsString>,
}

/// Stands in for the module of that name.
#[cfg(not(feature = "encoders"))]
pub mod encode {
    pub use super::{Ignored as Embed, Ignored as Rerank};

    pub async fn embed(_: Embed) -> anyhow::Result<()> {
        Err(super::missing("encoders", "`embed`"))
    }

    pub async fn rerank(_: Rerank) -> anyhow::Result<()> {
        Err(super::missing("encoders", "`rerank`"))
    }
}

/// Stands in for the module of that name.
#[cfg(not(feature = "server"))]
pub mod serve {
    pub use super::Ignored as Serve;

    pub async fn serve(_: Serve) -> anyhow::Result<()> {
        Err(super::missing("server", "`serve`"))
    }
}
