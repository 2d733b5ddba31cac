//! The box in which a message is written, with Send and Stop.

use egui::{Event, Frame, Key, KeyboardShortcut, Margin, Modifiers, ScrollArea, Sides, TextEdit, Ui};
use tokmill::GenerateOptions;

use super::{
    pictures,
    theme::CORNERS,
    widgets::{self, main_button, note},
};
use crate::state::{Conversation, Draft};

const MAX_FIELD_HEIGHT: f32 = 160.0;
const BUTTON_ROW_HEIGHT: f32 = 34.0;

pub struct Composer {
    pub draft: Draft,
    thinking: bool,
}

impl Default for Composer {
    fn default() -> Self {
        Self { draft: Draft::default(), thinking: true }
    }
}

impl Composer {
    pub fn show(&mut self, ui: &mut Ui, conversation: &mut Conversation) {
        ui.add_space(4.0);
        if let Some(failure) = &conversation.failure {
            widgets::error(ui, &format!("{failure}\nChoose Change model to load it again."));
        } else {
            let frame = Frame::group(ui.style()).fill(ui.visuals().extreme_bg_color).corner_radius(CORNERS);
            frame.inner_margin(Margin::symmetric(12, 10)).show(ui, |ui| self.form(ui, conversation));
        }
        ui.add_space(16.0);
    }

    fn form(&mut self, ui: &mut Ui, conversation: &mut Conversation) {
        // A scope keeps the field's id, and so its focus and its cursor, as pictures come and go.
        ui.push_id("attachments", |ui| {
            pictures::attachments(ui, &mut self.draft.attachments);
            if conversation.refuses_pictures_of(&self.draft) {
                let model = &conversation.model;
                widgets::error(ui, &format!("{model} takes no pictures. Remove them, or choose Change model."));
            }
        });
        let is_entered = self.field(ui);
        let settings = |ui: &mut Ui| {
            ui.checkbox(&mut self.thinking, "Think first")
                .on_hover_text("Lets a model that can reason do so before it answers. Other models ignore it.");
        };
        let buttons = |ui: &mut Ui| send_or_stop(ui, conversation, &self.draft);
        let ((), is_clicked) = Sides::new().height(BUTTON_ROW_HEIGHT).show(ui, settings, buttons);
        if !is_entered && !is_clicked {
            return;
        }
        let is_sent = conversation.send(&mut self.draft, GenerateOptions::new().thinking(self.thinking));
        if is_sent {
            ui.request_repaint();
        }
    }

    /// Draws the text field, and says whether Enter was pressed in it.
    fn field(&mut self, ui: &mut Ui) -> bool {
        let field = TextEdit::multiline(&mut self.draft.text)
            .hint_text("Message")
            .frame(Frame::NONE)
            .desired_rows(1)
            .desired_width(f32::INFINITY)
            .return_key(KeyboardShortcut::new(Modifiers::SHIFT, Key::Enter));
        // A panel offers only the height that it had in the last frame, so the box grows only if it asks for a minimum.
        let scroll = ScrollArea::vertical().max_height(MAX_FIELD_HEIGHT).min_scrolled_height(MAX_FIELD_HEIGHT);
        let response = scroll.show(ui, |ui| ui.add(field)).inner;
        let nothing_has_focus = ui.memory(|memory| memory.focused().is_none());
        let is_pointer_down = ui.input(|input| input.pointer.any_down());
        if nothing_has_focus && !is_pointer_down {
            response.request_focus();
        }
        response.has_focus() && ui.input(|input| input.events.iter().any(is_enter_without_shift))
    }
}

/// Draws Stop during a reply, and Send at other times. Says whether Send was clicked.
fn send_or_stop(ui: &mut Ui, conversation: &Conversation, draft: &Draft) -> bool {
    if conversation.is_replying() {
        if ui.button("Stop").clicked() || ui.input(|input| input.key_pressed(Key::Escape)) {
            conversation.stop();
        }
        return false;
    }
    let send = ui.add_enabled(conversation.accepts(draft), main_button(ui, "Send"));
    ui.label(note("Shift+Enter for a new line"));
    send.clicked()
}

fn is_enter_without_shift(event: &Event) -> bool {
    matches!(event, Event::Key { key: Key::Enter, pressed: true, modifiers, .. } if !modifiers.shift)
}
