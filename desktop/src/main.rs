//! A window in which to chat with a model.

// Without this, Windows opens a console beside the window.
#![cfg_attr(not(debug_assertions), windows_subsystem = "windows")]

mod state;
mod view;

use std::{env, path::PathBuf, process::ExitCode};

use egui::{IconData, ViewportBuilder};

const USAGE: &str = "Usage: tokmill-desktop [MODEL]

MODEL is a GGUF file, a safetensors folder, or a hub name such as owner/repo or owner/repo:Q4_K_M.";
const EXIT_USAGE: u8 = 2;

const WINDOW_SIZE: [f32; 2] = [1000.0, 700.0];
const MIN_WINDOW_SIZE: [f32; 2] = [640.0, 400.0];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    match &arguments[..] {
        [] => open_window(None),
        [flag] if flag == "--help" || flag == "-h" => {
            println!("{USAGE}");
            ExitCode::SUCCESS
        }
        [model] if !model.as_encoded_bytes().starts_with(b"-") => open_window(Some(model.into())),
        _ => {
            eprintln!("{USAGE}");
            ExitCode::from(EXIT_USAGE)
        }
    }
}

fn open_window(model: Option<PathBuf>) -> ExitCode {
    let viewport = ViewportBuilder::default()
        .with_inner_size(WINDOW_SIZE)
        .with_min_inner_size(MIN_WINDOW_SIZE)
        // An empty icon selects the platform's own, in place of egui's logo.
        .with_icon(IconData::default());
    let options = eframe::NativeOptions { viewport, ..Default::default() };
    let create_app: eframe::AppCreator = Box::new(|creation| Ok(Box::new(view::App::new(&creation.egui_ctx, model)?)));
    match eframe::run_native("tokmill", options, create_app) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: the window could not be opened: {error}");
            ExitCode::FAILURE
        }
    }
}
