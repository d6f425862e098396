//! The export, as a collector receives it.

use std::collections::BTreeSet;

use anyhow::Result;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use xtask::faults::{self, healthy};
use xtask::lab::Lab;
use xtask::otel_tui::OtelTui;
use xtask::tracer::{Tracer, termtrace};

use crate::collector::{Collector, Received, attribute};
use crate::delete;

fn exporting(lab: &Lab, endpoint: &str, variables: &[(&str, &str)]) -> Result<Tracer> {
    let mut command = termtrace(lab)?;
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("OTEL_METRIC_EXPORT_INTERVAL", "200")
        .env("NODE_NAME", "node-7");
    command
        .envs(variables.iter().map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_{name}"), value)));
    Tracer::start_with(command, &[])
}

fn named(received: &Received, name: &str) -> Option<Span> {
    received.spans.iter().find(|span| span.name == name).cloned()
}

/// The names of the spans whose parent has not come, if they name one at all.
fn roots(received: &Received) -> BTreeSet<&str> {
    let ids: BTreeSet<&Vec<u8>> = received.spans.iter().map(|span| &span.span_id).collect();
    let roots = received.spans.iter().filter(|span| !ids.contains(&span.parent_span_id));
    roots
        .inspect(|span| assert!(span.parent_span_id.is_empty(), "{} lacks its parent", span.name))
        .map(|span| span.name.as_str())
        .collect()
}

fn data<'a>(received: &'a Received, name: &str) -> Option<&'a Data> {
    received.metrics.iter().find(|metric| metric.name == name)?.data.as_ref()
}

fn gauge(received: &Received, name: &str) -> Option<f64> {
    let Data::Gauge(gauge) = data(received, name)? else { return None };
    gauge
        .data_points
        .iter()
        .map(|point| if let Value::AsDouble(value) = point.value? { Some(value) } else { None })
        .sum()
}

#[test]
fn a_stuck_step_is_an_error_span_while_the_pod_is_still_stuck() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    let tracer = exporting(&lab, &collector.endpoint, &[])?;
    let fault = faults::threaded_cgroup(&lab, "vm")?;

    let marker = collector.wait("the marker", |received| named(received, "delete stuck"))?;
    assert_eq!(marker.status.as_ref().map(|status| status.code()), Some(StatusCode::Error));
    assert_eq!(attribute(&marker.attributes, "error.type"), Some("threaded-cgroup"));
    let finding = tracer.stuck(&fault.pod)?;
    for (key, field) in [
        ("termtrace.certainty", &finding["certainty"]),
        ("termtrace.culprit.path", &finding["culprit"]["path"]),
        ("termtrace.runbook", &finding["runbook"]),
    ] {
        assert_eq!(attribute(&marker.attributes, key), field.as_str(), "{key}");
    }
    assert_eq!(attribute(&marker.attributes, "termtrace.stuck.since"), finding["since"].as_str());
    assert_eq!(
        finding["trace_id"],
        marker.trace_id.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
    );
    collector.wait("the gauge", |received| {
        gauge(received, "termtrace.steps.stuck").filter(|count| *count == 1.0)
    })?;
    {
        let received = collector.received();
        assert!(gauge(&received, "termtrace.steps.stuck.oldest_age").is_some_and(|age| age >= 4.0));
        assert!(
            named(&received, "grace").is_some()
                && named(&received, "delete").is_none()
                && named(&received, "teardown").is_none()
        );
        assert_eq!(roots(&received), ["default/vm stuck: threaded-cgroup"].into());
        // The steps that have ended are counted already.
        let Some(Data::Histogram(steps)) = data(&received, "termtrace.step.duration") else {
            panic!("no histogram")
        };
        assert_eq!(
            steps
                .data_points
                .iter()
                .map(|point| (point.count, point.attributes.len()))
                .collect::<Vec<_>>(),
            [(1, 1); 4]
        );
    }

    (fault.lift)(&lab)?;
    tracer.teardown(&fault.pod)?;
    tracer.stop()?;
    let received = collector.received();
    let ids: BTreeSet<&Vec<u8>> = received.spans.iter().map(|span| &span.span_id).collect();
    assert_eq!(ids.len(), received.spans.len(), "an id was sent twice");
    for span in &received.spans {
        assert_eq!(
            (&span.trace_id, attribute(&span.attributes, "k8s.pod.uid")),
            (&marker.trace_id, Some(&*fault.pod.uid))
        );
    }
    assert_eq!(roots(&received), ["default/vm stuck: threaded-cgroup", "teardown"].into());
    assert_eq!(
        attribute(&named(&received, "teardown").unwrap().attributes, "termtrace.outcome"),
        Some("recovered")
    );
    assert_eq!(
        attribute(
            &named(&received, "containerd.task.v2.Task/Kill").unwrap().attributes,
            "rpc.system.name"
        ),
        Some("ttrpc")
    );
    assert_eq!(attribute(&received.resource, "k8s.node.name"), Some("node-7"));
    assert_eq!(gauge(&received, "termtrace.steps.stuck"), Some(0.0));
    assert!(
        ["termtrace.teardown.duration", "termtrace.dropped", "termtrace.cpu.time"]
            .iter()
            .all(|name| data(&received, name).is_some())
    );
    Ok(())
}

