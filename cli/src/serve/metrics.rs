//! What `/metrics` reports.

use std::{
    collections::HashSet,
    sync::{Mutex, PoisonError},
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
    requests: IntCounterVec,
    pub connections: IntGauge,
    pub body_bytes: IntGauge,
    slots: IntGauge,
    running: IntGauge,
    waiting: IntGauge,
    healthy: IntGauge,
    /// The names of the tasks whose model failed in its last step.
    failing: Mutex<HashSet<&'static str>>,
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
        let healthy = gauge("healthy", "0 if the device failed in the last step")?;
        healthy.set(1);
        let requests = opts!("requests_total", "Requests for a model, by the status of their response");
        let counter_by_task = |name, help| add(&registry, IntCounterVec::new(opts!(name, help), &["task"]));
        let pending = opts!("encodings_pending", "Requests to embed or rerank that run or wait");
        let latency = histogram_opts!("encoding_seconds", "From such a request to its result", latency_buckets()?);
        Ok(Self {
            requests: add(&registry, IntCounterVec::new(requests, &["status"]))?,
            connections: gauge("connections", "Open connections")?,
            body_bytes: gauge("body_bytes", "The part of --body-memory that is in use")?,
            slots: gauge("slots", "Replies that can be generated at once")?,
            running: gauge("requests_running", "Replies that are being generated")?,
            waiting: gauge("requests_waiting", "Requests that wait for a slot")?,
            healthy,
            failing: Mutex::default(),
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
        })
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.get() == 1
    }

    pub fn set_slots(&self, slots: usize) {
        self.slots.set(slots as i64);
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
        self.set_health(Task::Generate, succeeded);
    }

    /// One model's success does not make up for another's failure.
    pub fn set_health(&self, task: Task, is_healthy: bool) {
        let mut failing = self.failing.lock().unwrap_or_else(PoisonError::into_inner);
        if is_healthy {
            failing.remove(task_name(task));
        } else {
            failing.insert(task_name(task));
        }
        self.healthy.set(failing.is_empty().into());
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
        self.set_health(task, true);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_is_unhealthy_until_the_model_that_failed_succeeds() {
        let metrics = Metrics::new().unwrap();
        metrics.set_health(Task::Embed, false);
        metrics.count_step(true);
        assert!(!metrics.is_healthy());
        metrics.count_encoding(Task::Embed, &[], Instant::now());
        assert!(metrics.is_healthy());
    }
}
