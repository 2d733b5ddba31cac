//! The window.

mod chats;
mod closing;
mod composer;
mod dialog;
mod header;
mod markdown;
mod picker;
mod pictures;
mod status;
mod theme;
mod transcript;
mod warnings;
mod widgets;

use std::{
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use chats::ChatList;
use closing::Closing;
use egui::{CentralPanel, Context, Event, Frame, Margin, Panel, Ui};
use markdown::Markdown;
use picker::Picker;
use tokmill::Backend;

use crate::state::{Choice, Source, State, Wake, Warnings, data_folder, is_model};

/// Drawing takes time from a model on the CPU, so its progress is drawn at most this often.
const REDRAW_DELAY: Duration = Duration::from_millis(50);

pub struct App {
    state: State,
    warnings: &'static Warnings,
    picker: Picker,
    /// Whether the picker covers the chat.
    is_choosing_model: bool,
    chat_list: ChatList,
    closing: Closing,
    markdown: Markdown,
}

impl App {
    pub fn new(context: &Context, model: Option<PathBuf>) -> io::Result<Self> {
        theme::install(context);
        let context = context.clone();
        let wake: Wake = Arc::new(move || context.request_repaint_after(REDRAW_DELAY));
        let warnings = Warnings::install(wake.clone());
        let model = model.map(|name| Choice::new(&name, Backend::Auto));
        let state = State::start(data_folder(), model, wake.clone())?;
        let choice = state.models.loading.as_ref().map(|loading| &loading.choice);
        Ok(Self {
            warnings,
            picker: Picker::new(choice, wake),
            is_choosing_model: choice.is_none(),
            chat_list: ChatList::default(),
            closing: Closing::default(),
            markdown: Markdown::default(),
            state,
        })
    }

    fn load(&mut self, model: PathBuf) {
        self.warnings.clear();
        self.state.models.load(Choice::new(&model, self.picker.backend));
        self.picker.name = model.to_string_lossy().into_owned();
    }

    fn autosave(&mut self, context: &Context) {
        if let Some(time_left) = self.state.autosave(Instant::now()) {
            context.request_repaint_after(time_left);
        }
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
        if self.is_choosing_model {
            log::warn!("that is not a model; to ask about a picture, add it to the chat");
        } else {
            self.state.attach(pictures);
        }
    }

    /// Draws the chat, or else the picker, in the room that is left.
    fn show_page(&mut self, ui: &mut Ui, page: Frame) {
        let centre = CentralPanel::default().frame(page);
        if self.is_choosing_model {
            if let Some(model) = centre.show(ui, |ui| self.picker.show(ui, &mut self.state.models)).inner {
                self.load(model);
            }
            return;
        }
        Panel::bottom("composer").frame(page).show_separator_line(false).show(ui, |ui| {
            widgets::column(ui, transcript::WIDTH, |ui| composer::show(ui, &mut self.state));
        });
        centre.show(ui, |ui| transcript::show(ui, &self.state, &mut self.markdown));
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
    fn logic(&mut self, context: &Context, _: &mut eframe::Frame) {
        let was_loading = self.state.models.loading.is_some();
        self.state.poll();
        // After a failure the picker stays, so that the name can be corrected.
        let has_loaded = was_loading && self.state.models.loading.is_none() && self.state.models.notice.is_none();
        if has_loaded {
            self.is_choosing_model = false;
        }
        // A hidden window is not drawn, but its reply goes on.
        self.autosave(context);
        self.closing.check(context, &mut self.state);
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        self.take_offers(ui);
        if ui.input(|input| input.events.contains(&Event::WindowFocused(true))) {
            self.state.storage.refresh();
        }
        let page = Frame::new().fill(ui.visuals().panel_fill);
        Panel::top("header").frame(page.inner_margin(Margin::symmetric(16, 10))).show(ui, |ui| {
            header::show(ui, self.state.models.loaded.as_ref(), &mut self.is_choosing_model);
        });
        let is_chat_chosen = self.chat_list.show(ui, &mut self.state);
        if is_chat_chosen {
            self.is_choosing_model = false;
        }
        warnings::show(ui, self.warnings);
        status::show(ui, &mut self.state, !self.is_choosing_model);
        self.show_page(ui, page);
        self.closing.show(ui, &self.state);
        if ui.input(|input| !input.raw.hovered_files.is_empty()) {
            let hint = if self.is_choosing_model { "Drop to load this model" } else { "Drop a picture, or a model" };
            widgets::veil(ui, hint);
        }
        self.autosave(ui);
    }

    fn on_exit(&mut self, _: Option<&eframe::glow::Context>) {
        self.state.close();
    }
}
