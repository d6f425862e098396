//! The metrics in Prometheus' text format, or in OpenMetrics, which alone carries exemplars.

use std::fmt::Write;
use std::time::UNIX_EPOCH;

use termtrace_core::model::text::{hex, printable};

use super::metrics::{BOUNDS, Exemplar, Histogram, Labels, Metric, Points};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Prometheus,
    OpenMetrics,
}

impl Dialect {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }
}

/// Names are translated as OpenTelemetry's collector does it. Labels lose `termtrace.` as well.
/// A watcher has no node, and so no such label.
pub fn render(metrics: &[Metric], node: &str, dialect: Dialect) -> String {
    let mut page = Page { text: String::new(), node: escaped(node), dialect };
    for metric in metrics {
        let unit = match metric.unit {
            "s" => "_seconds",
            "By" => "_bytes",
            _ => "",
        };
        let name = metric.name.replace('.', "_") + unit;
        match &metric.points {
            Points::Gauge(points) => {
                page.head(&name, "gauge", metric);
                points
                    .iter()
                    .for_each(|(labels, value)| page.sample(&name, labels, "", *value, None));
            }
            Points::Counter(points) => {
                let total = format!("{name}_total");
                page.head(
                    if dialect == Dialect::OpenMetrics { &name } else { &total },
                    "counter",
                    metric,
                );
                for count in points {
                    page.sample(&total, &count.labels, "", count.value, None);
                }
            }
            Points::Histogram(points) => {
                page.head(&name, "histogram", metric);
                points
                    .iter()
                    .for_each(|(labels, histogram)| page.histogram(&name, labels, histogram));
            }
        }
    }
    page.text + if dialect == Dialect::OpenMetrics { "# EOF\n" } else { "" }
}

struct Page {
    text: String,
    node: String,
    dialect: Dialect,
}

impl Page {
    fn head(&mut self, name: &str, kind: &str, metric: &Metric) {
        let _ = writeln!(self.text, "# HELP {name} {}\n# TYPE {name} {kind}", metric.description);
    }

    fn histogram(&mut self, name: &str, labels: &Labels, histogram: &Histogram) {
        let mut count = 0;
        for (at, in_bucket) in histogram.buckets.iter().enumerate() {
            count += in_bucket;
            let bound = BOUNDS.get(at).map_or("+Inf".into(), |bound| format!("{bound:?}"));
            self.sample(
                &format!("{name}_bucket"),
                labels,
                &format!(",le=\"{bound}\""),
                count as f64,
                histogram.exemplars[at],
            );
        }
        self.sample(&format!("{name}_sum"), labels, "", histogram.sum, None);
        self.sample(&format!("{name}_count"), labels, "", count as f64, None);
    }

    fn sample(
        &mut self,
        name: &str,
        labels: &Labels,
        more: &str,
        value: f64,
        exemplar: Option<Exemplar>,
    ) {
        let mut pairs = Vec::new();
        if !self.node.is_empty() {
            pairs.push(format!("node=\"{}\"", self.node));
        }
        for (key, text) in labels {
            let key = key.trim_start_matches("termtrace.").replace('.', "_");
            pairs.push(format!("{key}=\"{}\"", escaped(text)));
        }
        let _ = write!(self.text, "{name}{{{}{more}}} {value}", pairs.join(","));
        if let Some(Exemplar { trace_id, seconds, time }) =
            exemplar.filter(|_| self.dialect == Dialect::OpenMetrics)
        {
            let time = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            let _ = write!(self.text, " # {{trace_id=\"{}\"}} {seconds} {time:.3}", hex(&trace_id));
        }
        self.text.push('\n');
    }
}

fn escaped(value: &str) -> String {
    printable(value).replace('\\', "\\\\").replace('"', "\\\"")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Count;

    #[test]
    fn a_name_cannot_break_out_of_its_label() {
        let points = Points::Counter(vec![Count::from_the_start(
            vec![("termtrace.workload.name", "a\"} 1\nforged{".into())],
            2.0,
        )]);
        let metric = Metric { name: "termtrace.x", unit: "s", description: "X", points };
        assert_eq!(
            render(&[metric], "n", Dialect::Prometheus).lines().skip(2).collect::<Vec<_>>(),
            [r#"termtrace_x_seconds_total{node="n",workload_name="a\"} 1\\nforged{"} 2"#]
        );
    }
}
