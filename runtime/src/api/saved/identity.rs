//! What a saved state must share with the model that restores it.

use crate::{
    Draft, KvCache, Quantization, Result,
    checkpoint::{Files, Fingerprint},
    engine::Options,
    error::ensure,
};

/// The names of the settings, in the order in which they are stored.
const NAMES: [&str; 3] = ["KV cache type", "load-time quantisation", "draft head"];

pub(in crate::api) struct Identity {
    pub fingerprint: Fingerprint,
    pub(super) settings: Settings,
}

/// The settings of a load that change the state by more than rounding. They are text, so that a refusal can quote them.
#[derive(Clone)]
pub(super) struct Settings(pub [String; NAMES.len()]);

impl Identity {
    pub async fn new(files: &Files, options: &Options) -> Result<Self> {
        Ok(Self { fingerprint: Fingerprint::new(files).await?, settings: Settings::of(options) })
    }
}

impl Settings {
    fn of(options: &Options) -> Self {
        let kv_cache = match options.kv_cache {
            KvCache::F16 => "f16",
            KvCache::Q8_0 => "q8_0",
            KvCache::Q4_0 => "q4_0",
        };
        let quantization = match options.quantization {
            None => "none",
            Some(Quantization::Q8_0) => "q8_0",
            Some(Quantization::Q4_0) => "q4_0",
        };
        // A head has a cache of its own. Its weights do not count, since they never change a reply.
        let draft_head = if options.draft == Draft::Mtp { "mtp" } else { "none" };
        Self([kv_cache, quantization, draft_head].map(String::from))
    }

    pub fn check_saved(&self, saved: &Self) -> Result<()> {
        for (name, (ours, saved)) in NAMES.iter().zip(self.0.iter().zip(&saved.0)) {
            ensure!(ours == saved, InvalidInput, "its {name} is {saved:?}, but the model was loaded with {ours:?}");
        }
        Ok(())
    }
}
