//! OTLP export, on a thread of its own: a collector that is slow or down never holds up tracing.

mod advice;
mod answer;
mod config;
mod connect;
mod encode;
mod endpoint;
mod heading;
pub mod held;
mod notices;
mod points;
mod proxy;
mod queue;
mod reply;
mod screen;
mod shapes;
pub mod spans;
mod transport;
mod waits;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::Span;
use tokio::sync::{Notify, watch};

use super::metrics::{Metric, Metrics, Points};
use config::Aggregation;
pub use config::{Config, ConfigError};
use notices::Notices;
use queue::Queue;
use spans::Traces;
use termtrace_core::holds;
use termtrace_core::model::cause::Outcome;
use termtrace_core::model::report::Report;
use termtrace_core::wire::Runbook;
use transport::{Failure, Receipt, Transport};

/// How long an exit waits for the collector.
const FLUSH_LIMIT: Duration = Duration::from_millis(3500);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot start the exporter: {0}")]
    Thread(#[from] std::io::Error),
}

pub(crate) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Backlog {
    queue: Queue,
    /// Spans in the request that is being tried.
    in_flight: usize,
    failing: bool,
}

struct Shared {
    backlog: Mutex<Backlog>,
    more: Notify,
    metrics: Arc<Mutex<Metrics>>,
    resource: Resource,
}

pub struct Exporter {
    /// `None` when only metrics are exported.
    traces: Option<Traces>,
    shared: Arc<Shared>,
    stop: watch::Sender<bool>,
    thread: JoinHandle<()>,
}

impl Exporter {
    pub fn start(
        config: Config,
        node: &str,
        metrics: Arc<Mutex<Metrics>>,
        runbook: Runbook,
    ) -> Result<Self, StartError> {
        let for_spans = config.traces.map(Transport::new).transpose()?;
        let for_metrics = config.metrics.map(Transport::new).transpose()?;
        let traces = for_spans.as_ref().map(|_| Traces::new(runbook));
        let resource = encode::resource(node, &config.resource);
        let shared =
            Arc::new(Shared { backlog: Mutex::default(), more: Notify::new(), metrics, resource });
        let (stop, stopping) = watch::channel(false);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let own = Arc::clone(&shared);
        let (interval, histograms) = (config.metric_interval, config.histograms);
        let thread = std::thread::Builder::new().name("otlp".into()).spawn(move || {
            let sending = async {
                tokio::join!(
                    own.send_spans(for_spans, &stopping),
                    own.send_metrics(for_metrics, interval, histograms, &stopping)
                )
            };
            let giving_up = async {
                stopped(&stopping).await;
                tokio::time::sleep(FLUSH_LIMIT).await;
            };
            runtime.block_on(async {
                tokio::select! { _ = sending => {} () = giving_up => {} }
            });
            // A name look-up may still hang on its thread.
            runtime.shutdown_background();
        })?;
        Ok(Self { traces, shared, stop, thread })
    }

    pub fn exports_traces(&self) -> bool {
        self.traces.is_some()
    }

    /// Goes on from an earlier run, which has sent the spans of `reports`.
    pub fn resume(&mut self, reports: &[Report]) {
        if let Some(traces) = &mut self.traces {
            traces.resume(reports);
        }
    }

    pub fn add(&mut self, report: &Report) {
        let Some(spans) = self
            .traces
            .as_mut()
            .map(|traces| traces.spans(report))
            .filter(|spans| !spans.is_empty())
        else {
            return;
        };
        let is_clean =
            matches!(report, Report::Finished(teardown) if teardown.outcome == Outcome::Clean);
        self.push(spans, is_clean);
    }

    pub fn add_held(&mut self, report: &holds::watch::Report) {
        let Some(traces) = &self.traces else { return };
        let spans = held::spans(report, traces.runbook());
        if !spans.is_empty() {
            self.push(spans, false);
        }
    }

    fn push(&self, spans: Vec<Span>, is_clean: bool) {
        let dropped = lock(&self.shared.backlog).queue.push(spans, is_clean);
        lock(&self.shared.metrics).spans_dropped += dropped as u64;
        self.shared.more.notify_one();
    }

    /// Whether the last attempt to send spans has failed.
    pub fn is_failing(&self) -> bool {
        lock(&self.shared.backlog).failing
    }

