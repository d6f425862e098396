//! Disruption budgets, webhook configurations and admission policies, as the API sends them.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use termtrace_core::model::objects::{Details, Kind, Object, resource};
use termtrace_core::model::policy::{Budget, Guard};

use crate::objects::{Listed, Metadata};

#[derive(Clone, Debug, Deserialize)]
pub struct Policy {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
    webhooks: Option<Vec<Value>>,
}

impl Listed for Policy {
    const IS_METADATA: bool = false;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Policy {
    pub fn object(&self, kind: &Kind) -> Object {
        let details = match kind.resource().as_str() {
            resource::BUDGET => Details::Budget(Box::new(self.budget())),
            resource::POLICY => Details::Guards(vec![self.policy()]),
            resource::POLICY_BINDING => Details::Guards(vec![self.binding()]),
            _ => Details::Guards(self.webhooks.iter().flatten().map(webhook).collect()),
        };
        self.metadata.object(kind, Some(details))
    }

    fn budget(&self) -> Budget {
        let status = &self.status;
        Budget {
            selector: read(&self.spec["selector"]),
            disruptions_allowed: read(&status["disruptionsAllowed"]),
            current_healthy: read(&status["currentHealthy"]),
            desired_healthy: read(&status["desiredHealthy"]),
            has_fixed_minimum: self.spec["minAvailable"].is_number(),
            always_allows_unhealthy: self.spec["unhealthyPodEvictionPolicy"] == "AlwaysAllow",
            is_outdated: read::<i64>(&status["observedGeneration"]) < self.metadata.generation,
        }
    }

    fn policy(&self) -> Guard {
        Guard {
            name: self.metadata.name.clone(),
            coverage: read(&self.spec["matchConstraints"]),
            fails_closed: self.spec["failurePolicy"] != "Ignore",
            needs: None,
            parameter_kind: read(&self.spec["paramKind"]["kind"]),
        }
    }

    fn binding(&self) -> Guard {
        let parameter = &self.spec["paramRef"];
        let actions: Vec<String> = read(&self.spec["validationActions"]);
        Guard {
            name: read(&self.spec["policyName"]),
            coverage: read(&self.spec["matchResources"]),
            fails_closed: parameter["parameterNotFoundAction"] == "Deny"
                && actions.iter().any(|action| action == "Deny"),
            needs: read(parameter),
            parameter_kind: None,
        }
    }
}

/// Its address is not kept, since a URL may hold a secret.
fn webhook(sent: &Value) -> Guard {
    Guard {
        name: read(&sent["name"]),
        coverage: read(sent),
        fails_closed: sent["failurePolicy"] != "Ignore",
        needs: read(&sent["clientConfig"]["service"]),
        parameter_kind: None,
    }
}

/// The API server has validated the object, so only a field that is absent fails.
fn read<T: DeserializeOwned + Default>(field: &Value) -> T {
    T::deserialize(field).unwrap_or_default()
}
