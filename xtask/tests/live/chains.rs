//! Random chains of waits, under a plugin, a runtime's wrapper and a container that drains.

use std::ops::Range;

use anyhow::Result;
use xtask::faults::{self, chains::Plan};
use xtask::lab::{ContainerSpec, Lab, PodSpec};
use xtask::tracer::Tracer;

const IN_ONE_LAB: usize = 6;

/// Gives the chains whose true end was not named. No other process may ever be called proven.
fn misses(seeds: Range<u64>) -> Result<Vec<String>> {
    let (plans, mut misses): (Vec<Plan>, _) = (seeds.map(Plan::new).collect(), Vec::new());
    let mut proven = 0;
    for plans in plans.chunks(IN_ONE_LAB) {
        let lab = Lab::start()?;
        let tracer = Tracer::start(&lab)?;
        let pods = plans.iter().map(|plan| plan.make(&lab)).collect::<Result<Vec<_>>>()?;
        for (plan, pod) in plans.iter().zip(&pods) {
            let first = tracer.wait(&format!("a cause for {plan:?}"), |line| {
                line["pod"]["uid"] == *pod.uid && line["cause"].is_string()
            })?;
            if first["culprit"]["name"] != *plan.true_end() {
                misses.push(format!("{plan:?}: {}", first["summary"]));
            }
            proven += usize::from(first["certainty"] == "proven");
        }
        for line in tracer.stop()?.objects.iter().filter(|line| line["certainty"] == "proven") {
            let index = pods.iter().position(|pod| line["pod"]["uid"] == *pod.uid).unwrap();
            let name = line["culprit"]["name"].as_str().unwrap_or_default();
            assert!(plans[index].has(name), "{:?}: {line:#}", plans[index]);
        }
    }
    let (all, named) = (plans.len(), plans.len() - misses.len());
    eprintln!("The true end was named in {named} of {all} chains, and {proven} were proven.");
    Ok(misses)
}

#[test]
fn the_true_end_of_a_few_chains_is_named() -> Result<()> {
    assert_eq!(misses(1000..1012)?, [""; 0]);
    Ok(())
}

/// containerd begins to open a container's FIFOs at once, on threads of their own. With a terminal
/// nobody ever opens the other end of stderr, and before the start nobody opens either.
#[test]
fn fifos_that_containerd_opens_in_the_background_hold_nothing_up() -> Result<()> {
    let lab = Lab::start()?;
    let shell = ContainerSpec::new("shell", &["lab-helper", "clean"]);
    let pod = lab.run_pod(&PodSpec::new("interactive").container(shell.tty()))?;
    lab.create_container(&pod, &ContainerSpec::new("unstarted", &["true"]))?;
    let stacks = format!("/proc/{}/task/*/stack", lab.containerd_pid());
    faults::until(&lab, &format!("[ $(grep -l fifo_open {stacks} | wc -l) = 3 ]"))?;
    faults::check(&lab, faults::failing_delete)
}

mod hundred {
    #[test]
    fn the_true_end_is_named_in_95_of_100_chains() -> anyhow::Result<()> {
        let misses = super::misses(0..100)?;
        eprintln!("{misses:#?}");
        assert!(misses.len() <= 5);
        Ok(())
    }
}
