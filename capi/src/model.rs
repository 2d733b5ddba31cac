//! Loading a model.

use std::{
    ffi::{CString, c_char, c_void},
    mem::MaybeUninit,
    sync::{Mutex, PoisonError},
};

use tokmill::{Backend, Cancel, ModelBuilder, Progress, Wait};
use tokmill_protocols::json;

use crate::{
    arguments::{self, cleared, present},
    status::{Result, Status, c_string, guard},
};

/// A loaded model. Any thread may use it, and its chats share its weights.
pub struct Model {
    pub(crate) loaded: tokmill::Model,
    backend: CString,
}

/// A part of a load. Later releases may add stages.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Counts bytes from the hub.
    TOKMILL_STAGE_DOWNLOAD = 0,
    /// Counts kinds of step whose kernels are ready.
    TOKMILL_STAGE_COMPILE = 1,
    /// Counts bytes of weights on the device.
    TOKMILL_STAGE_UPLOAD = 2,
}

/// Returns false to end the load. Calls may come from several threads, but one at a time.
pub type OnProgress = Option<unsafe extern "C" fn(stage: Stage, done: u64, total: u64, user: *mut c_void) -> bool>;

const BACKENDS: [(&str, Backend); 5] = [
    ("auto", Backend::Auto),
    ("cuda", Backend::Cuda),
    ("metal", Backend::Metal),
    ("wgpu", Backend::Wgpu),
    ("cpu", Backend::Cpu),
];

unsafe fn builder(name: *const c_char, options: *const c_char) -> Result<ModelBuilder> {
    // SAFETY: as the caller promises.
    let name = unsafe { arguments::text(name, "name") }?;
    // SAFETY: as the caller promises.
    let mut options = unsafe { arguments::options(options) }?;
    let mut builder = tokmill::Model::builder(name);
    if let Some(backend) = options.choice("backend", &BACKENDS)? {
        builder = builder.backend(backend);
    }
    if let Some(threads) = options.take("threads", "a whole number from 1")? {
        builder = builder.threads(threads);
    }
    if let Some(draft_model) = options.text("draft_model")? {
        builder = builder.draft_model(draft_model);
    }
    Ok(json::load_options(builder, options)?)
}

/// Makes the load report to `on_progress`, and end when that returns false. Both must outlive the builder.
unsafe fn reporting_to(builder: ModelBuilder, on_progress: OnProgress, user: *mut c_void) -> ModelBuilder {
    let Some(report) = on_progress else { return builder };
    let cancel = Cancel::new();
    // The pointer crosses threads as an address, and the lock keeps the calls apart.
    let user_address = Mutex::new(user.expose_provenance());
    builder.cancel_on(&cancel).on_progress(move |Progress { stage, done, total, .. }| {
        let stage = match stage {
            tokmill::Stage::Download => Stage::TOKMILL_STAGE_DOWNLOAD,
            tokmill::Stage::Compile => Stage::TOKMILL_STAGE_COMPILE,
            _ => Stage::TOKMILL_STAGE_UPLOAD,
        };
        let address = user_address.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the callback gets its own pointer, one call at a time, and only until the load returns.
        let goes_on = unsafe { report(stage, done, total, std::ptr::with_exposed_provenance_mut(*address)) };
        if !goes_on {
            cancel.cancel();
        }
    })
}

/// Loads a GGUF file, a safetensors folder or a hub name into `*model`, which is null on a failure.
///
/// Options: backend, threads, context, cache_memory (in bytes), quantize, kv_cache, draft, draft_tokens, draft_model,
/// chat_template, gpu_layers, cpu_experts. `on_progress` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_model_load(
    name: *const c_char,
    options: *const c_char,
    on_progress: OnProgress,
    user: *mut c_void,
    model: Option<&mut MaybeUninit<*mut Model>>,
) -> Status {
    guard(|| {
        let model = cleared(model, "model")?;
        // SAFETY: the strings are the caller's.
        let builder = unsafe { builder(name, options) }?;
        // SAFETY: the callback and its pointer are the caller's, and the builder is gone when the load returns.
        let builder = unsafe { reporting_to(builder, on_progress, user) };
        let loaded = builder.load().wait()?;
        *model = Box::into_raw(Box::new(Model { backend: c_string(&loaded.backend().to_string()), loaded }));
        Ok(())
    })
}

/// The bytes that a model's weights will take, and those of a chat with a full context. It reads only headers.
///
/// `name` and `options` are as for tokmill_model_load.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_model_estimate(
    name: *const c_char,
    options: *const c_char,
    weight_bytes: Option<&mut MaybeUninit<u64>>,
    chat_bytes: Option<&mut MaybeUninit<u64>>,
) -> Status {
    guard(|| {
        let weight_bytes = present(weight_bytes, "weight_bytes")?;
        let chat_bytes = present(chat_bytes, "chat_bytes")?;
        // SAFETY: the strings are the caller's.
        let estimate = unsafe { builder(name, options) }?.estimate().wait()?;
        weight_bytes.write(estimate.weights);
        chat_bytes.write(estimate.session);
        Ok(())
    })
}

/// "cuda", "metal", "wgpu" or "cpu", which lasts as long as the model; or "" for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_model_backend(model: Option<&Model>) -> *const c_char {
    model.map_or(c"", |model| &model.backend).as_ptr()
}

/// The most tokens that a prompt and its reply have together, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_model_context(model: Option<&Model>) -> usize {
    model.map_or(0, |model| model.loaded.context())
}

/// Frees a model, or does nothing for null. Its chats keep the weights until they are freed too.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_model_free(model: Option<Box<Model>>) {
    guard(|| {
        drop(model);
        Ok(())
    });
}
