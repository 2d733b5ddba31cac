//! Thumbnails, in the composer and in the transcript.

use egui::{Button, Image, Rect, Response, RichText, ScrollArea, Sense, TextureOptions, Ui, Vec2, vec2};

use super::widgets::{self, note};
use crate::state::{Decoded, Picture, PictureReader};

const COMPOSER_BOX: Vec2 = vec2(120.0, 64.0);
pub const TRANSCRIPT_BOX: Vec2 = vec2(240.0, 180.0);
const THUMBNAIL_CORNERS: u8 = 6;
const REMOVE_BUTTON_SIDE: f32 = 20.0;

/// Draws a picture as large as fits in `room`.
pub fn thumbnail(ui: &mut Ui, picture: &Picture, room: Vec2) -> Response {
    let Decoded { thumbnail, texture, .. } = match &picture.decoded {
        Ok(decoded) => decoded,
        Err(error) => return placeholder(ui).on_hover_text(error),
    };
    let upload = || ui.load_texture("picture", thumbnail.clone(), TextureOptions::LINEAR);
    let image = Image::new(texture.get_or_init(upload));
    ui.add(image.fit_to_exact_size(room).corner_radius(THUMBNAIL_CORNERS))
}

/// Stands for a picture whose file cannot be read.
fn placeholder(ui: &mut Ui) -> Response {
    let text = RichText::new("Unreadable picture").small().color(ui.visuals().warn_fg_color);
    ui.add(Button::new(text).sense(Sense::hover()).min_size(COMPOSER_BOX).corner_radius(THUMBNAIL_CORNERS))
}

/// Draws the pictures of a draft, each with a button that removes it, and why any could not be read.
pub fn attachments(ui: &mut Ui, pictures: &mut Vec<Picture>, reader: &PictureReader) {
    if !pictures.is_empty() {
        // One row that scrolls, so that many pictures leave room for the text.
        ScrollArea::horizontal().id_salt("pictures").show(ui, |ui| {
            ui.horizontal(|ui| pictures.retain(|picture| !removable_thumbnail(ui, picture)));
        });
    }
    if reader.is_reading() {
        ui.label(note("Reading the picture…"));
    }
    if let Some(last) = reader.failures.last() {
        let others = reader.failures.len() - 1;
        widgets::error(ui, &if others == 0 { last.clone() } else { format!("{last} (and {others} more)") });
    }
}

/// Says whether the button was clicked.
fn removable_thumbnail(ui: &mut Ui, picture: &Picture) -> bool {
    let shown = thumbnail(ui, picture, COMPOSER_BOX).rect;
    let size = Vec2::splat(REMOVE_BUTTON_SIDE);
    let corner = Rect::from_min_size(shown.right_top() - vec2(size.x, 0.0), size);
    ui.spacing_mut().button_padding = Vec2::ZERO;
    ui.spacing_mut().interact_size = size;
    ui.place(corner, Button::new("×").corner_radius(size.x / 2.0)).on_hover_text("Remove this picture").clicked()
}
