//! What an agent asks of the API server, as that server's audit log has it.

use anyhow::{Result, ensure};
use xtask::agent::Agent;
use xtask::lab::api_server::User;
use xtask::lab::{Lab, wait_for};
use xtask::tracer::{binary, patience};

use super::grant;

/// The URI of each request for pods that the guest has made.
fn requests(lab: &Lab) -> Result<Vec<String>> {
    let mut entries = lab.guests_requests()?;
    entries.retain(|entry| entry["objectRef"]["resource"] == "pods");
    Ok(entries.iter().map(|entry| entry["requestURI"].as_str().unwrap().into()).collect())
}

#[test]
fn an_agent_lists_from_the_cache_and_resumes_its_watch_after_an_outage() -> Result<()> {
    let lab = Lab::start()?;
    lab.start_audited_api_server()?;
    grant(&lab, "clusterrole", "get,list,watch", "pods")?;
    wait_for("the guest's rights", patience(), || lab.kubectl("auth can-i watch pods --as=guest"))?;
    let mut command = lab.command(binary()?);
    command.env("KUBECONFIG", User::Guest.kubeconfig()).env("NODE_NAME", "lab");
    let agent = Agent::start(command, &[])?;
    let before = requests(&lab)?.len();

    lab.kill_api_server()?;
    lab.resume_api_server()?;
    wait_for("the watch", patience(), || {
        ensure!(agent.log().contains("watching the API again"), "{}", agent.log());
        Ok(())
    })?;
    let requests = requests(&lab)?;
    assert!(
        requests[0].contains("resourceVersion=0") && !requests[0].contains("watch="),
        "{requests:#?}"
    );
    assert!(requests[before].contains("watch=true"), "{requests:#?}");
    for request in &requests {
        assert!(request.contains("resourceVersion=") && !request.contains("limit="), "{request}");
    }
    Ok(())
}
