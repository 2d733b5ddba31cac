//! Keeps the window open while closing it would lose chats, until the user agrees to that.

use egui::{Context, Id, RichText, Ui, ViewportCommand};

use super::widgets::{self, note};
use crate::state::State;

#[derive(Default, PartialEq)]
pub enum Closing {
    #[default]
    NotRequested,
    Asking,
    Confirmed,
}

impl Closing {
    /// Cancels a request to close the window if a chat cannot be saved.
    pub fn check(&mut self, context: &Context, state: &mut State) {
        let is_requested = context.input(|input| input.viewport().close_requested());
        if is_requested && *self != Self::Confirmed && !state.save_before_closing() {
            context.send_viewport_cmd(ViewportCommand::CancelClose);
            // A window can be closed from the task bar, where the question would not be seen.
            context.send_viewport_cmd(ViewportCommand::Minimized(false));
            *self = Self::Asking;
        }
    }

    pub fn show(&mut self, ui: &Ui, state: &State) {
        if *self != Self::Asking {
            return;
        }
        let modal = widgets::question(ui, Id::unique("close"), |ui| question(ui, state));
        // Once a later try has saved everything, nothing stands in the way of the request.
        if modal.inner || state.storage.save_failure.is_none() {
            *self = if modal.inner { Self::Confirmed } else { Self::NotRequested };
            ui.send_viewport_cmd(ViewportCommand::Close);
        } else if modal.should_close() {
            *self = Self::NotRequested;
        }
    }
}

/// Says whether the user chose to close the window.
fn question(ui: &mut Ui, state: &State) -> bool {
    ui.strong("Close without saving?");
    ui.label("Some of your chats have changes that cannot be saved. Closing the window loses them.");
    ui.label(note(state.storage.save_failure.as_deref().unwrap_or_default()));
    let buttons = |ui: &mut Ui| {
        if ui.button("Keep open").clicked() {
            ui.close();
        }
        ui.button(RichText::new("Close anyway").color(ui.visuals().error_fg_color)).clicked()
    };
    ui.horizontal(buttons).inner
}
