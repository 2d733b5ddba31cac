//! The bar at the top: the model, its back end, and what can be done with the chat as a whole.

use egui::{Button, Label, RichText, Sides, Theme, Ui};

use super::widgets::{backend_name, note};
use crate::state::State;

pub fn show(ui: &mut Ui, state: &mut State, is_changing_model: &mut bool) {
    let (title, subtitle) = match state {
        State::Ready(conversation) => {
            let device = &conversation.device;
            (conversation.model.clone(), format!("{} · {}", backend_name(device.backend), device.name))
        }
        _ => ("tokmill".into(), "No model is loaded".into()),
    };
    let titles = |ui: &mut Ui| {
        ui.vertical(|ui| {
            ui.spacing_mut().item_spacing.y = 0.0;
            ui.add(Label::new(RichText::new(title).strong()).truncate());
            ui.add(Label::new(note(subtitle)).truncate());
        });
    };
    Sides::new().height(40.0).shrink_left().show(ui, titles, |ui| {
        theme_switch(ui);
        let State::Ready(conversation) = state else { return };
        if ui.button(if *is_changing_model { "Back to chat" } else { "Change model" }).clicked() {
            *is_changing_model = !*is_changing_model;
        }
        if !*is_changing_model && ui.add_enabled(!conversation.turns.is_empty(), Button::new("New chat")).clicked() {
            conversation.clear();
        }
    });
}

fn theme_switch(ui: &mut Ui) {
    let (name, other) = if ui.visuals().dark_mode { ("Light", Theme::Light) } else { ("Dark", Theme::Dark) };
    if ui.button(name).on_hover_text("Switch the theme").clicked() {
        ui.set_theme(other);
    }
}
