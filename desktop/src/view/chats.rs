//! The list of chats at the side of the window.

use egui::{Atom, Button, Frame, Id, Margin, Panel, RichText, ScrollArea, Sides, Ui, vec2};

use super::widgets::{self, note};
use crate::state::{Listing, State};

const WIDTH: f32 = 210.0;
const ROW_HEIGHT: f32 = 32.0;
const UNREADABLE_TITLE: &str = "An unreadable chat";

#[derive(Default)]
pub struct ChatList {
    /// The chat that is deleted if the user confirms.
    to_delete: Option<Listing>,
}

enum Action {
    Open,
    Delete,
}

impl ChatList {
    /// Draws the list, and says whether the user has asked to see a chat.
    pub fn show(&mut self, ui: &mut Ui, state: &mut State) -> bool {
        let frame = Frame::new().fill(ui.visuals().panel_fill).inner_margin(Margin::same(10));
        let panel = Panel::left("chats").frame(frame).resizable(false).exact_size(WIDTH);
        let is_asked = panel.show(ui, |ui| self.contents(ui, state)).inner;
        self.confirm_deletion(ui, state);
        is_asked
    }

    fn contents(&mut self, ui: &mut Ui, state: &mut State) -> bool {
        let is_new = ui.add_sized([ui.available_width(), ROW_HEIGHT], Button::new("New chat")).clicked();
        if is_new {
            state.new_chat();
        }
        match rows(ui, state) {
            Some((Action::Open, listing)) => {
                state.open_chat(&listing.id);
                return true;
            }
            Some((Action::Delete, listing)) => self.to_delete = Some(listing),
            None => {}
        }
        is_new
    }

    fn confirm_deletion(&mut self, ui: &Ui, state: &mut State) {
        let Some(listing) = &self.to_delete else { return };
        let modal = widgets::question(ui, Id::unique("delete"), |ui| question(ui, listing));
        if modal.inner {
            state.delete_chat(&listing.id);
        }
        if modal.inner || modal.should_close() {
            self.to_delete = None;
        }
    }
}

/// Draws the rows that are in view, and gives the one that was clicked.
fn rows(ui: &mut Ui, state: &State) -> Option<(Action, Listing)> {
    let chats = &state.storage.chats;
    let shown = state.storage.opening().unwrap_or(&state.chat.id);
    let mut clicked = None;
    ui.spacing_mut().item_spacing = vec2(2.0, 2.0);
    ui.spacing_mut().button_padding = vec2(8.0, 4.0);
    ScrollArea::vertical().auto_shrink(false).show_rows(ui, ROW_HEIGHT, chats.len(), |ui, in_view| {
        for listing in &chats[in_view] {
            if let Some(action) = ui.push_id(&listing.id, |ui| row(ui, listing, listing.id == *shown)).inner {
                clicked = Some((action, listing.clone()));
            }
        }
    });
    clicked
}

fn row(ui: &mut Ui, listing: &Listing, is_open: bool) -> Option<Action> {
    let open = |ui: &mut Ui| {
        let title = match &listing.title {
            Ok(title) => RichText::new(title),
            Err(_) => RichText::new(UNREADABLE_TITLE).color(ui.visuals().warn_fg_color),
        };
        let button = Button::selectable(is_open, (title, Atom::grow())).truncate();
        let (Ok(details) | Err(details)) = &listing.title;
        ui.add(button.min_size(vec2(ui.available_width(), ROW_HEIGHT))).on_hover_text(details).clicked()
    };
    let delete = |ui: &mut Ui| {
        let button = Button::new(RichText::new("×").weak()).frame_when_inactive(false);
        ui.add(button).on_hover_text("Delete this chat").clicked()
    };
    match Sides::new().height(ROW_HEIGHT).shrink_left().show(ui, open, delete) {
        (true, _) => Some(Action::Open),
        (_, true) => Some(Action::Delete),
        _ => None,
    }
}

/// Says whether Delete was clicked.
fn question(ui: &mut Ui, listing: &Listing) -> bool {
    ui.strong("Delete this chat?");
    ui.label(listing.title.as_deref().unwrap_or(UNREADABLE_TITLE));
    ui.label(note("Its messages, pictures and draft are deleted for good."));
    let buttons = |ui: &mut Ui| {
        if ui.button("Keep").clicked() {
            ui.close();
        }
        ui.button(RichText::new("Delete").color(ui.visuals().error_fg_color)).clicked()
    };
    ui.horizontal(buttons).inner
}
