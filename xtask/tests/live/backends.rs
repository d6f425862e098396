//! The dashboards, alerts and documented queries, against the programs that they are for.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde_json::{Value, json};
use xtask::backends::jaeger::Jaeger;
use xtask::backends::prometheus::{self, Prometheus};
use xtask::backends::queries::Queries;
use xtask::backends::server::{Server, free_ports};
use xtask::backends::{deployed, docker_compose, traceql};
use xtask::faults::{self, healthy, pod_running};
use xtask::feed::Feed;
use xtask::lab::api_server::User;
use xtask::lab::{ContainerSpec, Lab, Pod, PodSpec, wait_for};
use xtask::tools::run;
use xtask::tracer::{Tracer, binary, patience, stuck_after, termtrace};

use crate::collector::{Collector, attribute};
use crate::delete;

/// The manual's examples name this node, the pod `default/db-0` and the namespace `prod`.
const NODE: &str = "node-7";
const HEADING: &str = "default/db-0 stuck: threaded-cgroup";

fn exporting(lab: &Lab, collector: &Collector) -> Result<Command> {
    let mut command = termtrace(lab)?;
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint).env("NODE_NAME", NODE);
    Ok(command)
}

fn stubborn() -> PodSpec {
    pod_running("web", &["stubborn"]).namespace("prod").grace(1)
}

/// Its shell leaves at the stop signal, and does not pass that on to its worker.
fn careless(lab: &Lab) -> Result<Pod> {
    let script = "trap 'exit 0' TERM; lab-helper stubborn & wait";
    let spec = PodSpec::new("careless").container(ContainerSpec::new("app", &["sh", "-c", script]));
    let pod = lab.run_pod(&spec)?;
    faults::until(lab, &format!("grep -q ready {}", pod.containers[0].log.display()))?;
    Ok(pod)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn tag(value: &AnyValue) -> String {
    match &value.value {
        Some(any_value::Value::StringValue(text)) => text.clone(),
        Some(any_value::Value::BoolValue(flag)) => flag.to_string(),
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        Some(any_value::Value::ArrayValue(list)) => {
            Value::from_iter(list.values.iter().map(tag)).to_string()
        }
        other => panic!("termtrace sends no such attribute: {other:?}"),
    }
}

/// By OpenTelemetry's mapping, in which the resource's attributes become tags too.
fn zipkin(span: &Span, resource: &[KeyValue]) -> Value {
    let attributes = resource.iter().chain(&span.attributes);
    let tags = attributes.filter_map(|pair| Some((pair.key.clone(), tag(pair.value.as_ref()?))));
    let failure = span.status.iter().filter(|status| status.code() == StatusCode::Error);
    let error = failure.map(|status| ("error".to_owned(), status.message.clone()));
    json!({
        "traceId": hex(&span.trace_id),
        "id": hex(&span.span_id),
        "parentId": (!span.parent_span_id.is_empty()).then(|| hex(&span.parent_span_id)),
        "name": span.name,
        "timestamp": span.start_time_unix_nano / 1000,
        "duration": (span.end_time_unix_nano - span.start_time_unix_nano) / 1000,
        "localEndpoint": {"serviceName": attribute(resource, "service.name")},
        "tags": Value::from_iter(tags.chain(error)),
    })
}

#[test]
fn jaeger_finds_a_stuck_teardown_by_its_tags_while_it_is_stuck() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    let jaeger = Jaeger::start(&lab)?;
    let tracer = Tracer::start_with(exporting(&lab, &collector)?, &[])?;
    let fault = faults::threaded_cgroup(&lab, "db-0")?;
    delete(&lab, &tracer, &lab.run_pod(&healthy("quick"))?)?;
    let trace_of = |object: Value| object["trace_id"].as_str().map(str::to_owned).context("no id");
    let forced = trace_of(delete(&lab, &tracer, &lab.run_pod(&stubborn())?)?)?;
    let stuck = trace_of(tracer.stuck(&fault.pod)?)?;

    let forward = || {
        let mut received = collector.received();
        let spans = std::mem::take(&mut received.spans);
        jaeger.add(&spans.iter().map(|span| zipkin(span, &received.resource)).collect())
    };
    let searches = Queries::read(NODE)?.jaeger;
    assert!(searches.len() >= 10, "{searches:?}");
    for search in searches {
        let (trace, clicked_cell) =
            if search.contains("forced") { (&forced, "prod") } else { (&stuck, "threaded-cgroup") };
        let search = search.replace("${__value.raw}", clicked_cell);
        wait_for(&search, patience(), || {
            forward()?;
            let found = jaeger.search(&search)?;
            ensure!(found == BTreeSet::from([trace.clone()]), "it finds {found:?}, not {trace}");
            Ok(())
        })?;
    }

    let span_names = |wanted: &[&str]| {
        wait_for("the trace's spans", patience(), || {
            forward()?;
            let spans = jaeger.spans(&stuck)?;
            let names: Vec<Value> =
                spans.iter().map(|span| span["operationName"].clone()).collect();
            ensure!(wanted.iter().all(|name| names.contains(&json!(name))), "{names:?}");
            for span in &spans {
                let parent = &span["references"][0]["spanID"];
                let is_root =
                    [HEADING, "teardown"].iter().any(|name| span["operationName"] == *name);
                let has_parent = spans.iter().any(|other| other["spanID"] == *parent);
                ensure!(if is_root { parent.is_null() } else { has_parent }, "{span:#}");
            }
            Ok(names)
        })
    };
    assert!(
        !span_names(&[HEADING, "signal", "grace", "delete stuck"])?.contains(&json!("teardown"))
    );
    (fault.lift)(&lab)?;
    let names = span_names(&["teardown", "delete", "network"])?;
    assert_eq!(names.iter().filter(|name| *name == "grace").count(), 1);
    Ok(())
}

