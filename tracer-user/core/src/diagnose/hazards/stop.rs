//! A grace that would run out: on a stop signal that ends nothing, or on a hook that sleeps.

use super::{Hazard, Prospect};
use crate::diagnose::forced::PRESTOP_ADVICE;
use crate::diagnose::grace::Miss;
use crate::model::answer::{Culprit, Link};
use crate::model::api::Hook;
use crate::model::cause::{Cause, Expect};
use crate::model::diagnosis::Diagnosis;
use crate::model::outlook::{ContainerOutlook, Recipient};
use crate::model::signals::{mask_of, signal_name, signal_number};
use crate::model::time::{Nanos, SECOND, human};
use crate::model::waits::Effect;
use crate::model::{SIGKILL, SIGTERM};

/// Kubernetes' own, for a pod whose grace nothing shows.
const USUAL_GRACE_SECONDS: u32 = 30;

impl Prospect<'_> {
    pub fn grace(&self) -> Nanos {
        Nanos::from(self.grace_seconds.unwrap_or(USUAL_GRACE_SECONDS)) * SECOND
    }
}

pub fn sleeping_hooks(pod: &Prospect) -> Vec<Hazard> {
    // With no grace, the kubelet runs no hook.
    let Some(grace @ 1..) = pod.grace_seconds else { return Vec::new() };
    let mut hazards = Vec::new();
    for (name, pre_stop) in pod.pre_stops.iter().filter(|(_, it)| it.sleep_seconds >= grace) {
        let time = match pre_stop.sleep_seconds {
            u32::MAX => "ever".into(),
            seconds => format!("{seconds} s"),
        };
        let summary = format!(
            "The preStop hook of container {name} sleeps for {time}, and the grace is {grace} s. That leaves 2 s between the stop signal and SIGKILL."
        );
        // A command fails at once in an image that lacks it.
        let diagnosis = Diagnosis::new(Cause::PrestopHang, summary, PRESTOP_ADVICE)
            .proven_if(pre_stop.hook != Hook::Exec, Culprit::object("preStop"));
        hazards.push(Hazard::new(Expect::Forced, diagnosis).of_container(name));
    }
    hazards
}

pub fn ineffective_signal(pod: &Prospect, container: &ContainerOutlook) -> Option<Hazard> {
    let (first, written) = (container.first_process.as_ref()?, container.stop_signal.as_ref()?);
    let signal = match signal_number(written) {
        Some(SIGKILL) => return None,
        Some(signal) => signal,
        None if pod.outlook.is_under_crio => SIGTERM,
        None => return Some(no_such_signal(container, written)),
    };
    let (line, effect) = follow(first, signal, pod.grace())?;
    let (last, name) = (*line.last()?, signal_name(signal));
    let Miss { cause, state, mut fate, advice } = Miss::of(effect, &last.name, &name);

    let mut story = String::new();
    for pair in line.windows(2) {
        let link = match is_an_init(pair[0]) {
            true => format!("passes {name} on to"),
            false => format!("has a trap for {name}, but first waits for"),
        };
        story += &format!("{link} its child {} (pid {}), which ", pair[1].name, pair[1].pid);
    }
    if cause == Cause::StopSignalNotForwarded {
        fate = "is not signalled".into();
    }
    let when = match pod.grace_seconds {
        Some(0) => "all but at once, as it has no grace".into(),
        Some(_) => format!("after {}", human(pod.grace())),
        None => "at the end of its grace".into(),
    };
    let mut hooks = pod.pre_stops.iter().filter(|(own, _)| *own == container.name);
    let has_hook = hooks.any(|(_, it)| !matches!(it.hook, Hook::Sleep { .. }));
    let unless = if has_hook { ", unless its preStop hook ends it first" } else { "" };
    let summary = format!(
        "SIGKILL would end {} {when}{unless}: {} (pid {}) {story}{fate}.",
        container.title(),
        first.name,
        first.pid
    );

    let mut diagnosis = Diagnosis::new(cause, summary, advice);
    diagnosis.chain = links(&line, state);
    // An init may rewrite the signal, and a child may end by itself.
    let diagnosis =
        diagnosis.proven_if(line.len() == 1 && !has_hook, Culprit::process(&last.name, last.pid));
    Some(Hazard::new(Expect::Forced, diagnosis))
}

/// The processes from the first to the one that the signal fails to end, and how it fails there.
fn follow(first: &Recipient, signal: u32, grace: Nanos) -> Option<(Vec<&Recipient>, Effect)> {
    let does_nothing_by_default = mask_of(&["CHLD", "CONT", "URG", "WINCH"]) >> (signal - 1) & 1;
    let (mut line, mut process) = (vec![first], first);
    loop {
        let effect = process.signals.effect_of(signal);
        match effect {
            Effect::Ignored | Effect::Dropped => return Some((line, effect)),
            Effect::Fatal if does_nothing_by_default == 1 => return Some((line, Effect::Ignored)),
            Effect::Fatal | Effect::Pending => return None,
            // Its later children are orphans that it has adopted.
            Effect::Handled if is_an_init(process) => process = process.children.first()?,
            Effect::Handled => {
                line.push(child_before_the_trap(process, grace)?);
                return Some((line, effect));
            }
        }
        line.push(process);
    }
}

/// An init such as tini waits for nearly every signal, only to pass it on. A supervisor that stops
/// its children in a way of its own, as systemd does, waits for fewer.
fn is_an_init(process: &Recipient) -> bool {
    let passed_on = mask_of(&["HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "WINCH"]);
    process.signals.blocked & passed_on == passed_on
}

/// A shell runs a trap only once its foreground child has ended. This gives that child, if it would
/// outlast the grace.
fn child_before_the_trap(shell: &Recipient, grace: Nanos) -> Option<&Recipient> {
    let child = shell.children.last().filter(|_| shell.waits_for_child)?;
    let is_in_foreground = match shell.executable.as_str() {
        // Their `wait` for a background job is another system call.
        "sh" | "dash" | "ash" | "busybox" => true,
        // A background job starts with both signals ignored, and may then catch them. With a trap
        // on EXIT, bash catches every fatal signal, and acts on it at once.
        "bash" => {
            let (keyboard, taken) = (mask_of(&["INT", "QUIT"]), child.signals);
            (taken.ignored | taken.caught) & keyboard != keyboard
                && shell.signals.caught & mask_of(&["ILL"]) == 0
        }
        _ => false,
    };
    let lasts = match child.sleeps_for {
        Some(time) if child.name == "sleep" => time.saturating_sub(child.age) > grace,
        _ => child.age > grace,
    };
    (is_in_foreground && lasts).then_some(child)
}

fn links(line: &[&Recipient], last_state: &str) -> Vec<Link> {
    let waiting =
        |it: &&Recipient| Link { waits_for: Some("child".into()), ..Link::of(&it.name, it.pid) };
    let mut links: Vec<Link> = line.iter().map(waiting).collect();
    if let Some(last) = links.last_mut() {
        (last.waits_for, last.state) = (None, Some(last_state.into()));
    }
    links
}

/// containerd fails each stop on it, before it comes to SIGKILL.
fn no_such_signal(container: &ContainerOutlook, written: &str) -> Hazard {
    let summary = format!("The stop signal of {}, {written}, is no signal.", container.title());
    let diagnosis =
        Diagnosis::new(Cause::RuntimeKillError, summary, "Repair the image's STOPSIGNAL.");
    Hazard::stuck(diagnosis.proven(Culprit::object("STOPSIGNAL")))
}
