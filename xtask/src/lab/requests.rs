//! Turns a pod into the CRI requests that kubelet would send for it.

use super::messages::*;
use super::{ContainerSpec, Pod};

pub fn run_sandbox(pod: &Pod) -> RunPodSandboxRequest {
    RunPodSandboxRequest { config: Some(sandbox_config(pod)) }
}

pub fn create_container(pod: &Pod, spec: &ContainerSpec, attempt: u32) -> CreateContainerRequest {
    let mounts = pod.spec.volumes.iter().zip(&pod.volumes).map(|(volume, path)| Mount {
        container_path: format!("/volumes/{}", volume.name),
        host_path: path.to_string_lossy().into(),
    });
    let mut labels = labels(pod);
    labels.push(pair("io.kubernetes.container.name", &spec.name));
    let security_context =
        LinuxContainerSecurityContext { namespace_options: Some(namespaces(pod)) };
    let config = ContainerConfig {
        metadata: Some(ContainerMetadata { name: spec.name.clone(), attempt }),
        image: Some(ImageSpec {
            image: spec.image.into(),
            user_specified_image: spec.image.into(),
        }),
        command: spec.argv.clone(),
        envs: spec.env.iter().map(|(key, value)| pair(key, value)).collect(),
        mounts: mounts.collect(),
        labels,
        annotations: vec![pair(
            "io.kubernetes.pod.terminationGracePeriod",
            &pod.spec.grace.to_string(),
        )],
        log_path: format!("{}/{attempt}.log", spec.name),
        tty: spec.tty,
        linux: Some(LinuxContainerConfig { security_context: Some(security_context) }),
    };
    CreateContainerRequest {
        pod_sandbox_id: pod.sandbox_id.clone(),
        config: Some(config),
        sandbox_config: Some(sandbox_config(pod)),
    }
}

fn sandbox_config(pod: &Pod) -> PodSandboxConfig {
    let security_context = LinuxSandboxSecurityContext { namespace_options: Some(namespaces(pod)) };
    PodSandboxConfig {
        metadata: Some(PodSandboxMetadata {
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            attempt: pod.attempt,
        }),
        // A pod on the host's network has no UTS namespace to name. kubelet cuts long names.
        hostname: if pod.spec.host_network {
            String::new()
        } else {
            pod.name.chars().take(63).collect()
        },
        log_directory: pod.log_dir.to_string_lossy().into(),
        labels: labels(pod),
        linux: Some(LinuxPodSandboxConfig {
            cgroup_parent: pod.cgroup_parent.clone(),
            security_context: Some(security_context),
        }),
    }
}

fn namespaces(pod: &Pod) -> NamespaceOption {
    NamespaceOption {
        network: if pod.spec.host_network { NODE } else { POD },
        pid: if pod.spec.host_pid {
            NODE
        } else if pod.spec.share_process_namespace {
            POD
        } else {
            CONTAINER
        },
    }
}

fn labels(pod: &Pod) -> Vec<KeyValue> {
    vec![
        pair("io.kubernetes.pod.name", &pod.name),
        pair("io.kubernetes.pod.namespace", &pod.namespace),
        pair("io.kubernetes.pod.uid", &pod.uid),
    ]
}

fn pair(key: &str, value: &str) -> KeyValue {
    KeyValue { key: key.into(), value: value.into() }
}
