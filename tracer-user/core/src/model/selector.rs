//! Selectors of labels, and the nodes on which a pod may run. Their fields are the API's own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Requirement {
    fn equals(key: &str, value: &str) -> Self {
        Self { key: key.into(), operator: "In".into(), values: vec![value.into()] }
    }

    /// An operator that a later Kubernetes adds counts as met, so that it accuses no pod.
    fn is_met_by(&self, actual: Option<&String>) -> bool {
        let is_listed = actual.is_some_and(|actual| self.values.contains(actual));
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(actual).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => actual.is_some(),
            "DoesNotExist" => actual.is_none(),
            "Gt" => numbers.is_some_and(|(actual, bound)| actual > bound),
            "Lt" => numbers.is_some_and(|(actual, bound)| actual < bound),
            _ => true,
        }
    }

    /// Why a node does not meet it, if it does not.
    fn objection(&self, actual: Option<&String>) -> Option<String> {
        if self.is_met_by(actual) {
            return None;
        }
        let (key, values) = (&self.key, self.values.join(", "));
        let wanted = match self.operator.as_str() {
            "In" if self.values.len() == 1 => format!("{key}={values}"),
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} not in ({values})"),
            "Exists" => format!("the label {key}"),
            "DoesNotExist" => format!("no label {key}"),
            "Gt" => format!("{key} above {values}"),
            _ => format!("{key} below {values}"),
        };
        Some(match actual {
            Some(actual) => format!("it wants {wanted}, and the node has {key}={actual}"),
            None => format!("it wants {wanted}, and the node has no such label"),
        })
    }
}

/// An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl Selector {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, wanted)| labels.get(key) == Some(wanted))
            && self.match_expressions.iter().all(|each| each.is_met_by(labels.get(&each.key)))
    }
}

/// One alternative of a required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    match_expressions: Vec<Requirement>,
    /// The only field that a term can name is the node's name.
    match_fields: Vec<Requirement>,
}

/// What the kubelet requires of its node when it admits a pod, which it does again at each start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub node_selector: Labels,
    /// One of them must be met, unless there is none.
    pub affinity: Vec<NodeTerm>,
}

/// A requirement that a node does not meet.
pub struct Unmet {
    pub key: String,
    pub words: String,
}

impl Placement {
    /// A DaemonSet ties each pod to its node's name, which never changes.
    pub fn needs_labels(&self) -> bool {
        !self.node_selector.is_empty()
            || self.affinity.iter().any(|term| !term.match_expressions.is_empty())
    }

    /// Of the affinity's alternatives, it tells of the one that is nearest to being met.
    pub fn unmet(&self, node: &str, labels: &Labels) -> Vec<Unmet> {
        let node = node.to_owned();
        let check = |wanted: &Requirement, actual| {
            Some(Unmet { key: wanted.key.clone(), words: wanted.objection(actual)? })
        };
        let by_label = |wanted: &Requirement| check(wanted, labels.get(&wanted.key));
        let of_term = |term: &NodeTerm| -> Vec<Unmet> {
            let fields = term.match_fields.iter().filter_map(|it| check(it, Some(&node)));
            term.match_expressions.iter().filter_map(by_label).chain(fields).collect()
        };
        // An empty term matches no node.
        let terms = self.affinity.iter().filter(|term| **term != NodeTerm::default());
        let nearest = terms.map(of_term).min_by_key(Vec::len).unwrap_or_default();
        let selector = self.node_selector.iter().map(|(key, it)| Requirement::equals(key, it));
        selector.filter_map(|wanted| by_label(&wanted)).chain(nearest).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn unmet(affinity: Value) -> Vec<String> {
        let placement: Placement = serde_json::from_value(json!({"affinity": affinity})).unwrap();
        let labels = serde_json::from_value(json!({"zone": "a", "cores": "8"})).unwrap();
        placement.unmet("worker", &labels).into_iter().map(|unmet| unmet.words).collect()
    }

    fn term(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    #[test]
    fn each_operator_is_met_as_in_kubernetes() {
        for (key, operator, value, is_met) in [
            ("zone", "In", "a", true),
            ("gone", "In", "a", false),
            ("zone", "NotIn", "a", false),
            ("gone", "NotIn", "a", true),
            ("gone", "Exists", "", false),
            ("zone", "DoesNotExist", "", false),
            ("cores", "Gt", "7", true),
            ("cores", "Gt", "8", false),
            ("cores", "Lt", "10", true),
            ("zone", "Lt", "10", false),
        ] {
            let found = unmet(json!([term(key, operator, &[value])]));
            assert_eq!(found.is_empty(), is_met, "{key} {operator} {value}: {found:?}");
        }
    }

    #[test]
    fn one_alternative_is_enough_and_an_empty_one_is_none() {
        let elsewhere = term("zone", "In", &["b", "c"]);
        let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["worker"]}]});
        assert_eq!(unmet(json!([elsewhere, by_name])), [""; 0]);
        assert_eq!(
            unmet(json!([elsewhere, {}])),
            ["it wants zone in (b, c), and the node has zone=a"]
        );
    }
}
