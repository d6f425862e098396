//! Attributes, spans and resources as OTLP messages.

use std::time::SystemTime;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_semantic_conventions::resource::{
    K8S_NODE_NAME, SERVICE_INSTANCE_ID, SERVICE_VERSION,
};

use termtrace_core::model::time::{Nanos, nanos};

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

pub fn text(key: &str, value: impl ToString) -> KeyValue {
    attribute(key, Value::StringValue(value.to_string()))
}

pub fn number(key: &str, value: impl Into<u64>) -> KeyValue {
    attribute(key, Value::IntValue(i64::try_from(value.into()).unwrap_or(i64::MAX)))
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

/// It has no parent and no attribute yet. Its id is random, so that no run repeats another's.
pub fn bare_span(trace_id: [u8; 16], name: String, start: u64, duration: Nanos) -> Span {
    const SAMPLED: u32 = 1;
    Span {
        trace_id: trace_id.into(),
        span_id: fastrand::u64(1..).to_be_bytes().into(),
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

pub fn scope() -> Option<InstrumentationScope> {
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
