//! `kubectl termtrace why`: the API says what is overdue, and each node says why.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::parse::{self, text};
use super::session::Sessions;
use crate::cli::why::cluster::{self, Found};
use crate::cli::{Console, Error, duration};
use crate::diagnose::finalizers;
use crate::export::json;
use crate::export::text::{Ink, Style, place, printable};
use crate::kube::remote::{self, Host, OneOff};
use crate::kube::{self, Cluster};
use crate::model::cause::Cause;
use crate::model::report::Teardown;

const NODES_AT_ONCE: usize = 8;
/// Far more than `why` takes on a node that works.
const ANSWER_WAIT: Duration = Duration::from_secs(60);
const MOST_OBJECTS_FROM_A_NODE: usize = 4096;
/// They travel in the exec's URL.
const MOST_API_PODS: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// pod/NAME, any KIND/NAME, or NAMESPACE/POD. Without it, everything in the namespace
    target: Option<String>,
    /// The namespace; by default, the context's
    #[arg(short, long, value_name = "NS")]
    namespace: Option<String>,
    /// Everything that is stuck in the cluster, grouped by cause
    #[arg(short = 'A', long, conflicts_with_all = ["target", "namespace"])]
    all_namespaces: bool,
    /// If a node's present state cannot tell, trace until the next retry does
    #[arg(long)]
    wait: bool,
    /// How long --wait traces at most
    #[arg(long, value_name = "D", value_parser = duration, default_value = "6m")]
    timeout: Duration,
    /// A step is stuck when it is this far past its deadline
    #[arg(long, value_name = "D", value_parser = duration, default_value = "10s")]
    stuck_after: Duration,
    #[command(flatten)]
    one_off: OneOff,
    #[command(flatten)]
    api: kube::Access,
}

/// Who may not list them all can still use a one-off pod.
pub async fn agents(cluster: &Cluster) -> BTreeMap<String, Host> {
    cluster
        .agents()
        .await
        .inspect_err(|error| {
            log::warn!("cannot look for agents: {}", printable(&error.to_string()))
        })
        .unwrap_or_default()
}

pub async fn run(args: Args, console: Console) -> Result<ExitCode, Error> {
    let sessions = Sessions::new(args.api.connect().await?, args.one_off.clone())?;
    let cluster = &sessions.cluster;
    let own =
        (args.target.is_none() && !args.all_namespaces).then(|| cluster.client.default_namespace());
    let namespace = args.namespace.as_deref().or(own);
    let (found, agents) = tokio::select! {
        both = async { tokio::join!(cluster::ask(cluster, args.target.as_deref(), namespace, args.stuck_after), agents(cluster)) } => both,
        () = sessions.stopped() => return Err(remote::Error::Interrupted.into()),
    };
    let nodes = Nodes { args: &args, sessions: &sessions, agents: &agents };
    let mut found = match found {
        Ok(found) => found,
        Err(missing @ Error::NoSuchObject(_)) => {
            return nodes.history(&console).await?.ok_or(missing);
        }
        Err(error) => return Err(error),
    };

    let mut objects = Vec::new();
    for (node, answer) in nodes.ask_about(&found, namespace).await {
        match answer {
            Ok(answer) => objects.extend(answer),
            Err(remote::Error::Interrupted) => return Err(remote::Error::Interrupted.into()),
            Err(error) => note_silence(&mut found, &node, &error),
        }
    }
    // The API's own finding has had a dry run, which an agent has no right to.
    let is_in_api = |object: &Value| {
        found
            .outcome
            .held
            .iter()
            .any(|held| held.node.is_none() && object["pod"]["uid"] == *held.object.uid)
    };
    objects.retain(|object| object["type"] != "stuck" || !is_in_api(object));
    let is_from_node = |uid: &str| {
        objects.iter().any(|object| object["type"] == "stuck" && object["pod"]["uid"] == uid)
    };
    found.outcome.held.retain(|held| !is_from_node(&held.object.uid));

    let mut stuck: Vec<(Teardown, Value)> = objects
        .iter()
        .filter(|object| object["type"] == "stuck")
        .filter_map(|object| Some((parse::teardown(object)?, object.clone())))
        .collect();
    stuck.extend(found.outcome.held.iter().map(|held| {
        let teardown = cluster::teardown(held);
        let mut object = json::stuck(&teardown.findings[0], &teardown);
        object["node"] = json!(held.node);
        (teardown, object)
    }));
    if stuck.is_empty() {
        let code = found.into_answer().show(&console)?;
        return show_ended(&objects, &console).map(|()| code);
    }
    stuck.sort_by_key(|(teardown, object)| (text(&object["cause"]), teardown.title()));
    for group in stuck.chunk_by(|(_, one), (_, other)| one["cause"] == other["cause"]) {
        for (at, (teardown, object)) in group.iter().enumerate() {
            let in_full = |style: Style| Some(style.stuck(teardown.findings.first()?, teardown));
            console.show(
                |style| {
                    if args.target.is_some() {
                        in_full(style)
                    } else {
                        (at == 0).then(|| grouped(group, style))
                    }
                },
                || Some(object.clone()),
            )?;
        }
    }
    Ok(ExitCode::from(1))
}

