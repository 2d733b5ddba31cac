//! What `/metrics` reports.

use std::time::Instant;

use axum::http::StatusCode;
use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, Registry, Result, TextEncoder, core::Collector,
    exponential_buckets, histogram_opts, opts,
};
use tokmill::Usage;

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    running: IntGauge,
    waiting: IntGauge,
    healthy: IntGauge,
    steps: IntCounter,
    prompt_tokens: IntCounter,
    cached_tokens: IntCounter,
    generated_tokens: IntCounter,
    first_token_seconds: Histogram,
    reply_seconds: Histogram,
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
    pub fn new(slots: usize) -> Result<Self> {
        let registry = Registry::new_custom(Some("tokmill".into()), None)?;
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let seconds =
            |name, help| add(&registry, Histogram::with_opts(histogram_opts!(name, help, latency_buckets()?)));
        gauge("slots", "Replies that can be generated at once")?.set(slots as i64);
        let healthy = gauge("healthy", "0 if the device failed in the last step")?;
        healthy.set(1);
        let requests = opts!("requests_total", "Completion requests, by the status of their response");
        Ok(Self {
            requests: add(&registry, IntCounterVec::new(requests, &["status"]))?,
            running: gauge("requests_running", "Replies that are being generated")?,
            waiting: gauge("requests_waiting", "Requests that wait for a slot")?,
            healthy,
            steps: counter("steps_total", "Steps of the model, each of which reads the weights once")?,
            prompt_tokens: counter("prompt_tokens_total", "Tokens of the prompts that were begun")?,
            cached_tokens: counter("cached_tokens_total", "Those of them that were not computed again")?,
            generated_tokens: counter("generated_tokens_total", "Tokens of replies")?,
            first_token_seconds: seconds("first_token_seconds", "From a request to its first token")?,
            reply_seconds: seconds("reply_seconds", "From a request to the end of its reply")?,
            registry,
        })
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.get() == 1
    }

    pub fn set_load(&self, running: usize, waiting: usize) {
        self.running.set(running as i64);
        self.waiting.set(waiting as i64);
    }

    pub fn count_request(&self, status: StatusCode) {
        self.requests.with_label_values(&[status.as_str()]).inc();
    }

    pub fn count_step(&self, succeeded: bool) {
        self.steps.inc();
        self.healthy.set(succeeded.into());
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
