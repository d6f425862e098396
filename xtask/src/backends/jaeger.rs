//! Jaeger 1.31, the newest on conda-forge. It predates OTLP, so it is given spans as Zipkin JSON.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::http;
use super::server::{Server, free_ports};
use crate::lab::Lab;
use crate::tools::conda;

pub fn prepare() -> Result<PathBuf> {
    Ok(conda("jaeger-all-in-one=1.31.0", false)?.join("bin/jaeger-all-in-one"))
}

pub struct Jaeger {
    server: Server,
    zipkin_port: u16,
}

impl Jaeger {
    pub fn start(lab: &Lab) -> Result<Self> {
        let [query, zipkin_port, collector] = free_ports()?;
        // All of its listeners, as each is on every interface unless told otherwise.
        let listeners = [
            ("query.http-server.host-port", query),
            ("collector.zipkin.host-port", zipkin_port),
            ("collector.grpc-server.host-port", collector),
            ("collector.http-server.host-port", 0),
            ("query.grpc-server.host-port", 0),
            ("admin.http.host-port", 0),
            ("http-server.host-port", 0),
            ("processor.jaeger-binary.server-host-port", 0),
            ("processor.jaeger-compact.server-host-port", 0),
            ("processor.zipkin-compact.server-host-port", 0),
        ];
        let mut command = lab.observer(prepare()?);
        command.args(listeners.map(|(flag, port)| format!("--{flag}=127.0.0.1:{port}")));
        // Or it would send traces of itself to the default port, which is not ours.
        command.env("JAEGER_DISABLED", "true");
        Ok(Self { server: Server::start(&mut command, query, "/api/services")?, zipkin_port })
    }

    pub fn add(&self, zipkin_spans: &Value) -> Result<()> {
        http::request(self.zipkin_port, "POST", "/api/v2/spans", &zipkin_spans.to_string())
            .map(drop)
    }

    /// The ids of the traces that the search page finds with this query string.
    pub fn search(&self, query: &str) -> Result<BTreeSet<String>> {
        let found: Value =
            serde_json::from_str(&self.server.get(&format!("/api/traces?{query}"))?)?;
        let traces = found["data"].as_array().into_iter().flatten();
        // Jaeger leaves out leading zeros.
        Ok(traces
            .filter_map(|trace| Some(format!("{:0>32}", trace["traceID"].as_str()?)))
            .collect())
    }

    pub fn spans(&self, trace_id: &str) -> Result<Vec<Value>> {
        let mut found: Value =
            serde_json::from_str(&self.server.get(&format!("/api/traces/{trace_id}"))?)?;
        Ok(serde_json::from_value(found["data"][0]["spans"].take())?)
    }
}
