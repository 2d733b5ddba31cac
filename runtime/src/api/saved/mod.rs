//! Saving a session's state, and restoring it on any back end. docs/context.md defines the format.

mod fields;
#[cfg(not(target_family = "wasm"))]
mod file;
mod header;
mod identity;
mod records;

use header::Header;
pub(super) use identity::Identity;
use records::{RecordReader, RecordWriter};

use super::{Model, Session};
use crate::{
    Cancel, Error, Message, Result,
    error::{ensure, error},
    source::Source,
    state::{Export, Import},
};

/// A saved state that is on the device, but that no sequence sees yet. Dropping it leaves nothing behind.
pub(super) struct Restored {
    import: Import,
    messages: Option<Vec<Message>>,
}

impl Session {
    /// Makes a restored state the session's own, and gives the messages that were saved with it.
    pub(super) async fn adopt(&mut self, restored: Restored) -> Result<Option<Vec<Message>>> {
        self.scheduler.get().await?.restore(0, restored.import);
        Ok(restored.messages)
    }
}

/// Gives `sink` the bytes of a saved state. Only one section is in memory at a time.
pub(super) async fn write(
    model: &Model,
    export: &Export,
    messages: Option<Vec<Message>>,
    mut sink: impl AsyncFnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let header = Header {
        model: model.identity.fingerprint.value().await?,
        settings: model.identity.settings.clone(),
        outline: export.outline().clone(),
        section_sizes: export.section_sizes(),
        messages,
    };
    let mut records = RecordWriter::default();
    sink(&records.opening(&header.encode())).await?;
    for index in 0..header.section_sizes.len() {
        let section = export.read(index).await?;
        sink(&section).await?;
        sink(&records.checksum_after(&section)).await?;
    }
    Ok(())
}

/// Checks a saved state, and brings it onto the device. Only one section is in memory at a time.
pub(super) async fn read(model: &Model, source: &dyn Source, cancel: &Cancel) -> Result<Restored> {
    let restored = check_and_import(model, source, cancel).await;
    restored.map_err(|error| error.within(format_args!("cannot restore {}", source.name())))
}

async fn check_and_import(model: &Model, source: &dyn Source, cancel: &Cancel) -> Result<Restored> {
    let mut records = RecordReader::new(source, cancel);
    let header = Header::decode(&records.opening().await?)?;
    records.check_rest(&header.section_sizes)?;
    check_fits(model, &header).await?;

    // Making room for the state may evict other prefixes, so damage has to be found before that.
    let mut rehearsal = records.clone();
    for &size in &header.section_sizes {
        rehearsal.next(size).await?;
    }

    let import = model.engine.state.import(header.outline).await?;
    ensure!(import.section_sizes() == header.section_sizes, InvalidInput, "its sections are not those of this model");
    for (index, &size) in header.section_sizes.iter().enumerate() {
        import.write(index, &records.next(size).await?).await?;
    }
    Ok(Restored { import, messages: header.messages })
}

async fn check_fits(model: &Model, header: &Header) -> Result<()> {
    let is_same_model = header.model == model.identity.fingerprint.value().await?;
    ensure!(is_same_model, InvalidInput, "it belongs to another model, or to another quantisation of this one");
    model.identity.settings.check_saved(&header.settings)?;
    let tokens = header.outline.tokens.len();
    let context = model.context();
    ensure!(tokens <= context, InvalidInput, "it has {tokens} tokens, but the context holds {context}");
    Ok(())
}

fn damaged(how: &str) -> Error {
    error!(InvalidInput, "it is damaged: {how}")
}
