//! `embed` and `rerank`.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokmill::{EmbedOptions, RerankOptions};
use tokmill_protocols::rerank::ranking;

use crate::{
    args::Load,
    input,
    report::{self, say},
    show,
};

/// A warning names this many of the texts that were cut.
const CUT_TEXTS_NAMED: usize = 10;

#[derive(Args)]
pub struct Embed {
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    texts: Texts,
    /// Keep the first N numbers of each vector, and normalise it again
    #[arg(long, value_name = "N")]
    dimensions: Option<usize>,
    /// Put one of the model's own prompts, such as query, before each text [default: its default prompt, if any]
    #[arg(long, value_name = "NAME")]
    prompt_name: Option<String>,
}

#[derive(Args)]
pub struct Rerank {
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    texts: Texts,
    /// What the documents should answer
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    query: String,
    /// What counts as relevant, for a model that takes an instruction [default: the model's own]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    instruction: Option<String>,
}

#[derive(Args)]
struct Texts {
    /// The texts [default: the lines of standard input]
    #[arg(value_name = "TEXT")]
    texts: Vec<String>,
    /// Read standard input as a JSON array of texts, and print a JSON array in their order
    #[arg(long)]
    json: bool,
}

impl Texts {
    fn read(&self) -> Result<Vec<String>> {
        if !self.texts.is_empty() {
            input::stdin::warn_if_unread("the texts are given as arguments");
            return Ok(self.texts.clone());
        }
        ensure!(!io::stdin().is_terminal(), "give the texts as arguments, or through a pipe");
        let piped = input::text(None)?;
        if self.json {
            return serde_json::from_str(&piped).context("standard input is not a JSON array of texts");
        }
        Ok(piped.lines().map(str::to_owned).collect())
    }
}

/// Without `--json`, prints a line of numbers for each text.
pub async fn embed(args: Embed) -> Result<()> {
    let texts = args.texts.read()?;
    let mut options = EmbedOptions::new();
    if let Some(dimensions) = args.dimensions {
        options = options.dimensions(dimensions);
    }
    if let Some(name) = args.prompt_name {
        options = options.prompt_name(name);
    }
    let embedder = args.load.builder().load_embedder().await?;
    let embeddings = embedder.embed(&texts, &options).await?;
    warn_of_cuts(embeddings.iter().map(|embedding| embedding.dropped_tokens), embedder.max_tokens());

    let vectors: Vec<_> = embeddings.iter().map(|embedding| &embedding.vector).collect();
    if args.texts.json {
        return report::json(&vectors);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for vector in vectors {
        let numbers: Vec<_> = vector.iter().map(f32::to_string).collect();
        writeln!(out, "{}", numbers.join(" "))?;
    }
    Ok(out.flush()?)
}

/// Without `--json`, prints each document after its score from 0 to 1, the best first.
pub async fn rerank(args: Rerank) -> Result<()> {
    let documents = args.texts.read()?;
    let mut options = RerankOptions::new();
    if let Some(instruction) = args.instruction {
        options = options.instruction(instruction);
    }
    let reranker = args.load.builder().load_reranker().await?;
    let scores = reranker.score(&args.query, &documents, &options).await?;
    warn_of_cuts(scores.iter().map(|relevance| relevance.dropped_tokens), reranker.max_tokens());

    if args.texts.json {
        return report::json(&scores.iter().map(|relevance| relevance.logit).collect::<Vec<_>>());
    }
    for index in ranking(&scores) {
        let document = documents[index].replace('\n', " ");
        show::print(io::stdout(), format!("{:.6}\t{document}\n", scores[index].score))?;
    }
    Ok(())
}

/// The warning counts texts from 1, as an editor counts lines.
fn warn_of_cuts(dropped_tokens: impl Iterator<Item = usize>, limit: usize) {
    let cuts: Vec<_> = (1..).zip(dropped_tokens).filter(|&(_, dropped)| dropped > 0).collect();
    for (number, dropped) in cuts.iter().take(CUT_TEXTS_NAMED) {
        say(format_args!("warning: text {number} was cut to the limit of {limit} tokens, and lost {dropped}"));
    }
    if cuts.len() > CUT_TEXTS_NAMED {
        say(format_args!("warning: {} more texts were cut", cuts.len() - CUT_TEXTS_NAMED));
    }
}
