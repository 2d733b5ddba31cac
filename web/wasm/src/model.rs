//! Checking and loading a model.

use js_sys::Function;
use serde_json::{Value, json};
use tokmill::{
    Backend,
    unstable::{self, Placed, Probe, web},
};
use wasm_bindgen::prelude::*;

use crate::{
    errors::{Result, code},
    files::{ModelFolder, locate},
    reply::Session,
    settings::{BACKENDS, builder, report_to},
};

fn describe(Placed { backend, passed_over }: Placed) -> Value {
    let name = BACKENDS.iter().find(|(_, known)| *known == backend).map(|(name, _)| name);
    let reason = passed_over.iter().find(|(backend, _)| *backend == Backend::Wgpu).map(|(_, why)| why.to_string());
    json!({ "backend": name, "fallbackReason": reason })
}

/// Reads only the headers. It throws if the model would run nowhere.
#[wasm_bindgen]
pub async fn check(model: ModelFolder, mtp_head: Option<ModelFolder>, options: &str) -> Result<String> {
    let needs = unstable::needs(&builder(&model, mtp_head, options)?).await?;
    let mut verdict = match needs.placed {
        Ok(placed) => json!({ "placed": describe(placed) }),
        Err(error) => json!({ "failure": { "code": code(&error), "message": error.to_string() } }),
    };
    verdict["needs"] = json!({ "weightBytes": needs.weights, "stateBytes": needs.state, "context": needs.context });
    Ok(verdict.to_string())
}

/// Throws unless the files hold all the weights that their headers list.
#[wasm_bindgen(js_name = checkWhole)]
pub async fn check_whole(files: ModelFolder) -> Result<()> {
    Ok(web::check_whole(locate(&files)).await?)
}

/// Lets loads keep what they find out about the GPU's kernels. `json` is what `kernelCache` gave on an earlier visit.
#[wasm_bindgen(js_name = openKernelCache)]
pub fn open_kernel_cache(json: &str) {
    web::open_kernel_cache(json);
}

#[wasm_bindgen(js_name = kernelCache)]
pub fn kernel_cache() -> String {
    web::kernel_cache()
}

#[wasm_bindgen]
pub struct Model(tokmill::Model);

#[wasm_bindgen]
impl Model {
    pub async fn load(
        model: ModelFolder,
        mtp_head: Option<ModelFolder>,
        options: &str,
        #[wasm_bindgen(unchecked_param_type = "(stage: 'upload' | 'compile', done: number, total: number) => void")]
        on_progress: Function,
    ) -> Result<Self> {
        Ok(Self(builder(&model, mtp_head, options)?.on_progress(report_to(on_progress)).load().await?))
    }

    pub fn describe(&self) -> String {
        let mut description = describe(Placed::of(&self.0));
        description["context"] = self.0.context().into();
        description["hasChatTemplate"] = self.0.has_chat_template().into();
        description.to_string()
    }

    pub fn tokenize(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        Ok(web::tokenize(&self.0, text, add_special)?)
    }

    /// `load_grammar` gives the class `Compiler` of the second module.
    pub async fn session(&self, load_grammar: Function) -> Result<Session> {
        Session::new(&self.0, load_grammar).await
    }
}

/// The logits of every token, once for each size of chunk. The tests judge the released module by it.
#[wasm_bindgen]
pub async fn logits(model: ModelFolder, options: &str, tokens: &[u32], chunks: &[usize]) -> Result<Vec<f32>> {
    let mut probe = Probe::untuned(&builder(&model, None, options)?).await?;
    let mut rows = Vec::new();
    for &chunk in chunks {
        probe.logits(tokens, chunk, |row| rows.extend_from_slice(row)).await?;
    }
    Ok(rows)
}
