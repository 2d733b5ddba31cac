//! The options of a load.

use js_sys::Function;
use send_wrapper::SendWrapper;
use tokmill::{
    Backend, ModelBuilder, Progress, Stage,
    unstable::{
        json::{self, Case, Fields, set},
        web,
    },
};
use wasm_bindgen::prelude::*;

use crate::{
    errors::Result,
    files::{ModelFolder, locate},
};

pub const BACKENDS: [(&str, Backend); 3] = [("auto", Backend::Auto), ("webgpu", Backend::Wgpu), ("cpu", Backend::Cpu)];

fn configure(builder: ModelBuilder, options: &str) -> Result<ModelBuilder> {
    let mut options = Fields::parse(options.as_bytes(), "options", Case::Camel)?;
    let builder = set(builder, options.choice("backend", &BACKENDS)?, ModelBuilder::backend);
    Ok(json::load_options(builder, options)?)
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
