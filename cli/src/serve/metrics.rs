//! What `/metrics` reports.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::http::StatusCode;
use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, Result, TextEncoder,
    core::Collector, exponential_buckets, histogram_opts, opts,
};
use tokmill::{Task, Usage};

use super::models::task_name;

pub struct Metrics {
    registry: Registry,
    /// Each rendering fills the models' gauges anew.
    rendering: Mutex<()>,
    requests: IntCounterVec,
    pub connections: IntGauge,
    pub body_bytes: IntGauge,
    slots: IntGauge,
    running: IntGauge,
    waiting: IntGauge,
    healthy: IntGauge,
    model_bytes: IntGaugeVec,
    model_loads: IntCounterVec,
    waiting_for_load: IntGauge,
    steps: IntCounter,
    prompt_tokens: IntCounter,
    cached_tokens: IntCounter,
    generated_tokens: IntCounter,
    first_token_seconds: Histogram,
    reply_seconds: Histogram,
    encodings_pending: IntGaugeVec,
    texts: IntCounterVec,
    cut_texts: IntCounterVec,
    text_tokens: IntCounterVec,
    encoding_seconds: HistogramVec,
}

/// What one text took to embed or to rank.
pub struct TextUsage {
    pub tokens: usize,
    pub is_cut: bool,
}

/// Counts as a request that runs or waits until it is dropped.
pub struct Pending(IntGauge);

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// The state of the models at one moment.
pub struct ModelGauges {
    pub is_healthy: bool,
    /// The name and the size of each that is in memory.
    pub bytes: Vec<(String, u64)>,
    pub waiting_for_load: usize,
}

/// One language model's part in the gauges that all of them share, until it is dropped.
pub struct Load {
    metrics: Arc<Metrics>,
    slots: i64,
    running: i64,
    waiting: i64,
}

impl Load {
    pub fn set(&mut self, running: usize, waiting: usize) {
        self.metrics.running.add(running as i64 - self.running);
        self.metrics.waiting.add(waiting as i64 - self.waiting);
        self.running = running as i64;
        self.waiting = waiting as i64;
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.set(0, 0);
        self.metrics.slots.sub(self.slots);
    }
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// Buckets that double from 25 ms to about seven minutes.
fn latency_buckets() -> Result<Vec<f64>> {
    exponential_buckets(0.025, 2.0, 15)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("tokmill".into()), None)?;
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let seconds =
            |name, help| add(&registry, Histogram::with_opts(histogram_opts!(name, help, latency_buckets()?)));
        let requests = opts!("requests_total", "Requests for a model, by the status of their response");
        let counter_by_task = |name, help| add(&registry, IntCounterVec::new(opts!(name, help), &["task"]));
        let model_bytes = opts!("model_bytes", "What each loaded model counts against the memory budget");
        let model_loads = opts!("model_loads_total", "Loads of each model");
        let pending = opts!("encodings_pending", "Requests to embed or rerank that run or wait");
        let latency = histogram_opts!("encoding_seconds", "From such a request to its result", latency_buckets()?);
        Ok(Self {
            requests: add(&registry, IntCounterVec::new(requests, &["status"]))?,
            connections: gauge("connections", "Open connections")?,
            body_bytes: gauge("body_bytes", "The part of --body-memory that is in use")?,
            slots: gauge("slots", "Replies that can be generated at once")?,
            running: gauge("requests_running", "Replies that are being generated")?,
            waiting: gauge("requests_waiting", "Requests that wait for a slot")?,
            healthy: gauge("healthy", "0 while a model has a fault")?,
            model_bytes: add(&registry, IntGaugeVec::new(model_bytes, &["model"]))?,
            model_loads: add(&registry, IntCounterVec::new(model_loads, &["model"]))?,
            waiting_for_load: gauge("requests_waiting_for_load", "Requests that wait for their model to be loaded")?,
            steps: counter("steps_total", "Steps of the model, each of which reads the weights once")?,
            prompt_tokens: counter("prompt_tokens_total", "Tokens of the prompts that were begun")?,
            cached_tokens: counter("cached_tokens_total", "Those of them that were not computed again")?,
            generated_tokens: counter("generated_tokens_total", "Tokens of replies")?,
            first_token_seconds: seconds("first_token_seconds", "From a request to its first token")?,
            reply_seconds: seconds("reply_seconds", "From a request to the end of its reply")?,
            encodings_pending: add(&registry, IntGaugeVec::new(pending, &["task"]))?,
            texts: counter_by_task("texts_total", "Texts that were embedded or ranked")?,
            cut_texts: counter_by_task("cut_texts_total", "Those of them that were cut to the model's limit")?,
            text_tokens: counter_by_task("text_tokens_total", "Tokens of those texts")?,
            encoding_seconds: add(&registry, HistogramVec::new(latency, &["task"]))?,
            registry,
            rendering: Mutex::default(),
        })
    }

    pub fn render(&self, models: &ModelGauges) -> Result<String> {
        let _turn = self.rendering.lock();
        self.healthy.set(models.is_healthy.into());
        self.waiting_for_load.set(models.waiting_for_load as i64);
        self.model_bytes.reset();
        for (name, bytes) in &models.bytes {
            self.model_bytes.with_label_values(&[name]).add(*bytes as i64);
        }
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn add_load(self: &Arc<Self>, slots: usize) -> Load {
        self.slots.add(slots as i64);
        Load { metrics: self.clone(), slots: slots as i64, running: 0, waiting: 0 }
    }

    pub fn count_load(&self, model: &str) {
        self.model_loads.with_label_values(&[model]).inc();
    }

    pub fn count_request(&self, status: StatusCode) {
        self.requests.with_label_values(&[status.as_str()]).inc();
    }

    pub fn count_step(&self) {
        self.steps.inc();
    }

    pub fn count_pending(&self, task: Task) -> Pending {
        let gauge = self.encodings_pending.with_label_values(&[task_name(task)]);
        gauge.inc();
        Pending(gauge)
    }

    pub fn count_encoding(&self, task: Task, texts: &[TextUsage], arrived: Instant) {
        let label = [task_name(task)];
        self.texts.with_label_values(&label).inc_by(texts.len() as u64);
        self.cut_texts.with_label_values(&label).inc_by(texts.iter().filter(|text| text.is_cut).count() as u64);
        self.text_tokens.with_label_values(&label).inc_by(texts.iter().map(|text| text.tokens as u64).sum());
        self.encoding_seconds.with_label_values(&label).observe(arrived.elapsed().as_secs_f64());
    }

    pub fn count_tokens(&self, before: Usage, now: Usage, arrived: Instant) {
        self.prompt_tokens.inc_by((now.prompt - before.prompt) as u64);
        self.cached_tokens.inc_by((now.cached - before.cached) as u64);
        self.generated_tokens.inc_by((now.generated - before.generated) as u64);
        if before.generated == 0 && now.generated > 0 {
            self.first_token_seconds.observe(arrived.elapsed().as_secs_f64());
        }
    }

    pub fn count_reply(&self, arrived: Instant) {
        self.reply_seconds.observe(arrived.elapsed().as_secs_f64());
    }
}
