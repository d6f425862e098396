//! What every fault is put through.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Fault, Maker, healthy};
use crate::lab::{Lab, VolumeKind};
use crate::tracer::{self, Tracer, is_about};

/// The step, the cause and the culprit must be right when traced live, and again for a `why` that
/// starts afterwards. The finding's first command, or else lifting the fault, must give `recovered`.
pub fn check(lab: &Lab, make: Maker) -> Result<()> {
    let tracer = Tracer::start(lab)?;
    let fault = make(lab, "victim")?;
    follow_through(lab, tracer, fault)
}

/// The same for a fault that can be seen coming. A sound pod must have no forecast and go cleanly
/// first, and the fault's pod must then be forecast to be stuck for the very cause that it has.
pub fn foresee(lab: &Lab, make: Maker) -> Result<()> {
    let tracer = Tracer::start(lab)?;
    let twin =
        lab.run_pod(&healthy("twin").volume("data", "kubernetes.io~projected", VolumeKind::Tmpfs))?;
    let (code, found) = tracer::forecast(lab, &[])?;
    ensure!(code == 0 && found.len() == 1, "a sound pod gives exit {code}: {found:#?}");
    lab.delete_pod(&twin).wait(tracer::patience())?;
    let teardown = tracer.teardown(&twin)?;
    ensure!(teardown["outcome"] == "clean", "{teardown:#}");

    let (fault, (code, found)) =
        lab.holding_deletions(|| anyhow::Ok((make(lab, "victim")?, tracer::forecast(lab, &[])?)))?;
    let [hazard] = tracer::hazards(&found)[..] else { bail!("not one hazard: {found:#?}") };
    let is_right = hazard["expect"] == "stuck" && hazard["cause"] == fault.cause;
    ensure!(code == 1 && is_right && is_about(hazard, "forecast", &fault.pod), "{hazard:#}");
    let mut commands = hazard["commands"].as_array().into_iter().flatten();
    ensure!(commands.all(|command| command["loses"].is_null()), "it advises harm: {hazard:#}");

    let finding = tracer.stuck(&fault.pod)?;
    for field in ["kind", "pid", "path"] {
        ensure!(hazard["culprit"][field] == finding["culprit"][field], "{hazard:#}\n{finding:#}");
    }
    follow_through(lab, tracer, fault)
}

fn follow_through(lab: &Lab, tracer: Tracer, fault: Fault) -> Result<()> {
    fault.verify(&tracer.stuck(&fault.pod)?).context("traced live")?;

    let args: &[&str] = if fault.leaves_state { &[] } else { &["default/victim", "--wait"] };
    let (code, found) = tracer::why(lab, args)?;
    ensure!(code == 1 && found.len() == 1, "why exited with {code}: {found:#?}");
    fault.verify(&found[0]).context("found by why")?;

    match found[0]["commands"][0]["run"].as_str() {
        Some(command) => lab.sh(command).map(drop)?,
        None => (fault.lift)(lab)?,
    }
    let teardown = tracer.teardown(&fault.pod)?;
    ensure!(teardown["outcome"] == "recovered" && teardown["cause"] == fault.cause, "{teardown:#}");
    let trace = tracer.stop()?;
    ensure!(trace.of_type("stuck").count() == 1, "more than one finding: {:#?}", trace.objects);
    Ok(())
}

impl Fault {
    pub fn verify(&self, finding: &Value) -> Result<()> {
        let names_pod =
            is_about(finding, "stuck", &self.pod) && finding["pod"]["name"] == *self.pod.name;
        let is_right = finding["step"] == self.step
            && finding["cause"] == self.cause
            && finding["container"].as_str() == self.container;
        ensure!(names_pod && is_right, "expected {} at {}, got {finding:#}", self.cause, self.step);
        let text = format!("{} {} {}", finding["summary"], finding["evidence"], finding["remedy"]);
        let missing: Vec<_> =
            self.culprits.iter().filter(|culprit| !text.contains(*culprit)).collect();
        ensure!(missing.is_empty(), "the finding does not name {missing:?}: {finding:#}");

        for (field, value) in self.blamed.as_object().into_iter().flatten() {
            let is_blamed = finding["culprit"][field] == *value && finding["certainty"] == "proven";
            ensure!(is_blamed, "expected the proven culprit {}, got {finding:#}", self.blamed);
        }
        if let Some((from, words)) = self.quote {
            let is_it =
                |quote: &Value| quote["from"] == from && quote["text"].to_string().contains(words);
            let is_quoted =
                finding["quotes"].as_array().is_some_and(|quotes| quotes.iter().any(is_it));
            ensure!(is_quoted, "{from} is not quoted with {words:?}: {finding:#}");
        }
        if let Some(words) = &self.command {
            let first = finding["commands"][0]["run"].as_str().unwrap_or_default();
            ensure!(first.contains(words), "its first command lacks {words:?}: {finding:#}");
        }
        Ok(())
    }
}
