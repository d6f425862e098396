//! The queries that the dashboards and the manual hold, read from their files.

use std::fs;

use anyhow::Result;
use serde_json::{Map, Value};

use super::http::encoded;
use super::{deployed, in_repository};

pub struct PromQl {
    pub expression: String,
    pub legend: String,
    pub has_exemplars: bool,
}

pub struct Queries {
    pub promql: Vec<PromQl>,
    pub traceql: Vec<String>,
    /// Query strings of Jaeger's search page.
    pub jaeger: Vec<String>,
}

impl Queries {
    /// The dashboards' variables are given the node's name, and ranges that cover a whole test.
    pub fn read(node: &str) -> Result<Self> {
        let manual = fs::read_to_string(in_repository("docs/dashboards.md"))?;
        let mut queries = Self {
            promql: Vec::new(),
            traceql: fenced_lines(&manual, "traceql").map(str::to_owned).collect(),
            jaeger: fenced_lines(&manual, "logfmt").map(jaeger_search).collect(),
        };
        let variables =
            [("$node", node), ("${node}", node), ("$__rate_interval", "5m"), ("$__range", "1h")];
        for file in fs::read_dir(deployed("dashboards"))? {
            let text = fs::read_to_string(file?.path())?;
            let text = variables.iter().fold(text, |text, (name, value)| text.replace(name, value));
            queries.collect(&serde_json::from_str(&text)?);
        }
        Ok(queries)
    }

    fn collect(&mut self, part: &Value) {
        let text = |key: &str| part[key].as_str().unwrap_or_default();
        if part["expr"].is_string() {
            self.promql.push(PromQl {
                expression: text("expr").into(),
                legend: text("legendFormat").into(),
                has_exemplars: part["exemplar"] == true,
            });
        }
        self.promql.extend(label_values(text("query")));
        self.traceql.extend((part["queryType"] == "traceql").then(|| text("query").into()));
        self.jaeger.extend(text("url").strip_prefix("${jaeger:raw}/search?").map(str::to_owned));
        let fields = part.as_object().into_iter().flat_map(Map::values);
        fields.chain(part.as_array().into_iter().flatten()).for_each(|inner| self.collect(inner));
    }
}

impl PromQl {
    /// Whether its data comes from `termtrace watch`, and not from the agents.
    pub fn is_about_the_watcher(&self) -> bool {
        let marks = ["termtrace_objects_held", "termtrace_kinds_unwatched", r#"node="""#];
        marks.iter().any(|mark| self.expression.contains(mark))
    }

    /// The labels that it groups by or shows. A misspelt one gives data all the same.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        let groups = between(&self.expression, "by (", ")").flat_map(|list| list.split(", "));
        groups.chain(between(&self.legend, "{{", "}}"))
    }
}

/// Grafana's `label_values(metric, label)`, as PromQL.
fn label_values(query: &str) -> Option<PromQl> {
    let (metric, label) = between(query, "label_values(", ")").next()?.split_once(", ")?;
    let expression = format!("count by ({label}) ({metric})");
    Some(PromQl { expression, legend: String::new(), has_exemplars: false })
}

/// From what is typed into Jaeger's Tags box: `key=value key=value`.
fn jaeger_search(tags: &str) -> String {
    let pairs = tags.split(' ').map(|tag| tag.split_once('=').unwrap_or((tag, "")));
    format!("service=termtrace&tags={}", encoded(&Value::from_iter(pairs).to_string()))
}

/// The lines of Markdown's code blocks in this language, without comments.
fn fenced_lines<'a>(markdown: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = markdown.split("```").filter_map(move |block| block.strip_prefix(language));
    blocks.flat_map(str::lines).filter(|line| !line.is_empty() && !line.starts_with(['#', '/']))
}

fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}
