//! The page on which a model is chosen, and which shows it loading.

use std::{env, path::PathBuf};

use egui::{Button, Key, Margin, ScrollArea, Sides, TextEdit, Ui};
use tokmill::Backend;

use super::{
    dialog::Dialog,
    status,
    widgets::{self, backend_name, main_button, note},
};
use crate::state::{BACKENDS, Choice, Models, Wake};

const WIDTH: f32 = 520.0;
/// The height that the page is taken to have, to centre it in the window.
const HEIGHT: f32 = 420.0;
const ROW_HEIGHT: f32 = 36.0;
const SUGGESTED_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

pub struct Picker {
    pub name: String,
    pub backend: Backend,
    pub dialog: Dialog,
}

impl Picker {
    /// The form starts with `choice`, if there is one.
    pub fn new(choice: Option<&Choice>, wake: Wake) -> Self {
        Self {
            name: choice.map_or(SUGGESTED_MODEL.into(), |choice| choice.name.to_string_lossy().into_owned()),
            backend: choice.map_or(Backend::Auto, |choice| choice.backend),
            dialog: Dialog::new(wake),
        }
    }

    /// Draws the page, and returns the model to load if the user has asked for one.
    pub fn show(&mut self, ui: &mut Ui, models: &mut Models) -> Option<PathBuf> {
        let space_above = ((ui.available_height() - HEIGHT) / 2.0).max(widgets::MIN_MARGIN);
        let is_loading = models.loading.is_some();
        let page = |ui: &mut Ui| {
            ui.add_space(space_above);
            let is_asked = ui.add_enabled_ui(!is_loading, |ui| self.form(ui)).inner;
            ui.add_space(16.0);
            status::models(ui, models);
            ui.add_space(16.0);
            is_asked
        };
        let is_asked = ScrollArea::vertical().auto_shrink(false).show(ui, |ui| widgets::column(ui, WIDTH, page)).inner;
        is_asked.then(|| expand_home(self.name.trim()))
    }

    /// Draws the form, and says whether the user has asked to load the named model.
    fn form(&mut self, ui: &mut Ui) -> bool {
        ui.heading("Choose a model");
        ui.add_space(8.0);
        ui.label(note("Hub name or path"));
        let is_asked = self.name_row(ui);
        ui.horizontal(|ui| self.dialog_buttons(ui));
        ui.add_space(8.0);
        ui.label(note("Back end"));
        ui.horizontal(|ui| self.backend_buttons(ui));
        is_asked
    }

    /// Draws the field and its Load button, and says whether either has submitted a name.
    fn name_row(&mut self, ui: &mut Ui) -> bool {
        let has_name = !self.name.trim().is_empty();
        let field = |ui: &mut Ui| {
            let field = TextEdit::singleline(&mut self.name).hint_text("owner/repo or owner/repo:Q4_K_M");
            let response = ui.add(field.margin(Margin::symmetric(10, 7)).desired_width(f32::INFINITY));
            response.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter))
        };
        let button = |ui: &mut Ui| ui.add_enabled(has_name, main_button(ui, "Load")).clicked();
        let (is_entered, is_clicked) = Sides::new().height(ROW_HEIGHT).shrink_left().show(ui, field, button);
        has_name && (is_entered || is_clicked)
    }

    fn dialog_buttons(&mut self, ui: &mut Ui) {
        if ui.add_enabled(!self.dialog.is_open(), Button::new("GGUF file…")).clicked() {
            self.dialog.pick_gguf();
        }
        if ui.add_enabled(!self.dialog.is_open(), Button::new("Safetensors folder…")).clicked() {
            self.dialog.pick_folder();
        }
        ui.label(note("or drop one on this window"));
    }

    fn backend_buttons(&mut self, ui: &mut Ui) {
        for backend in BACKENDS {
            let button = Button::new(backend_name(backend)).selected(self.backend == backend);
            if ui.add(button).clicked() {
                self.backend = backend;
            }
        }
    }
}

/// Expands a leading `~/`, because no shell has seen what is typed here.
fn expand_home(name: &str) -> PathBuf {
    if let Some(rest) = name.strip_prefix("~/")
        && let Some(home) = env::home_dir()
    {
        return home.join(rest);
    }
    name.into()
}