    /// Blocks while the queue is crowded, unless the collector is failing.
    pub fn wait_for_room(&self) {
        let is_crowded = |backlog: MutexGuard<Backlog>| {
            backlog.queue.len > queue::MOST_SPANS / 8 && !backlog.failing
        };
        while is_crowded(lock(&self.shared.backlog)) && !self.thread.is_finished() {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Sends what is left, for a few seconds at most.
    pub fn finish(self) {
        self.stop.send_replace(true);
        let _ = self.thread.join();
        let backlog = lock(&self.shared.backlog);
        let unsent = (backlog.queue.len + backlog.in_flight) as u64
            + lock(&self.shared.metrics).spans_dropped;
        if unsent > 0 {
            log::warn!("{unsent} spans did not reach the collector");
        }
    }
}

async fn stopped(stopping: &watch::Receiver<bool>) {
    // An error means that the exporter was dropped, which is a stop too.
    let _ = stopping.clone().wait_for(|stop| *stop).await;
}

impl Shared {
    async fn send_spans(&self, transport: Option<Transport>, stopping: &watch::Receiver<bool>) {
        let Some(transport) = transport else { return };
        let mut notices = Notices::new(transport.destination());
        loop {
            let spans = lock(&self.backlog).queue.take_request();
            if spans.is_empty() {
                tokio::select! {
                    biased;
                    () = self.more.notified() => continue,
                    () = stopped(stopping) => return,
                }
            }
            let count = spans.len();
            lock(&self.backlog).in_flight = count;
            let receipt = self.deliver(&transport, spans, &mut notices, stopping).await;
            let lost = receipt.map_or(count as u64, |receipt| receipt.rejected);
            lock(&self.metrics).spans_dropped += lost;
            lock(&self.backlog).in_flight = 0;
        }
    }

    /// Tries until the collector takes the spans, or refuses them for good.
    async fn deliver(
        &self,
        transport: &Transport,
        spans: Vec<Span>,
        notices: &mut Notices,
        stopping: &watch::Receiver<bool>,
    ) -> Option<Receipt> {
        let count = spans.len();
        let request = encode::traces(&self.resource, spans);
        let mut pause = FIRST_RETRY;
        loop {
            let result = transport.send(&request, count).await;
            note(notices, &result);
            lock(&self.backlog).failing = result.is_err();
            let asked = match result {
                Ok(receipt) => return Some(receipt),
                Err(failure) => failure.retry_after?,
            };
            // The jitter keeps a fleet from returning all at once.
            let wait = asked.min(LONGEST_THROTTLE).max(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
            if !asked.is_zero() {
                // An exit does not shorten the collector's own wait, and `FLUSH_LIMIT` still holds.
                tokio::time::sleep(wait).await;
            } else if *stopping.borrow() {
                return None;
            } else {
                let _ = tokio::time::timeout(wait, stopped(stopping)).await;
            }
            pause = (2 * pause).min(LONGEST_RETRY);
        }
    }

    /// Never retried: the next request holds all that this one did.
    async fn send_metrics(
        &self,
        transport: Option<Transport>,
        interval: Duration,
        histograms: Aggregation,
        stopping: &watch::Receiver<bool>,
    ) {
        let Some(transport) = transport else { return };
        let mut notices = Notices::new(transport.destination());
        let (mut wait, mut is_last) = (interval, false);
        while !is_last {
            is_last = tokio::time::timeout(wait, stopped(stopping)).await.is_ok();
            let (started, snapshot) = {
                let metrics = lock(&self.metrics);
                (metrics.started, metrics.snapshot())
            };
            let count = snapshot.iter().map(count_points).sum();
            let request = points::request(&self.resource, started, snapshot, histograms);
            let result = transport.send(&request, count).await;
            note(&mut notices, &result);
            wait = interval;
            match result {
                Ok(receipt) => lock(&self.metrics).data_points_rejected += receipt.rejected,
                Err(Failure { retry_after, .. }) => {
                    wait = wait.max(retry_after.unwrap_or_default().min(LONGEST_THROTTLE));
                }
            }
        }
    }
}

fn count_points(metric: &Metric) -> usize {
    match &metric.points {
        Points::Histogram(points) => points.len(),
        Points::Gauge(points) => points.len(),
        Points::Counter(points) => points.len(),
    }
}

fn note(notices: &mut Notices, result: &Result<Receipt, Failure>) {
    for (level, line) in notices.about(result, Instant::now()) {
        log::log!(level, "{line}");
    }
}
