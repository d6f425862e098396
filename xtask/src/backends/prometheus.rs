//! Debian's Prometheus and promtool.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::deployed;
use super::http::encoded;
use super::server::{Server, free_ports};
use crate::lab::Lab;
use crate::tools::debian;

/// The folder that holds `prometheus` and `promtool`.
pub fn prepare() -> Result<PathBuf> {
    Ok(debian("bookworm", &["prometheus"])?.join("usr/bin"))
}

pub struct Prometheus {
    server: Server,
    _folder: TempDir,
}

impl Prometheus {
    /// Scrapes the agent on this port twice a second, and evaluates the alerts as often.
    pub fn start(lab: &Lab, agent_port: u16) -> Result<Self> {
        let (folder, [port]) = (tempfile::tempdir()?, free_ports()?);
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [deployed("alerts.yaml")],
            "scrape_configs": [{
                "job_name": "termtrace",
                "static_configs": [{"targets": [format!("127.0.0.1:{agent_port}")]}],
            }],
        });
        let config_path = folder.path().join("prometheus.yaml");
        fs::write(&config_path, config.to_string())?;
        let mut command = lab.observer(prepare()?.join("prometheus"));
        command.arg("--config.file").arg(config_path);
        command.arg("--storage.tsdb.path").arg(folder.path().join("data"));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        command.arg("--enable-feature=exemplar-storage");
        Ok(Self { server: Server::start(&mut command, port, "/-/ready")?, _folder: folder })
    }

    fn data(&self, endpoint: &str, query: &str) -> Result<Value> {
        let body = self.server.get(&format!("/api/v1/{endpoint}?query={}", encoded(query)))?;
        Ok(serde_json::from_str::<Value>(&body)?["data"].take())
    }

    /// The labels and present value of each series, without those that a graph cannot show.
    pub fn query(&self, query: &str) -> Result<Vec<(Value, f64)>> {
        let sample = |series: &Value| {
            let value: f64 = series["value"][1].as_str()?.parse().ok()?;
            value.is_finite().then(|| (series["metric"].clone(), value))
        };
        let data = self.data("query", query)?;
        Ok(data["result"].as_array().into_iter().flatten().filter_map(sample).collect())
    }

    /// The traces that Grafana would offer on this query's graph.
    pub fn exemplar_traces(&self, query: &str) -> Result<Vec<String>> {
        let data = self.data("query_exemplars", query)?;
        let series = data.as_array().into_iter().flatten();
        let exemplars = series.filter_map(|series| series["exemplars"].as_array()).flatten();
        Ok(exemplars.filter_map(|each| Some(each["labels"]["trace_id"].as_str()?.into())).collect())
    }
}
