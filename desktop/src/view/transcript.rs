//! The turns of a chat, in a view that follows the newest.

use egui::{
    Align, CollapsingHeader, Frame, Label, Layout, Margin, RichText, ScrollArea, TextStyle, TextWrapMode, Ui,
    WidgetText,
};
use tokmill::{Progress, Stage};

use super::{
    markdown::Markdown,
    pictures::{self, TRANSCRIPT_BOX},
    theme::CORNERS,
    widgets::{self, note},
};
use crate::state::{End, Reply, State, Turn, short_name};

pub const WIDTH: f32 = 720.0;
/// The share of the column's width that the user's message can take.
const BUBBLE_SHARE: f32 = 0.8;
/// A message is folded at whichever of these it reaches first.
const FOLD_CHARACTERS: usize = 700;
const FOLD_LINES: usize = 10;

const DROPPED_MARK: &str = "The model no longer sees the messages above this line. They do not fit in its context.";

pub fn show(ui: &mut Ui, state: &State, markdown: &mut Markdown) {
    let chat = &state.chat;
    if chat.turns.is_empty() {
        ui.centered_and_justified(|ui| ui.weak("Your chats are kept on this computer, and are sent nowhere."));
        return;
    }
    let vision_progress = state.models.loaded.as_ref().and_then(|model| model.vision_progress);
    let scroll = ScrollArea::vertical().id_salt(&chat.id).auto_shrink(false).stick_to_bottom(true).animated(false);
    scroll.show(ui, |ui| {
        widgets::column(ui, WIDTH, |ui| {
            for (index, turn) in chat.turns.iter().enumerate() {
                ui.push_id((&chat.id, index), |ui| {
                    show_turn(ui, turn, vision_progress, markdown);
                    if index + 1 == state.dropped_turns() {
                        dropped_mark(ui);
                    }
                });
            }
            ui.add_space(16.0);
        });
        // Sending a message returns to the end, from wherever the reader had scrolled.
        if chat.turns.last().is_some_and(|turn| is_waiting(&turn.reply)) {
            ui.scroll_to_cursor(Some(Align::BOTTOM));
        }
    });
}

/// Whether the model is still reading the prompt.
fn is_waiting(reply: &Reply) -> bool {
    reply.tokens == 0 && reply.end.is_none()
}

fn dropped_mark(ui: &mut Ui) {
    let colour = ui.visuals().warn_fg_color;
    ui.add_space(8.0);
    ui.vertical_centered(|ui| {
        ui.visuals_mut().widgets.noninteractive.bg_stroke.color = colour;
        ui.separator();
        ui.label(RichText::new(DROPPED_MARK).small().color(colour));
    });
}

fn show_turn(ui: &mut Ui, Turn { message, reply }: &Turn, vision_progress: Option<Progress>, markdown: &mut Markdown) {
    ui.add_space(16.0);
    ui.with_layout(Layout::top_down(Align::Max), |ui| {
        for picture in &message.pictures {
            pictures::thumbnail(ui, picture, TRANSCRIPT_BOX);
        }
        if !message.text.trim().is_empty() {
            foldable_bubble(ui, message.text.trim_end());
        }
    });
    ui.add_space(4.0);
    if !reply.reasoning.trim().is_empty() {
        let title = if reply.end.is_none() && reply.content.is_empty() { "Reasoning…" } else { "Reasoning" };
        CollapsingHeader::new(RichText::new(title).weak()).id_salt("reasoning").show(ui, |ui| {
            ui.weak(reply.reasoning.trim());
        });
    }
    if !reply.content.is_empty() {
        markdown.show(ui, &reply.content);
    }
    if let Some(End::Failed(error)) = &reply.end {
        widgets::error(ui, error);
    }
    footer(ui, reply, vision_progress);
    if let Some(omissions) = omissions(reply) {
        ui.label(RichText::new(omissions).small().color(ui.visuals().warn_fg_color));
    }
}

fn foldable_bubble(ui: &mut Ui, text: &str) {
    let Some(start) = start_of_long(text) else { return bubble(ui, text) };
    let id = ui.make_persistent_id("is unfolded");
    let is_unfolded = ui.data(|data| data.get_temp(id)).unwrap_or(false);
    bubble(ui, &if is_unfolded { text.into() } else { format!("{start}…") });
    if widgets::text_button(ui, if is_unfolded { "Show less" } else { "Show all" }).clicked() {
        ui.data_mut(|data| data.insert_temp(id, !is_unfolded));
    }
}

/// What is shown of a message that is long enough to be folded.
fn start_of_long(text: &str) -> Option<&str> {
    let by_characters = text.char_indices().nth(FOLD_CHARACTERS).map(|(index, _)| index);
    let by_lines = text.match_indices('\n').nth(FOLD_LINES - 1).map(|(index, _)| index);
    let end = by_characters.into_iter().chain(by_lines).min()?;
    Some(&text[..end])
}

fn bubble(ui: &mut Ui, text: &str) {
    // The text is laid out first, because inside the bubble its lines would be aligned to the right too.
    let width = ui.available_width() * BUBBLE_SHARE;
    let text = WidgetText::from(text).into_galley(ui, Some(TextWrapMode::Wrap), width, TextStyle::Body);
    let frame = Frame::new().fill(ui.visuals().faint_bg_color).corner_radius(CORNERS);
    frame.inner_margin(Margin::symmetric(14, 9)).show(ui, |ui| ui.add(Label::new(text)));
}

fn footer(ui: &mut Ui, reply: &Reply, vision_progress: Option<Progress>) {
    let text = if is_waiting(reply) { waiting_for(vision_progress) } else { summary(reply) };
    let can_copy = reply.end.is_some() && !reply.content.is_empty();
    ui.horizontal_wrapped(|ui| {
        ui.label(note(text));
        if can_copy && widgets::text_button(ui, "Copy").clicked() {
            ui.copy_text(reply.content.clone());
        }
    });
}

/// The line under a reply, with its status, its model, its count of tokens and its rate.
fn summary(reply: &Reply) -> String {
    let status = match reply.end {
        Some(End::Stopped) => Some("Stopped"),
        Some(End::CutOff) => Some("Cut off at its greatest length"),
        Some(End::Interrupted) => Some("Cut off when the app ended"),
        Some(End::Complete) if !reply.has_words() => Some("The reply is empty"),
        _ => None,
    };
    let mut parts: Vec<String> = status.into_iter().map(String::from).collect();
    parts.push(short_name(&reply.model));
    parts.push(if reply.tokens == 1 { "1 token".into() } else { format!("{} tokens", reply.tokens) });
    parts.extend(reply.tokens_per_second.map(|rate| format!("{rate:.1} tokens/s")));
    parts.join(" · ")
}

/// What the model did not see when it wrote this reply. The line among the turns may be far out of view.
fn omissions(reply: &Reply) -> Option<String> {
    let mut sentences = Vec::new();
    match reply.dropped_turns {
        0 => {}
        1 => sentences.push("The model did not see the first turn, which no longer fits.".into()),
        turns => sentences.push(format!("The model did not see the first {turns} turns, which no longer fit.")),
    }
    if reply.dropped_pictures {
        sentences.push("Pictures were left out, because this model takes none or they cannot be read.".into());
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn waiting_for(vision_progress: Option<Progress>) -> String {
    match vision_progress {
        Some(Progress { stage, done, total, .. }) if done < total => {
            let verb = if stage == Stage::Download { "Downloading" } else { "Loading" };
            format!("{verb} the part of the model that sees… {}%", done * 100 / total)
        }
        _ => "Reading the message…".into(),
    }
}
