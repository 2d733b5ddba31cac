//! Choosing a model, and watching it load.

use std::{env, path::PathBuf};

use egui::{Button, Key, Margin, ProgressBar, ScrollArea, Sides, TextEdit, Ui};
use tokmill::{Backend, Progress, Stage};

use super::{
    dialog::Dialog,
    theme::accent,
    widgets::{self, backend_name, main_button, note},
};
use crate::state::{State, Wake};

const WIDTH: f32 = 520.0;
const BACKENDS: [Backend; 5] = [Backend::Auto, Backend::Cuda, Backend::Metal, Backend::Wgpu, Backend::Cpu];

pub struct Picker {
    pub name: String,
    pub backend: Backend,
    pub dialog: Dialog,
}

impl Picker {
    pub fn new(wake: Wake) -> Self {
        Self { name: "HuggingFaceTB/SmolLM2-360M-Instruct".into(), backend: Backend::Auto, dialog: Dialog::new(wake) }
    }

    /// Gives the model to load, if one was asked for.
    pub fn show(&mut self, ui: &mut Ui, state: &mut State) -> Option<PathBuf> {
        let above = ((ui.available_height() - 420.0) / 2.0).max(16.0);
        let page = |ui: &mut Ui| {
            ui.add_space(above);
            let is_asked = ui.add_enabled_ui(!matches!(state, State::Loading { .. }), |ui| self.form(ui)).inner;
            ui.add_space(16.0);
            status(ui, state);
            ui.add_space(16.0);
            is_asked
        };
        let is_asked = ScrollArea::vertical().auto_shrink(false).show(ui, |ui| widgets::column(ui, WIDTH, page)).inner;
        is_asked.then(|| expand_home(self.name.trim()))
    }

    fn form(&mut self, ui: &mut Ui) -> bool {
        ui.heading("Choose a model");
        ui.add_space(8.0);
        ui.label(note("Hub name or path"));
        let has_name = !self.name.trim().is_empty();
        let field = |ui: &mut Ui| {
            let field = TextEdit::singleline(&mut self.name).hint_text("owner/repo or owner/repo:Q4_K_M");
            let response = ui.add(field.margin(Margin::symmetric(10, 7)).desired_width(f32::INFINITY));
            response.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter))
        };
        let button = |ui: &mut Ui| ui.add_enabled(has_name, main_button(ui, "Load")).clicked();
        let (is_entered, is_clicked) = Sides::new().height(36.0).shrink_left().show(ui, field, button);
        ui.horizontal(|ui| {
            if ui.add_enabled(!self.dialog.is_open(), Button::new("GGUF file…")).clicked() {
                self.dialog.pick_gguf();
            }
            if ui.add_enabled(!self.dialog.is_open(), Button::new("Safetensors folder…")).clicked() {
                self.dialog.pick_folder();
            }
            ui.label(note("or drop one on this window"));
        });
        ui.add_space(8.0);
        ui.label(note("Back end"));
        ui.horizontal(|ui| {
            for backend in BACKENDS {
                if ui.add(Button::new(backend_name(backend)).selected(self.backend == backend)).clicked() {
                    self.backend = backend;
                }
            }
        });
        has_name && (is_entered || is_clicked)
    }
}

fn status(ui: &mut Ui, state: &mut State) {
    match state {
        State::Empty => {}
        State::Ready(_) => _ = ui.label(note("Loading a model ends the current chat.")),
        State::Failed(error) => widgets::error(ui, error),
        State::Loading { progress, .. } => {
            let (text, share) = progress.map_or(("Opening…".into(), 0.0), describe);
            let cancel = |ui: &mut Ui| ui.button("Cancel").clicked();
            let (_, is_cancelled) = Sides::new().height(36.0).show(ui, |ui| ui.label(text), cancel);
            ui.visuals_mut().extreme_bg_color = ui.visuals().widgets.noninteractive.bg_stroke.color;
            ui.add(ProgressBar::new(share).desired_height(6.0).fill(accent(ui)));
            if is_cancelled {
                state.cancel_load();
            }
        }
    }
}

/// A line of text, and the share that is done.
fn describe(Progress { stage, done, total, .. }: Progress) -> (String, f32) {
    let bytes = match total {
        ..1_000_000_000 => format!("{} of {} MB", done.div_ceil(1_000_000), total.div_ceil(1_000_000)),
        _ => format!("{:.2} of {:.2} GB", done as f64 / 1e9, total as f64 / 1e9),
    };
    let text = match stage {
        Stage::Download => format!("Downloading {bytes}"),
        Stage::Upload => format!("Loading {bytes}"),
        Stage::Compile => "Compiling kernels…".into(),
        _ => "Loading…".into(),
    };
    (text, done as f32 / total.max(1) as f32)
}

/// No shell has seen what is typed here.
fn expand_home(name: &str) -> PathBuf {
    name.strip_prefix("~/").and_then(|rest| Some(env::home_dir()?.join(rest))).unwrap_or_else(|| name.into())
}
