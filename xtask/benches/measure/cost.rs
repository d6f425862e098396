//! What an observer costs a busy node: none, termtrace and bpftrace in turn, round after round.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::agent::Agent;
use xtask::faults::{self, healthy};
use xtask::feed::Feed;
use xtask::lab::{self, Lab, Pod, Signal};
use xtask::tracer::{self, binary, patience};

use crate::bystander::{Bystander, Times};
use crate::collector::Collector;
use crate::usage::{cpu_seconds, map_mebibytes, mebibytes};
use crate::{median, median_with_interval, pods};

const PODS: usize = 110;
const PROBE_EVERY: Duration = Duration::from_millis(100);
const ROUNDS: usize = 80;
const TEARDOWNS_A_ROUND: u32 = 3;
const STEADY_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Observer {
    None,
    /// None again: its ratio to the first is the noise.
    Control,
    Termtrace,
    Bpftrace,
}

pub fn run() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    let (pods, done, probes) = (pods(&lab, 0..PODS)?, AtomicBool::new(false), AtomicU32::new(0));
    thread::scope(|scope| {
        scope.spawn(|| probe(&lab, &pods, &done, &probes));
        let bench = Bench { lab: &lab, endpoint: &collector.endpoint, probes: &probes };
        let result =
            bench.own_cost().and_then(|()| bench.cost_to_others()).and_then(|()| bench.why());
        done.store(true, Ordering::Relaxed);
        result
    })
}

/// What each binary's probes add to a bystander, on a node that is otherwise idle.
pub fn hook() -> Result<()> {
    const ROUNDS: usize = 40;
    let (_lab, binaries) = (Lab::start()?, crate::trouble::binaries()?);
    // The first is no observer, and so is the second, as a control.
    let observers: Vec<_> = [None, None].into_iter().chain(binaries.iter().map(Some)).collect();
    let mut rounds: Vec<BTreeMap<usize, Times>> = Vec::new();
    for round in 0..ROUNDS {
        let (mut bystander, mut times) = (Bystander::start()?, BTreeMap::new());
        for at in (0..observers.len()).map(|turn| (turn + round) % observers.len()) {
            let start =
                |binary| Agent::start(on_the_host(binary), &["--no-api", "--state-size", "0"]);
            let _agent = observers[at].map(start).transpose()?;
            times.insert(at, bystander.times()?);
        }
        rounds.push(times);
    }
    println!(
        "\n| Time, as a ratio to no observer | Control | termtrace | Baseline |\n|---|---|---|---|"
    );
    for name in rounds[0][&0].keys() {
        let ratio = |at| {
            median_with_interval(rounds.iter().map(|round| round[&at][name] / round[&0][name]))
        };
        println!("| {name} | {} |", Vec::from_iter((1..observers.len()).map(ratio)).join(" | "));
    }
    Ok(())
}

fn probe(lab: &Lab, pods: &[Pod], done: &AtomicBool, probes: &AtomicU32) {
    let mut next = Instant::now();
    for pod in pods.iter().cycle().take_while(|_| !done.load(Ordering::Relaxed)) {
        probes.fetch_add(
            lab.exec_sync(&pod.containers[0].id, &["true"], 10).is_ok().into(),
            Ordering::Relaxed,
        );
        next = (next + PROBE_EVERY).max(Instant::now() - 10 * PROBE_EVERY);
        thread::sleep(next.saturating_duration_since(Instant::now()));
    }
}

/// In the first pid namespace, as on a node. It forks as the lab's commands do, and dies with this process.
fn on_the_host(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare", "--fork", "--kill-child"]).arg(program);
    command
}

struct Bench<'a> {
    lab: &'a Lab,
    endpoint: &'a str,
    probes: &'a AtomicU32,
}

