//! The bar at the top: the model and its back end, and the buttons that change the model and the theme.

use egui::{Label, RichText, Sides, Theme, Ui};

use super::widgets::{backend_name, note};
use crate::state::{Loaded, short_name};

const HEIGHT: f32 = 40.0;

pub fn show(ui: &mut Ui, model: Option<&Loaded>, is_choosing_model: &mut bool) {
    let Titles { title, subtitle } = Titles::of(model);
    let titles = |ui: &mut Ui| {
        ui.vertical(|ui| {
            ui.spacing_mut().item_spacing.y = 0.0;
            ui.add(Label::new(RichText::new(title).strong()).truncate());
            ui.add(Label::new(note(subtitle)).truncate());
        });
    };
    let buttons = |ui: &mut Ui| {
        theme_switch(ui);
        let label = match model {
            _ if *is_choosing_model => "Back to chat",
            Some(_) => "Change model",
            None => "Choose a model",
        };
        if ui.button(label).clicked() {
            *is_choosing_model = !*is_choosing_model;
        }
    };
    Sides::new().height(HEIGHT).shrink_left().show(ui, titles, buttons);
}

struct Titles {
    title: String,
    subtitle: String,
}

impl Titles {
    fn of(model: Option<&Loaded>) -> Self {
        let Some(Loaded { choice, traits, .. }) = model else {
            return Self { title: "tokmill".into(), subtitle: "No model is loaded".into() };
        };
        let subtitle = format!("{} · {}", backend_name(traits.backend), traits.device);
        Self { title: short_name(&choice.name), subtitle }
    }
}

fn theme_switch(ui: &mut Ui) {
    let is_dark = ui.visuals().dark_mode;
    let label = if is_dark { "Light" } else { "Dark" };
    if ui.button(label).on_hover_text("Switch the theme").clicked() {
        ui.set_theme(if is_dark { Theme::Light } else { Theme::Dark });
    }
}
