//! `devices` and `inspect`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use anyhow::Result;
use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};
use tokmill::{Backend, DryRun, MemoryEstimate, ModelInfo, Split, TensorInfo};

use crate::{args::Load, report};

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    load: Load,
    /// List every tensor too
    #[arg(long)]
    tensors: bool,
    /// Print one JSON object, tensors included
    #[arg(long)]
    json: bool,
}

/// What a load would give here.
struct Placement {
    backend: Backend,
    split: Option<Split>,
    context: usize,
}

pub async fn devices() -> Result<()> {
    for info in tokmill::devices().await {
        let device = info.device.unwrap_or_else(|why| format!("unavailable: {why}"));
        writeln!(io::stdout(), "{:5} {device}", info.backend)?;
    }
    Ok(())
}

pub async fn inspect(args: Inspect) -> Result<()> {
    let builder = args.load.builder();
    let model = builder.inspect().await?;
    let placement = match &model.memory {
        Ok(_) => {
            // The tokenizer has just been checked.
            let DryRun { backend, split, context, .. } = builder.without_tokenizer().dry_run().await?;
            backend.map(|backend| Placement { backend, split, context })
        }
        Err(refusal) => Err(refusal.clone()),
    };
    if args.json {
        return report::json(&to_json(&model, &placement));
    }
    let mut out = io::stdout().lock();
    for (name, value) in facts(&model).into_iter().chain(verdict(&model, &placement)) {
        writeln!(out, "{name:13} {value}")?;
    }
    if args.tensors {
        for tensor in &model.tensors {
            let shape = format!("{:?}", tensor.shape);
            writeln!(out, "{:7} {shape:20} {}", tensor.kind, tensor.name.escape_debug())?;
        }
    }
    Ok(())
}

fn facts(model: &ModelInfo) -> Vec<(&'static str, String)> {
    let yes_or_no = |flag| if flag { "yes" } else { "no" }.to_owned();
    let types: Vec<_> =
        bytes_by_type(model).into_iter().map(|(kind, bytes)| format!("{kind} {}", HumanBytes(bytes))).collect();
    vec![
        ("format", model.format.to_owned()),
        ("architecture", model.architecture.clone()),
        ("parameters", HumanCount(model.parameters).to_string()),
        ("layers", format!("{} ({} recurrent)", model.layers, model.recurrent_layers)),
        ("width", format!("{} (feed-forward {})", model.width, model.feed_forward_width)),
        ("heads", format!("{} of width {} ({} KV)", model.heads, model.head_width, model.kv_heads)),
        ("experts", model.experts.to_string()),
        ("vocabulary", model.vocabulary.to_string()),
        ("context", model.context.to_string()),
        ("MTP head", yes_or_no(model.mtp_head)),
        ("rotated", yes_or_no(model.rotated)),
        ("weights", types.join(", ")),
    ]
}

fn verdict(model: &ModelInfo, placement: &tokmill::Result<Placement>) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if let Ok(memory) = &model.memory {
        let [total, weights, session] = [memory.total(), memory.weights, memory.session].map(HumanBytes);
        let context = memory.context;
        lines.push((
            "memory",
            format!("up to {total} (weights {weights}, and {session} once a sequence has grown to {context} tokens)"),
        ));
    }
    let Placement { backend, split, context } = match placement {
        Ok(placement) => placement,
        Err(refusal) => {
            lines.push(("loads", format!("no: {refusal}")));
            return lines;
        }
    };
    lines.push(("room", format!("{context} tokens of context")));
    lines.push(("loads", format!("yes, on {backend}")));
    if let Some(split) = split {
        let [gpu, cpu] = [split.gpu_weight_bytes, split.cpu_weight_bytes].map(HumanBytes);
        lines.push(("split", format!("{split} (weights {gpu} on the GPU, and {cpu} on the CPU)")));
    }
    lines
}

fn memory_to_json(memory: &MemoryEstimate) -> Value {
    json!({ "total": memory.total(), "weights": memory.weights, "session": memory.session, "context": memory.context })
}

fn split_to_json(split: Split) -> Value {
    json!({
        "cpu_layers": split.cpu_layers,
        "cpu_expert_layers": split.cpu_expert_layers,
        "gpu_weights": split.gpu_weight_bytes,
        "cpu_weights": split.cpu_weight_bytes,
    })
}

fn to_json(model: &ModelInfo, placement: &tokmill::Result<Placement>) -> Value {
    let placed = placement.as_ref().ok();
    let tensor = |tensor: &TensorInfo| json!({ "name": tensor.name, "type": tensor.kind, "shape": tensor.shape });
    json!({
        "format": model.format,
        "architecture": model.architecture,
        "layers": model.layers,
        "recurrent_layers": model.recurrent_layers,
        "width": model.width,
        "feed_forward_width": model.feed_forward_width,
        "heads": model.heads,
        "kv_heads": model.kv_heads,
        "head_width": model.head_width,
        "experts": model.experts,
        "vocabulary": model.vocabulary,
        "context": model.context,
        "mtp_head": model.mtp_head,
        "rotated": model.rotated,
        "parameters": model.parameters,
        "bytes_by_type": bytes_by_type(model),
        "loads": placed.is_some(),
        "backend": placed.map(|placed| placed.backend.to_string()),
        "split": placed.and_then(|placed| placed.split).map(split_to_json),
        "room": placed.map(|placed| placed.context),
        "refusal": placement.as_ref().err().map(tokmill::Error::to_string),
        "memory": model.memory.as_ref().ok().map(memory_to_json),
        "tensors": model.tensors.iter().map(tensor).collect::<Value>(),
    })
}

fn bytes_by_type(model: &ModelInfo) -> BTreeMap<&str, u64> {
    let mut totals = BTreeMap::new();
    for tensor in &model.tensors {
        *totals.entry(tensor.kind.as_str()).or_default() += tensor.bytes;
    }
    totals
}
