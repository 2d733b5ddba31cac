//! A vision tower and the pixels that it encodes. The language model is in another module, whose `vision.rs` calls this.

use std::sync::Arc;

use js_sys::{Float32Array, Function, Promise};
use serde_json::{Value, json};
use tokmill::{
    Image, ModelBuilder,
    browser::{self, LayoutPiece, Vision},
};
use tokmill_glue_wasm::{
    errors::{Result, Thrown},
    files::{ModelFolder, model_files},
    settings::{builder, report_to},
};
use wasm_bindgen::prelude::*;

/// Throws if an image's file may not have so many bytes.
#[wasm_bindgen(js_name = checkImageBytes)]
pub fn check_image_bytes(bytes: f64) -> Result<()> {
    Ok(browser::check_image_bytes(bytes as usize)?)
}

/// Throws if an image may not have so many pixels.
#[wasm_bindgen(js_name = checkImageSize)]
pub fn check_image_size(width: u32, height: u32) -> Result<()> {
    Ok(browser::check_image_size(width, height)?)
}

#[wasm_bindgen]
pub struct Pixels(Image);

#[wasm_bindgen]
impl Pixels {
    #[wasm_bindgen(constructor)]
    pub fn new(width: u32, height: u32, rgba: Vec<u8>) -> Result<Self> {
        Ok(Self(Image::from_rgba(width, height, rgba)?))
    }

    #[wasm_bindgen(getter)]
    pub fn width(&self) -> u32 {
        self.0.width()
    }

    #[wasm_bindgen(getter)]
    pub fn height(&self) -> u32 {
        self.0.height()
    }

    #[wasm_bindgen(getter)]
    pub fn identity(&self) -> Vec<u8> {
        browser::identity_of(&self.0).into()
    }
}

fn tower_builder(model: &ModelFolder, projector: Option<ModelFolder>, options: &str) -> Result<ModelBuilder> {
    let builder = builder(model, options)?;
    Ok(match projector {
        Some(projector) => builder.projector_files(model_files(&projector)),
        None => builder,
    })
}

/// Reads only the headers. It throws if the projector is not one that this model can use.
#[wasm_bindgen(js_name = checkTower)]
pub async fn check_tower(model: ModelFolder, projector: ModelFolder, options: &str) -> Result<()> {
    Ok(browser::check_vision(tower_builder(&model, Some(projector), options)?).await?)
}

#[wasm_bindgen]
pub struct Tower(Arc<dyn Vision>);

#[wasm_bindgen]
impl Tower {
    pub async fn load(
        model: ModelFolder,
        projector: Option<ModelFolder>,
        options: &str,
        on_progress: Function,
    ) -> Result<Self> {
        let builder = tower_builder(&model, projector, options)?.on_progress(report_to(on_progress));
        Ok(Self(browser::load_vision(builder).await?))
    }

    #[wasm_bindgen(getter)]
    pub fn placeholder(&self) -> String {
        self.0.placeholder().into()
    }

    #[wasm_bindgen(getter, js_name = rowWidth)]
    pub fn row_width(&self) -> usize {
        self.0.row_width()
    }

    #[wasm_bindgen(getter, js_name = deepstackLayers)]
    pub fn deepstack_layers(&self) -> usize {
        self.0.deepstack_layers()
    }

    #[wasm_bindgen(getter)]
    pub fn identity(&self) -> u128 {
        self.0.identity()
    }

    /// A JSON list with a string for each text, and `[rows, columns]` for each span.
    pub fn layout(&self, width: u32, height: u32) -> Result<String> {
        let describe = |piece| match piece {
            LayoutPiece::Text(text) => Value::String(text),
            LayoutPiece::Span { rows, columns } => json!([rows, columns]),
        };
        Ok(Value::from_iter(self.0.layout(width, height)?.into_iter().map(describe)).to_string())
    }

    /// It returns a promise, and is not `async`, so that JavaScript may free `pixels` meanwhile.
    #[wasm_bindgen(unchecked_return_type = "Promise<Float32Array>")]
    pub fn encode(&self, pixels: &Pixels, span: usize) -> Promise {
        let vision = self.0.clone();
        let image = pixels.0.clone();
        wasm_bindgen_futures::future_to_promise(async move {
            let rows = vision.encode(&image, span).await.map_err(Thrown::from)?;
            Ok(Float32Array::from(&rows[..]).into())
        })
    }
}
