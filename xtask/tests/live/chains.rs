//! Random chains of waits, under a plugin, a runtime's wrapper and a container that drains.

use std::ops::Range;

use anyhow::Result;
use xtask::faults::chains::Plan;
use xtask::lab::Lab;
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

mod hundred {
    #[test]
    fn the_true_end_is_named_in_95_of_100_chains() -> anyhow::Result<()> {
        let misses = super::misses(0..100)?;
        eprintln!("{misses:#?}");
        assert!(misses.len() <= 5);
        Ok(())
    }
}
