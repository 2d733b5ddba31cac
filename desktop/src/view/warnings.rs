//! The strip of warnings under the header. It is hidden while there are none.

use egui::{Frame, Label, Margin, Panel, RichText, ScrollArea, Sides, Ui};

use super::widgets::text_button;
use crate::state::Warnings;

const MAX_HEIGHT: f32 = 64.0;

pub fn show(ui: &mut Ui, warnings: &Warnings) {
    let lines = warnings.lines();
    if lines.is_empty() {
        return;
    }
    let list = |ui: &mut Ui| {
        ScrollArea::vertical().max_height(MAX_HEIGHT).auto_shrink([false, true]).show(ui, |ui| {
            ui.vertical(|ui| {
                ui.spacing_mut().item_spacing.y = 2.0;
                for line in lines.iter().rev() {
                    ui.add(Label::new(RichText::new(line).small().color(ui.visuals().warn_fg_color)).wrap());
                }
            });
        });
    };
    let frame = Frame::new().fill(ui.visuals().faint_bg_color).inner_margin(Margin::symmetric(16, 6));
    Panel::top("warnings").frame(frame).show(ui, |ui| {
        Sides::new().shrink_left().show(ui, list, |ui| {
            if text_button(ui, "Dismiss").clicked() {
                warnings.clear();
            }
        });
    });
}