#[test]
fn every_dashboard_query_has_data_in_a_prometheus_that_scraped_the_agent() -> Result<()> {
    let (lab, state, [port]) = (Lab::start()?, tempfile::tempdir()?, free_ports()?);
    // Only an exported trace becomes an exemplar.
    let collector = Collector::start(None)?;
    let mut command = exporting(&lab, &collector)?;
    command.args(["agent", "-o", "json", "--stuck-after", stuck_after()]);
    command.arg(format!("--listen=127.0.0.1:{port}")).arg("--state-dir").arg(state.path());
    let agent = Server::start(&mut command, port, "/readyz")?;
    let prometheus = Prometheus::start(&lab, port)?;
    let has_data = |query: &str| {
        wait_for(query, patience(), || {
            let series = prometheus.query(query)?;
            ensure!(!series.is_empty(), "no data");
            Ok(series)
        })
        .with_context(|| agent.log())
    };

    faults::threaded_cgroup(&lab, "db-0")?;
    // Twice, with a scrape between, as a rate needs a series to grow.
    for round in 1..=2 {
        for pod in [careless(&lab)?, lab.run_pod(&stubborn())?] {
            lab.delete_pod(&pod).wait(patience())?;
        }
        has_data(&format!("sum(termtrace_teardown_duration_seconds_count) == {}", 2 * round))?;
    }

    let (mut queries, metrics) = (Queries::read(NODE)?.promql, agent.get("/metrics")?);
    queries.retain(|query| !query.is_about_the_watcher());
    assert!(queries.len() >= 40, "only {} queries were read", queries.len());
    for query in &queries {
        let expression = &query.expression;
        let series = has_data(expression)?;
        for label in query.labels() {
            assert!(metrics.contains(&format!("{label}=\"")), "{expression}: no label {label}");
        }
        if expression.contains("forced_total") {
            assert_eq!(series[0].1, 2.0, "the first kill counts too: {expression}");
        }
        if expression.split("termtrace_").nth(1).is_some_and(|it| it.starts_with("casualties_proc"))
        {
            assert_eq!(series[0].1, 2.0, "the first worker counts too: {expression}");
        }
        if query.has_exemplars {
            let (traces, printed) = (prometheus.exemplar_traces(expression)?, agent.log());
            let is_known = |trace: &String| printed.contains(trace);
            assert!(traces.iter().any(is_known), "{expression}: {traces:?}");
        }
    }

    // The stubborn pods have each used up a grace of a second.
    has_data(
        r#"termtrace_critical_path_time_seconds_total{k8s_namespace_name="prod",step="grace"} > 1"#,
    )?;
    has_data(r#"termtrace_teardowns_ended_total{k8s_namespace_name="prod"} == 2"#)?;

    let alerts = has_data(r#"ALERTS{alertname="TermtraceTeardownStuck"}"#)?;
    assert_eq!(
        ["node", "k8s_namespace_name", "step", "cause"].map(|label| &alerts[0].0[label]),
        [NODE, "default", "delete", "threaded-cgroup"]
    );
    Ok(())
}

/// A port of this loopback that leads to `port` of the lab's, which Prometheus cannot reach.
fn forward_into(lab: &Lab, port: u16) -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let outer_port = listener.local_addr()?.port();
    let pass = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Write)
        })
    };
    let forward = move || -> Result<()> {
        loop {
            let (outer, _) = listener.accept()?;
            let inner = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            pass(outer.try_clone()?, inner.try_clone()?);
            pass(inner, outer);
        }
    };
    lab.in_its_network(|| Ok(thread::spawn(forward)))?;
    Ok(outer_port)
}

