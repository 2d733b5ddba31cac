//! `bench`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde::Serialize;
use serde_json::json;
use tokmill::{Backend, ModelBuilder, unstable::Probe};

use crate::{
    args::{Load, Optimization},
    report,
};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    load: Load,
    /// Tokens of prompt to time
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = value_parser!(u32).range(1..))]
    prefill: u32,
    /// Decode steps to time
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    decode: u32,
    /// Tokens already in the context when timing starts
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: u32,
    /// Columns in a decode step, from 1 to 4; more than 1 times the verify step of speculation
    #[arg(long, value_name = "N", default_value_t = 1)]
    columns: usize,
    /// Timed runs, or pairs of runs with --ab, after one to warm up
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Time one optimisation on and off, in interleaved pairs
    #[arg(long, value_name = "NAME")]
    ab: Option<Optimization>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// A model with its timings: tokens a second of prefill, and steps a second of decode and of the host's work.
struct Subject {
    probe: Probe,
    rates: [Vec<f64>; 3],
}

#[derive(Serialize)]
struct Figures {
    prefill_tokens_per_second: f64,
    decode_tokens_per_second: f64,
    decode_step_milliseconds: f64,
    /// For a GPU on Linux, the host's work to encode and submit a step and to read its result.
    host_step_milliseconds: Option<f64>,
    weight_bytes_per_second: f64,
    weight_bytes_per_token: u64,
    dispatches_per_token: usize,
}

/// The geometric mean of paired ratios, with its 95% interval.
#[derive(Serialize)]
struct Ratio {
    ratio: f64,
    low: f64,
    high: f64,
}

impl Subject {
    async fn load(args: &Bench, builder: &ModelBuilder) -> Result<Self> {
        let mut subject = Self { probe: Probe::load(builder, args.columns).await?, rates: Default::default() };
        subject.time(args).await?;
        Ok(Self { rates: Default::default(), ..subject })
    }

    async fn time(&mut self, args: &Bench) -> Result<()> {
        let times = self.probe.time(args.depth as usize, args.prefill as usize, args.decode as usize).await?;
        for ((rates, time), count) in self.rates.iter_mut().zip(times).zip([args.prefill, args.decode, args.decode]) {
            rates.push(f64::from(count) / time.as_secs_f64());
        }
        Ok(())
    }

    async fn figures(&mut self, args: &Bench) -> Result<Figures> {
        let (dispatches, [prefill, decode, host]) =
            (self.probe.plan(args.columns).await?, self.rates.clone().map(median));
        let bytes = dispatches.iter().map(|dispatch| dispatch.weight_bytes).sum();
        Ok(Figures {
            prefill_tokens_per_second: prefill,
            decode_tokens_per_second: decode,
            decode_step_milliseconds: 1e3 / decode,
            host_step_milliseconds: (self.probe.device().0 != Backend::Cpu && host.is_finite()).then(|| 1e3 / host),
            weight_bytes_per_second: bytes as f64 * decode,
            weight_bytes_per_token: bytes,
            dispatches_per_token: dispatches.len(),
        })
    }
}

pub async fn bench(args: Bench) -> Result<()> {
    let longest = (args.prefill as usize).max((args.decode as usize + 2) * args.columns.min(4));
    let builder = args.load.builder_for(args.depth as usize + longest + 2);
    let mut subjects = vec![Subject::load(&args, &builder).await?];
    if let Some(name) = args.ab {
        ensure!(
            args.runs > 1 && !args.load.disable.contains(&name),
            "--ab needs two runs or more, and an optimisation that is on"
        );
        subjects.push(Subject::load(&args, &builder.disable(name.into())).await?);
    }
    // The order flips in each pair, so that drift favours neither.
    let count = subjects.len();
    for (run, turn) in (0..args.runs as usize).flat_map(|run| (0..count).map(move |turn| (run, turn))) {
        subjects[(run + turn) % count].time(&args).await?;
    }

    let mut figures = Vec::new();
    for subject in &mut subjects {
        figures.push(subject.figures(&args).await?);
    }
    let gains = subjects.get(1).map(|off| [0, 1].map(|phase| ratio(&subjects[0].rates[phase], &off.rates[phase])));
    let (backend, device) = subjects[0].probe.device();
    if args.json {
        let mut object = serde_json::to_value(&figures[0])?;
        (object["backend"], object["device"]) = (json!(backend.to_string()), json!(device));
        if let Some([prefill, decode]) = gains {
            object["ab"] = json!({ "off": figures[1], "prefill": prefill, "decode": decode });
        }
        return report::json(&object);
    }
    let mut out = io::stdout().lock();
    writeln!(out, "{backend} on {device}, medians of {} runs", args.runs)?;
    for (figures, label) in figures.iter().zip(if gains.is_some() { ["on:  ", "off: "] } else { ["", ""] }) {
        writeln!(
            out,
            "{label}prefill {:.1} tok/s, decode {:.1} tok/s ({:.2} ms a step), weights {:.2} GB/s, {} dispatches a token",
            figures.prefill_tokens_per_second,
            figures.decode_tokens_per_second,
            figures.decode_step_milliseconds,
            figures.weight_bytes_per_second / 1e9,
            figures.dispatches_per_token
        )?;
        if let Some(time) = figures.host_step_milliseconds {
            writeln!(out, "{label}the host works {time:.2} ms a step")?;
        }
    }
    for (Ratio { ratio, low, high }, phase) in gains.into_iter().flatten().zip(["prefill", "decode"]) {
        writeln!(out, "{phase}: on is {ratio:.3} times as fast as off (95% interval {low:.3} to {high:.3})")?;
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// Student's t interval on the logarithms of two or more pairs' ratios.
fn ratio(on: &[f64], off: &[f64]) -> Ratio {
    const T_95: [f64; 9] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262];
    let logs: Vec<_> = on.iter().zip(off).map(|(on, off)| (on / off).ln()).collect();
    let (count, freedom) = (logs.len() as f64, logs.len() as f64 - 1.0);
    let mean = logs.iter().sum::<f64>() / count;
    let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / freedom;
    // Past the table, two terms of the series in 1 / freedom are right to three figures.
    let t = T_95.get(logs.len() - 2).copied().unwrap_or(1.96 + 2.372 / freedom + 2.823 / freedom.powi(2));
    let margin = t * (variance / count).sqrt();
    Ratio { ratio: mean.exp(), low: (mean - margin).exp(), high: (mean + margin).exp() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        // Logarithms 0.1, 0.2 and 0.3: mean 0.2, standard error 0.1 / √3.
        let Ratio { ratio, low, high } = ratio(&[0.1f64, 0.2, 0.3].map(|log| 2.0 * log.exp()), &[2.0; 3]);
        for (actual, log) in [(ratio, 0.2), (low, -0.0484), (high, 0.4484)] {
            assert!((actual.ln() - log).abs() < 1e-4, "{actual}");
        }
    }
}
