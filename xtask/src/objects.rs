//! API objects for the tests and the benchmarks of what a cluster holds.

use anyhow::Result;
use serde_json::{Value, json};

use crate::lab::{Lab, wait_for};
use crate::tracer::patience;

/// An operator's, which no controller of a lab removes.
pub const FINALIZER: &str = "lab.invalid/clean-up";
/// The words of [`policy`].
pub const REFUSAL: &str = "the instancetype small does not exist";

/// `name` is `NAME` or `NAMESPACE/NAME`, and `rest` has the fields beside the metadata.
pub fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest["metadata"] = match name.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": name}),
    };
    rest
}

pub fn held_by(finalizer: &str, mut object: Value) -> Value {
    object["metadata"]["finalizers"] = json!([finalizer]);
    object
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({}))
}

/// `node` is empty for one that is not scheduled.
pub fn pod(name: &str, node: &str) -> Value {
    let containers = json!([{"name": "app", "image": "app"}]);
    let spec =
        json!({"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": containers});
    object("v1", "Pod", name, json!({"spec": spec}))
}

/// `ready` is the status of that condition.
pub fn node(name: &str, ready: &str, message: &str) -> Value {
    let conditions = json!([{"type": "Ready", "status": ready, "message": message}]);
    object("v1", "Node", name, json!({"status": {"conditions": conditions}}))
}

/// A custom resource of the group `lab.invalid`, with [`FINALIZER`].
pub fn custom(version: &str, kind: &str, name: &str) -> Value {
    held_by(FINALIZER, object(&format!("lab.invalid/{version}"), kind, name, json!({})))
}

/// A policy and its binding, which refuse to let the finalizers of a custom resource go.
pub fn policy(name: &str, plural: &str) -> [Value; 2] {
    let rule = json!({"apiGroups": ["lab.invalid"], "apiVersions": ["*"], "resources": [plural], "operations": ["UPDATE"]});
    let validation = json!({"expression": "has(object.metadata.finalizers)", "message": REFUSAL});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    [("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding)].map(
        |(kind, spec)| object("admissionregistration.k8s.io/v1", kind, name, json!({"spec": spec})),
    )
}

impl Lab {
    /// Defines a namespaced kind of the group `lab.invalid`, and waits until it is served.
    pub fn define(&self, version: &str, kind: &str) -> Result<()> {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": "lab.invalid", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        });
        let name = format!("{plural}.lab.invalid");
        let rest = json!({"spec": spec});
        self.create_objects(&[object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &name,
            rest,
        )])?;
        wait_for(kind, patience(), || self.kubectl(&format!("get {name}")).map(drop))
    }

    /// `what` is a kind, its names and any flags.
    pub fn begin_deletion(&self, what: &str) -> Result<()> {
        self.kubectl(&format!("delete {what} --wait=false")).map(drop)
    }

    pub fn uid(&self, what: &str) -> Result<String> {
        self.kubectl(&format!("get {what} -o jsonpath={{.metadata.uid}}"))
    }

    /// Writes an object's status, as a stand-in for the kubelet or a controller.
    pub fn set_status(&self, what: &str, status: Value) -> Result<()> {
        let patch = json!({"status": status});
        self.kubectl(&format!("patch {what} --subresource=status --type=merge -p '{patch}'"))
            .map(drop)
    }

    pub fn wait_until_gone(&self, what: &str) -> Result<()> {
        self.kubectl(&format!("wait {what} --for=delete --timeout={}s", patience().as_secs()))
            .map(drop)
    }
}
