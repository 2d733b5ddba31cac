//! `plan`: the dispatches of one step, or the source of their kernels.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use tokmill::unstable::{Dispatch, KernelSource, Probe};

use crate::{args::Load, report};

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

pub async fn plan(args: Plan) -> Result<()> {
    let builder = args.load.builder();
    #[cfg(feature = "encoders")]
    if let Some(dispatches) = tokmill::unstable::encoder_plan(&builder).await? {
        ensure!(!args.source, "--source takes only a language model");
        return print_plan(&dispatches, args.json);
    }
    let mut probe = Probe::without_weights(&builder).await?;
    let dispatches = probe.plan(args.tokens).await?;
    if !args.source {
        return print_plan(&dispatches, args.json);
    }

    let kernels = probe.sources(args.tokens).await?;
    let (backend, _) = probe.device();
    ensure!(!kernels.is_empty(), "the {backend} back end compiles no kernels; name a GPU's with --backend");
    if args.json {
        return report::json(&json!({ "dispatches": dispatches, "kernels": kernels }));
    }
    print_kernels(&kernels)
}

fn print_plan(dispatches: &[Dispatch], as_json: bool) -> Result<()> {
    if as_json {
        return report::json(&json!({ "dispatches": dispatches }));
    }
    let mut out = io::stdout().lock();
    for dispatch in dispatches {
        let layer = dispatch.layer.map(|layer| layer.to_string()).unwrap_or_default();
        let mark = if dispatch.hand_written { "*" } else { "" };
        let kernel = format!("{}{mark}", dispatch.kernel);
        let outputs = dispatch.outputs().join(" ");
        let weights = dispatch.weights.join(" ");
        writeln!(out, "{layer:>3} {kernel:18} {outputs:32} {weights}")?;
    }
    Ok(writeln!(out, "{} dispatches", dispatches.len())?)
}

fn print_kernels(kernels: &[KernelSource]) -> Result<()> {
    let mut out = io::stdout().lock();
    for kernel in kernels {
        writeln!(out, "// ==== {} ({}) ====\n{}", kernel.name, kernel.language, kernel.source)?;
    }
    Ok(())
}