/// A node that cannot be asked leaves what the API shows.
fn note_silence(found: &mut Found, node: &str, error: &remote::Error) {
    log::warn!(
        "{}",
        printable(&format!("cannot ask {node}: {error}. Run on it: sudo termtrace why"))
    );
    for held in found.outcome.held.iter_mut().filter(|held| held.node.as_deref() == Some(node)) {
        if let (remote::Error::NodeFault(_), Cause::Unknown) = (error, held.diagnosis.cause) {
            let evidence = std::mem::take(&mut held.diagnosis.evidence);
            held.diagnosis = finalizers::held_on_node(&held.object, node, Some(&error.to_string()));
            held.diagnosis.evidence = evidence;
        } else {
            held.diagnosis.evidence.push(format!("the node could not be asked: {error}"));
        }
    }
}

fn grouped(group: &[(Teardown, Value)], style: Style) -> String {
    let (first, mut lines) = (&group[0].1, String::new());
    let _ = writeln!(
        lines,
        "{}",
        style.paint(Ink::Red, &printable(&format!("{} ({})", text(&first["cause"]), group.len())))
    );
    for (teardown, object) in group {
        let step = teardown.findings.first().map_or(String::new(), |finding| place(&finding.step));
        let node = object["node"]
            .as_str()
            .map_or(String::new(), |node| format!(", on {}", printable(node)));
        let title = style.paint(Ink::Bold, &printable(&teardown.title()));
        let _ = writeln!(
            lines,
            "  {title}  at {step}{node}\n    {}\n    Fix: {}",
            printable(&text(&object["summary"])),
            printable(&text(&object["remedy"]))
        );
    }
    lines
        + &style.paint(Ink::Faint, &printable(&format!("  More: {}", text(&first["runbook"]))))
        + "\n"
}

fn show_ended(objects: &[Value], console: &Console) -> Result<(), Error> {
    let mut ended = objects.iter().filter(|object| object["type"] == "teardown");
    ended.try_for_each(|object| {
        console.show(|style| Some(style.past(&parse::teardown(object)?)), || Some(object.clone()))
    })
}

struct Nodes<'a> {
    args: &'a Args,
    sessions: &'a Sessions,
    agents: &'a BTreeMap<String, Host>,
}

type Answers = Vec<(String, Result<Vec<Value>, remote::Error>)>;

