//! `termtrace check`.

use std::fmt::Write;
use std::process::ExitCode;

use serde::Serialize;

use super::live::{ProbeArgs, SYSCALL_COST};
use super::{Console, Error};
use crate::export::otlp;
use crate::export::text::{Ink, Style, printable};
use crate::kernel::TtrpcHook;
use crate::kernel::preflight::{self, Unmet};
use crate::kube;
use crate::node::{self, NoRuntime};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    probes: ProbeArgs,
    #[command(flatten)]
    api: kube::Access,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Missing,
}

#[derive(Serialize)]
struct Item {
    name: &'static str,
    status: Status,
    detail: String,
    fix: Option<&'static str>,
}

impl Item {
    fn new(name: &'static str, status: Status, detail: impl ToString) -> Self {
        Self { name, status, detail: detail.to_string(), fix: None }
    }

    fn of(name: &'static str, result: Result<(), Unmet>, when_met: &str) -> Self {
        match result {
            Ok(()) => Self::new(name, Status::Ok, when_met),
            Err(unmet) => {
                Self { fix: Some(unmet.fix), ..Self::new(name, Status::Missing, unmet.problem) }
            }
        }
    }
}

pub fn run(args: Args, console: Console) -> Result<ExitCode, Error> {
    let system = rustix::system::uname();
    let mut items = vec![
        Item::new(
            "kernel",
            Status::Ok,
            format!(
                "Linux {} on {}",
                system.release().to_string_lossy(),
                system.machine().to_string_lossy()
            ),
        ),
        Item::of(
            "privileges",
            preflight::bpf_privileges().and(preflight::inspection_privileges()),
            "enough to trace",
        ),
        Item::of("btf", preflight::btf(), preflight::BTF),
        Item::of("lockdown", preflight::lockdown(), "does not forbid the probes"),
    ];
    let hook =
        preflight::require_all().is_ok().then(|| try_probes(args.probes, &mut items)).flatten();
    if preflight::inspection_privileges().is_ok() {
        items.extend(runtime_items());
    }
    items.push(super::live::block_on(async { Ok(api_item(&args.api).await) })?);
    items.push(match otlp::Config::read(|name| std::env::var(name).ok()) {
        Ok(Some(_)) => Item::new("otlp", Status::Ok, "on"),
        Ok(None) => Item::new("otlp", Status::Ok, "off; OTEL_EXPORTER_OTLP_ENDPOINT turns it on"),
        Err(error) => Item::new("otlp", Status::Missing, error),
    });

    let ok = items.iter().all(|item| item.status != Status::Missing);
    let json = || {
        Some(
            serde_json::json!({"type": "check", "ok": ok, "ttrpc_hook": hook.map(|hook| hook.to_string()), "items": items}),
        )
    };
    console.show(|style| Some(text(&items, ok, style)), json)?;
    Ok(ExitCode::from(u8::from(!ok)))
}

/// Attaching is the only test that can be trusted.
fn try_probes(args: ProbeArgs, items: &mut Vec<Item>) -> Option<TtrpcHook> {
    let probes = args.attach().map_err(|error| {
        let fix = Some("termtrace needs Linux 5.10 or later, with bpf() allowed by seccomp and any LSM. --verbose shows the verifier's log");
        items.push(Item { fix, ..Item::new("probes", Status::Missing, error) });
    });
    let probes = probes.ok()?;
    let refused: String = probes
        .refused_hooks
        .iter()
        .map(|(hook, reason)| format!("; {hook} does not attach: {reason}"))
        .collect();
    items.push(Item::new("probes", Status::Ok, "signals, exits, execs and cgroups attach"));
    items.push(match probes.ttrpc_hook {
        TtrpcHook::Syscall => Item {
            fix: Some("Use a kernel that allows BPF trampolines, or one that has the sock_send_length tracepoint"),
            ..Item::new("ttrpc-hook", Status::Warning, format!("syscall: {SYSCALL_COST}{refused}"))
        },
        hook => Item::new("ttrpc-hook", Status::Ok, format!("{hook}{refused}")),
    });
    Some(probes.ttrpc_hook)
}

async fn api_item(access: &kube::Access) -> Item {
    let list = async {
        let cluster = access.connect().await?;
        let node = cluster.own_node(&node::survey().1.pods()).await?;
        Ok::<_, kube::Error>(format!(
            "it lists {} pods on node {node}",
            cluster.pods_on(&node).await?.len()
        ))
    };
    match list.await {
        Ok(detail) => Item::new("api", Status::Ok, detail),
        Err(error) => Item {
            fix: Some(
                "It is optional. To use it, give --kubeconfig, with the right to list and watch pods",
            ),
            ..Item::new("api", Status::Warning, format!("{error}, so {}", kube::watch::UNSEEN))
        },
    }
}

fn runtime_items() -> Vec<Item> {
    let (runtimes, survey) = node::survey();
    if runtimes.is_empty() {
        return vec![Item {
            fix: Some(NoRuntime::FIX),
            ..Item::new("runtime", Status::Missing, NoRuntime::PROBLEM)
        }];
    }
    let listed = |members: &[node::Member]| {
        members
            .iter()
            .map(|member| format!("{} (pid {})", member.name, member.pid))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let found = |name, members: &[node::Member], absent| match members {
        [] => Item::new(name, Status::Warning, absent),
        _ => Item::new(name, Status::Ok, listed(members)),
    };
    let pods = survey.containers.iter().filter(|container| container.is_sandbox()).count();
    let folders: String =
        runtimes.bundle_folders().iter().map(|folder| format!(", in {folder}")).collect();
    vec![
        found("runtime", &runtimes.daemons, "there are shims, but containerd is not running"),
        found("kubelet", &runtimes.kubelets, "none is running"),
        Item::new("cgroups", Status::Ok, runtimes.cgroup_version().unwrap_or("unknown")),
        Item::new("pods", Status::Ok, format!("{pods}{folders}")),
    ]
}

fn text(items: &[Item], ok: bool, style: Style) -> String {
    let mut text = String::new();
    for item in items {
        let status = match item.status {
            Status::Ok => style.paint(Ink::Green, "ok     "),
            Status::Warning => style.paint(Ink::Yellow, "warning"),
            Status::Missing => style.paint(Ink::Red, "missing"),
        };
        let _ = writeln!(text, "{status}  {:10}  {}", item.name, printable(&item.detail));
        if let Some(fix) = item.fix {
            let _ = writeln!(text, "{:21}Fix: {fix}.", "");
        }
    }
    text + if ok { "\nThis node can be traced." } else { "\nThis node cannot be traced as it is." }
}
