//! Images, which the module for encoders decodes and encodes in a worker of its own. Here they have no pixels.

use std::{pin::Pin, sync::Arc};

use js_sys::Float32Array;
use send_wrapper::SendWrapper;
use serde_json::Value;
use tokmill::{
    Error, ErrorKind, Image, Model, Result,
    browser::{self, LayoutPiece, Vision},
};
use tokmill_glue_wasm::errors::caught;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = "
export interface SeenImage {
  readonly identity: Uint8Array;
  readonly width: number;
  readonly height: number;
  /** Only a save needs it. */
  file?: Uint8Array;
}
export interface Tower {
  readonly placeholder: string;
  readonly rowWidth: number;
  readonly deepstackLayers: number;
  readonly identity: bigint;
  layout(width: number, height: number): string;
  encode(identity: Uint8Array, span: number): Promise<Float32Array>;
}";

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "SeenImage")]
    pub type SeenImage;
    #[wasm_bindgen(method, getter)]
    fn identity(this: &SeenImage) -> Vec<u8>;
    #[wasm_bindgen(method, getter)]
    fn width(this: &SeenImage) -> u32;
    #[wasm_bindgen(method, getter)]
    fn height(this: &SeenImage) -> u32;
    #[wasm_bindgen(method, getter)]
    fn file(this: &SeenImage) -> Option<Vec<u8>>;

    /// The class `Tower` of `web/encoders`, by way of messages.
    #[wasm_bindgen(typescript_type = "Tower")]
    pub type Tower;
    #[wasm_bindgen(method, getter)]
    fn placeholder(this: &Tower) -> String;
    #[wasm_bindgen(method, getter, js_name = rowWidth)]
    fn row_width(this: &Tower) -> usize;
    #[wasm_bindgen(method, getter, js_name = deepstackLayers)]
    fn deepstack_layers(this: &Tower) -> usize;
    #[wasm_bindgen(method, getter)]
    fn identity(this: &Tower) -> u128;
    #[wasm_bindgen(method)]
    fn layout(this: &Tower, width: u32, height: u32) -> String;
    #[wasm_bindgen(method, catch)]
    async fn encode(this: &Tower, identity: Vec<u8>, span: usize) -> std::result::Result<JsValue, JsValue>;
}

/// Gives the image of a part of a message, whose URL is its index in `images`.
pub fn reader(images: &[SeenImage]) -> impl Fn(&str) -> Result<Image> {
    |index| {
        let missing = || Error::new(ErrorKind::InvalidInput, "only the messages of a chat can have images");
        let image = index.parse().ok().and_then(|index: usize| images.get(index)).ok_or_else(missing)?;
        let identity = image.identity().try_into().map_err(|_| missing())?;
        browser::identified_image(identity, image.width(), image.height(), image.file().unwrap_or_default())
    }
}

pub fn install(model: &Model, tower: Tower) {
    let tower = RemoteTower { placeholder: tower.placeholder(), tower: SendWrapper::new(tower) };
    browser::install_vision(model, Arc::new(tower));
}

struct RemoteTower {
    placeholder: String,
    tower: SendWrapper<Tower>,
}

impl Vision for RemoteTower {
    fn placeholder(&self) -> &str {
        &self.placeholder
    }

    fn layout(&self, width: u32, height: u32) -> Result<Vec<LayoutPiece>> {
        let pieces: Value = serde_json::from_str(&self.tower.layout(width, height)).unwrap_or_default();
        let count = |number: &Value| number.as_u64().unwrap_or_default() as usize;
        let read = |piece: &Value| match piece.as_str() {
            Some(text) => LayoutPiece::Text(text.into()),
            None => LayoutPiece::Span { rows: count(&piece[0]), columns: count(&piece[1]) },
        };
        Ok(pieces.as_array().into_iter().flatten().map(read).collect())
    }

    fn encode<'a>(
        &'a self,
        image: &'a Image,
        span: usize,
    ) -> Pin<Box<dyn Future<Output = Result<Vec<f32>>> + Send + 'a>> {
        Box::pin(SendWrapper::new(async move {
            let rows = self.tower.encode(browser::identity_of(image).into(), span).await;
            Ok(rows.map_err(|thrown| caught("the vision tower", &thrown))?.unchecked_into::<Float32Array>().to_vec())
        }))
    }

    fn row_width(&self) -> usize {
        self.tower.row_width()
    }

    fn deepstack_layers(&self) -> usize {
        self.tower.deepstack_layers()
    }

    fn identity(&self) -> u128 {
        self.tower.identity()
    }
}
