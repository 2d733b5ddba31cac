//! `bench`: the speed of prefill and decode, and what one optimisation gains.

use std::{
    fs,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde::Serialize;
use serde_json::json;
use tokmill::{Backend, ModelBuilder, unstable::Probe};

use crate::{
    args::{Load, Optimization},
    report,
    statistics::{Ratio, median},
};

/// The library refuses more columns, and they should not first be given a context.
const MAX_VERIFY_COLUMNS: usize = 4;
/// Steps and tokens of context beyond those that are timed, so that the last timed step is as wide as the others.
const SPARE: usize = 2;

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

impl Bench {
    fn context_needed(&self) -> usize {
        let decoded = (self.decode as usize + SPARE) * self.columns.min(MAX_VERIFY_COLUMNS);
        self.depth as usize + decoded.max(self.prefill as usize) + SPARE
    }
}

/// A model that is being timed.
struct Subject {
    probe: Probe,
    rates: Rates,
}

/// One entry for each run.
#[derive(Default)]
struct Rates {
    /// Tokens a second.
    prefill: Vec<f64>,
    /// Steps a second.
    decode: Vec<f64>,
    /// Decode steps for each second that this thread worked.
    host: Vec<f64>,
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

/// The figures with an optimisation off, and how many times as fast each phase is with it on.
#[derive(Serialize)]
struct Comparison {
    off: Figures,
    prefill: Ratio,
    decode: Ratio,
}

pub async fn bench(args: Bench) -> Result<()> {
    let builder = args.load.builder_for(args.context_needed());
    let mut subject = Subject::warmed_up(&args, &builder).await?;
    let mut comparison = None;
    if let Some(name) = args.ab {
        let can_compare = args.runs > 1 && !args.load.options.disable.contains(&name);
        ensure!(can_compare, "--ab needs two runs or more, and an optimisation that is on");
        let off = Subject::warmed_up(&args, &builder.disable(name.into())).await?;
        comparison = Some(compare(&args, &mut subject, off).await?);
    } else {
        for _ in 0..args.runs {
            subject.run(&args).await?;
        }
    }

    let figures = subject.figures(&args).await?;
    let (backend, device) = subject.probe.device();
    if args.json {
        let mut object = serde_json::to_value(&figures)?;
        object["backend"] = json!(backend.to_string());
        object["device"] = json!(device);
        if let Some(comparison) = comparison {
            object["ab"] = json!(comparison);
        }
        return report::json(&object);
    }
    let runs = if args.runs == 1 { "one run".into() } else { format!("medians of {} runs", args.runs) };
    writeln!(io::stdout(), "{backend} on {device}, {runs}")?;
    let Some(comparison) = comparison else { return print_figures("", &figures) };
    print_figures("on:  ", &figures)?;
    print_figures("off: ", &comparison.off)?;
    print_ratio("prefill", &comparison.prefill)?;
    print_ratio("decode", &comparison.decode)
}

async fn compare(args: &Bench, on: &mut Subject, mut off: Subject) -> Result<Comparison> {
    for run in 0..args.runs {
        // The order flips in each pair, so that drift favours neither.
        let mut pair = [&mut *on, &mut off];
        if run % 2 == 1 {
            pair.reverse();
        }
        for subject in pair {
            subject.run(args).await?;
        }
    }
    Ok(Comparison {
        off: off.figures(args).await?,
        prefill: Ratio::of_pairs(&on.rates.prefill, &off.rates.prefill),
        decode: Ratio::of_pairs(&on.rates.decode, &off.rates.decode),
    })
}

impl Subject {
    async fn warmed_up(args: &Bench, builder: &ModelBuilder) -> Result<Self> {
        let probe = Probe::load(builder, args.columns).await?;
        let mut subject = Self { probe, rates: Rates::default() };
        subject.run(args).await?;
        subject.rates = Rates::default();
        Ok(subject)
    }

    /// Times a prompt and then decoding. As in llama-bench, both start at the depth.
    async fn run(&mut self, args: &Bench) -> Result<()> {
        let depth = args.depth as usize;
        // This computes the context up to the depth, unless it is cached.
        self.probe.begin(depth + 1, depth, 0).await?;
        self.probe.next_token().await?;

        self.probe.begin(depth + args.prefill as usize, depth, 0).await?;
        let start = Instant::now();
        self.probe.next_token().await?;
        self.rates.prefill.push(rate(args.prefill, start.elapsed()));

        self.probe.begin(depth + 1, depth, args.decode as usize).await?;
        // The first token comes from the kernels for prompts.
        self.probe.next_token().await?;
        let worked_before = thread_time();
        let start = Instant::now();
        for _ in 0..args.decode {
            self.probe.next_token().await?;
        }
        self.rates.decode.push(rate(args.decode, start.elapsed()));
        self.rates.host.push(rate(args.decode, thread_time().saturating_sub(worked_before)));
        Ok(())
    }

    async fn figures(&mut self, args: &Bench) -> Result<Figures> {
        let dispatches = self.probe.plan(args.columns).await?;
        let bytes = dispatches.iter().map(|dispatch| dispatch.weight_bytes).sum();
        let decode = median(&self.rates.decode);
        let host = median(&self.rates.host);
        let (backend, _) = self.probe.device();
        let has_host_time = backend != Backend::Cpu && host.is_finite();
        Ok(Figures {
            prefill_tokens_per_second: median(&self.rates.prefill),
            decode_tokens_per_second: decode,
            decode_step_milliseconds: 1e3 / decode,
            host_step_milliseconds: has_host_time.then(|| 1e3 / host),
            weight_bytes_per_second: bytes as f64 * decode,
            weight_bytes_per_token: bytes,
            dispatches_per_token: dispatches.len(),
        })
    }
}

fn rate(count: u32, time: Duration) -> f64 {
    f64::from(count) / time.as_secs_f64()
}

/// How long this thread has run, or zero where the system does not tell.
///
/// A clock around a submission would not do, because a driver may wait for the GPU in it.
fn thread_time() -> Duration {
    // Linux brings the count up to date when a thread yields.
    thread::yield_now();
    let counts = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let nanoseconds = counts.split(' ').next().and_then(|first| first.parse().ok());
    Duration::from_nanos(nanoseconds.unwrap_or(0))
}

fn print_figures(label: &str, figures: &Figures) -> Result<()> {
    let mut out = io::stdout().lock();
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
    Ok(())
}

fn print_ratio(phase: &str, Ratio { ratio, low, high }: &Ratio) -> Result<()> {
    Ok(writeln!(io::stdout(), "{phase}: on is {ratio:.3} times as fast as off (95% interval {low:.3} to {high:.3})")?)
}
