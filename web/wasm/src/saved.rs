//! Saving and restoring a chat. JavaScript has the storage.

use js_sys::{Array, Function, Uint8Array};
use send_wrapper::SendWrapper;
use serde_json::Value;
use tokmill::{ContentPart, Error, ErrorKind, GenerateOptions, Message, browser};
use tokmill_glue_wasm::{
    errors::{Result, parse},
    files::{ModelFile, Reader},
};
use tokmill_protocols::json::{self, Case, Fields};
use wasm_bindgen::prelude::*;

use crate::{
    reply::{Session, run, wants_more},
    vision::{self, SeenImage},
};

#[wasm_bindgen]
impl Session {
    /// Chats take turns on this session, so it first computes `history`, which is usually cached.
    ///
    /// Each callback says whether to go on.
    pub async fn save(
        &mut self,
        history: &str,
        images: Vec<SeenImage>,
        options: &str,
        #[wasm_bindgen(unchecked_param_type = "OnStep")] on_step: Function,
        #[wasm_bindgen(unchecked_param_type = "(bytes: Uint8Array) => Promise<boolean>")] write: Function,
    ) -> Result<()> {
        let options = Fields::parse(options.as_bytes(), "options", Case::Camel)?;
        let options = json::generate_options(GenerateOptions::new(), options)?;
        let messages = match history {
            "[]" => Vec::new(),
            _ => json::messages_with_images(&parse(history)?, Case::Camel, &vision::reader(&images))?,
        };

        let mut empty_session;
        let session = match prefill(&mut self.session, &messages, &options, &on_step).await {
            // The next turn will drop old ones and compute the rest anew, so only the messages are worth keeping.
            Err(error) if error.is_context_full() => {
                empty_session = self.model.session().await?;
                &mut empty_session
            }
            outcome => outcome.map(|()| &mut self.session)?,
        };
        let write = async |bytes: &[u8]| go_on(wants_more(write.call1(&JsValue::NULL, &Uint8Array::from(bytes))).await);
        Ok(browser::save(session, &messages, write).await?)
    }

    /// Gives the saved messages as JSON, or `null` if the state was not a chat's.
    ///
    /// A message has the number of its `images`, whose files are added to `image_files`.
    pub async fn restore(&mut self, file: ModelFile, image_files: Array) -> Result<String> {
        let messages = browser::restore(&mut self.session, &file.name(), Reader(SendWrapper::new(file))).await?;
        let to_json = |message| describe(message, &image_files);
        Ok(messages.as_ref().map_or(Value::Null, |messages| messages.iter().map(to_json).collect()).to_string())
    }
}

fn describe(message: &Message, image_files: &Array) -> Value {
    let mut json = json::message_with_images(message, Case::Camel, &|_| String::new());
    json["content"] = message.content().into();
    let earlier = image_files.length();
    for part in message.parts() {
        if let ContentPart::Image(image) = part {
            image_files.push(&Uint8Array::from(image.file().unwrap_or_default()));
        }
    }
    if image_files.length() > earlier {
        json["images"] = (image_files.length() - earlier).into();
    }
    json
}

async fn prefill(
    session: &mut tokmill::Session,
    messages: &[Message],
    options: &GenerateOptions,
    on_step: &Function,
) -> tokmill::Result<()> {
    let reply = browser::start_prefill(session, messages, options)?;
    go_on(run(reply, |_, _| Value::Null, on_step).await?)
}

fn go_on(is_wanted: bool) -> tokmill::Result<()> {
    if is_wanted { Ok(()) } else { Err(Error::new(ErrorKind::Cancelled, "the save was stopped")) }
}