impl Bench<'_> {
    fn agent(&self, args: &[&str]) -> Result<Agent> {
        let mut command = on_the_host(binary()?);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", self.endpoint);
        Agent::start(
            command,
            &[
                &[
                    "--no-api",
                    "--stuck-after",
                    "10s",
                    "--state-dir",
                    &self.lab.path("/var/lib/termtrace").to_string_lossy(),
                ],
                args,
            ]
            .concat(),
        )
    }

    fn bpftrace(&self) -> Result<Feed> {
        let script = r#"mount -t tracefs tracefs /sys/kernel/tracing; mount -t debugfs debugfs /sys/kernel/debug; exec bpftrace -q -e "$0""#;
        let mut command = on_the_host("unshare");
        Feed::start(
            command.args(["--mount", "sh", "-c", script, include_str!("teardown.bt")]),
            patience(),
        )
    }

    fn own_cost(&self) -> Result<()> {
        let mut starts = Vec::new();
        for _ in 0..5 {
            let began = Instant::now();
            let _agent = self.agent(&[])?;
            starts.push(began.elapsed().as_secs_f64());
        }
        eprintln!("measuring each observer's own cost for {STEADY_FOR:?}");
        let (agent, mut bpftrace) = (self.agent(&["--probe-stats"])?, self.bpftrace()?);
        let pids = [agent.host_pid()?, lab::host_pid(&bpftrace.child)?];
        // The agent measures itself every five seconds.
        thread::sleep(Duration::from_secs(6));
        let read = || {
            anyhow::Ok([
                cpu_seconds(pids[0])?,
                cpu_seconds(pids[1])?,
                agent.metric(&["probe_time"])?,
                self.probes.load(Ordering::Relaxed).into(),
            ])
        };
        let (before, began) = (read()?, Instant::now());
        for _ in 0..4 {
            thread::sleep(STEADY_FOR / 4);
            agent.get("/metrics", "*/*")?;
        }
        let after = read()?;
        let rate = |at: usize| (after[at] - before[at]) / began.elapsed().as_secs_f64();
        let both = |measure: &dyn Fn(u32) -> Result<f64>| {
            anyhow::Ok(format!("{:.1} MiB | {:.1} MiB", measure(pids[0])?, measure(pids[1])?))
        };
        println!(
            "\n{PODS} pods, {:.1} exec probes a second, ttrpc hook {}.\n",
            rate(3),
            agent.objects()[0]["ttrpc_hook"]
        );
        println!("| Own cost | termtrace | bpftrace |\n|---|---|---|");
        println!(
            "| CPU | {:.2} millicores | {:.2} millicores |",
            1000.0 * rate(0),
            1000.0 * rate(1)
        );
        println!("| Run time of the probes | {:.2} millicores | |", 1000.0 * rate(2));
        println!("| Resident memory | {} |", both(&|pid| mebibytes(pid, "VmRSS:"))?);
        println!("| Its peak | {} |", both(&|pid| mebibytes(pid, "VmHWM:"))?);
        println!("| BPF maps | {:.1} MiB | |", map_mebibytes(pids[0])?);
        println!("| Start to ready | {:.2} s | |", median(starts));
        ensure!(agent.objects().len() == 1, "the agent was not quiet: {:?}", agent.objects());
        lab::signal(&bpftrace.child, Signal::SIGKILL)?;
        bpftrace.end().map(drop)
    }

    fn cost_to_others(&self) -> Result<()> {
        let mut order =
            [Observer::None, Observer::Termtrace, Observer::Control, Observer::Bpftrace];
        let mut rounds: Vec<BTreeMap<Observer, Times>> = Vec::new();
        for round in 1..=ROUNDS {
            eprintln!("round {round} of {ROUNDS}");
            let mut bystander = Bystander::start()?;
            rounds.push(
                order
                    .iter()
                    .map(|observer| Ok((*observer, self.times_under(*observer, &mut bystander)?)))
                    .collect::<Result<_>>()?,
            );
            order.rotate_left(1);
        }
        println!(
            "\n| Time, as a ratio to no observer | No observer | Control | termtrace | bpftrace |\n|---|---|---|---|---|"
        );
        for name in rounds[0][&Observer::None].keys() {
            let ratio = |observer| {
                median_with_interval(
                    rounds
                        .iter()
                        .map(|round| round[&observer][name] / round[&Observer::None][name]),
                )
            };
            let base = Duration::from_nanos(median(
                rounds.iter().map(|round| round[&Observer::None][name]),
            ) as u64);
            println!(
                "| {name} | {base:.1?} | {} | {} | {} |",
                ratio(Observer::Control),
                ratio(Observer::Termtrace),
                ratio(Observer::Bpftrace)
            );
        }
        Ok(())
    }

    /// A stuck pod with no date is the slow case, as it is sampled again.
    fn why(&self) -> Result<()> {
        let time = |expected| {
            let began = Instant::now();
            let (code, found) = tracer::why(self.lab, &["--state-dir", "/nonexistent"])?;
            ensure!(code == expected, "{found:?}");
            Ok(began.elapsed())
        };
        let healthy = time(0)?;
        faults::threaded_cgroup(self.lab, "stuck")?;
        thread::sleep(Duration::from_secs(5));
        println!(
            "\n`why` took {healthy:.2?} with nothing stuck, and {:.2?} with one pod stuck.",
            time(1)?
        );
        Ok(())
    }

    fn times_under(&self, observer: Observer, bystander: &mut Bystander) -> Result<Times> {
        let _agent = (observer == Observer::Termtrace).then(|| self.agent(&[])).transpose()?;
        let bpftrace = (observer == Observer::Bpftrace).then(|| self.bpftrace()).transpose()?;
        let mut times = bystander.times()?;
        let total = (0..TEARDOWNS_A_ROUND).map(|_| self.teardown()).sum::<Result<f64>>()?;
        times.insert("teardown".into(), total / f64::from(TEARDOWNS_A_ROUND));
        if let Some(mut bpftrace) = bpftrace {
            lab::signal(&bpftrace.child, Signal::SIGKILL)?;
            bpftrace.end()?;
        }
        Ok(times)
    }

    fn teardown(&self) -> Result<f64> {
        let pod = self.lab.run_pod(&healthy("timed"))?;
        let began = Instant::now();
        self.lab.stop_container(&pod.containers[0].id, 30)?;
        self.lab.stop_sandbox(&pod.sandbox_id)?;
        let took = began.elapsed();
        self.lab.delete_pod(&pod).wait(patience())?;
        self.lab.remove_sandbox(&pod.sandbox_id)?;
        Ok(took.as_nanos() as f64)
    }
}
