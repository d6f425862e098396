//! What is kept of the objects that can refuse an eviction or an update. Part of the recording format.

use serde::{Deserialize, Serialize};

use super::objects::Kind;
use super::selector::{Labels, Selector};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// With none, it covers no pod.
    pub selector: Option<Selector>,
    pub disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
    /// Its `minAvailable` is a number, which one more replica does not raise.
    pub has_fixed_minimum: bool,
    /// Its `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub always_allows_unhealthy: bool,
    /// Its controller has yet to look at its present spec.
    pub is_outdated: bool,
}

/// A webhook, a policy or a policy's binding, as far as it bears on an update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guard {
    /// For a binding, that of its policy.
    pub name: String,
    pub coverage: GuardCoverage,
    /// It refuses what it cannot decide on.
    pub fails_closed: bool,
    /// The Service of a webhook, or the parameter of a binding.
    pub needs: Option<Dependency>,
    /// For a policy, the kind of its parameter.
    pub parameter_kind: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dependency {
    /// A parameter with none is looked for in the namespace of the object that is updated.
    pub namespace: String,
    pub name: String,
}

/// The requests that a guard is asked about. The fields are the API's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GuardCoverage {
    #[serde(alias = "resourceRules")]
    rules: Vec<Rule>,
    exclude_resource_rules: Vec<Rule>,
    namespace_selector: Selector,
    object_selector: Selector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    scope: String,
}

/// An update of an object in a namespace.
pub struct Update<'a> {
    pub kind: &'a Kind,
    pub name: &'a str,
    pub labels: &'a Labels,
    pub namespace_labels: &'a Labels,
}

impl GuardCoverage {
    /// A binding with no rules leaves the choice to its policy.
    pub fn selects(&self, update: &Update) -> bool {
        self.namespace_selector.selects(update.namespace_labels)
            && self.object_selector.selects(update.labels)
            && !self.exclude_resource_rules.iter().any(|rule| rule.covers(update))
            && (self.rules.is_empty() || self.rules.iter().any(|rule| rule.covers(update)))
    }

    pub fn covers(&self, update: &Update) -> bool {
        !self.rules.is_empty() && self.selects(update)
    }
}

impl Rule {
    fn covers(&self, update: &Update) -> bool {
        let lists = |all: &[String], wanted: &str| {
            all.iter().any(|each| each == wanted || each == "*" || each == "*/*")
        };
        lists(&self.operations, "UPDATE")
            && lists(&self.api_groups, &update.kind.group)
            && lists(&self.resources, &update.kind.plural)
            && (self.resource_names.is_empty() || lists(&self.resource_names, update.name))
            && self.scope != "Cluster"
    }
}