#[test]
fn both_protocols_work_with_tls_headers_and_gzip() -> Result<()> {
    let (lab, folder) = (Lab::start()?, tempfile::tempdir()?);
    let certificate = folder.path().join("cert.pem").display().to_string();
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::start(Some(folder.path()))?;
        let variables = [
            ("PROTOCOL", protocol),
            ("HEADERS", "authorization=Bearer%20abc"),
            ("COMPRESSION", "gzip"),
            ("CERTIFICATE", &certificate),
        ];
        let (trusting, wary) = (
            exporting(&lab, &collector.endpoint, &variables)?,
            exporting(&lab, &collector.endpoint, &variables[..3])?,
        );
        delete(&lab, &trusting, &lab.run_pod(&healthy("web"))?)?;
        assert!(!trusting.stop()?.log.contains("cannot send"));
        let log = wary.stop()?.log;
        assert!(
            log.contains("cannot send spans") && log.contains("certificate"),
            "{protocol}: {log}"
        );

        let received = collector.received();
        assert_eq!(
            received.spans.iter().filter(|span| span.name == "teardown").count(),
            1,
            "{protocol}"
        );
        assert!(
            received.headers["authorization"] == "Bearer abc"
                && data(&received, "termtrace.step.duration").is_some()
        );
    }
    Ok(())
}

#[test]
fn an_outage_loses_nothing_and_a_refusal_is_not_retried() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    let tracer = exporting(&lab, &collector.endpoint, &[])?;
    for (status, name, tries) in [(400, "refused", 1), (503, "delayed", 4)] {
        collector.received().refuse_with = Some(status);
        delete(&lab, &tracer, &lab.run_pod(&healthy(name))?)?;
        collector.wait("the attempts", |received| (received.refused >= tries).then_some(()))?;
    }
    collector.received().refuse_with = None;
    collector.wait("the trace", |received| named(received, "teardown"))?;
    assert!(tracer.stop()?.log.contains("spans did not reach the collector"));
    assert!(
        collector
            .received()
            .spans
            .iter()
            .all(|span| attribute(&span.attributes, "k8s.pod.name") == Some("delayed"))
    );
    Ok(())
}

fn dropped(received: &Received, reason: &str) -> Option<f64> {
    let Data::Sum(sum) = data(received, "termtrace.dropped")? else { return None };
    let mut points = sum.data_points.iter();
    let point =
        points.find(|point| attribute(&point.attributes, "termtrace.reason") == Some(reason))?;
    if let Value::AsDouble(value) = point.value? { Some(value) } else { None }
}

#[test]
fn what_a_collector_rejects_is_told_once_and_counted() -> Result<()> {
    let lab = Lab::start()?;
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::start(None)?;
        collector.received().rejects = Some(2);
        let tracer = exporting(&lab, &collector.endpoint, &[("PROTOCOL", protocol)])?;
        delete(&lab, &tracer, &lab.run_pod(&healthy("web"))?)?;
        collector.wait("the counts", |received| {
            (dropped(received, "spans")? == 2.0 && dropped(received, "data-points")? >= 4.0)
                .then_some(())
        })?;
        let log = tracer.stop()?.log;
        for line in ["rejected 2 spans: too old", "data points: too old", " 2 spans did not reach"]
        {
            assert_eq!(log.matches(line).count(), 1, "{protocol}: {log}");
        }
        let received = collector.received();
        assert_eq!(received.spans.iter().filter(|span| span.name == "teardown").count(), 1);
    }
    Ok(())
}

#[test]
fn both_protocols_pass_through_a_proxys_tunnel() -> Result<()> {
    let (lab, folder) = (Lab::start()?, tempfile::tempdir()?);
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::start(Some(folder.path()))?;
        let mut command = termtrace(&lab)?;
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", "https://me:a%40b@collector.lab.test/v1/traces")
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", folder.path().join("cert.pem"))
            .env("HTTPS_PROXY", format!("http://other:secret@{}", collector.proxy()?))
            .env("NO_PROXY", "elsewhere.test");
        let tracer = Tracer::start_with(command, &[])?;
        delete(&lab, &tracer, &lab.run_pod(&healthy("web"))?)?;
        let log = tracer.stop()?.log;
        let received = collector.received();
        assert!(named(&received, "teardown").is_some(), "{protocol}: {log}");
        assert_eq!(received.headers["authorization"], "Basic bWU6YUBi");
        assert!(!received.headers.contains_key("proxy-authorization"));
    }
    Ok(())
}

#[test]
fn otel_tui_shows_the_trace() -> Result<()> {
    for protocol in ["http/protobuf", "http/json", "grpc"] {
        let lab = Lab::start()?;
        let tui = OtelTui::start(&lab)?;
        let port = if protocol == "grpc" { tui.grpc_port } else { tui.http_port };
        let variables = [
            ("PROTOCOL", protocol),
            ("METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "base2_exponential_bucket_histogram"),
        ];
        let tracer = exporting(&lab, &format!("http://127.0.0.1:{port}"), &variables)?;
        tracer.stuck(&faults::threaded_cgroup(&lab, "vm")?.pod)?;
        let log = tracer.stop()?.log;
        assert!(!log.contains("cannot send"), "{protocol}: {log}");
        tui.shows(&["termtrace"])?;
        tui.press("Enter")?;
        tui.shows(&[
            "teardown",
            "default/vm stuck",
            "grace",
            "delete stuck",
            "containerd.task.v2.Task",
        ])?;
    }
    Ok(())
}
