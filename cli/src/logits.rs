//! `logits` and `perplexity`.

use std::{
    fs,
    io::{self, Write},
    num::NonZero,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use serde_json::json;
use tokmill::Session;

use crate::{args::Load, input, report};

const DEFAULT_WINDOW: usize = 512;
/// A shorter window has no token to score in its second half.
const MIN_WINDOW: usize = 3;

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
    let chunk = NonZero::new(args.chunk).context("a chunk must have at least one token")?;
    let model = args.load.builder_for(args.tokens.len()).without_tokenizer().load().await?;
    let mut session = model.session().await?;
    let mut rows = session.logits(&args.tokens)?.tokens_per_step(chunk);
    let mut file = npy_header(args.tokens.len(), model.vocabulary());
    while let Some(row) = rows.next().await? {
        file.extend(row.iter().flat_map(|logit| logit.to_le_bytes()));
    }
    fs::write(&args.out, file).with_context(|| args.out.display().to_string())
}

/// The start of a NumPy file, in version 1.0 of the format, that holds a matrix of float32.
fn npy_header(rows: usize, width: usize) -> Vec<u8> {
    const MAGIC_AND_VERSION: &[u8] = b"\x93NUMPY\x01\x00";
    const DATA_OFFSET: usize = 128;
    // The description follows its own length, and is padded with spaces up to a newline just before the data.
    let length = DATA_OFFSET - MAGIC_AND_VERSION.len() - size_of::<u16>();
    let description = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
    let padded = format!("{description:0$}\n", length - 1);
    [MAGIC_AND_VERSION, &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}

/// Measures perplexity as llama.cpp does: in separate windows, of which the second half is scored.
pub async fn perplexity(args: Perplexity) -> Result<()> {
    let text = input::text(args.file.as_deref())?;
    if args.file.is_some() {
        input::stdin::warn_if_unread("--file takes its place");
    }
    let builder = args.load.builder();
    let tokenizer = builder.load_tokenizer().await?;
    let tokens = tokenizer.encode(&text, true)?;
    let bos = tokenizer.encode("", true)?.first().copied().filter(|bos| tokens.first() == Some(bos));
    let length = args.load.options.context.unwrap_or(DEFAULT_WINDOW).min(tokens.len());
    ensure!(length >= MIN_WINDOW, "perplexity needs a text and a context of at least {MIN_WINDOW} tokens");
    let windows = tokens.chunks_exact(length).take(args.windows.unwrap_or(usize::MAX).max(1));

    let model = builder.context(length).without_tokenizer().load().await?;
    let mut session = model.session().await?;
    let mut score = Score::default();
    for window in ProgressBar::new(windows.len() as u64).wrap_iter(windows) {
        let mut window = window.to_vec();
        if let Some(bos) = bos {
            window[0] = bos;
        }
        score.add_second_half(&mut session, &window).await?;
    }

    let scored = score.tokens;
    let perplexity = (score.negative_log_likelihood / f64::from(scored)).exp();
    if args.json {
        return report::json(&json!({ "perplexity": perplexity, "tokens": scored, "context": length }));
    }
    Ok(writeln!(io::stdout(), "perplexity {perplexity:.4} over {scored} tokens, in windows of {length}")?)
}

/// The sum over the tokens that have been scored.
#[derive(Default)]
struct Score {
    negative_log_likelihood: f64,
    tokens: u32,
}

impl Score {
    async fn add_second_half(&mut self, session: &mut Session, window: &[u32]) -> Result<()> {
        let mut rows = session.logits(window)?;
        // Each token is predicted by the row of the token before it.
        for (position, &token) in window.iter().enumerate().skip(1) {
            let Some(logits) = rows.next().await? else { break };
            if position > window.len() / 2 {
                self.negative_log_likelihood += log_sum_exp(logits) - f64::from(logits[token as usize]);
                self.tokens += 1;
            }
        }
        Ok(())
    }
}

fn log_sum_exp(logits: &[f32]) -> f64 {
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    f64::from(highest) + logits.iter().map(|logit| f64::from((logit - highest).exp())).sum::<f64>().ln()
}
