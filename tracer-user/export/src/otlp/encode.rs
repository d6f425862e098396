//! Attributes, resources and metrics as OTLP messages.

use std::time::SystemTime;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue,
};
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_semantic_conventions::resource::{
    K8S_NODE_NAME, SERVICE_INSTANCE_ID, SERVICE_VERSION,
};

use crate::metrics::{BOUNDS, Histogram, Labels, Metric, Points};
use termtrace_core::model::time::{Nanos, nanos};

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

pub fn text(key: &str, value: impl ToString) -> KeyValue {
    attribute(key, Value::StringValue(value.to_string()))
}

pub fn number(key: &str, value: u32) -> KeyValue {
    attribute(key, Value::IntValue(value.into()))
}

pub fn flag(key: &str, value: bool) -> KeyValue {
    attribute(key, Value::BoolValue(value))
}

pub fn list(key: &str, items: &[String]) -> KeyValue {
    let values = items
        .iter()
        .map(|item| AnyValue { value: Some(Value::StringValue(item.clone())) })
        .collect();
    attribute(key, Value::ArrayValue(ArrayValue { values }))
}

pub fn unix_nanos(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, nanos)
}

/// It has no parent and no attribute yet.
pub fn bare_span(
    trace_id: [u8; 16],
    id: [u8; 8],
    name: String,
    start: u64,
    duration: Nanos,
) -> Span {
    const SAMPLED: u32 = 1;
    Span {
        trace_id: trace_id.into(),
        span_id: id.into(),
        flags: SAMPLED,
        name,
        kind: SpanKind::Internal.into(),
        start_time_unix_nano: start,
        end_time_unix_nano: start.saturating_add(duration),
        ..Default::default()
    }
}

/// `overrides` are from the `OTEL_*` variables.
pub fn resource(node: &str, overrides: &[(String, String)]) -> Resource {
    let pair =
        |key: &str, value: &str| opentelemetry::KeyValue::new(key.to_owned(), value.to_owned());
    // A watcher has no node, and there is one for a cluster.
    let own = match node {
        "" => vec![pair(SERVICE_INSTANCE_ID, "watch")],
        _ => vec![pair(SERVICE_INSTANCE_ID, node), pair(K8S_NODE_NAME, node)],
    };
    let merged = opentelemetry_sdk::Resource::builder_empty()
        .with_service_name("termtrace")
        .with_attribute(pair(SERVICE_VERSION, env!("CARGO_PKG_VERSION")))
        .with_attributes(own)
        .with_attributes(overrides.iter().map(|(key, value)| pair(key, value)))
        .build();
    let mut attributes = ResourceAttributesWithSchema::from(&merged).attributes.0;
    // The SDK keeps them in a hash map, and two runs should send the same.
    attributes.sort_by(|one, other| one.key.cmp(&other.key));
    Resource { attributes, ..Default::default() }
}

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: "termtrace".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    })
}

pub fn traces(resource: &Resource, spans: Vec<Span>) -> ExportTraceServiceRequest {
    let scope_spans = vec![ScopeSpans { scope: scope(), spans, ..Default::default() }];
    ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(resource.clone()),
            scope_spans,
            ..Default::default()
        }],
    }
}

/// Cumulative since `started`, so a request that is lost loses nothing.
pub fn metrics(
    resource: &Resource,
    started: SystemTime,
    snapshot: Vec<Metric>,
) -> ExportMetricsServiceRequest {
    let window = (unix_nanos(started), unix_nanos(SystemTime::now()));
    let metrics = snapshot.into_iter().filter_map(|found| metric(found, window)).collect();
    let scope_metrics = vec![otlp::ScopeMetrics { scope: scope(), metrics, ..Default::default() }];
    let resource_metrics = vec![otlp::ResourceMetrics {
        resource: Some(resource.clone()),
        scope_metrics,
        ..Default::default()
    }];
    ExportMetricsServiceRequest { resource_metrics }
}

fn metric(
    metric: Metric,
    (start_time_unix_nano, time_unix_nano): (u64, u64),
) -> Option<otlp::Metric> {
    let aggregation_temporality = otlp::AggregationTemporality::Cumulative.into();
    let attributes =
        |labels: Labels| labels.into_iter().map(|(key, value)| text(key, value)).collect();
    let number = |(labels, value)| otlp::NumberDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano,
        time_unix_nano,
        value: Some(otlp::number_data_point::Value::AsDouble(value)),
        ..Default::default()
    };
    let distribution = |(labels, histogram): (Labels, Histogram)| otlp::HistogramDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano,
        time_unix_nano,
        count: histogram.buckets.iter().sum(),
        sum: Some(histogram.sum),
        bucket_counts: histogram.buckets.into(),
        explicit_bounds: BOUNDS.into(),
        exemplars: histogram
            .exemplars
            .iter()
            .flatten()
            .map(|exemplar| otlp::Exemplar {
                time_unix_nano: unix_nanos(exemplar.time),
                trace_id: exemplar.trace_id.into(),
                value: Some(otlp::exemplar::Value::AsDouble(exemplar.seconds)),
                ..Default::default()
            })
            .collect(),
        ..Default::default()
    };
    let data = match metric.points {
        Points::Histogram(points) if points.is_empty() => return None,
        Points::Counter(points) if points.is_empty() => return None,
        Points::Histogram(points) => otlp::metric::Data::Histogram(otlp::Histogram {
            data_points: points.into_iter().map(distribution).collect(),
            aggregation_temporality,
        }),
        Points::Gauge(points) => otlp::metric::Data::Gauge(otlp::Gauge {
            data_points: points.into_iter().map(number).collect(),
        }),
        Points::Counter(points) => otlp::metric::Data::Sum(otlp::Sum {
            data_points: points.into_iter().map(number).collect(),
            aggregation_temporality,
            is_monotonic: true,
        }),
    };
    Some(otlp::Metric {
        name: metric.name.into(),
        description: metric.description.into(),
        unit: metric.unit.into(),
        data: Some(data),
        ..Default::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_the_users_attributes_wins_over_termtraces_own() {
        let overrides = [("service.name", "first"), ("team", "infra"), ("service.name", "last")];
        let merged =
            resource("worker-3", &overrides.map(|(key, value)| (key.into(), value.into())));
        let expected = [
            text("k8s.node.name", "worker-3"),
            text("service.instance.id", "worker-3"),
            text("service.name", "last"),
            text("service.version", env!("CARGO_PKG_VERSION")),
            text("team", "infra"),
        ];
        assert_eq!(merged.attributes, expected);
    }
}
