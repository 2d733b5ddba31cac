//! `devices`, `inspect` and `plan`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde_json::json;
use tokmill::unstable::{self, Probe};

use crate::{args::Load, report};

#[derive(Args)]
pub struct Inspect {
    /// A GGUF file, a safetensors folder or a hub name
    model: PathBuf,
    /// List every tensor too
    #[arg(long)]
    tensors: bool,
    /// Print one JSON object, tensors included
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    load: Load,
    /// Tokens in the step: 1 to 4 for decoding, more for the end of a prompt
    #[arg(long, value_name = "N", default_value_t = 1)]
    tokens: usize,
    /// Print the source of each kernel that a GPU compiles for the step
    #[arg(long)]
    source: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn devices() -> Result<()> {
    for info in tokmill::devices().await {
        writeln!(
            io::stdout(),
            "{:5} {}",
            info.backend,
            info.device.unwrap_or_else(|why| format!("unavailable: {why}"))
        )?;
    }
    Ok(())
}

pub async fn inspect(args: Inspect) -> Result<()> {
    let model = unstable::inspect(&report::builder(&args.model)).await?;
    if args.json {
        return report::json(&model);
    }
    let types = model.bytes_by_type.iter().map(|(kind, &bytes)| format!("{kind} {}", HumanBytes(bytes)));
    let yes_or_no = |flag| if flag { "yes" } else { "no" }.to_owned();
    let facts = [
        ("format", model.format.to_owned()),
        ("architecture", model.architecture),
        ("parameters", HumanCount(model.parameters).to_string()),
        ("layers", format!("{} ({} recurrent)", model.layers, model.recurrent_layers)),
        ("width", format!("{} (feed-forward {})", model.width, model.feed_forward_width)),
        ("heads", format!("{} of width {} ({} KV)", model.heads, model.head_width, model.kv_heads)),
        ("experts", model.experts.to_string()),
        ("vocabulary", model.vocabulary.to_string()),
        ("context", model.context.to_string()),
        ("MTP head", yes_or_no(model.mtp_head)),
        ("rotated", yes_or_no(model.rotated)),
        ("weights", types.collect::<Vec<_>>().join(", ")),
    ];
    let mut out = io::stdout().lock();
    for (name, value) in facts {
        writeln!(out, "{name:13} {value}")?;
    }
    for tensor in model.tensors.iter().filter(|_| args.tensors) {
        writeln!(out, "{:7} {:20} {}", tensor.kind, format!("{:?}", tensor.shape), tensor.name.escape_debug())?;
    }
    Ok(())
}

pub async fn plan(args: Plan) -> Result<()> {
    let mut probe = Probe::without_weights(&args.load.builder()).await?;
    let dispatches = probe.plan(args.tokens).await?;
    let sources = if args.source { probe.sources(args.tokens).await? } else { Vec::new() };
    ensure!(
        !args.source || !sources.is_empty(),
        "the {} back end compiles no kernels; name a GPU's with --backend",
        probe.device().0
    );
    if args.json {
        let mut object = json!({ "dispatches": dispatches });
        if args.source {
            object["kernels"] = json!(sources);
        }
        return report::json(&object);
    }
    let mut out = io::stdout().lock();
    if args.source {
        for kernel in &sources {
            writeln!(out, "// ==== {} ({}) ====\n{}", kernel.name, kernel.language, kernel.source)?;
        }
        return Ok(());
    }
    for dispatch in &dispatches {
        let layer = dispatch.layer.map(|layer| layer.to_string()).unwrap_or_default();
        writeln!(
            out,
            "{layer:>3} {:18} {:32} {}",
            format!("{}{}", dispatch.kernel, if dispatch.hand_written { "*" } else { "" }),
            dispatch.outputs().join(" "),
            dispatch.weights.join(" ")
        )?;
    }
    Ok(writeln!(out, "{} dispatches", dispatches.len())?)
}
