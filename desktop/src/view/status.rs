//! What has gone wrong outside the chat, and how far a load has got.

use egui::{Frame, Label, Margin, Panel, ProgressBar, ScrollArea, Sides, Ui};
use tokmill::{Progress, Stage};

use super::{
    theme::accent,
    widgets::{self, is_clicked_once},
};
use crate::state::{Loading, Models, State, Step, short_name};

const ROW_HEIGHT: f32 = 36.0;
/// Long errors scroll, so that they leave room for the chat.
const MAX_HEIGHT: f32 = 180.0;

const MEGABYTE: u64 = 1_000_000;
const GIGABYTE: u64 = 1_000_000_000;

/// Draws a strip under the header, unless there is nothing to say. The picker shows the models' status itself.
pub fn show(ui: &mut Ui, state: &mut State, with_models: bool) {
    let has_model_status = state.models.loading.is_some() || state.models.notice.is_some();
    let has_storage_status = state.storage.notice.is_some() || state.storage.save_failure.is_some();
    if !(has_storage_status || with_models && has_model_status) {
        return;
    }
    let contents = |ui: &mut Ui| {
        if let Some(failure) = &state.storage.save_failure {
            let advice = "The app keeps trying. What is not saved is lost when the window closes.";
            widgets::error(ui, &format!("Your changes cannot be saved: {failure}\n{advice}"));
        }
        widgets::dismissible_error(ui, &mut state.storage.notice);
        if with_models {
            models(ui, &mut state.models);
        }
    };
    let frame = Frame::new().fill(ui.visuals().panel_fill).inner_margin(Margin::symmetric(16, 8));
    Panel::top("status").frame(frame).show(ui, |ui| {
        // A panel offers only the height that it had in the last frame, so the strip grows only with a minimum.
        ScrollArea::vertical().max_height(MAX_HEIGHT).min_scrolled_height(MAX_HEIGHT).show(ui, contents);
    });
}

pub fn models(ui: &mut Ui, models: &mut Models) {
    widgets::dismissible_error(ui, &mut models.notice);
    if let Some(loading) = &models.loading
        && progress_bar(ui, loading)
    {
        models.cancel_load();
    }
}

/// Draws the progress of a load, and says whether its Cancel button was clicked.
fn progress_bar(ui: &mut Ui, loading: &Loading) -> bool {
    let text = format!("{}: {}", short_name(&loading.choice.name), describe(loading.step));
    let label = |ui: &mut Ui| ui.add(Label::new(text).truncate());
    // A second click would cancel the return of the old model.
    let cancel = |ui: &mut Ui| is_clicked_once(&ui.button("Cancel"));
    let (_, is_cancelled) = Sides::new().height(ROW_HEIGHT).shrink_left().show(ui, label, cancel);

    let share_done = match loading.step {
        Step::Loading(Some(progress)) => progress.done as f32 / progress.total.max(1) as f32,
        _ => 0.0,
    };
    // egui draws the empty part of the bar in this colour.
    ui.visuals_mut().extreme_bg_color = ui.visuals().widgets.noninteractive.bg_stroke.color;
    ui.add(ProgressBar::new(share_done).desired_height(6.0).fill(accent(ui)));
    is_cancelled
}

fn describe(step: Step) -> String {
    let Progress { stage, done, total, .. } = match step {
        Step::Checking | Step::Loading(None) => return "opening…".into(),
        Step::Waiting => return "waiting for the reply to end…".into(),
        Step::Loading(Some(progress)) => progress,
    };
    match stage {
        Stage::Download => format!("downloading {}", describe_bytes(done, total)),
        Stage::Upload => format!("loading {}", describe_bytes(done, total)),
        Stage::Compile => "compiling kernels…".into(),
        _ => "loading…".into(),
    }
}

fn describe_bytes(done: u64, total: u64) -> String {
    if total < GIGABYTE {
        return format!("{} of {} MB", done.div_ceil(MEGABYTE), total.div_ceil(MEGABYTE));
    }
    let gigabytes = |bytes| bytes as f64 / GIGABYTE as f64;
    format!("{:.2} of {:.2} GB", gigabytes(done), gigabytes(total))
}
