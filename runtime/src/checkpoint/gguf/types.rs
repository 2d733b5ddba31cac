//! What the type id of a GGUF tensor stands for.

use crate::{
    checkpoint::{Stored, StoredType},
    weights::Format,
};

/// Forks of llama.cpp gave the ids from 42 up to different types. Each entry has the format that an id is first taken
/// for, and the formats that it may turn out to be.
const SHARED_IDS: [(Format, &[Format]); 3] = [
    (Format::Q2_0, &[Format::Q2_0, Format::PQ2_0]),
    (Format::PQ2_0, &[Format::PQ2_0]),
    (Format::PTQ1_0, &[Format::PTQ1_0]),
];

/// llama.cpp had retired this id when Ollama took it.
const OLLAMA_MXFP4_ID: u32 = 4;

pub(super) fn from_id(id: u32) -> StoredType {
    match Format::from_gguf(id) {
        Some(format) => StoredType::Weights(format),
        None if id == OLLAMA_MXFP4_ID => StoredType::OllamaMxfp4,
        None => StoredType::Other(unsupported_name(id)),
    }
}

fn unsupported_name(id: u32) -> String {
    let name = match id {
        31 => "Q4_0_4_4",
        32 => "Q4_0_4_8",
        33 => "Q4_0_8_8",
        _ => return format!("id {id}"),
    };
    format!("{name} (id {id})")
}

/// Corrects the types of tensors whose id is shared. Only the room that a tensor takes tells those types apart.
pub(super) fn settle_shared_ids(tensors: &mut [Stored], alignment: u64) {
    for (claimed, candidates) in SHARED_IDS {
        let claims = |tensor: &Stored| tensor.kind == StoredType::Weights(claimed);
        // A cut download shortens the last tensor, and is reported as that.
        let whole = tensors.iter().filter(|tensor| claims(tensor) && !is_last(tensor));
        let Some(largest) = whole.max_by_key(|tensor| tensor.room) else { continue };
        let kind = match candidates.iter().find(|&&format| fills_its_room(largest, format, alignment)) {
            Some(&format) => StoredType::Weights(format),
            None => StoredType::Other(format!("of a fork, which has the id of {claimed:?} but not its size")),
        };
        for tensor in tensors.iter_mut().filter(|tensor| claims(tensor)) {
            tensor.kind = kind.clone();
        }
    }
}

fn is_last(tensor: &Stored) -> bool {
    tensor.offset.saturating_add(tensor.room) >= tensor.source.size()
}

/// Whether `tensor` in `format` would leave no more of its room than padding takes.
fn fills_its_room(tensor: &Stored, format: Format, alignment: u64) -> bool {
    let padding = tensor.bytes(format).and_then(|bytes| tensor.room.checked_sub(bytes));
    padding.is_some_and(|padding| padding < alignment)
}
