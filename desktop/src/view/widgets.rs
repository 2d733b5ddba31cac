//! Pieces that several parts of the window use.

use egui::{
    Align2, Button, CursorIcon, Frame, Id, Label, LayerId, Margin, Modal, ModalResponse, Order, Response, RichText,
    Sides, TextStyle, Ui, UiBuilder, vec2,
};
use tokmill::Backend;

use super::theme::{CORNERS, accent};

/// The least space between a page's content and the edge of the window.
pub const MIN_MARGIN: f32 = 16.0;
const QUESTION_WIDTH: f32 = 340.0;

/// Lays `contents` out down the middle, at most `width` wide.
pub fn column<R>(ui: &mut Ui, width: f32, contents: impl FnOnce(&mut Ui) -> R) -> R {
    let room = ui.available_rect_before_wrap();
    let margin = ((room.width() - width) / 2.0).max(MIN_MARGIN).round();
    ui.scope_builder(UiBuilder::new().max_rect(room.shrink2(vec2(margin, 0.0))), contents).inner
}

pub fn main_button(ui: &Ui, text: &str) -> Button<'static> {
    Button::new(RichText::new(text).color(ui.visuals().extreme_bg_color)).fill(accent(ui))
}

pub fn text_button(ui: &mut Ui, text: &str) -> Response {
    let button = Button::new(RichText::new(text).small().color(accent(ui))).frame(false);
    ui.add(button).on_hover_cursor(CursorIcon::PointingHand)
}

pub fn note(text: impl Into<String>) -> RichText {
    RichText::new(text).small().weak()
}

/// Whether a button was clicked, other than by the second or third click of a double or triple click.
pub fn is_clicked_once(button: &Response) -> bool {
    button.clicked() && !button.double_clicked() && !button.triple_clicked()
}

pub fn error(ui: &mut Ui, message: &str) {
    error_frame(ui, |ui| error_text(ui, message));
}

/// Draws the error, if there is one, with a button that removes it.
pub fn dismissible_error(ui: &mut Ui, error: &mut Option<String>) {
    let Some(message) = error else { return };
    let text = |ui: &mut Ui| _ = ui.vertical(|ui| error_text(ui, message));
    let dismiss = |ui: &mut Ui| text_button(ui, "Dismiss").clicked();
    let ((), is_dismissed) = error_frame(ui, |ui| Sides::new().shrink_left().show(ui, text, dismiss));
    if is_dismissed {
        *error = None;
    }
}

fn error_text(ui: &mut Ui, message: &str) {
    ui.add(Label::new(RichText::new(message).color(ui.visuals().error_fg_color)).wrap());
}

fn error_frame<R>(ui: &mut Ui, contents: impl FnOnce(&mut Ui) -> R) -> R {
    let colour = ui.visuals().error_fg_color;
    let frame = Frame::new().fill(colour.gamma_multiply(0.08)).stroke((1.0, colour.gamma_multiply(0.5)));
    let full_width = |ui: &mut Ui| {
        ui.set_width(ui.available_width());
        contents(ui)
    };
    frame.corner_radius(CORNERS).inner_margin(Margin::symmetric(12, 10)).show(ui, full_width).inner
}

/// Draws a box over the window, which must be answered before anything else.
pub fn question<R>(ui: &Ui, id: Id, contents: impl FnOnce(&mut Ui) -> R) -> ModalResponse<R> {
    let frame = Frame::popup(ui.style()).corner_radius(CORNERS).inner_margin(Margin::same(16));
    Modal::new(id).frame(frame).show(ui, |ui| {
        ui.set_width(QUESTION_WIDTH);
        contents(ui)
    })
}

/// Covers the whole window with a line of text.
pub fn veil(ui: &Ui, text: &str) {
    let painter = ui.layer_painter(LayerId::new(Order::Foreground, Id::unique("veil")));
    let window = ui.content_rect();
    painter.rect_filled(window, 0.0, ui.visuals().panel_fill.gamma_multiply(0.92));
    let font = TextStyle::Heading.resolve(ui.style());
    painter.text(window.center(), Align2::CENTER_CENTER, text, font, accent(ui));
}

pub fn backend_name(backend: Backend) -> String {
    match backend {
        Backend::Auto => "Automatic".into(),
        Backend::Cpu | Backend::Cuda => backend.to_string().to_uppercase(),
        Backend::Metal => "Metal".into(),
        _ => backend.to_string(),
    }
}
