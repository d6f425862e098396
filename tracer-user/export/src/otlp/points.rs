//! Metrics as OTLP messages.

use std::time::SystemTime;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::metrics::v1::exponential_histogram_data_point::Buckets;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::resource::v1::Resource;

use super::config::Aggregation;
use super::encode::{scope, text, unix_nanos};
use crate::metrics::{BOUNDS, Count, Histogram, Labels, Metric, Points};

/// The time that a point covers, in nanoseconds of the Unix epoch.
#[derive(Clone, Copy)]
struct Window {
    start: u64,
    end: u64,
}

/// Cumulative since `started`, so a request that is lost loses nothing.
pub fn request(
    resource: &Resource,
    started: SystemTime,
    snapshot: Vec<Metric>,
    aggregation: Aggregation,
) -> ExportMetricsServiceRequest {
    let window = Window { start: unix_nanos(started), end: unix_nanos(SystemTime::now()) };
    let mut metrics = Vec::new();
    for Metric { name, unit, description, points } in snapshot {
        let Some(data) = data(points, window, aggregation) else { continue };
        metrics.push(otlp::Metric {
            name: name.into(),
            description: description.into(),
            unit: unit.into(),
            data: Some(data),
            ..Default::default()
        });
    }
    let scope_metrics = vec![otlp::ScopeMetrics { scope: scope(), metrics, ..Default::default() }];
    let resource_metrics = vec![otlp::ResourceMetrics {
        resource: Some(resource.clone()),
        scope_metrics,
        ..Default::default()
    }];
    ExportMetricsServiceRequest { resource_metrics }
}

fn data(points: Points, window: Window, aggregation: Aggregation) -> Option<Data> {
    let aggregation_temporality = otlp::AggregationTemporality::Cumulative.into();
    Some(match points {
        Points::Histogram(points) if points.is_empty() => return None,
        Points::Counter(points) if points.is_empty() => return None,
        Points::Histogram(points) if aggregation == Aggregation::Exponential => {
            Data::ExponentialHistogram(otlp::ExponentialHistogram {
                data_points: points.into_iter().map(|point| exponential(point, window)).collect(),
                aggregation_temporality,
            })
        }
        Points::Histogram(points) => Data::Histogram(otlp::Histogram {
            data_points: points.into_iter().map(|point| explicit(point, window)).collect(),
            aggregation_temporality,
        }),
        Points::Gauge(points) => Data::Gauge(otlp::Gauge {
            data_points: points.into_iter().map(|point| number(point, window)).collect(),
        }),
        Points::Counter(points) => Data::Sum(otlp::Sum {
            data_points: points.into_iter().map(|point| count(point, window)).collect(),
            aggregation_temporality,
            is_monotonic: true,
        }),
    })
}

fn attributes(labels: Labels) -> Vec<KeyValue> {
    labels.into_iter().map(|(key, value)| text(key, value)).collect()
}

fn number((labels, value): (Labels, f64), window: Window) -> otlp::NumberDataPoint {
    otlp::NumberDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano: window.start,
        time_unix_nano: window.end,
        value: Some(otlp::number_data_point::Value::AsDouble(value)),
        ..Default::default()
    }
}

/// A series' own start tells a back end that its first value is all new.
fn count(Count { labels, value, since }: Count, window: Window) -> otlp::NumberDataPoint {
    number((labels, value), Window { start: since.map_or(window.start, unix_nanos), ..window })
}

fn explicit((labels, histogram): (Labels, Histogram), window: Window) -> otlp::HistogramDataPoint {
    otlp::HistogramDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano: window.start,
        time_unix_nano: window.end,
        count: histogram.count(),
        sum: Some(histogram.sum),
        bucket_counts: histogram.buckets.into(),
        explicit_bounds: BOUNDS.into(),
        exemplars: exemplars(&histogram),
        ..Default::default()
    }
}

fn exponential(
    (labels, histogram): (Labels, Histogram),
    window: Window,
) -> otlp::ExponentialHistogramDataPoint {
    let (offset, bucket_counts) = histogram.exponential.buckets();
    let (min, max) = histogram.exponential.range().unzip();
    otlp::ExponentialHistogramDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano: window.start,
        time_unix_nano: window.end,
        count: histogram.count(),
        sum: Some(histogram.sum),
        scale: histogram.exponential.scale(),
        zero_count: histogram.exponential.zero_count(),
        positive: Some(Buckets { offset, bucket_counts }),
        min,
        max,
        exemplars: exemplars(&histogram),
        ..Default::default()
    }
}

fn exemplars(histogram: &Histogram) -> Vec<otlp::Exemplar> {
    let mut exemplars = Vec::new();
    for exemplar in histogram.exemplars.iter().flatten() {
        exemplars.push(otlp::Exemplar {
            time_unix_nano: unix_nanos(exemplar.time),
            trace_id: exemplar.trace_id.into(),
            value: Some(otlp::exemplar::Value::AsDouble(exemplar.seconds)),
            ..Default::default()
        });
    }
    exemplars
}
