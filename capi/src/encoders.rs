//! Embedders and rerankers.

use std::{
    ffi::{CString, c_char, c_void},
    mem::MaybeUninit,
};

use tokmill::{EmbedOptions, ModelBuilder, RerankOptions, Wait};
use tokmill_protocols::json;

use crate::{
    arguments::{self, cleared},
    model::load,
    process::{Handle, Process, free, usable},
    progress::{OnProgress, Relay},
    status::{Status, c_string, guard, invalid},
};

/// A model that turns texts into vectors. Any number of threads may use it at once.
pub struct Embedder {
    loaded: tokmill::Embedder,
    backend: CString,
    maker: Process,
}

impl Handle for Embedder {
    const NAME: &str = "embedder";

    fn maker(&self) -> Process {
        self.maker
    }
}

/// A model that scores documents against a query. Any number of threads may use it at once.
pub struct Reranker {
    loaded: tokmill::Reranker,
    backend: CString,
    maker: Process,
}

impl Handle for Reranker {
    const NAME: &str = "reranker";

    fn maker(&self) -> Process {
        self.maker
    }
}

/// Writes `values` one after another at `place`, which must have room for them, unless it is null.
unsafe fn fill<T>(place: *mut T, values: impl Iterator<Item = T>) {
    if place.is_null() {
        return;
    }
    for (index, value) in values.enumerate() {
        // SAFETY: as the caller promises.
        unsafe { place.add(index).write(value) };
    }
}

/// As tokmill_model_load, for an embedding model. The option context is the most tokens that a text keeps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_embedder_load(
    name: *const c_char,
    options: *const c_char,
    on_progress: OnProgress,
    user: *mut c_void,
    embedder: Option<&mut MaybeUninit<*mut Embedder>>,
) -> Status {
    guard(|| {
        let place = cleared(embedder, "embedder")?;
        // SAFETY: the pointers are the caller's.
        let loaded = unsafe { load(name, options, &Relay::default(), on_progress, user, ModelBuilder::load_embedder) }?;
        let backend = c_string(&loaded.backend().to_string());
        *place = Box::into_raw(Box::new(Embedder { loaded, backend, maker: Process::current() }));
        Ok(())
    })
}

/// Embeds `count` texts, and writes `dimensions` floats for each to `vectors`, one vector after another.
///
/// With fewer `dimensions` than tokmill_embedder_dimensions, each vector is shortened and normalised again.
/// `dropped_tokens` may be null, or else gets for each text the tokens that it lost to the model's limit.
/// Options: prompt_name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_embedder_embed(
    embedder: Option<&Embedder>,
    texts: *const *const c_char,
    count: usize,
    options: *const c_char,
    dimensions: usize,
    vectors: *mut f32,
    dropped_tokens: *mut usize,
) -> Status {
    guard(|| {
        let embedder = &usable(embedder)?.loaded;
        // SAFETY: the strings are the caller's.
        let texts = unsafe { arguments::texts(texts, count, "texts") }?;
        arguments::refuse_null(vectors, count, "vectors")?;
        // SAFETY: so is this one.
        let mut options = json::embed_options(EmbedOptions::new(), unsafe { arguments::options(options) }?)?;
        if dimensions != embedder.dimensions() {
            options = options.dimensions(dimensions);
        }
        let embeddings = embedder.embed(&texts, &options).wait()?;
        if embeddings.iter().any(|embedding| embedding.vector.len() != dimensions) {
            return Err(invalid("the option dimensions differs from the argument".into()));
        }
        // SAFETY: the caller has room for `count` vectors of this length, and for as many counts.
        unsafe {
            fill(vectors, embeddings.iter().flat_map(|embedding| &embedding.vector).copied());
            fill(dropped_tokens, embeddings.iter().map(|embedding| embedding.dropped_tokens));
        }
        Ok(())
    })
}

/// The floats in a whole vector, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_embedder_dimensions(embedder: Option<&Embedder>) -> usize {
    embedder.map_or(0, |embedder| embedder.loaded.dimensions())
}

/// The most tokens that a text keeps, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_embedder_max_tokens(embedder: Option<&Embedder>) -> usize {
    embedder.map_or(0, |embedder| embedder.loaded.max_tokens())
}

/// As tokmill_model_backend.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_embedder_backend(embedder: Option<&Embedder>) -> *const c_char {
    embedder.map_or(c"", |embedder| &embedder.backend).as_ptr()
}

/// Frees an embedder that is in no call, or does nothing for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_embedder_free(embedder: Option<Box<Embedder>>) {
    free(embedder);
}

/// As tokmill_model_load, for a reranker. The option context is the most tokens that a query and a document keep.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_reranker_load(
    name: *const c_char,
    options: *const c_char,
    on_progress: OnProgress,
    user: *mut c_void,
    reranker: Option<&mut MaybeUninit<*mut Reranker>>,
) -> Status {
    guard(|| {
        let place = cleared(reranker, "reranker")?;
        // SAFETY: the pointers are the caller's.
        let loaded = unsafe { load(name, options, &Relay::default(), on_progress, user, ModelBuilder::load_reranker) }?;
        let backend = c_string(&loaded.backend().to_string());
        *place = Box::into_raw(Box::new(Reranker { loaded, backend, maker: Process::current() }));
        Ok(())
    })
}

/// Scores `count` documents against a query, and writes a score from 0 to 1 for each to `scores`, in their order.
///
/// `logits` may be null, or else gets the model's raw scores. `dropped_tokens` is as for tokmill_embedder_embed.
/// Options: instruction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_reranker_score(
    reranker: Option<&Reranker>,
    query: *const c_char,
    documents: *const *const c_char,
    count: usize,
    options: *const c_char,
    scores: *mut f32,
    logits: *mut f32,
    dropped_tokens: *mut usize,
) -> Status {
    guard(|| {
        let reranker = &usable(reranker)?.loaded;
        // SAFETY: the string is the caller's.
        let query = unsafe { arguments::text(query, "query") }?;
        // SAFETY: so are these.
        let documents = unsafe { arguments::texts(documents, count, "documents") }?;
        arguments::refuse_null(scores, count, "scores")?;
        // SAFETY: and this one.
        let options = json::rerank_options(RerankOptions::new(), unsafe { arguments::options(options) }?)?;
        let results = reranker.score(query, &documents, &options).wait()?;
        // SAFETY: there is a result for each document, and the caller has room for as many values.
        unsafe {
            fill(scores, results.iter().map(|result| result.score));
            fill(logits, results.iter().map(|result| result.logit));
            fill(dropped_tokens, results.iter().map(|result| result.dropped_tokens));
        }
        Ok(())
    })
}

/// The most tokens that a query and a document keep together, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_reranker_max_tokens(reranker: Option<&Reranker>) -> usize {
    reranker.map_or(0, |reranker| reranker.loaded.max_tokens())
}

/// As tokmill_model_backend.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_reranker_backend(reranker: Option<&Reranker>) -> *const c_char {
    reranker.map_or(c"", |reranker| &reranker.backend).as_ptr()
}

/// Frees a reranker that is in no call, or does nothing for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_reranker_free(reranker: Option<Box<Reranker>>) {
    free(reranker);
}
