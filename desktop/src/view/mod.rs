//! The window.

mod composer;
mod dialog;
mod header;
mod markdown;
mod picker;
mod theme;
mod transcript;
mod warnings;
mod widgets;

use std::{path::PathBuf, sync::Arc, time::Duration};

use composer::Composer;
use egui::{CentralPanel, Context, Frame, Margin, Panel, Ui};
use markdown::Markdown;
use picker::Picker;

use crate::state::{State, Wake, Warnings};

/// Drawing takes time from a model on the CPU, so its progress is drawn at most this often.
const REDRAW_DELAY: Duration = Duration::from_millis(50);

pub struct App {
    state: State,
    wake: Wake,
    warnings: &'static Warnings,
    picker: Picker,
    /// Whether the picker covers a chat. The chat is kept until another model is chosen.
    is_changing_model: bool,
    composer: Composer,
    markdown: Markdown,
}

impl App {
    pub fn new(context: &Context, model: Option<PathBuf>) -> Self {
        theme::install(context);
        let context = context.clone();
        let wake: Wake = Arc::new(move || context.request_repaint_after(REDRAW_DELAY));
        let mut app = Self {
            state: State::Empty,
            warnings: Warnings::install(wake.clone()),
            picker: Picker::new(wake.clone()),
            wake,
            is_changing_model: false,
            composer: Composer::default(),
            markdown: Markdown::default(),
        };
        if let Some(model) = model {
            app.load(model);
        }
        app
    }

    fn load(&mut self, model: PathBuf) {
        self.warnings.clear();
        self.state.load(&model, self.picker.backend, self.wake.clone());
        self.picker.name = model.to_string_lossy().into_owned();
        self.is_changing_model = false;
    }

    /// A model that was dropped on the window, or chosen in a file dialog.
    fn take_offered_model(&mut self, ui: &Ui) -> Option<PathBuf> {
        let dropped = ui.input(|input| input.raw.dropped_files.first().map(|file| file.path().to_owned()));
        dropped.or_else(|| self.picker.dialog.take_choice())
    }

    /// Draws the chat, or else the picker, in the room that the header leaves.
    fn show_page(&mut self, ui: &mut Ui, page: Frame) {
        let centre = CentralPanel::default().frame(page);
        if let State::Ready(conversation) = &mut self.state
            && !self.is_changing_model
        {
            Panel::bottom("composer").frame(page).show_separator_line(false).show(ui, |ui| {
                widgets::column(ui, transcript::WIDTH, |ui| self.composer.show(ui, conversation));
            });
            centre.show(ui, |ui| transcript::show(ui, conversation, &mut self.markdown));
            return;
        }
        let chosen = centre.show(ui, |ui| self.picker.show(ui, &mut self.state)).inner;
        if let Some(model) = chosen {
            self.load(model);
        }
    }
}

impl eframe::App for App {
    fn logic(&mut self, _: &Context, _: &mut eframe::Frame) {
        self.state.poll();
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        if let Some(model) = self.take_offered_model(ui) {
            self.load(model);
        }
        let page = Frame::new().fill(ui.visuals().panel_fill);
        let bar = page.inner_margin(Margin::symmetric(16, 10));
        Panel::top("header").frame(bar).show(ui, |ui| header::show(ui, &mut self.state, &mut self.is_changing_model));
        warnings::show(ui, self.warnings);
        self.show_page(ui, page);
        if ui.input(|input| !input.raw.hovered_files.is_empty()) {
            widgets::veil(ui, "Drop to load this model");
        }
    }

    fn on_exit(&mut self, _: Option<&eframe::glow::Context>) {
        self.state.close();
    }
}
