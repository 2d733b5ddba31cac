//! Loading a model.

use std::{
    ffi::{CString, c_char, c_void},
    mem::MaybeUninit,
};

use futures_util::future::abortable;
use tokmill::{Backend, Cancel, ModelBuilder, Wait};
use tokmill_protocols::json;

use crate::{
    arguments::{self, cleared, present},
    process::{Handle, Process, backend_for_load, free, usable},
    progress::{OnProgress, Relay},
    status::{Failure, Result, Status, c_string, guard},
};

/// A loaded model. Any thread may use it, and its chats share its weights.
pub struct Model {
    pub(crate) loaded: tokmill::Model,
    backend: CString,
    progress: Relay,
    maker: Process,
}

impl Handle for Model {
    const NAME: &str = "model";

    fn maker(&self) -> Process {
        self.maker
    }
}

const BACKENDS: [(&str, Backend); 5] = [
    ("auto", Backend::Auto),
    ("cuda", Backend::Cuda),
    ("metal", Backend::Metal),
    ("wgpu", Backend::Wgpu),
    ("cpu", Backend::Cpu),
];

/// `choose` gets the back end that the options ask for, and gives the one to take.
unsafe fn builder(
    name: *const c_char,
    options: *const c_char,
    choose: fn(Backend) -> Result<Backend>,
) -> Result<ModelBuilder> {
    // SAFETY: as the caller promises.
    let name = unsafe { arguments::text(name, "name") }?;
    // SAFETY: as the caller promises.
    let mut options = unsafe { arguments::options(options) }?;
    let backend = options.choice("backend", &BACKENDS)?.unwrap_or(Backend::Auto);
    let mut builder = tokmill::Model::builder(name).backend(choose(backend)?);
    if let Some(threads) = options.take("threads", "a whole number from 1")? {
        builder = builder.threads(threads);
    }
    if let Some(draft_model) = options.text("draft_model")? {
        builder = builder.draft_model(draft_model);
    }
    if let Some(projector) = options.text("projector")? {
        builder = builder.projector(projector);
    }
    Ok(json::load_options(builder, options)?)
}

/// Loads a model of any kind by `load_as`. It reports to `on_progress`, and ends when that returns false.
pub(crate) unsafe fn load<T>(
    name: *const c_char,
    options: *const c_char,
    relay: &Relay,
    on_progress: OnProgress,
    user: *mut c_void,
    load_as: impl AsyncFnOnce(ModelBuilder) -> tokmill::Result<T>,
) -> Result<T> {
    let cancel = Cancel::new();
    // SAFETY: the strings are the caller's.
    let builder = relay.attach(unsafe { builder(name, options, backend_for_load) }?).cancel_on(&cancel);
    // SAFETY: the callback and its pointer are the caller's, and last until this returns.
    let _listening = unsafe { relay.listen(on_progress, user, move || cancel.cancel()) };
    Ok(load_as(builder).wait()?)
}

/// Loads a GGUF file, a safetensors folder or a hub name into `*model`, which is null on a failure.
///
/// Options: backend, threads, context, cache_memory (in bytes), quantize, kv_cache, draft, draft_tokens, draft_model,
/// chat_template, gpu_layers, cpu_experts, projector, max_image_tokens. `on_progress` may be null.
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
        let progress = Relay::default();
        // SAFETY: the pointers are the caller's.
        let loaded = unsafe { load(name, options, &progress, on_progress, user, ModelBuilder::load) }?;
        let backend = c_string(&loaded.backend().to_string());
        *model = Box::into_raw(Box::new(Model { loaded, backend, progress, maker: Process::current() }));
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
        let estimate = unsafe { builder(name, options, Ok) }?.estimate().wait()?;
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

/// Whether the model's chats take images, or false for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_model_takes_images(model: Option<&Model>) -> bool {
    model.is_some_and(|model| model.loaded.takes_images())
}

/// Downloads and loads the model's vision tower now. Otherwise the first image does so, and reports no progress.
///
/// `on_progress` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_model_load_vision(
    model: Option<&Model>,
    on_progress: OnProgress,
    user: *mut c_void,
) -> Status {
    guard(|| {
        let model = usable(model)?;
        // The builder's signal would cancel every later attempt too, so the future is dropped instead.
        let (loading, handle) = abortable(model.loaded.load_vision());
        let for_listener = handle.clone();
        // SAFETY: the callback and its pointer are the caller's, and last until this returns.
        let _listening = unsafe { model.progress.listen(on_progress, user, move || for_listener.abort()) };
        match loading.wait() {
            // A short load may have ended before the abort was noticed.
            Ok(outcome) if !handle.is_aborted() => Ok(outcome?),
            _ => Err(Failure::new(Status::TOKMILL_CANCELLED, "the load was cancelled")),
        }
    })
}

/// Frees a model, or does nothing for null. Its chats keep the weights until they are freed too.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_model_free(model: Option<Box<Model>>) {
    free(model);
}
