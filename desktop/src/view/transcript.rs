//! The turns of a chat, in a view that follows the newest.

use egui::{
    Align, CollapsingHeader, Frame, Label, Layout, Margin, RichText, ScrollArea, TextStyle, TextWrapMode, Ui,
    WidgetText,
};
use tokmill::{Finish, Progress, Stage};

use super::{
    markdown::Markdown,
    pictures::{self, TRANSCRIPT_BOX},
    theme::CORNERS,
    widgets::{self, note},
};
use crate::state::{Conversation, Turn};

pub const WIDTH: f32 = 720.0;
/// The share of the column's width that the user's message can take.
const BUBBLE_SHARE: f32 = 0.8;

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
    ui.with_layout(Layout::top_down(Align::Max), |ui| {
        for picture in &turn.pictures {
            pictures::thumbnail(ui, picture, TRANSCRIPT_BOX);
        }
    });
    if !turn.message.is_empty() {
        bubble(ui, &turn.message);
    }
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
    // The text is laid out first, because inside the bubble its lines would be aligned to the right too.
    let width = ui.available_width() * BUBBLE_SHARE;
    let text = WidgetText::from(text).into_galley(ui, Some(TextWrapMode::Wrap), width, TextStyle::Body);
    let frame = Frame::new().fill(ui.visuals().faint_bg_color).corner_radius(CORNERS);
    ui.with_layout(Layout::top_down(Align::Max), |ui| {
        frame.inner_margin(Margin::symmetric(14, 9)).show(ui, |ui| ui.add(Label::new(text)));
    });
}

fn footer(ui: &mut Ui, turn: &Turn) {
    let can_copy = turn.end.is_some() && !turn.reply.is_empty();
    ui.horizontal(|ui| {
        ui.label(note(summary(turn)));
        if can_copy && widgets::text_button(ui, "Copy").clicked() {
            ui.copy_text(turn.reply.clone());
        }
    });
}

/// The line under a reply, with its status, its count of tokens and its rate.
fn summary(turn: &Turn) -> String {
    let mut parts: Vec<String> = Vec::new();
    match turn.end {
        None if turn.is_waiting() => parts.push(waiting_for(turn)),
        Some(Ok(Finish::Cancelled)) => parts.push("Stopped".into()),
        Some(Ok(Finish::Length)) => parts.push("Cut off at its greatest length".into()),
        _ => {}
    }
    if let Some(cost) = turn.cost {
        let tokens = cost.usage.generated;
        parts.push(if tokens == 1 { "1 token".into() } else { format!("{tokens} tokens") });
        if let Some(rate) = cost.tokens_per_second {
            parts.push(format!("{rate:.1} tokens/s"));
        }
    }
    if turn.dropped_messages > 0 {
        parts.push(format!("The oldest {} messages no longer fit", turn.dropped_messages));
    }
    parts.join(" · ")
}

fn waiting_for(turn: &Turn) -> String {
    match turn.vision_progress {
        Some(Progress { stage, done, total, .. }) if done < total => {
            let verb = if stage == Stage::Download { "Downloading" } else { "Loading" };
            format!("{verb} the part of the model that sees… {}%", done * 100 / total)
        }
        _ => "Reading the message…".into(),
    }
}
