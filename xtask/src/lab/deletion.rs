//! kubelet's teardown of a pod, on a background thread.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use super::cri::{Cri, ignore_not_found};
use super::node::Node;
use super::{Lab, Pod, wait_for};
use crate::tools::run;

const RETRY_DELAY: Duration = Duration::from_secs(1);
const PERSISTENT_PLUGINS: [&str; 2] = ["kubernetes.io~local-volume", "kubernetes.io~nfs"];

/// A teardown under way. Dropping this does not stop it.
#[derive(Clone)]
pub struct Deletion(Arc<Progress>);

#[derive(Default)]
struct Progress {
    done: AtomicBool,
    abandoned: AtomicBool,
    lab_dropped: Arc<AtomicBool>,
    /// The current phase and its last error, for the message of a wait that times out.
    status: Mutex<String>,
}

impl Deletion {
    pub fn is_done(&self) -> bool {
        self.0.done.load(Ordering::Acquire)
    }

    /// Waits for the end of the teardown. A timeout names the phase and its last error.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        wait_for("the pod's deletion", timeout, || {
            ensure!(self.is_done(), "still at {}", self.status());
            Ok(())
        })
    }

    /// Acts as a kubelet that dies: open calls are cancelled, and no more are made.
    pub fn abandon(&self) {
        self.0.abandoned.store(true, Ordering::Relaxed);
    }

    fn is_abandoned(&self) -> bool {
        self.0.abandoned.load(Ordering::Relaxed) || self.0.lab_dropped.load(Ordering::Relaxed)
    }

    fn status(&self) -> MutexGuard<'_, String> {
        self.0.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lab {
    /// Stops the containers and the sandbox, then removes the volumes and the pod's cgroup.
    /// Each phase is retried until it works.
    pub fn delete_pod(&self, pod: &Pod) -> Deletion {
        self.delete_pod_retrying(pod, Duration::MAX)
    }

    /// Does `work`, and lets the deletions that it asks for begin only afterwards.
    pub fn holding_deletions<T>(&self, work: impl FnOnce() -> T) -> T {
        self.holds_deletions.store(true, Ordering::Relaxed);
        let result = work();
        self.holds_deletions.store(false, Ordering::Relaxed);
        result
    }

    /// As `delete_pod`, but a CRI call still open after `interval` is cancelled, and made again
    /// a second later. A real kubelet does so at its deadline, two minutes on.
    /// An interval within the grace never reaches SIGKILL, as each call starts the grace again.
    pub fn delete_pod_retrying(&self, pod: &Pod, interval: Duration) -> Deletion {
        let progress = Progress { lab_dropped: self.dropped.clone(), ..Progress::default() };
        let deletion = Deletion(Arc::new(progress));
        let kubelet = Kubelet {
            node: self.node.clone(),
            cri: self.cri.clone(),
            pod: pod.clone(),
            deletion: deletion.clone(),
            interval,
        };
        let is_held = Arc::clone(&self.holds_deletions);
        thread::spawn(move || {
            while is_held.load(Ordering::Relaxed) && !kubelet.deletion.is_abandoned() {
                thread::sleep(Duration::from_millis(20));
            }
            kubelet.tear_down()
        });
        deletion
    }
}

struct Kubelet {
    node: Node,
    cri: Cri,
    pod: Pod,
    deletion: Deletion,
    interval: Duration,
}

impl Kubelet {
    fn tear_down(&self) -> Result<()> {
        self.retry("StopContainer", || self.stop_containers())?;
        self.retry("StopPodSandbox", || {
            ignore_not_found(self.client().act("StopPodSandbox", &self.pod.sandbox_id))
        })?;
        for volume in &self.pod.volumes {
            self.retry("volume removal", || self.remove_volume(volume))?;
        }
        self.retry("cgroup removal", || self.remove_cgroup())?;
        self.deletion.0.done.store(true, Ordering::Release);
        Ok(())
    }

    fn retry(&self, phase: &str, attempt: impl Fn() -> Result<()>) -> Result<()> {
        *self.deletion.status() = phase.to_owned();
        while !self.deletion.is_abandoned() {
            let Err(error) = attempt() else { return Ok(()) };
            *self.deletion.status() = format!("{phase}: {error:#}");
            thread::sleep(RETRY_DELAY);
        }
        bail!("abandoned")
    }

    /// A client for one attempt.
    fn client(&self) -> Cri {
        let (deletion, interval, start) = (self.deletion.clone(), self.interval, Instant::now());
        self.cri.until(move || deletion.is_abandoned() || start.elapsed() >= interval)
    }

    fn stop_containers(&self) -> Result<()> {
        let cri = self.client();
        let stop = |id| ignore_not_found(cri.stop_container(id, self.pod.spec.grace));
        thread::scope(|scope| {
            let containers = self.pod.containers.iter();
            let calls: Vec<_> = containers.map(|c| scope.spawn(|| stop(&c.id))).collect();
            calls.into_iter().try_for_each(|call| call.join().map_err(|_| anyhow!("panicked"))?)
        })
    }

    // The commands below run in the lab, so that a tracer sees the calls come from the node.

    fn remove_volume(&self, volume: &Path) -> Result<()> {
        if self.mounts_under(volume)?.iter().any(|mount| mount == volume) {
            run(self.node.command("umount").arg(volume))?;
        }
        if let Some(mount) = self.mounts_under(volume)?.first() {
            // kubelet meets the same EBUSY, but only after deleting the files in the mount.
            run(self.node.command("rmdir").arg(mount))?;
        }
        ensure!(self.mounts_under(volume)?.is_empty(), "something is still mounted there");
        // A persistent volume's mount point may hold data, so kubelet removes only an empty one.
        let plugin = volume.parent().and_then(Path::file_name).unwrap_or_default();
        let is_persistent = PERSISTENT_PLUGINS.iter().any(|persistent| plugin == *persistent);
        if is_persistent && self.node.path(volume).exists() {
            run(self.node.command("rmdir").arg(volume))?;
        }
        run(self.node.command("rm").arg("-rf").arg(volume)).map(drop)
    }

    /// Reads the mount table, because looking at a dead mount would hang.
    fn mounts_under(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let table = self.node.read("/proc/1/mounts")?;
        let points = table.lines().filter_map(|line| line.split(' ').nth(1));
        let points = points.map(|point| PathBuf::from(point.replace("\\040", " ")));
        Ok(points.filter(|point| point.starts_with(dir)).collect())
    }

    fn remove_cgroup(&self) -> Result<()> {
        let mut dirs = self.node.cgroups.dirs(&self.pod.cgroup_parent);
        dirs.retain(|dir| self.node.path(dir).exists());
        // Given no folder, find would take the working directory.
        if !dirs.is_empty() {
            let action = ["-depth", "-type", "d", "-exec", "rmdir", "{}", "+"];
            run(self.node.command("find").args(dirs).args(action))?;
        }
        Ok(())
    }
}
