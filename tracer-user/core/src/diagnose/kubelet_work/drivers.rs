//! Which driver, if any, is to blame for a volume or a claim that the kubelet cannot release.

use crate::diagnose::{Case, Diagnosis};
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::kubelet_work::Driver;

/// The words in which the two kinds of driver differ.
pub struct Kind {
    cause: Cause,
    title: &'static str,
    /// What the kubelet asks of it.
    verb: &'static str,
}

pub const CSI: Kind = Kind { cause: Cause::NodePluginError, title: "CSI", verb: "unpublish" };
pub const DRA: Kind = Kind { cause: Cause::DraDriverError, title: "DRA", verb: "unprepare" };

/// Something that the kubelet needs one driver to do.
pub struct Request<'a> {
    pub driver: &'a Driver,
    /// The start of a sentence that says what is left.
    pub subject: String,
    /// The kubelet has logged that this driver failed it.
    pub has_failed: bool,
    /// Nothing suggests that the kubelet has not asked.
    pub is_due: bool,
}

/// Blames the driver against which there is the most evidence.
pub fn blame(case: &Case, kind: &Kind, requests: &[Request]) -> Option<Diagnosis> {
    let first = |rule: fn(&Kind, &Request) -> Option<Diagnosis>| {
        requests.iter().find_map(|request| rule(kind, request))
    };
    if let Some(diagnosis) = unavailable(kind, requests).or_else(|| first(failing)) {
        return Some(diagnosis);
    }
    // A driver that listens is suspect only if a kubelet is there to ask it, and has had the time.
    if case.is_excused || case.state.running_kubelet().is_none() {
        return None;
    }
    first(silent)
}

/// Blames a driver that cannot answer at all.
pub fn unavailable(kind: &Kind, requests: &[Request]) -> Option<Diagnosis> {
    let is_stopped = requests.iter().find_map(|request| stopped(kind, request));
    is_stopped.or_else(|| requests.iter().find_map(|request| absent(kind, request)))
}

fn stopped(kind: &Kind, request: &Request) -> Option<Diagnosis> {
    let process = request.driver.process.as_ref().filter(|process| process.stopped)?;
    let diagnosis = finding(kind, request, &format!("is stopped, as {process}"), "")
        .with([format!("{process} listens on the driver's socket")])
        .proven_if(request.is_due || request.has_failed, process.into())
        .fixed_by("Find out who stopped it, then resume it", format!("kill -CONT {}", process.pid));
    Some(diagnosis)
}

/// No command on the node helps. The kubelet wants the driver's answer even if the mount is gone.
fn absent(kind: &Kind, request: &Request) -> Option<Diagnosis> {
    let Driver { name, listening, may_listen_elsewhere, .. } = request.driver;
    if *listening {
        return None;
    }
    let advice = format!(
        "Get the node plugin of {name} running on this node again. The kubelet needs its answer, and keeps asking."
    );
    let is_proven = request.has_failed || (request.is_due && !may_listen_elsewhere);
    let diagnosis = finding(kind, request, "is not running on this node", &advice)
        .with(["nothing listens on a socket of the driver".to_owned()]);
    Some(diagnosis.proven_if(is_proven, Culprit::driver(name)))
}

fn failing(kind: &Kind, request: &Request) -> Option<Diagnosis> {
    if !request.has_failed {
        return None;
    }
    let name = &request.driver.name;
    let advice = format!(
        "Mend what the kubelet's error names. The log of the node plugin of {name} may say more."
    );
    let diagnosis = finding(kind, request, &format!("fails to {} it", kind.verb), &advice);
    Some(diagnosis.with([accepts_connections(request.driver)]).proven(Culprit::driver(name)))
}

fn silent(kind: &Kind, request: &Request) -> Option<Diagnosis> {
    if !request.is_due {
        return None;
    }
    let name = &request.driver.name;
    let advice = format!("Read the log of the node plugin of {name}, and the kubelet's.");
    let diagnosis = finding(kind, request, &format!("does not {} it", kind.verb), &advice)
        .with([accepts_connections(request.driver)])
        .suspecting(Culprit::driver(name));
    Some(diagnosis.by_elimination(
        "a driver or a kubelet that is absent or stopped, and earlier work that holds this back",
    ))
}

fn finding(kind: &Kind, request: &Request, fault: &str, advice: &str) -> Diagnosis {
    let Request { subject, driver, .. } = request;
    let summary = format!("{subject}: its {} driver {} {fault}.", kind.title, driver.name);
    Diagnosis::new(kind.cause, summary, advice)
}

fn accepts_connections(driver: &Driver) -> String {
    match &driver.process {
        Some(process) => format!("{process} accepts connections on the driver's socket"),
        None => "the driver's socket accepts connections".into(),
    }
}
