//! `tune`: the time of each variant of a model's GPU kernels.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use tokmill::unstable::{self, Timing, Tuned};

use crate::{args::Load, report};

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    load: Load,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn tune(args: Tune) -> Result<()> {
    let tuned = unstable::tune(&args.load.builder()).await?;
    if args.json {
        return report::json(&tuned);
    }
    let Tuned { device, copy_bytes_per_second, timings } = tuned;
    let mut out = io::stdout().lock();
    let Some(bandwidth) = copy_bytes_per_second else {
        return Ok(writeln!(out, "The model runs on the CPU ({device}), which has no kernels to choose among.")?);
    };
    writeln!(out, "{device} copies {:.1} GB/s. The variant that runs is marked with *.\n", bandwidth / 1e9)?;
    let kernel_width = timings.iter().map(|timing| timing.kernel.len()).max().unwrap_or(0);
    let variant_width = timings.iter().map(|timing| timing.variant.len()).max().unwrap_or(0);
    writeln!(
        out,
        "{:kernel_width$}    {:variant_width$} {:>12} {:>9} {:>9}",
        "kernel", "variant", "µs an op", "GB/s", "of copy"
    )?;
    for timing in &timings {
        let mark = if timing.chosen { '*' } else { ' ' };
        let figures = figures(timing, bandwidth);
        writeln!(out, "{:kernel_width$}  {mark} {:variant_width$} {figures}", timing.kernel, timing.variant)?;
    }
    Ok(())
}

fn figures(timing: &Timing, bandwidth: f64) -> String {
    let Some(seconds) = timing.seconds else {
        return format!("failed: {}", timing.fault.as_deref().unwrap_or_default());
    };
    let rate = timing.bytes as f64 / seconds;
    format!("{:12.1} {:9.2} {:8.1}%", seconds * 1e6, rate / 1e9, 100.0 * rate / bandwidth)
}