#[test]
fn the_watchers_queries_have_data_and_the_agents_leave_it_out() -> Result<()> {
    let lab = Lab::start()?;
    lab.start_api_server()?;
    let mut command = lab.command(binary()?);
    // The chart sets NODE_NAME, which must not become a label.
    command.env("KUBECONFIG", User::Admin.kubeconfig()).env("NODE_NAME", NODE);
    command.args(["watch", "--output=json", "--stuck-after=1s", "--kind=configmaps"]);
    let watcher = Feed::start(command.arg("--listen=127.0.0.1:9465"), patience())?;
    let prometheus = Prometheus::start(&lab, forward_into(&lab, 9465)?)?;
    let has_data = |query: &str| {
        let first = || prometheus.query(query)?.into_iter().next().context("no data");
        wait_for(query, patience(), first).with_context(|| watcher.log())
    };
    has_data("termtrace_objects_held == 0")?;

    let metadata = json!({"name": "held", "finalizers": ["example.com/hold"]});
    lab.create_objects(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})])?;
    lab.kubectl("delete configmap held --wait=false")?;
    let (alert, _) = has_data(r#"ALERTS{alertname="TermtraceObjectHeld"}"#)?;
    assert_eq!(
        ["kind", "k8s_namespace_name", "cause"].map(|label| &alert[label]),
        ["ConfigMap", "default", "finalizer-held"]
    );

    let queries = Queries::read(NODE)?.promql;
    assert!(queries.iter().filter(|query| query.is_about_the_watcher()).count() >= 6);
    for query in &queries {
        let expression = &query.expression;
        if query.is_about_the_watcher() {
            has_data(expression)?;
            for label in query.labels() {
                has_data(&format!(r#"termtrace_objects_held{{{label}!=""}}"#))?;
            }
        } else if !expression.contains("termtrace_dropped_total") {
            // Only the losses are shown for both. Grafana's list of nodes skips an empty name.
            let is_node_list = expression == "count by (node) (termtrace_info)";
            let mut series = prometheus.query(expression)?;
            series.retain(|(labels, _)| !is_node_list || labels["node"].is_string());
            assert!(series.is_empty(), "{expression} takes the watcher for an agent");
        }
    }
    Ok(())
}

#[test]
fn promtool_passes_the_alerts_and_the_stacks_configuration() -> Result<()> {
    let promtool = prometheus::prepare()?.join("promtool");
    run(Command::new(&promtool).args(["test", "rules"]).arg(deployed("alerts.test.yaml")))?;
    run(Command::new(&promtool).args(["check", "config"]).arg(deployed("compose/prometheus.yaml")))
        .map(drop)
}

#[test]
fn every_traceql_query_parses_and_a_broken_one_does_not() -> Result<()> {
    let mut queries = Queries::read(NODE)?.traceql;
    assert!(queries.len() >= 10, "{queries:?}");
    let broken = ["{ span.termtrace.stuck = }", r#"{ name = "teardown" } | select(span.a"#];
    queries.extend(broken.map(str::to_owned));
    assert_eq!(traceql::malformed(&queries)?, broken);
    Ok(())
}

#[test]
fn the_compose_file_mounts_what_exists_and_opens_only_loopback() -> Result<()> {
    let mut compose = Command::new(docker_compose()?);
    compose.arg("--file").arg(deployed("compose.yaml")).args(["config", "--format=json"]);
    let config: Value = serde_json::from_str(&run(&mut compose)?)?;
    for (name, service) in config["services"].as_object().context("no services")? {
        let list = |key: &str| service[key].as_array().into_iter().flatten();
        assert!(list("ports").all(|port| port["host_ip"] == "127.0.0.1"), "{name}");
        if service["network_mode"] == "host" {
            let is_flag = |arg: &Value| arg == "--web.listen-address=127.0.0.1:9090";
            let is_variable = service["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1";
            assert!(is_variable || list("command").any(is_flag), "{name}");
        }
        for mount in list("volumes").filter(|mount| mount["type"] == "bind") {
            assert!(
                mount["source"].as_str().is_some_and(|path| Path::new(path).exists()),
                "{mount}"
            );
        }
    }
    Ok(())
}

/// Tempo has no package, so this only holds the file to what Tempo 2.9.0 was seen to need.
#[test]
fn tempos_file_names_loopback_for_its_member_list() -> Result<()> {
    let config = std::fs::read_to_string(deployed("compose/tempo.yaml"))?;
    let section = config.lines().skip_while(|line| *line != "memberlist:").skip(1);
    let settings: Vec<&str> = section.map_while(|line| line.strip_prefix("  ")).collect();
    for needed in ["bind_addr: [127.0.0.1]", "advertise_addr: 127.0.0.1"] {
        assert!(settings.contains(&needed), "{settings:?}");
    }
    Ok(())
}
