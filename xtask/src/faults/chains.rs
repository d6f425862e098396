//! Random chains of real processes that wait for each other, under a step of a pod's teardown.

use anyhow::Result;
use fastrand::Rng;

use super::{healthy, until};
use crate::lab::{ContainerSpec, Lab, Pod, PodSpec, VolumeKind};
use crate::tools::sibling;

const IN_CONTAINER: &str = "/volumes/share";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Plugin,
    Runtime,
    Container,
}

/// How one process waits for the next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    Child,
    ChildsOutput,
    Fifo(&'static str),
    Lock(&'static str),
    /// The style of the wait, and whether the server reads the request.
    Unix(&'static str, bool),
    Tcp(&'static str, bool),
    Fuse,
}

impl Link {
    fn random(random: &mut Rng) -> Self {
        let style = ["read", "poll", "epoll"][random.usize(..3)];
        match random.u8(..12) {
            0 => Self::Child,
            1 => Self::ChildsOutput,
            2..=3 => Self::Fifo(style),
            4..=6 => Self::Lock(["flock", "posix", "ofd"][random.usize(..3)]),
            7..=8 => Self::Unix(style, random.bool()),
            9..=10 => Self::Tcp(style, random.bool()),
            _ => Self::Fuse,
        }
    }

    fn is_to_a_child(self) -> bool {
        matches!(self, Self::Child | Self::ChildsOutput)
    }

    fn wait(self, path: &str, port: u64) -> String {
        match self {
            Self::Child => "child".into(),
            Self::ChildsOutput => "child-output".into(),
            Self::Fifo(style) => format!("read-fifo:{style}:{path}"),
            Self::Lock(kind) => format!("lock:{kind}:{path}"),
            Self::Unix(style, _) => format!("call-unix:{style}:{path}"),
            Self::Tcp(style, _) => format!("call-tcp:{style}:{port}"),
            Self::Fuse => format!("stat:{path}/file"),
        }
    }

    /// What the holder does before it says that it is ready, and what after.
    fn hold(self, path: &str, port: u64) -> (String, &'static str) {
        let then = |reads: bool| if reads { "take-request" } else { "" };
        match self {
            Self::Child | Self::ChildsOutput => (String::new(), ""),
            Self::Fifo(_) => (format!("open:{path}"), ""),
            Self::Lock(kind) => (format!("lock:{kind}:{path}"), ""),
            Self::Unix(_, reads) => (format!("listen-unix:{path}"), then(reads)),
            Self::Tcp(_, reads) => (format!("listen-tcp:{port}"), then(reads)),
            Self::Fuse => (format!("mount-fuse:{path}"), then(true)),
        }
    }
}

/// Why the last process does not go on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Asleep,
    Idle,
    Stopped,
    Frozen,
    /// One more link: a tracer holds it.
    Traced,
}

/// The same seed always gives the same plan.
#[derive(Debug)]
pub struct Plan {
    seed: u64,
    owner: Owner,
    links: Vec<Link>,
    end: End,
    /// The idle threads, children and connections of each process.
    decoys: Vec<[bool; 3]>,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let owner = [Owner::Plugin, Owner::Runtime, Owner::Container][(seed % 3) as usize];
        let mut links: Vec<Link> =
            (0..random.usize(1..=4)).map(|_| Link::random(&mut random)).collect();
        let is_in_container =
            owner == Owner::Container && links.iter().all(|link| link.is_to_a_child());
        let ends = [End::Asleep, End::Idle, End::Stopped, End::Frozen, End::Traced];
        let end = ends[random.usize(..if is_in_container { 3 } else { 5 })];
        if end == End::Traced {
            links.truncate(3);
        }
        let decoys = (0..=links.len()).map(|_| [(); 3].map(|()| random.u8(..3) == 0)).collect();
        Self { seed, owner, links, end, decoys }
    }

    /// The name of the process that waits for nobody. No other has it.
    pub fn true_end(&self) -> String {
        self.name(self.links.len() + usize::from(self.end == End::Traced))
    }

    /// Whether a process of this name is a link of the chain.
    pub fn has(&self, name: &str) -> bool {
        name.starts_with(&format!("chain{}-", self.seed))
    }

    fn name(&self, index: usize) -> String {
        format!("chain{}-{index}", self.seed)
    }

    fn uid(&self) -> String {
        format!("{:08x}", self.seed)
    }

    fn folder(&self) -> String {
        format!("/var/lib/kubelet/pods/{}/volumes/lab~dir/share", self.uid())
    }

    fn port(&self, index: usize) -> u64 {
        10_000 + self.seed % 5000 * 4 + index as u64
    }

    /// The actions of the process with this index, and those of its descendants.
    fn actions(&self, index: usize, folder: &str) -> String {
        let idle_connection = format!("idle-connection:{folder}/decoy");
        let decoys =
            ["idle-threads", "idle-child", &idle_connection].into_iter().zip(self.decoys[index]);
        let decoys: Vec<&str> =
            decoys.filter_map(|(action, is_on)| is_on.then_some(action)).collect();
        let wait = match self.links.get(index) {
            Some(link) => link.wait(&format!("{folder}/{index}"), self.port(index)),
            None if self.end == End::Stopped => "stop".into(),
            None if self.end == End::Idle => "pause".into(),
            None => "sleep".into(),
        };
        let rest = match self.links.get(index) {
            Some(link) if link.is_to_a_child() => {
                format!("name:{} {}", self.name(index + 1), self.actions(index + 1, folder))
            }
            _ => String::new(),
        };
        format!("{} {wait} {rest}", decoys.join(" "))
    }

    /// Starts the processes, from the last to the first, and deletes the pod.
    pub fn make(&self, lab: &Lab) -> Result<Pod> {
        let (folder, helper) = (self.folder(), sibling("lab-helper")?.display().to_string());
        lab.sh(&format!("mkdir -p {folder}"))?;
        lab.spawn(&format!("exec {helper} act name:decoy listen-unix:{folder}/decoy serve-idly"))?;
        until(lab, &format!("test -S {folder}/decoy"))?;
        for (index, link) in
            self.links.iter().enumerate().rev().filter(|(_, link)| !link.is_to_a_child())
        {
            let path = format!("{folder}/{index}");
            match link {
                Link::Fifo(_) => drop(lab.sh(&format!("mkfifo {path}"))?),
                Link::Fuse => drop(lab.sh(&format!("mkdir {path}"))?),
                // A bystander that is stopped has the file open, and no lock on it.
                Link::Lock(_) => drop(lab.spawn(&format!(
                    "touch {path}; exec {helper} act name:decoy open:{path} stop"
                ))?),
                _ => {}
            }
            let (before, after) = link.hold(&path, self.port(index));
            let rest = format!("{after} {}", self.actions(index + 1, &folder));
            super::actor(lab, &before, &self.name(index + 1), &rest)?;
        }
        self.hold_the_last(lab, &helper)?;

        let (name, own) = (format!("chain-{}", self.seed), format!("name:{}", self.name(0)));
        let pod = if self.owner == Owner::Container {
            let actions = format!("lab-helper act {own} on-term {}", self.actions(0, IN_CONTAINER));
            let app = ContainerSpec::new("app", &actions.split_whitespace().collect::<Vec<_>>());
            let spec = PodSpec::new(&name).uid(&self.uid()).host_network().grace(4).container(app);
            lab.run_pod(&spec.volume("share", "lab~dir", VolumeKind::Dir))?
        } else {
            lab.run_pod(&healthy(&name))?
        };
        let first = format!("{helper} act {own} {}", self.actions(0, &folder));
        match self.owner {
            Owner::Plugin => lab.sabotage_cni(&pod.sandbox_id, &format!("exec {first}"))?,
            Owner::Runtime => lab.sabotage_runtime(
                &pod.containers[0].id,
                &format!("[ $verb != kill ] || {first}"),
            )?,
            Owner::Container => {}
        }
        lab.delete_pod(&pod);
        Ok(pod)
    }

    /// Freezes or traces the last process, once that is there and has gone to sleep.
    fn hold_the_last(&self, lab: &Lab, helper: &str) -> Result<()> {
        let cgroup = format!("/sys/fs/cgroup/frozen-{}", self.seed);
        let hold = match self.end {
            End::Frozen => format!(
                "mkdir {cgroup}; echo $pid > {cgroup}/cgroup.procs; echo 1 > {cgroup}/cgroup.freeze"
            ),
            End::Traced => format!("exec {helper} act name:{} trace:$pid sleep", self.true_end()),
            _ => return Ok(()),
        };
        let find = format!(
            "grep -lxs {} /proc/[0-9]*/comm | cut -d/ -f3 | head -1",
            self.name(self.links.len())
        );
        let script = format!(
            "until pid=$({find}); grep -qs nanosleep /proc/$pid/wchan; do sleep 0.2; done; {hold}"
        );
        lab.spawn(&script).map(drop)
    }
}