impl Nodes<'_> {
    /// A one-off pod is started only where a pod is overdue. An agent costs nothing to ask, and
    /// also knows of pods that hang with no deletion.
    async fn ask_about(&self, found: &Found, namespace: Option<&str>) -> Answers {
        let overdue = found.outcome.held.iter().filter_map(|held| held.node.as_ref());
        let others: Vec<&String> = match &self.args.target {
            None => self.agents.keys().collect(),
            Some(_) => {
                found.outcome.draining.iter().chain(&found.node).map(|(_, node)| node).collect()
            }
        };
        let is_named_and_deleted = |node: &String| {
            found
                .node
                .as_ref()
                .is_some_and(|(pod, own)| own == node && found.pods_on(node).contains(&pod.uid))
        };
        let nodes: BTreeSet<&String> = overdue
            .chain(
                others
                    .into_iter()
                    .filter(|node| self.agents.contains_key(*node) || is_named_and_deleted(node)),
            )
            .collect();
        let ask = async |node: &String| {
            let scope = match (&found.node, namespace) {
                (Some((pod, _)), _) => Some(pod.uid.clone()),
                (None, Some(namespace)) if self.args.target.is_none() => {
                    Some(format!("--namespace={namespace}"))
                }
                (None, _) => None,
            };
            let wanted = found.pods_on(node);
            let pods =
                found.outcome.held.iter().filter(|held| {
                    held.node.as_ref() == Some(node) && !self.agents.contains_key(node)
                });
            let pods = pods
                .filter_map(|held| serde_json::to_string(held.pod.as_ref()?).ok())
                .take(MOST_API_PODS);
            let mut answer = self
                .ask(node, scope.into_iter().chain(pods.map(|pod| format!("--api-pod={pod}"))))
                .await;
            if let (Ok(objects), Some(_), None) = (&mut answer, &self.args.target, &found.node) {
                objects.retain(|object| wanted.contains(&text(&object["pod"]["uid"])));
            }
            (node.clone(), answer)
        };
        stream::iter(nodes).map(ask).buffered(NODES_AT_ONCE).collect().await
    }

    /// A pod that has gone is in the flight recorder of some agent.
    async fn history(&self, console: &Console) -> Result<Option<ExitCode>, Error> {
        let target = self.args.target.clone().unwrap_or_default();
        let is_qualified = target
            .split_once('/')
            .is_some_and(|(first, _)| !matches!(first, "pod" | "pods" | "po"));
        let namespace = self
            .args
            .namespace
            .as_deref()
            .or((!is_qualified).then(|| self.sessions.cluster.client.default_namespace()));
        let scope = namespace
            .map(|namespace| format!("--namespace={namespace}"))
            .into_iter()
            .chain(["--no-api".into(), "--".into(), target]);
        let answers = stream::iter(self.agents.keys())
            .map(|node| self.ask(node, scope.clone()))
            .buffered(NODES_AT_ONCE);
        let objects: Vec<Value> =
            answers.collect::<Vec<_>>().await.into_iter().flatten().flatten().collect();
        // A pod that was deleted by force can still hang on its node.
        let stuck: Vec<&Value> =
            objects.iter().filter(|object| object["type"] == "stuck").collect();
        for object in &stuck {
            let in_full = |style: Style| {
                parse::teardown(object)
                    .and_then(|teardown| Some(style.stuck(teardown.findings.first()?, &teardown)))
            };
            console.show(in_full, || Some((*object).clone()))?;
        }
        show_ended(&objects, console)?;
        let has_any =
            !stuck.is_empty() || objects.iter().any(|object| object["type"] == "teardown");
        Ok(has_any.then(|| ExitCode::from(u8::from(!stuck.is_empty()))))
    }

    async fn ask(
        &self,
        node: &str,
        more: impl Iterator<Item = String>,
    ) -> Result<Vec<Value>, remote::Error> {
        let Args { wait, timeout, stuck_after, api, .. } = self.args;
        let fixed = [
            "why".into(),
            "--output=json".into(),
            format!("--stuck-after={}", stuck_after.as_secs_f64()),
        ];
        let waiting = ["--wait".into(), format!("--timeout={}", timeout.as_secs_f64())]
            .into_iter()
            .filter(|_| *wait);
        let command: Vec<String> = fixed
            .into_iter()
            .chain(
                api.request_timeout
                    .map(|limit| format!("--request-timeout={}", limit.as_secs_f64())),
            )
            .chain(waiting)
            .chain(more)
            .collect();
        let mut objects = Vec::new();
        let keep = |line: &str| {
            if let Ok(Value::Object(mut object)) = serde_json::from_str(line) {
                object.insert("node".into(), node.into());
                objects.push(Value::Object(object));
            }
            objects.len() < MOST_OBJECTS_FROM_A_NODE
        };
        let limit = ANSWER_WAIT + if *wait { *timeout } else { Duration::ZERO };
        let ending = self.sessions.run(node, self.agents.get(node), &command, limit, keep).await?;
        if ending.code > 1 { Err(remote::Error::Failed(ending.log)) } else { Ok(objects) }
    }
}
