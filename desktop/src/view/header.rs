//! The bar at the top: the model, its back end, and what can be done with the chat as a whole.

use egui::{Button, Label, RichText, Sides, Theme, Ui};

use super::widgets::{backend_name, note};
use crate::state::{Conversation, State};

const HEIGHT: f32 = 40.0;

pub fn show(ui: &mut Ui, state: &mut State, is_changing_model: &mut bool) {
    let Titles { title, subtitle } = Titles::of(state);
    let titles = |ui: &mut Ui| {
        ui.vertical(|ui| {
            ui.spacing_mut().item_spacing.y = 0.0;
            ui.add(Label::new(RichText::new(title).strong()).truncate());
            ui.add(Label::new(note(subtitle)).truncate());
        });
    };
    let buttons = |ui: &mut Ui| {
        theme_switch(ui);
        if let State::Ready(conversation) = state {
            chat_buttons(ui, conversation, is_changing_model);
        }
    };
    Sides::new().height(HEIGHT).shrink_left().show(ui, titles, buttons);
}

struct Titles {
    title: String,
    subtitle: String,
}

impl Titles {
    fn of(state: &State) -> Self {
        let State::Ready(Conversation { model, device, .. }) = state else {
            return Self { title: "tokmill".into(), subtitle: "No model is loaded".into() };
        };
        Self { title: model.clone(), subtitle: format!("{} · {}", backend_name(device.backend), device.name) }
    }
}

fn chat_buttons(ui: &mut Ui, conversation: &mut Conversation, is_changing_model: &mut bool) {
    let label = if *is_changing_model { "Back to chat" } else { "Change model" };
    if ui.button(label).clicked() {
        *is_changing_model = !*is_changing_model;
    }
    if *is_changing_model {
        return;
    }
    if ui.add_enabled(!conversation.turns.is_empty(), Button::new("New chat")).clicked() {
        conversation.clear();
    }
}

fn theme_switch(ui: &mut Ui) {
    let is_dark = ui.visuals().dark_mode;
    let label = if is_dark { "Light" } else { "Dark" };
    if ui.button(label).on_hover_text("Switch the theme").clicked() {
        ui.set_theme(if is_dark { Theme::Light } else { Theme::Dark });
    }
}
