//! `logits` and `perplexity`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use serde_json::json;
use tokmill::unstable::{self, Probe};

use crate::{args::Load, input, report};

#[derive(Args)]
pub struct Logits {
    #[command(flatten)]
    load: Load,
    /// Token ids, separated by commas
    #[arg(long, value_name = "IDS", value_delimiter = ',', required = true)]
    tokens: Vec<u32>,
    /// Tokens to feed at a time
    #[arg(long, value_name = "N", default_value_t = 512)]
    chunk: usize,
    /// Where to write a float32 row for each token
    #[arg(long, value_name = "FILE.npy")]
    out: PathBuf,
}

#[derive(Args)]
#[command(mut_arg("context", |arg| arg.help("Tokens in each window of the text [default: 512]")))]
pub struct Perplexity {
    #[command(flatten)]
    load: Load,
    /// The text [default: standard input]
    #[arg(long)]
    file: Option<PathBuf>,
    /// Stop after this many windows
    #[arg(long, value_name = "N")]
    windows: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn logits(args: Logits) -> Result<()> {
    let (mut probe, mut data) = (Probe::load(&args.load.builder_for(args.tokens.len()), 1).await?, Vec::new());
    probe.logits(&args.tokens, args.chunk, |row| data.extend(row.iter().flat_map(|logit| logit.to_le_bytes()))).await?;
    data.splice(..0, npy_header(args.tokens.len(), data.len() / 4 / args.tokens.len()));
    fs::write(&args.out, data).with_context(|| args.out.display().to_string())
}

fn npy_header(rows: usize, width: usize) -> Vec<u8> {
    // Padded so that the data starts at byte 128.
    let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
    [&b"\x93NUMPY\x01\x00\x76\x00"[..], format!("{fields:117}\n").as_bytes()].concat()
}

/// As llama.cpp measures it: separate windows, of which the second half is scored.
pub async fn perplexity(args: Perplexity) -> Result<()> {
    let (text, builder) = (input::text(args.file.as_deref())?, args.load.builder());
    let tokens = unstable::tokenize(&builder, &text, true).await?;
    let bos = unstable::tokenize(&builder, "", true).await?.first().copied().filter(|bos| tokens.first() == Some(bos));
    let length = args.load.context.unwrap_or(512).min(tokens.len());
    ensure!(length >= 3, "perplexity needs a text and a context of at least 3 tokens");
    let windows = tokens.chunks_exact(length).take(args.windows.unwrap_or(usize::MAX).max(1));

    let mut probe = Probe::load(&builder.context(length), 1).await?;
    let (mut surprise, mut scored) = (0.0, 0u32);
    for window in ProgressBar::new(windows.len() as u64).wrap_iter(windows) {
        let (window, mut position) = ([&[bos.unwrap_or(window[0])], &window[1..]].concat(), 0);
        let score = |logits: &[f32]| {
            position += 1;
            if let Some(&next) = window.get(position).filter(|_| position > length / 2) {
                surprise += log_sum_exp(logits) - f64::from(logits[next as usize]);
                scored += 1;
            }
        };
        probe.logits(&window, length, score).await?;
    }
    let perplexity = (surprise / f64::from(scored)).exp();
    if args.json {
        return report::json(&json!({ "perplexity": perplexity, "tokens": scored, "context": length }));
    }
    Ok(writeln!(io::stdout(), "perplexity {perplexity:.4} over {scored} tokens, in windows of {length}")?)
}

fn log_sum_exp(logits: &[f32]) -> f64 {
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    f64::from(highest) + logits.iter().map(|logit| f64::from((logit - highest).exp())).sum::<f64>().ln()
}
