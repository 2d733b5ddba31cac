//! The turns of a chat, in a view that follows the newest.

use egui::{
    Align, CollapsingHeader, Frame, Label, Layout, Margin, RichText, ScrollArea, TextStyle, TextWrapMode, Ui,
    WidgetText,
};
use tokmill::Finish;

use super::{
    markdown::Markdown,
    theme::CORNERS,
    widgets::{self, note},
};
use crate::state::{Conversation, Turn};

pub const WIDTH: f32 = 720.0;

pub fn show(ui: &mut Ui, conversation: &Conversation, markdown: &mut Markdown) {
    if conversation.turns.is_empty() {
        ui.centered_and_justified(|ui| ui.weak("Your messages stay on this computer."));
        return;
    }
    ScrollArea::vertical().auto_shrink(false).stick_to_bottom(true).animated(false).show(ui, |ui| {
        widgets::column(ui, WIDTH, |ui| {
            for (index, turn) in conversation.turns.iter().enumerate() {
                ui.push_id(index, |ui| show_turn(ui, turn, markdown));
            }
            ui.add_space(16.0);
        });
        // Sending a message returns to the end, from wherever the reader had scrolled.
        if conversation.turns.last().is_some_and(Turn::is_waiting) {
            ui.scroll_to_cursor(Some(Align::BOTTOM));
        }
    });
}

fn show_turn(ui: &mut Ui, turn: &Turn, markdown: &mut Markdown) {
    ui.add_space(16.0);
    bubble(ui, &turn.message);
    ui.add_space(4.0);
    if !turn.reasoning.trim().is_empty() {
        let title = if turn.end.is_none() && turn.reply.is_empty() { "Reasoning…" } else { "Reasoning" };
        CollapsingHeader::new(RichText::new(title).weak()).id_salt("reasoning").show(ui, |ui| {
            ui.weak(turn.reasoning.trim());
        });
    }
    if !turn.reply.is_empty() {
        markdown.show(ui, &turn.reply);
    }
    if let Some(Err(error)) = &turn.end {
        widgets::error(ui, error);
    }
    footer(ui, turn);
}

fn bubble(ui: &mut Ui, text: &str) {
    // Laid out first, or its lines would be aligned to the right as the bubble is.
    let width = ui.available_width() * 0.8;
    let text = WidgetText::from(text).into_galley(ui, Some(TextWrapMode::Wrap), width, TextStyle::Body);
    let frame = Frame::new().fill(ui.visuals().faint_bg_color).corner_radius(CORNERS);
    ui.with_layout(Layout::top_down(Align::Max), |ui| {
        frame.inner_margin(Margin::symmetric(14, 9)).show(ui, |ui| ui.add(Label::new(text)));
    });
}

fn footer(ui: &mut Ui, turn: &Turn) {
    let status = match turn.end {
        None if turn.is_waiting() => Some("Reading the message…"),
        Some(Ok(Finish::Cancelled)) => Some("Stopped"),
        Some(Ok(Finish::Length)) => Some("Cut off: the context is full"),
        _ => None,
    };
    let tokens = turn.cost.map(|cost| match cost.usage.generated {
        1 => "1 token".into(),
        count => format!("{count} tokens"),
    });
    let rate = turn.cost.and_then(|cost| cost.tokens_per_second).map(|rate| format!("{rate:.1} tokens/s"));
    let parts: Vec<_> = [status.map(String::from), tokens, rate].into_iter().flatten().collect();
    ui.horizontal(|ui| {
        ui.label(note(parts.join(" · ")));
        if turn.end.is_some() && !turn.reply.is_empty() && widgets::text_button(ui, "Copy").clicked() {
            ui.copy_text(turn.reply.clone());
        }
    });
}
