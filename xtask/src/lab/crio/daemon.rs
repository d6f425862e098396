//! The stand-in's answers to CRI calls.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use prost::Message;

use super::bundle::Sandbox;
use super::container::{Container, EXITS, new_id};
use super::{BUNDLES, SOCKET, bundle_of, network, wire};
use crate::lab::messages::*;

/// What is left of the kubelet's deadline, which is the grace for a sandbox's containers.
const SANDBOX_GRACE: Duration = Duration::from_secs(119);

#[derive(Default)]
struct Daemon {
    sandboxes: Mutex<Vec<Arc<Sandbox>>>,
    containers: Mutex<Vec<Arc<Container>>>,
}

pub fn serve() -> Result<()> {
    fs::create_dir_all(EXITS)?;
    let (listener, daemon) = (UnixListener::bind(SOCKET)?, &Daemon::default());
    thread::scope(|scope| {
        scope.spawn(|| daemon.watch_exits());
        for stream in listener.incoming() {
            let stream = stream?;
            // Only a caller that has gone makes this fail.
            scope.spawn(move || wire::answer(stream, |method, body| daemon.handle(method, body)));
        }
        Ok(())
    })
}

impl Daemon {
    /// CRI-O has inotify tell it of each exit file.
    fn watch_exits(&self) {
        loop {
            for entry in fs::read_dir(EXITS).into_iter().flatten().flatten() {
                if let Ok(container) = self.container(&entry.file_name().to_string_lossy())
                    && container.take_exit_notice()
                {
                    thread::spawn(move || {
                        container.clear_up();
                        fs::remove_file(entry.path())
                    });
                }
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn handle(&self, method: &str, body: &[u8]) -> Result<Vec<u8>> {
        let id = || anyhow::Ok(Id::decode(body)?.id);
        let made = |id| Ok(Id { id }.encode_to_vec());
        match method.trim_start_matches("RuntimeService/") {
            "RunPodSandbox" => return made(self.run_sandbox(Message::decode(body)?)?),
            "CreateContainer" => return made(self.create_container(Message::decode(body)?)?),
            "Status" => {}
            "StartContainer" => self.container(&id()?)?.start()?,
            "StopContainer" => {
                let request = StopContainerRequest::decode(body)?;
                let grace = Duration::from_secs(request.timeout.try_into()?);
                self.container(&request.container_id)?.stop(grace);
            }
            "RemoveContainer" => self.remove_container(&*self.container(&id()?)?)?,
            "StopPodSandbox" => self.stop_sandbox(&*self.sandbox(&id()?)?)?,
            "RemovePodSandbox" => self.remove_sandbox(&*self.sandbox(&id()?)?)?,
            other => bail!("the stand-in for CRI-O has no {other}"),
        }
        Ok(Vec::new())
    }

    fn run_sandbox(&self, request: RunPodSandboxRequest) -> Result<String> {
        let config = request.config.context("no config")?;
        let linux = config.linux.context("no Linux config")?;
        let namespaces = linux.security_context.and_then(|context| context.namespace_options);
        let has_network = namespaces.is_none_or(|namespaces| namespaces.network != NODE);
        let sandbox = Sandbox {
            id: new_id()?,
            metadata: config.metadata.context("no metadata")?,
            labels: config.labels,
            log_directory: config.log_directory.into(),
            cgroup_parent: linux.cgroup_parent,
            netns: has_network.then(network::pin_namespaces).transpose()?,
        };
        if let Some(netns) = &sandbox.netns {
            network::add(&sandbox, netns)?;
        }
        fs::create_dir_all(sandbox.cgroup(&format!("crio-{}", sandbox.id)))?;
        sandbox.write_own()?;
        let id = sandbox.id.clone();
        lock(&self.sandboxes).push(Arc::new(sandbox));
        Ok(id)
    }

    fn create_container(&self, request: CreateContainerRequest) -> Result<String> {
        let sandbox = self.sandbox(&request.pod_sandbox_id)?;
        let container = Container::create(&sandbox, &request.config.context("no config")?)?;
        let id = container.id.clone();
        lock(&self.containers).push(Arc::new(container));
        Ok(id)
    }

    /// The network goes first, and its namespace last.
    fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        let stopped = bundle_of(&sandbox.id).join("stopped");
        let network_stopped = stopped.with_file_name("network-stopped");
        if let Some(netns) = sandbox.netns.as_ref().filter(|_| !network_stopped.exists()) {
            // From 1.34 a failure counts as the network's end too, and only the call fails.
            let result = network::delete(sandbox, netns);
            File::create(network_stopped)?;
            result?;
        }
        if !stopped.exists() {
            thread::scope(|scope| {
                for container in self.containers_in(sandbox) {
                    scope.spawn(move || container.stop(SANDBOX_GRACE));
                }
            });
            sandbox.netns.as_deref().map(network::unpin_namespaces).transpose()?;
            File::create(stopped)?;
        }
        Ok(())
    }

    fn remove_container(&self, container: &Container) -> Result<()> {
        container.remove()?;
        lock(&self.containers).retain(|other| other.id != container.id);
        Ok(())
    }

    fn remove_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.containers_in(sandbox).iter().try_for_each(|known| self.remove_container(known))?;
        self.stop_sandbox(sandbox)?;
        // It goes with the pod's cgroup, if that has been removed.
        let _ = fs::remove_dir(sandbox.cgroup(&format!("crio-{}", sandbox.id)));
        lock(&self.sandboxes).retain(|other| other.id != sandbox.id);
        Ok(fs::remove_dir_all(format!("{BUNDLES}/{}", sandbox.id))?)
    }

    fn sandbox(&self, id: &str) -> Result<Arc<Sandbox>> {
        lock(&self.sandboxes).iter().find(|known| known.id == id).cloned().context("no such pod")
    }

    fn container(&self, id: &str) -> Result<Arc<Container>> {
        let found = lock(&self.containers).iter().find(|known| known.id == id).cloned();
        found.context("no such container")
    }

    fn containers_in(&self, sandbox: &Sandbox) -> Vec<Arc<Container>> {
        let all = lock(&self.containers);
        all.iter().filter(|known| known.sandbox_id == sandbox.id).cloned().collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
