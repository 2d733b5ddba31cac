//! The options of a load and of a reply.

use js_sys::Function;
use send_wrapper::SendWrapper;
use serde::Deserialize;
use tokmill::{Backend, Draft, GenerateOptions, KvCache, ModelBuilder, Progress, Quantization, Stage, unstable::web};
use wasm_bindgen::prelude::*;

use crate::{
    errors::{Result, invalid, parse},
    files::{ModelFolder, locate},
};

pub const BACKENDS: [(&str, Backend); 3] = [("auto", Backend::Auto), ("webgpu", Backend::Wgpu), ("cpu", Backend::Cpu)];
const KV_CACHES: [(&str, KvCache); 3] = [("f16", KvCache::F16), ("q8_0", KvCache::Q8_0), ("q4_0", KvCache::Q4_0)];
const QUANTIZATIONS: [(&str, Quantization); 2] = [("q8_0", Quantization::Q8_0), ("q4_0", Quantization::Q4_0)];
const DRAFTS: [(&str, Draft); 3] = [("none", Draft::None), ("mtp", Draft::Mtp), ("ngram", Draft::Ngram)];

/// Options whose errors name them.
#[derive(Deserialize)]
pub struct Options(serde_json::Map<String, serde_json::Value>);

impl Options {
    fn take<T: serde::de::DeserializeOwned>(&mut self, key: &str, expected: &str) -> Result<Option<T>> {
        let Some(value) = self.0.remove(key) else { return Ok(None) };
        T::deserialize(&value).map(Some).map_err(|_| invalid(&format!("{key} must be {expected}, not {value}")))
    }

    fn number(&mut self, key: &str) -> Result<Option<f32>> {
        self.take(key, "a number")
    }

    fn count<T: serde::de::DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.take(key, "a whole number from 0 to 4294967295")
    }

    fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.0.remove(key) else { return Ok(None) };
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let chosen = choices.iter().find(|(name, _)| value == *name).map(|&(_, choice)| Some(choice));
        chosen.ok_or_else(|| invalid(&format!("{key} must be one of {}, not {value}", names())))
    }

    fn finish<T>(self, built: T) -> Result<T> {
        self.0.keys().next().map_or(Ok(built), |key| Err(invalid(&format!("there is no option {key}"))))
    }

    pub fn for_reply(mut self) -> Result<GenerateOptions> {
        let mut reply = GenerateOptions::new();
        reply = set(reply, GenerateOptions::temperature, self.number("temperature")?);
        reply = set(reply, GenerateOptions::top_k, self.count("topK")?);
        reply = set(reply, GenerateOptions::top_p, self.number("topP")?);
        reply = set(reply, GenerateOptions::min_p, self.number("minP")?);
        reply = set(reply, GenerateOptions::repetition_penalty, self.number("repetitionPenalty")?);
        reply = set(reply, GenerateOptions::max_tokens, self.count("maxTokens")?);
        reply = reply.seed(self.take("seed", "a whole number")?.map_or_else(random_seed, i64::cast_unsigned));
        let stops: Option<Vec<String>> = self.take("stop", "a string or a list of strings")?;
        self.finish(stops.into_iter().flatten().fold(reply, GenerateOptions::stop))
    }
}

/// The standard library has no randomness in a browser.
fn random_seed() -> u64 {
    js_sys::Math::random().to_bits()
}

fn set<B, T>(builder: B, setter: fn(B, T) -> B, value: Option<T>) -> B {
    match value {
        Some(value) => setter(builder, value),
        None => builder,
    }
}

fn configure(mut builder: ModelBuilder, options: &str) -> Result<ModelBuilder> {
    let mut options: Options = parse(options)?;
    builder = set(builder, ModelBuilder::backend, options.choice("backend", &BACKENDS)?);
    builder = set(builder, ModelBuilder::context, options.count("context")?);
    builder = set(builder, ModelBuilder::kv_cache, options.choice("kvCache", &KV_CACHES)?);
    builder = set(builder, ModelBuilder::quantize, options.choice("quantize", &QUANTIZATIONS)?);
    builder = set(builder, ModelBuilder::draft, options.choice("draft", &DRAFTS)?);
    builder = set(builder, ModelBuilder::draft_tokens, options.count("draftTokens")?);
    options.finish(builder)
}

/// Fails on a mistyped option, which should not wait for a download.
#[wasm_bindgen]
pub fn validate(options: &str) -> Result<()> {
    configure(tokmill::Model::builder(""), options).map(drop)
}

pub fn builder(model: &ModelFolder, mtp_head: Option<ModelFolder>, options: &str) -> Result<ModelBuilder> {
    configure(web::builder(locate(model), mtp_head.as_ref().map(locate)), options)
}

pub fn report_to(report: Function) -> impl Fn(Progress) + Send + Sync {
    let report = SendWrapper::new(report);
    move |Progress { stage, done, total, .. }| {
        let stage = if stage == Stage::Compile { "compile" } else { "upload" };
        _ = report.call3(&JsValue::NULL, &stage.into(), &(done as f64).into(), &(total as f64).into());
    }
}
