//! The options of a load.

use js_sys::Function;
use send_wrapper::SendWrapper;
use tokmill::{ModelBuilder, Progress, Stage};
use tokmill_protocols::json::{self, Case, Fields};
use wasm_bindgen::prelude::*;

use crate::{
    devices::BACKENDS,
    errors::Result,
    files::{ModelFolder, model_files},
};

pub fn configure(mut builder: ModelBuilder, options: &str) -> Result<ModelBuilder> {
    let mut options = Fields::parse(options.as_bytes(), "options", Case::Camel)?;
    if let Some(backend) = options.choice("backend", &BACKENDS)? {
        builder = builder.backend(backend);
    }
    Ok(json::load_options(builder, options)?)
}

/// Fails on a mistyped option, which should not wait for a download.
#[wasm_bindgen]
pub fn validate(options: &str) -> Result<()> {
    configure(tokmill::Model::builder(""), options).map(drop)
}

pub fn builder(model: &ModelFolder, options: &str) -> Result<ModelBuilder> {
    configure(ModelBuilder::from_files(model_files(model)), options)
}

pub fn report_to(report: Function) -> impl Fn(Progress) + Send + Sync {
    let report = SendWrapper::new(report);
    move |Progress { stage, done, total, .. }| {
        let stage = if stage == Stage::Compile { "compile" } else { "upload" };
        _ = report.call3(&JsValue::NULL, &stage.into(), &(done as f64).into(), &(total as f64).into());
    }
}
