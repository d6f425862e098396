//! The finalizers that Kubernetes and its storage sidecars set themselves.

/// What a finalizer stands for. Of those on one object, the earlier ones here are explained first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finalizer {
    /// No pod that is on a node uses the claim.
    ClaimProtection,
    /// The volume is not bound to a claim.
    VolumeProtection,
    /// On a volume, it has no VolumeAttachment. On that, the driver has detached it.
    Attacher,
    /// The storage behind the volume is deleted.
    Provisioner,
    /// Every dependent that blocks its owner has gone.
    Foreground,
    /// The dependents no longer name it as their owner.
    Orphan,
    /// The definition has no instance.
    DefinitionCleanup,
    /// The namespace is empty.
    NamespaceContent,
    /// The Job has counted the pod.
    JobTracking,
    /// The cloud's load balancer is deleted.
    LoadBalancer,
    /// Any other of Kubernetes' own, or one whose name says so: nothing uses the object.
    Protection,
    /// That of an operator, whose meaning is unknown.
    Other,
}

impl Finalizer {
    pub const OF_A_NAMESPACE: &str = "kubernetes";

    pub fn named(name: &str) -> Self {
        match name {
            "kubernetes.io/pvc-protection" => Self::ClaimProtection,
            "kubernetes.io/pv-protection" => Self::VolumeProtection,
            _ if name.starts_with("external-attacher/") => Self::Attacher,
            "external-provisioner.volume.kubernetes.io/finalizer"
            | "kubernetes.io/pv-controller" => Self::Provisioner,
            "foregroundDeletion" => Self::Foreground,
            "orphan" => Self::Orphan,
            "customresourcecleanup.apiextensions.k8s.io" => Self::DefinitionCleanup,
            "batch.kubernetes.io/job-tracking" => Self::JobTracking,
            "service.kubernetes.io/load-balancer-cleanup" => Self::LoadBalancer,
            _ if protects(name) => Self::Protection,
            _ => Self::Other,
        }
    }
}

fn protects(name: &str) -> bool {
    let domain = format!(".{}", name.split('/').next().unwrap_or_default());
    domain.ends_with(".kubernetes.io")
        || domain.ends_with(".k8s.io")
        || name.ends_with("-protection")
}
