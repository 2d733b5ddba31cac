//! The box in which a message is written, with Send and Stop.

use egui::{Event, Frame, Id, Key, KeyboardShortcut, Margin, Modifiers, ScrollArea, Sides, TextEdit, Ui};
use tokmill::GenerateOptions;

use super::{
    pictures,
    theme::CORNERS,
    widgets::{self, is_clicked_once, main_button, note},
};
use crate::state::{Chat, State, short_name};

const MAX_FIELD_HEIGHT: f32 = 160.0;
const BUTTON_ROW_HEIGHT: f32 = 34.0;

pub fn show(ui: &mut Ui, state: &mut State) {
    ui.add_space(4.0);
    let frame = Frame::group(ui.style()).fill(ui.visuals().extreme_bg_color).corner_radius(CORNERS);
    frame.inner_margin(Margin::symmetric(12, 10)).show(ui, |ui| form(ui, state));
    ui.add_space(16.0);
}

fn form(ui: &mut Ui, state: &mut State) {
    ui.push_id("above the field", |ui| attachments_and_errors(ui, state));
    let is_entered = field(ui, &mut state.chat);
    let mut thinking = state.thinking;
    let settings = |ui: &mut Ui| {
        ui.checkbox(&mut thinking, "Think first")
            .on_hover_text("Lets a model that can reason do so before it answers. Other models ignore it.");
    };
    let ((), is_clicked) = Sides::new().height(BUTTON_ROW_HEIGHT).show(ui, settings, |ui| send_or_stop(ui, state));
    state.thinking = thinking;
    if (is_entered || is_clicked) && state.send(GenerateOptions::new()) {
        ui.request_repaint();
    }
}

fn attachments_and_errors(ui: &mut Ui, state: &mut State) {
    pictures::attachments(ui, &mut state.chat.draft.pictures, &state.picture_reader);
    if let Some(model) = &state.models.loaded
        && state.refuses_pictures()
    {
        let model = short_name(&model.choice.name);
        widgets::error(ui, &format!("{model} takes no pictures. Remove them, or choose Change model."));
    }
    widgets::dismissible_error(ui, &mut state.refusal);
}

/// Draws the text field, and says whether Enter was pressed in it.
fn field(ui: &mut Ui, chat: &mut Chat) -> bool {
    let field = TextEdit::multiline(&mut chat.draft.text)
        // Each chat has its own history of edits, so Undo cannot replace its draft with another chat's.
        .id(Id::unique(&chat.id))
        .hint_text("Message")
        .frame(Frame::NONE)
        .desired_rows(1)
        .desired_width(f32::INFINITY)
        .return_key(KeyboardShortcut::new(Modifiers::SHIFT, Key::Enter));
    // A panel offers only the height that it had in the last frame, so the box grows only if it asks for a minimum.
    let scroll = ScrollArea::vertical().max_height(MAX_FIELD_HEIGHT).min_scrolled_height(MAX_FIELD_HEIGHT);
    let response = scroll.show(ui, |ui| ui.add(field)).inner;
    let is_focus_free = ui.memory(|memory| memory.focused().is_none() && memory.top_modal_layer().is_none());
    let is_pointer_down = ui.input(|input| input.pointer.any_down());
    if is_focus_free && !is_pointer_down {
        response.request_focus();
    }
    response.has_focus() && ui.input(|input| input.events.iter().any(is_enter_without_shift))
}

/// Draws Stop during a reply, and Send at other times. Says whether Send was clicked.
///
/// Each takes the other's place, so the second click of a double click must not count.
fn send_or_stop(ui: &mut Ui, state: &mut State) -> bool {
    if state.is_replying() {
        if is_clicked_once(&ui.button("Stop")) || ui.input(|input| input.key_pressed(Key::Escape)) {
            state.stop();
        }
        return false;
    }
    let send = ui.add_enabled(state.can_send(), main_button(ui, "Send"));
    ui.label(note(if state.models.loaded.is_some() { "Shift+Enter for a new line" } else { "No model is loaded" }));
    is_clicked_once(&send)
}

fn is_enter_without_shift(event: &Event) -> bool {
    matches!(event, Event::Key { key: Key::Enter, pressed: true, modifiers, .. } if !modifiers.shift)
}
