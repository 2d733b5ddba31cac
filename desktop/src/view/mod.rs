//! The window.

mod composer;
mod dialog;
mod header;
mod markdown;
mod picker;
mod pictures;
mod theme;
mod transcript;
mod warnings;
mod widgets;

use std::{path::PathBuf, sync::Arc, time::Duration};

use composer::Composer;
use egui::{CentralPanel, Context, Event, Frame, Margin, Panel, Ui};
use markdown::Markdown;
use picker::Picker;

use crate::state::{Source, State, Wake, Warnings, is_model};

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

    /// Loads a model that was dropped or chosen in a file dialog, and attaches pictures that were dropped or pasted.
    fn take_offers(&mut self, ui: &Ui) {
        let dropped: Vec<_> =
            ui.input(|input| input.raw.dropped_files.iter().map(|file| file.path().to_owned()).collect());
        let (models, files): (Vec<_>, Vec<_>) = dropped.into_iter().partition(|path| is_model(path));
        if let Some(model) = models.into_iter().next().or_else(|| self.picker.dialog.take_choice()) {
            // Other files that come with a model are the rest of its folder.
            return self.load(model);
        }
        let mut pictures: Vec<_> = files.into_iter().map(Source::File).collect();
        ui.input(|input| pictures.extend(input.events.iter().filter_map(pasted_picture)));
        if pictures.is_empty() {
            return;
        }
        if self.shows_chat() {
            self.composer.draft.attachments.add(pictures, self.wake.clone());
        } else {
            log::warn!("that is not a model; to ask about a picture, load a model first");
        }
    }

    fn shows_chat(&self) -> bool {
        matches!(self.state, State::Ready(_)) && !self.is_changing_model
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

/// egui gives this event only if the clipboard has no text, which it would give to the text field.
fn pasted_picture(event: &Event) -> Option<Source> {
    match event {
        Event::PasteImage(pixels) => Some(Source::Clipboard(pixels.clone())),
        _ => None,
    }
}

impl eframe::App for App {
    fn logic(&mut self, _: &Context, _: &mut eframe::Frame) {
        self.state.poll();
        self.composer.draft.attachments.poll();
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        self.take_offers(ui);
        let page = Frame::new().fill(ui.visuals().panel_fill);
        let bar = page.inner_margin(Margin::symmetric(16, 10));
        Panel::top("header").frame(bar).show(ui, |ui| header::show(ui, &mut self.state, &mut self.is_changing_model));
        warnings::show(ui, self.warnings);
        self.show_page(ui, page);
        if ui.input(|input| !input.raw.hovered_files.is_empty()) {
            widgets::veil(
                ui,
                if self.shows_chat() { "Drop a picture, or another model" } else { "Drop to load this model" },
            );
        }
    }

    fn on_exit(&mut self, _: Option<&eframe::glow::Context>) {
        self.state.close();
    }
}
