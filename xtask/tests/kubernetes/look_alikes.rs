//! What a real kubelet does that looks wrong and is not.

use anyhow::Result;
use serde_json::json;

use crate::node::{NO_HISTORY, container, shared, spec, unique};
use crate::{has_step, verdict};

/// The sleep outlasts `--stuck-after`, and makes neither a process nor a shim call.
#[test]
fn a_prestop_sleep_and_a_sidecar_that_waits_for_it_are_silent() -> Result<()> {
    let (node, _turn) = shared()?;
    let (name, labels) = (unique("db"), json!({"app": unique("db")}));
    let sidecar = container("proxy", json!({"restartPolicy": "Always"}));
    let app = json!({"lifecycle": {"preStop": {"sleep": {"seconds": 40}}}});
    let template =
        spec(app, json!({"initContainers": [sidecar], "terminationGracePeriodSeconds": 120}));
    let set = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": template}});
    node.apply(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": set}).to_string())?;
    let pod = node.pod(&format!("{name}-0"))?.ready()?;
    pod.delete()?;

    let (code, found) = node.why(&format!("{NO_HISTORY} {}", pod.uid))?;
    assert_eq!((code, &found[0]["type"]), (0, &"terminating".into()), "{found:#?}");
    let teardown = pod.quiet_teardown()?;
    // Its name comes back at once, as another pod.
    node.kubectl(&["delete", "statefulset", &name, "--wait=false"])?;
    assert_eq!(verdict(&teardown), "clean by api-delete", "{teardown:#}");
    assert!(
        has_step(&teardown, "prestop", Some("app")) && has_step(&teardown, "grace", Some("proxy")),
        "{teardown:#}"
    );
    assert_eq!(teardown["workload"], json!({"kind": "StatefulSet", "name": name}));
    Ok(())
}

#[test]
fn a_forced_deletion_is_followed_on_the_node() -> Result<()> {
    let (node, _turn) = shared()?;
    let pod = node.run("forced", spec(json!({}), json!({})))?;
    node.kubectl(&["delete", "pod", &pod.name, "--force", "--grace-period=0"])?;
    let teardown = pod.quiet_teardown()?;
    assert_eq!(teardown["trigger"], "force-delete", "{teardown:#}");
    assert_eq!(teardown["grace_ms"].as_f64(), Some(2000.0), "{teardown:#}");
    assert!(
        has_step(&teardown, "pod-cgroup", None) && !has_step(&teardown, "api-delete", None),
        "{teardown:#}"
    );
    Ok(())
}

mod more {
    use super::*;

    #[test]
    fn a_completed_job_rightly_stays_in_the_api() -> Result<()> {
        let (node, _turn) = shared()?;
        let pod = node.create(
            "job",
            json!({}),
            spec(json!({"command": ["sleep", "3"]}), json!({"restartPolicy": "Never"})),
        )?;
        let teardown = pod.quiet_teardown()?;
        assert!(
            verdict(&teardown) == "clean by completed" && !has_step(&teardown, "api-delete", None),
            "{teardown:#}"
        );
        let (code, found) = node.why(&format!("{NO_HISTORY} {}", pod.name))?;
        assert_eq!((code, &found[0]["type"]), (0, &"finished".into()), "{found:#?}");
        node.kubectl(&["delete", "pod", &pod.name])?;
        assert_eq!(
            node.agent.objects().iter().filter(|object| object["pod"]["uid"] == *pod.uid).count(),
            1
        );
        Ok(())
    }

    #[test]
    fn an_eviction_with_hooks_within_their_budget_is_clean() -> Result<()> {
        let (node, _turn) = shared()?;
        let server = "trap 'exit 0' TERM; mkdir -p /www; echo bye > /www/index.html; httpd -f -p 8080 -h /www & wait";
        let web = container(
            "web",
            json!({"command": ["sh", "-c", server], "lifecycle": {"preStop": {"httpGet": {"port": 8080}}}}),
        );
        let app = container(
            "app",
            json!({"lifecycle": {"preStop": {"exec": {"command": ["sleep", "35"]}}}}),
        );
        let pod = node.run(
            "evicted",
            json!({"containers": [app, web], "terminationGracePeriodSeconds": 120}),
        )?;
        let mut eviction = tempfile::NamedTempFile::new()?;
        serde_json::to_writer(
            &mut eviction,
            &json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}),
        )?;
        node.kubectl(&[
            "create",
            "--raw",
            &format!("/api/v1/namespaces/default/pods/{}/eviction", pod.name),
            "-f",
            eviction.path().to_str().unwrap(),
        ])?;
        let teardown = pod.quiet_teardown()?;
        assert_eq!(verdict(&teardown), "clean by eviction", "{teardown:#}");
        assert!(
            has_step(&teardown, "pickup", None)
                && ["app", "web"].iter().all(|name| has_step(&teardown, "prestop", Some(name))),
            "{teardown:#}"
        );
        Ok(())
    }

    #[test]
    fn deleting_a_static_pods_mirror_stops_nothing() -> Result<()> {
        let (node, _turn) = shared()?;
        let name = unique("static");
        let (file, mirror) = (
            format!("/etc/kubernetes/manifests/{name}.json"),
            format!("{name}-{}", node.node_name()),
        );
        let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec(json!({}), json!({}))});
        node.sh(&format!("echo '{manifest}' > /run/static.json; cp /run/static.json {file}"))?;
        let stand_in = node.pod(&mirror)?.ready()?;
        stand_in.delete()?;
        std::thread::sleep(std::time::Duration::from_secs(30));
        let about_it = || {
            node.agent
                .objects()
                .into_iter()
                .filter(|object| object["pod"]["name"] == *mirror)
                .count()
        };
        assert_eq!(about_it(), 0);
        node.sh(&format!("rm {file}"))?;
        let teardown =
            node.agent.wait("its teardown", |object| object["pod"]["name"] == *mirror)?;
        assert!(
            teardown["outcome"] == "clean" && teardown["pod"]["uid"] != *stand_in.uid,
            "{teardown:#}"
        );
        Ok(())
    }
}
