//! The part of `forecast` that needs no node: its question, its recording and its exit code.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use termtrace_cluster::Cluster;
use termtrace_cluster::asking::Asking;
use termtrace_core::forecast;
use termtrace_core::model::cause::Expect;
use termtrace_core::model::inquiry::{Question, Scope};
use termtrace_core::wire::forecast::Forecast;
use termtrace_export::console::Console;

use crate::cli::commands::{FailOn, Forecasting};
use crate::cli::shared::{self, Html};
use crate::files::Files;
use crate::{Error, why};

/// A pod that has been deleted counts as stuck once it is this far past its grace.
const STUCK_AFTER: Duration = Duration::from_secs(60);

pub fn asking(scope: &Scope, is_recorded: bool) -> Asking {
    Asking::new(Question::Forecast(scope.clone()), STUCK_AFTER, is_recorded)
}

impl Forecasting {
    pub fn files(&self) -> Files<'static> {
        Files::written(Html::NONE, self.record.as_deref()).reading_kubeconfig(&self.api)
    }

    pub fn target(&self) -> Option<String> {
        shared::target(self.target.clone(), self.name.clone())
    }

    /// What the words mean away from a node, where they mean the same as to kubectl.
    pub fn scope_in(&self, cluster: &Cluster) -> Scope {
        let (namespace, default_namespace) = (self.namespace.clone(), cluster.default_namespace());
        match self.target() {
            Some(target) => {
                Scope::Target { target, namespace, default_namespace: default_namespace.into() }
            }
            None if self.all_namespaces => Scope::Everything { namespace: None },
            None => Scope::Everything { namespace: namespace.or(Some(default_namespace.into())) },
        }
    }

    pub fn asking(&self, scope: &Scope) -> Asking {
        asking(scope, self.record.is_some())
    }

    /// What the API alone shows.
    pub async fn show_from_afar(
        &self,
        cluster: &Cluster,
        console: &Console,
    ) -> Result<ExitCode, Error> {
        let scope = self.scope_in(cluster);
        let mut asking = self.asking(&scope);
        asking.run(cluster).await;
        self.show(&asking, &scope, console)
    }

    /// A gate must also fail if a reader such as `head` has left early.
    pub fn show(
        &self,
        asking: &Asking,
        scope: &Scope,
        console: &Console,
    ) -> Result<ExitCode, Error> {
        let recorded = why::record(asking, self.record.as_deref());
        let answer = forecast::answer(&asking.inquiry, scope)?;
        match console.show_forecast(&answer) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                return Err(Error::Output(error));
            }
            _ => recorded?,
        }
        let named: Vec<Expect> = self.fail_on.iter().filter_map(|flag| flag.expect()).collect();
        let fails =
            |hazard: &Forecast| named.is_empty() || named.iter().any(|it| hazard.expect == *it);
        if answer.hazards.iter().any(fails) {
            return Ok(ExitCode::from(1));
        }
        let has_named_gap = self.fail_on.contains(&FailOn::Gap) && !answer.gaps.is_empty();
        let lacks_budgets = named.contains(&Expect::Blocked) && !answer.has_budgets;
        if lacks_budgets {
            log::warn!("--fail-on names blocked, but the PodDisruptionBudgets were not read");
        }
        if answer.is_inconclusive() || has_named_gap || lacks_budgets {
            return Err(Error::Inconclusive);
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl FailOn {
    fn expect(self) -> Option<Expect> {
        match self {
            Self::Stuck => Some(Expect::Stuck),
            Self::Forced => Some(Expect::Forced),
            Self::Killed => Some(Expect::Killed),
            Self::Blocked => Some(Expect::Blocked),
            Self::Gap => None,
        }
    }
}
