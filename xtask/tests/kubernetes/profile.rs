//! `kubectl termtrace profile`, over the flight recorder of the chart's agent.

mod more {
    use std::process::Stdio;

    use anyhow::{Result, ensure};
    use serde_json::{Value, json};

    use crate::fleet::{bare_plugin, install, uninstall, wait_for_the_agent};
    use crate::node::{STUCK_AFTER, alone, container, results, unique};

    /// The hook takes 4 s, and the shell then sits out the other 26 s. The proxy drains beside it.
    fn deployment(name: &str) -> Value {
        let shell = json!({
            "command": ["sh", "-c", "sleep 9999; true"],
            "lifecycle": {"preStop": {"sleep": {"seconds": 4}}},
        });
        let proxy =
            json!({"command": ["sh", "-c", "trap 'sleep 8; exit' TERM; sleep 9999 & wait"]});
        let sidecar = json!({"restartPolicy": "Always"});
        let labels = json!({"app": name});
        let spec = json!({
            "terminationGracePeriodSeconds": 30,
            "initContainers": [container("sidecar", sidecar)],
            "containers": [container("app", shell), container("proxy", proxy)],
        });
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name},
            "spec": {
                "replicas": 2,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": spec},
            },
        })
    }

    #[test]
    fn after_a_rollout_the_true_cost_comes_first() -> Result<()> {
        let (node, _turn) = alone()?;
        let (name, folder) = (unique("web"), tempfile::tempdir()?);
        let target = format!("deployment/{name}");
        let profile =
            |args: &[&str]| bare_plugin(node, folder.path(), &[&["profile"], args].concat());
        let (code, found) = results(&mut profile(&["-o", "json"])?)?;
        assert!(code == 2 && found[0]["what"] == "node lab-node", "with no agent: {found:#?}");

        install(
            node,
            &format!(
                "--set=watch.enabled=false,agent.stuckAfter={STUCK_AFTER},agent.forecastEvery=20s"
            ),
        )?;
        node.apply(&deployment(&name).to_string())?;
        wait_for_the_agent(node)?;
        node.kubectl(&["rollout", "status", &target, "--timeout=300s"])?;
        let forecast = ["forecast", &target, "-o", "json"];
        let (code, found) = results(&mut bare_plugin(node, folder.path(), &forecast)?)?;
        let is_the_shell = |line: &Value| line["container"] == "app" && line["expect"] == "forced";
        assert!(code == 1 && found.len() == 2 && found.iter().all(is_the_shell), "{found:#?}");
        let agent = "get pods -n termtrace -o jsonpath={.items[0].status.podIP}";
        let address = node.kubectl(&Vec::from_iter(agent.split(' ')))?;
        node.until(&format!(
            r#"curl -s {address}:9464/metrics > /run/page; grep -E '^termtrace_hazards.*stop-signal-unhandled.* 2$' /run/page; grep -E '^termtrace_forecast_gaps.* 0$' /run/page"#
        ))?;
        node.kubectl(&["rollout", "restart", &target])?;
        let web = node.patiently("both of the old pods to go", || {
            let (code, found) =
                results(&mut profile(&["-n", "default", "--since", "1h", "-o", "json"])?)?;
            let web = found.iter().find(|line| line["workload"]["name"] == *name);
            ensure!(code == 0 && web.is_some_and(|it| it["outcomes"]["forced"] == 2), "{found:#?}");
            Ok(web.cloned().unwrap_or_default())
        });
        let text = profile(&[])?.stderr(Stdio::inherit()).output()?.stdout;
        node.kubectl(&["delete", &target, "--wait=false"])?;
        uninstall(node)?;

        let (web, text) = (web?, String::from_utf8(text)?);
        println!("{text}");
        let (steps, shell) =
            (web["steps"].as_array().unwrap(), "sh is PID 1 and has no handler for SIGTERM");
        let on_the_path = |name, container| {
            steps.iter().find(|step| step["name"] == name && step["container"] == container)
        };
        assert_eq!(web["workload"]["kind"], "Deployment");
        assert_eq!(on_the_path("grace", "app"), steps.first(), "{web:#}");
        assert_eq!(steps[0]["waits"][0]["summary"], shell, "{web:#}");
        let hook = on_the_path("prestop", "app").map(|step| &step["waits"][0]["summary"]);
        assert_eq!(hook, Some(&json!("the preStop hook sleeps for 4 s")), "{web:#}");
        assert_eq!(on_the_path("grace", "proxy"), None, "{web:#}");
        assert_eq!(web["grace"]["allowed_ms"], 30_000.0);
        assert!(web["saving"]["summary"].to_string().contains("Have sh handle"), "{web:#}");
        let mut rows =
            text.lines().skip_while(|row| !row.starts_with(&format!("default/{target} ")));
        assert!(rows.nth(1).is_some_and(|row| row.ends_with(&format!("app: {shell}"))), "{text}");
        Ok(())
    }
}
